use std::collections::{HashMap, HashSet};

use rspirv::dr::{Instruction, Module, Operand};
use rspirv::spirv::{
    Capability, Decoration, MemoryAccess, MemorySemantics, Op, Scope, StorageClass, Word,
};

use super::{decorate, u32_constant};

/// Without the mark, a driver may assume that two bindings never overlap.
pub fn mark_aliased(module: &mut Module) {
    let buffers = declared_in(module, Op::Variable, StorageClass::StorageBuffer);
    for buffer in buffers {
        decorate(module, buffer, Decoration::Aliased, None);
    }
}

/// Cooperative matrices switch a module to the Vulkan memory model, in which a barrier orders only
/// the accesses that are marked as shared with other invocations. naga marks none, and writes
/// `@coherent` and `@volatile` as decorations, which that model forbids.
pub fn mark_shared_accesses(module: &mut Module) {
    let model = Operand::Capability(Capability::VulkanMemoryModel);
    if !module.capabilities.iter().any(|capability| capability.operands[0] == model) {
        return;
    }
    let device_scope = vec![Operand::Capability(Capability::VulkanMemoryModelDeviceScope)];
    module.capabilities.push(Instruction::new(Op::Capability, None, None, device_scope));

    let in_workgroup = declared_in(module, Op::Variable, StorageClass::Workgroup);
    let coherent = take_decorated(module, Decoration::Coherent);
    let volatile = take_decorated(module, Decoration::Volatile);
    let [in_workgroup, coherent, volatile] =
        [in_workgroup, coherent, volatile].map(|variables| pointers_into(module, variables));
    let [workgroup, device] =
        [Scope::Workgroup, Scope::Device].map(|scope| u32_constant(module, scope as u32));
    for access in module.all_inst_iter_mut() {
        let mut mark = MemoryAccess::NON_PRIVATE_POINTER
            | match access.class.opcode {
                Op::Load | Op::CooperativeMatrixLoadKHR => MemoryAccess::MAKE_POINTER_VISIBLE,
                Op::Store | Op::CooperativeMatrixStoreKHR => MemoryAccess::MAKE_POINTER_AVAILABLE,
                _ => continue,
            };
        let pointer = access.operands[0].unwrap_id_ref();
        mark.set(MemoryAccess::VOLATILE, volatile.contains(&pointer));
        if in_workgroup.contains(&pointer) {
            access.operands.extend([Operand::MemoryAccess(mark), Operand::IdScope(workgroup)]);
        } else if coherent.contains(&pointer) {
            access.operands.extend([Operand::MemoryAccess(mark), Operand::IdScope(device)]);
        }
    }
}

/// naga makes `subgroupBarrier` order subgroup memory, which Vulkan does not have. Kernels use it
/// to exchange values through shared memory.
pub fn order_shared_memory_in_subgroups(module: &mut Module) {
    let [written, meant] = [MemorySemantics::SUBGROUP_MEMORY, MemorySemantics::WORKGROUP_MEMORY]
        .map(|memory| {
            Operand::IdMemorySemantics(u32_constant(
                module,
                (MemorySemantics::ACQUIRE_RELEASE | memory).bits(),
            ))
        });
    for barrier in
        module.all_inst_iter_mut().filter(|found| found.class.opcode == Op::ControlBarrier)
    {
        if barrier.operands[2] == written {
            barrier.operands[2] = meant.clone();
        }
    }
}

/// naga reaches an element of a buffer by one access chain on top of another. Older validation
/// layers follow only one, so they would take every buffer for read-only and miss all hazards.
pub fn join_access_chains(module: &mut Module) {
    let buffers = declared_in(module, Op::Variable, StorageClass::StorageBuffer);
    let mut paths: HashMap<Word, Vec<Operand>> =
        buffers.into_iter().map(|buffer| (buffer, vec![Operand::IdRef(buffer)])).collect();
    for chain in module.all_inst_iter_mut().filter(|found| found.class.opcode == Op::AccessChain) {
        if let Some(path) = paths.get(&chain.operands[0].unwrap_id_ref()) {
            chain.operands = [path, &chain.operands[1..]].concat();
            paths.extend(chain.result_id.map(|id| (id, chain.operands.clone())));
        }
    }
}

/// Removes a decoration everywhere, and returns what had it.
fn take_decorated(module: &mut Module, decoration: Decoration) -> Vec<Word> {
    let taken = module
        .annotations
        .extract_if(.., |found| found.operands.get(1) == Some(&Operand::Decoration(decoration)));
    taken.map(|found| found.operands[0].unwrap_id_ref()).collect()
}

fn pointers_into(module: &Module, variables: Vec<Word>) -> HashSet<Word> {
    let mut pointers = HashSet::from_iter(variables);
    for chain in module.all_inst_iter().filter(|found| found.class.opcode == Op::AccessChain) {
        if pointers.contains(&chain.operands[0].unwrap_id_ref()) {
            pointers.extend(chain.result_id);
        }
    }
    pointers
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
