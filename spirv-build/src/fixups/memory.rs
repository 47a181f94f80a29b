use std::collections::HashSet;

use rspirv::dr::{Module, Operand};
use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op, Scope, StorageClass, Word};

use super::{decorate, u32_constant};

/// Without the mark, a driver may assume that two bindings never overlap.
pub fn mark_aliased(module: &mut Module) {
    let buffers = declared_in(module, Op::Variable, StorageClass::StorageBuffer);
    for buffer in buffers {
        decorate(module, buffer, Decoration::Aliased, None);
    }
}

/// Cooperative matrices switch a module to the Vulkan memory model, in which a barrier orders only
/// the accesses that are marked as shared with other invocations. naga marks none.
pub fn publish_shared_accesses(module: &mut Module) {
    let model = Operand::Capability(Capability::VulkanMemoryModel);
    if !module.capabilities.iter().any(|capability| capability.operands[0] == model) {
        return;
    }
    let pointer_types = declared_in(module, Op::TypePointer, StorageClass::Workgroup);
    let shared: HashSet<Word> = module
        .all_inst_iter()
        .filter(|value| value.result_type.is_some_and(|ty| pointer_types.contains(&ty)))
        .filter_map(|value| value.result_id)
        .collect();
    let scope = u32_constant(module, Scope::Workgroup as u32);
    for access in module.all_inst_iter_mut() {
        let mark = match access.class.opcode {
            Op::Load | Op::CooperativeMatrixLoadKHR => MemoryAccess::MAKE_POINTER_VISIBLE,
            Op::Store | Op::CooperativeMatrixStoreKHR => MemoryAccess::MAKE_POINTER_AVAILABLE,
            _ => continue,
        };
        if shared.contains(&access.operands[0].unwrap_id_ref()) {
            let mark = Operand::MemoryAccess(mark | MemoryAccess::NON_PRIVATE_POINTER);
            access.operands.extend([mark, Operand::IdScope(scope)]);
        }
    }
}

fn declared_in(module: &Module, opcode: Op, class: StorageClass) -> Vec<Word> {
    let declarations = module.types_global_values.iter();
    declarations
        .filter(|found| {
            found.class.opcode == opcode && found.operands[0] == Operand::StorageClass(class)
        })
        .filter_map(|found| found.result_id)
        .collect()
}
