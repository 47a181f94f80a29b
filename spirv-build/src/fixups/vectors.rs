//! Lets f16 matrices be loaded from shared memory that is declared in 16-byte vectors, which is what
//! fills it at full speed. SPIR-V allows that, but naga takes a matrix's type from the pointer. So a
//! kernel loads from a private array of f16, `X_as_f16`, which stands for its shared array `X`.

use naga::{AddressSpace, GlobalVariable, Scalar, TypeInner};
use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Op, StorageClass, Word};

use super::declare;

/// The places of the two arrays among the variables of their address spaces. naga keeps their order,
/// and they have no names.
pub struct StandIn {
    private: usize,
    shared: usize,
}

pub fn stand_ins(module: &naga::Module) -> Result<Vec<StandIn>, String> {
    let variables = |space| {
        let all = module.global_variables.iter().map(|(_, global)| global);
        all.filter(move |global| global.space == space).enumerate()
    };
    let element = |global: &GlobalVariable| match module.types[global.ty].inner {
        TypeInner::Array { base, .. } => Some(&module.types[base].inner),
        _ => None,
    };
    let halves = variables(AddressSpace::Private)
        .filter(|(_, global)| element(global) == Some(&TypeInner::Scalar(Scalar::F16)));
    let vectors = || {
        variables(AddressSpace::WorkGroup)
            .filter(|(_, global)| matches!(element(global), Some(TypeInner::Vector { .. })))
    };
    let named = halves.filter_map(|(place, global)| {
        Some((place, global.name.as_ref()?.strip_suffix("_as_f16")?))
    });
    let joined = named.map(|(private, name)| {
        let shared = vectors().find(|(_, global)| global.name.as_deref() == Some(name));
        let missing = || {
            format!(
                "`{name}_as_f16` stands for a workgroup array of vectors `{name}`, and none is used"
            )
        };
        shared.map(|(shared, _)| StandIn { private, shared }).ok_or_else(missing)
    });
    joined.collect()
}

impl StandIn {
    pub(super) fn replace(&self, module: &mut Module) {
        let stand_in = array(module, StorageClass::Private, self.private);
        let shared = array(module, StorageClass::Workgroup, self.shared);
        let (Some((stand_in, _)), Some((shared, vector))) = (stand_in, shared) else { return };
        let operands = vec![Operand::StorageClass(StorageClass::Workgroup), Operand::IdRef(vector)];
        let pointer = declare(module, Op::TypePointer, None, operands);
        for chain in module.all_inst_iter_mut() {
            if chain.class.opcode == Op::AccessChain
                && chain.operands[0] == Operand::IdRef(stand_in)
            {
                (chain.operands[0], chain.result_type) = (Operand::IdRef(shared), Some(pointer));
            }
        }
    }
}

/// The variable at that place in its class, and the type of its elements.
fn array(module: &Module, class: StorageClass, place: usize) -> Option<(Word, Word)> {
    let globals = &module.types_global_values;
    let find = |id: Option<Word>| globals.iter().find(|found| found.result_id == id);
    let is_of_class = |found: &&Instruction| {
        found.class.opcode == Op::Variable && found.operands[0] == Operand::StorageClass(class)
    };
    let variable = globals.iter().filter(is_of_class).nth(place)?;
    let array = find(find(variable.result_type)?.operands[1].id_ref_any())?;
    variable.result_id.zip(array.operands[0].id_ref_any())
}
