use std::collections::HashSet;

use rspirv::dr::{Block, Module, Operand};
use rspirv::spirv::{LoopControl, Op, Word};

use super::referenced_ids;

const LONGEST_UNROLLED: u32 = 64;

/// Asks for `for (...; i < BOUND; ...)` to be unrolled where the bound is a small constant or
/// comes from overrides. WGSL has no loop hints, and without them NVIDIA keeps register tiles in
/// memory, which makes a matrix product six times slower.
pub fn fixed_loops(module: &mut Module) {
    let mut fixed: HashSet<Word> = HashSet::new();
    for instruction in module.all_inst_iter() {
        let is_fixed = match instruction.class.opcode {
            Op::SpecConstant => true,
            Op::Constant => {
                matches!(instruction.operands[0], Operand::LiteralBit32(0..=LONGEST_UNROLLED))
            }
            Op::IAdd | Op::ISub | Op::IMul | Op::UDiv => {
                referenced_ids(instruction).all(|id| fixed.contains(&id))
            }
            _ => false,
        };
        fixed.extend(instruction.result_id.filter(|_| is_fixed));
    }

    for function in &mut module.functions {
        for index in 1..function.blocks.len() {
            let is_fixed = bound(&function.blocks[index]).is_some_and(|id| fixed.contains(&id));
            // naga tests a loop's condition in the block right after its header.
            for instruction in &mut function.blocks[index - 1].instructions {
                if is_fixed && instruction.class.opcode == Op::LoopMerge {
                    instruction.operands[2] = Operand::LoopControl(LoopControl::UNROLL);
                }
            }
        }
    }
}

/// The right side of the `<` on which a block branches.
fn bound(block: &Block) -> Option<Word> {
    let branch =
        block.instructions.last().filter(|last| last.class.opcode == Op::BranchConditional)?;
    let condition = branch.operands[0].id_ref_any();
    let test = block.instructions.iter().find(|instruction| instruction.result_id == condition)?;
    (test.class.opcode == Op::ULessThan).then(|| test.operands[1].unwrap_id_ref())
}
