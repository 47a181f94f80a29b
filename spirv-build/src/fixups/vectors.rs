//! Lets f16 matrices be loaded from memory that is declared in 16-byte vectors, which is what
//! fills it at full speed. SPIR-V allows that, but naga takes a matrix's type from the pointer. So a
//! kernel loads from a private array of f16, `X_as_f16`, which stands for its shared array or buffer `X`.

use naga::{AddressSpace, GlobalVariable, Scalar, TypeInner};
use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Op, StorageClass, Word};

use super::{declare, u32_constant};

/// The places of the two arrays among the variables of their storage classes. naga keeps their order,
/// and they have no names.
pub struct StandIn {
    private: usize,
    class: StorageClass,
    place: usize,
}

pub fn stand_ins(module: &naga::Module) -> Result<Vec<StandIn>, String> {
    let variables = |class| {
        let all = module.global_variables.iter().map(|(_, global)| global);
        all.filter(move |global| class_of(global.space) == Some(class)).enumerate()
    };
    let element = |global: &GlobalVariable| match module.types[global.ty].inner {
        TypeInner::Array { base, .. } => Some(&module.types[base].inner),
        _ => None,
    };
    let halves = variables(StorageClass::Private)
        .filter(|(_, global)| element(global) == Some(&TypeInner::Scalar(Scalar::F16)));
    let named = halves.filter_map(|(place, global)| {
        Some((place, global.name.as_ref()?.strip_suffix("_as_f16")?))
    });
    let joined = named.map(|(private, name)| {
        let among = |class| {
            let (place, _) = variables(class).find(|(_, global)| {
                global.name.as_deref() == Some(name)
                    && matches!(element(global), Some(TypeInner::Vector { .. }))
            })?;
            Some(StandIn { private, class, place })
        };
        among(StorageClass::Workgroup).or_else(|| among(StorageClass::StorageBuffer)).ok_or_else(
            || format!("`{name}_as_f16` stands for an array of vectors `{name}`, and none is used"),
        )
    });
    joined.collect()
}

fn class_of(space: AddressSpace) -> Option<StorageClass> {
    match space {
        AddressSpace::Private => Some(StorageClass::Private),
        AddressSpace::WorkGroup => Some(StorageClass::Workgroup),
        AddressSpace::Storage { .. } => Some(StorageClass::StorageBuffer),
        _ => None,
    }
}

impl StandIn {
    pub(super) fn replace(&self, module: &mut Module) {
        let stand_in = array(module, StorageClass::Private, self.private);
        let vectors = array(module, self.class, self.place);
        let (Some((stand_in, _)), Some((vectors, vector))) = (stand_in, vectors) else { return };
        let operands = vec![Operand::StorageClass(self.class), Operand::IdRef(vector)];
        let pointer = declare(module, Op::TypePointer, None, operands);
        let member = (self.class == StorageClass::StorageBuffer).then(|| u32_constant(module, 0));
        for chain in module.all_inst_iter_mut() {
            if chain.class.opcode == Op::AccessChain
                && chain.operands[0] == Operand::IdRef(stand_in)
            {
                chain.operands.splice(..1, [vectors].into_iter().chain(member).map(Operand::IdRef));
                chain.result_type = Some(pointer);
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
    let mut array = find(find(variable.result_type)?.operands[1].id_ref_any())?;
    // A buffer is a block whose one member is the array.
    if array.class.opcode == Op::TypeStruct {
        array = find(array.operands[0].id_ref_any())?;
    }
    variable.result_id.zip(array.operands[0].id_ref_any())
}
