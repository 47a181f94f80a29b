use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{BuiltIn, Decoration, ExecutionMode, Op};

use super::{declare, decorate, u32_constant, u32_type};
use crate::overrides::FIRST_PLACEHOLDER;

/// Turns each override's placeholder into a specialisation constant, whose id is its index.
pub fn placeholders(module: &mut Module, override_count: u32) {
    let placeholders = FIRST_PLACEHOLDER..FIRST_PLACEHOLDER + override_count;
    let threads =
        module.execution_modes.iter_mut().find_map(|mode| match &mut mode.operands[1..] {
            [Operand::ExecutionMode(ExecutionMode::LocalSize), Operand::LiteralBit32(x), ..]
                if placeholders.contains(x) =>
            {
                Some(std::mem::replace(x, 1))
            }
            _ => None,
        });
    if let Some(placeholder) = threads {
        size_workgroup_by(module, placeholder);
    }

    let ty = u32_type(module);
    let mut ids = Vec::new();
    for declaration in &mut module.types_global_values {
        let (Some(id), opcode) = (declaration.result_id, declaration.class.opcode) else {
            continue;
        };
        match declaration.operands[..] {
            [Operand::LiteralBit32(value)]
                if opcode == Op::Constant
                    && declaration.result_type == Some(ty)
                    && placeholders.contains(&value) =>
            {
                let default = vec![Operand::LiteralBit32(1)];
                *declaration = Instruction::new(Op::SpecConstant, Some(ty), Some(id), default);
                ids.push((id, Some(value - FIRST_PLACEHOLDER)));
            }
            // naga folds a vector of placeholders into a constant, which must follow its parts.
            _ if opcode == Op::ConstantComposite
                && super::referenced_ids(declaration)
                    .any(|part| ids.iter().any(|&(id, _)| id == part)) =>
            {
                let (ty, parts) = (declaration.result_type, declaration.operands.clone());
                *declaration = Instruction::new(Op::SpecConstantComposite, ty, Some(id), parts);
                ids.push((id, None));
            }
            _ => {}
        }
    }
    for (id, index) in ids {
        if let Some(index) = index {
            decorate(module, id, Decoration::SpecId, Some(Operand::LiteralBit32(index)));
        }
    }
}

/// The `WorkgroupSize` built-in takes precedence over the literal `LocalSize`.
fn size_workgroup_by(module: &mut Module, placeholder: u32) {
    let scalar = Operand::IdRef(u32_type(module));
    let vector = declare(module, Op::TypeVector, None, vec![scalar, Operand::LiteralBit32(3)]);
    let sizes = [placeholder, 1, 1].map(|size| Operand::IdRef(u32_constant(module, size)));
    let id = declare(module, Op::SpecConstantComposite, Some(vector), sizes.to_vec());
    decorate(module, id, Decoration::BuiltIn, Some(Operand::BuiltIn(BuiltIn::WorkgroupSize)));
}
