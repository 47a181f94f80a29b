use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{Capability, ExecutionMode, Op};

/// Vulkan leaves the rounding of f16 to the driver. One that rounds toward zero turns an overflow
/// into the largest finite value, which then passes for a result.
pub fn round_f16_to_nearest(module: &mut Module) {
    let f16 = Operand::Capability(Capability::Float16);
    if !module.capabilities.iter().any(|capability| capability.operands[0] == f16) {
        return;
    }
    let instruction = |opcode, operands| Instruction::new(opcode, None, None, operands);
    let entry_point = module.entry_points[0].operands[1].clone();
    let mode = vec![entry_point, ExecutionMode::RoundingModeRTE.into(), Operand::LiteralBit32(16)];
    module.capabilities.push(instruction(Op::Capability, vec![Capability::RoundingModeRTE.into()]));
    module.extensions.push(instruction(Op::Extension, vec!["SPV_KHR_float_controls".into()]));
    module.execution_modes.push(instruction(Op::ExecutionMode, mode));
}
