use std::collections::HashSet;

use rspirv::dr::{Module, Operand};
use rspirv::spirv::{Decoration, Op, StorageClass};

use super::referenced_ids;

/// naga gives every array a stride and every struct offsets, but Vulkan allows them only on memory
/// that the host can see (VUID-StandaloneSpirv-None-10684).
pub fn strip_from_opaque_memory(module: &mut Module) {
    let mut host_visible = HashSet::new();
    // A type is declared after its parts, so one backward pass reaches them all.
    for declaration in module.types_global_values.iter().rev() {
        let visible = match declaration.class.opcode {
            Op::TypePointer => matches!(
                declaration.operands[0].unwrap_storage_class(),
                StorageClass::StorageBuffer | StorageClass::PushConstant
            ),
            _ => declaration.result_id.is_some_and(|id| host_visible.contains(&id)),
        };
        if visible {
            host_visible.extend(referenced_ids(declaration));
        }
    }
    module.annotations.retain(|annotation| {
        let is_layout = annotation.operands.iter().any(|operand| {
            matches!(operand, Operand::Decoration(Decoration::ArrayStride | Decoration::Offset))
        });
        !is_layout || host_visible.contains(&annotation.operands[0].unwrap_id_ref())
    });
}
