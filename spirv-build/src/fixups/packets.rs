use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Op, StorageClass, Word};

use super::declare;

/// Lets f16 matrices be loaded from shared memory that is declared in 16-byte vectors, which is what
/// fills it at full speed. SPIR-V allows that, but naga takes a matrix's type from the pointer. So a
/// kernel loads from a private array of f16 instead, which stands for its one shared array of vectors.
pub fn load_matrices_from_vectors(module: &mut Module) {
    let stand_in = array_of(module, StorageClass::Private, Op::TypeFloat, |half| {
        half.operands[0] == Operand::LiteralBit32(16)
    });
    let shared = array_of(module, StorageClass::Workgroup, Op::TypeVector, |_| true);
    let (Some((stand_in, _)), Some((shared, vector))) = (stand_in, shared) else { return };
    let operands = vec![Operand::StorageClass(StorageClass::Workgroup), Operand::IdRef(vector)];
    let pointer = declare(module, Op::TypePointer, None, operands);
    for chain in module.all_inst_iter_mut() {
        if chain.class.opcode == Op::AccessChain && chain.operands[0] == Operand::IdRef(stand_in) {
            (chain.operands[0], chain.result_type) = (Operand::IdRef(shared), Some(pointer));
        }
    }
}

/// The first variable that is an array of such elements, and their type.
fn array_of(
    module: &Module,
    class: StorageClass,
    kind: Op,
    fits: impl Fn(&Instruction) -> bool,
) -> Option<(Word, Word)> {
    let globals = &module.types_global_values;
    let find = |id: Option<Word>, opcode| {
        globals.iter().find(|found| found.result_id == id && found.class.opcode == opcode)
    };
    let variables = globals.iter().filter(|found| found.class.opcode == Op::Variable);
    variables.filter(|variable| variable.operands[0] == Operand::StorageClass(class)).find_map(
        |variable| {
            let pointer = find(variable.result_type, Op::TypePointer)?;
            let array = find(pointer.operands[1].id_ref_any(), Op::TypeArray)?;
            let element =
                find(array.operands[0].id_ref_any(), kind).filter(|element| fits(element))?;
            variable.result_id.zip(element.result_id)
        },
    )
}
