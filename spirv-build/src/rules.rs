//! What a kernel must keep to, so that a `Recorder` can dispatch it.

use naga::{AddressSpace, Module, TypeInner};

use crate::reflect::Interface;

/// The module holds only what its entry point uses.
pub fn check(module: &Module, interface: &Interface) -> Result<(), String> {
    for (_, global) in module.global_variables.iter() {
        let name = global.name.as_deref().unwrap_or_default();
        match (global.space, &global.binding, &module.types[global.ty].inner) {
            (AddressSpace::Storage { .. }, Some(binding), _) if binding.group == 0 => {}
            (AddressSpace::Storage { .. }, ..) => {
                return Err(format!("`{name}` must have a binding in `@group(0)`"));
            }
            (AddressSpace::Uniform | AddressSpace::Handle, ..) => {
                return Err(format!(
                    "`{name}` is not a storage buffer; pass tensors as `var<storage>`, and numbers in `var<immediate>`"
                ));
            }
            (AddressSpace::Immediate, _, TypeInner::Struct { members, .. }) => {
                let is_word = |ty| module.types[ty].inner.scalar_width() == Some(4);
                if let Some(member) = members.iter().find(|member| !is_word(member.ty)) {
                    let name = member.name.as_deref().unwrap_or_default();
                    return Err(format!("the push constant `{name}` must be of u32, i32 or f32"));
                }
            }
            _ => {}
        }
    }
    if interface.bindings.is_empty() {
        return Err("the kernel uses no storage buffer".into());
    }
    Ok(())
}
