//! Passes over naga's SPIR-V that make it valid for current drivers, and fast.

mod layout;
mod memory;
mod rounding;
mod specialise;
mod unroll;
mod vectors;

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Decoration, Op, Word};
pub use vectors::{StandIn, stand_ins};

pub fn apply(module: &mut Module, override_count: u32, aliased: bool, stand_ins: &[StandIn]) {
    layout::strip_from_opaque_memory(module);
    specialise::placeholders(module, override_count);
    unroll::fixed_loops(module);
    stand_ins.iter().for_each(|stand_in| stand_in.replace(module));
    memory::mark_shared_accesses(module);
    memory::order_shared_memory_in_subgroups(module);
    memory::join_access_chains(module);
    rounding::round_f16_to_nearest(module);
    if aliased {
        memory::mark_aliased(module);
    }
}

fn new_id(module: &mut Module) -> Word {
    let header = module.header.get_or_insert_with(|| rspirv::dr::ModuleHeader::new(1));
    header.bound += 1;
    header.bound - 1
}

/// The id of the unsigned 32-bit type, which is declared if the module has none.
fn u32_type(module: &mut Module) -> Word {
    let operands = vec![Operand::LiteralBit32(32), Operand::LiteralBit32(0)];
    declare(module, Op::TypeInt, None, operands)
}

fn u32_constant(module: &mut Module, value: u32) -> Word {
    let ty = u32_type(module);
    declare(module, Op::Constant, Some(ty), vec![Operand::LiteralBit32(value)])
}

/// Finds a type or a constant, or appends it.
fn declare(module: &mut Module, opcode: Op, ty: Option<Word>, operands: Vec<Operand>) -> Word {
    let same = |found: &&Instruction| {
        found.class.opcode == opcode && found.result_type == ty && found.operands == operands
    };
    module.types_global_values.iter().find(same).and_then(|found| found.result_id).unwrap_or_else(
        || {
            let id = new_id(module);
            module.types_global_values.push(Instruction::new(opcode, ty, Some(id), operands));
            id
        },
    )
}

fn decorate(module: &mut Module, target: Word, decoration: Decoration, value: Option<Operand>) {
    let operands = [Operand::IdRef(target), Operand::Decoration(decoration)];
    let operands = operands.into_iter().chain(value).collect();
    module.annotations.push(Instruction::new(Op::Decorate, None, None, operands));
}

fn referenced_ids(instruction: &Instruction) -> impl Iterator<Item = Word> + '_ {
    instruction.operands.iter().filter_map(Operand::id_ref_any)
}
