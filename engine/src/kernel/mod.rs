//! Your own kernels, and your own operations made of them.
//!
//! A build script turns WGSL into typed kernels with `vkseq-spirv-build`. SPIR-V from any other
//! compiler is described by a [`Module`]. [`Recorder::dispatch`] takes both, and gives them barriers,
//! descriptors, labels, profiles and replay as it does vkseq's own. All of [`ops`](crate::ops) is
//! made with [`operation`]. The manual's page `docs/kernels.md` has examples.

pub(crate) mod argument;
pub(crate) mod copy;
pub(crate) mod derived;
pub(crate) mod memo;
pub(crate) mod operation;
pub(crate) mod pieces;
pub(crate) mod rows;
pub(crate) mod values;
pub(crate) mod walk;

pub use vkseq_shaders::{Binding, FastPath, Launch, Module};

pub use crate::record::Grid;
use crate::vulkan::spirv;
use crate::{DType, Recorder, Result, Tensor};
pub use argument::Argument;
pub use operation::{Operation, operation};

impl Recorder {
    /// Records a kernel: a `Kernel` of `vkseq-spirv-build`, or a [`Launch`].
    ///
    /// A binding with no [start word](Binding::start_word) gets its tensor dense and from index 0,
    /// through a copy where it is not so already. One with a start word, which is `x_at` in WGSL, gets
    /// the tensor's memory as it lies, so that the strides of a view are the kernel's to follow.
    ///
    /// # Safety
    /// The shader ends, stays inside its tensors and its own arrays, and has no data race. Where a
    /// tensor that it writes overlaps another of its tensors, it is marked as aliased. Its code is
    /// valid on this device, and the [`Module`] describes it truly; `vkseq-spirv-build` sees to that for
    /// WGSL that needs no feature beyond the [`FastPath`]s.
    #[allow(unsafe_code)]
    pub unsafe fn dispatch<'t>(
        &mut self,
        kernel: impl Into<Launch<&'t Tensor>>,
        grid: Grid,
    ) -> Result<()> {
        let launch = kernel.into();
        operation(self, launch.module.name, |op| {
            check_counts(op, &launch)?;
            check_grid(op, &launch, &grid)?;
            let given = launch.module.bindings.iter().zip(&launch.tensors);
            let tensors = given.map(|(binding, tensor)| as_bound(op, binding, *tensor));
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            let mut launch: Launch<&Tensor> = launch;
            launch.tensors = tensors.iter().map(Option::as_ref).collect();
            op.launch(launch, grid)
        })
    }
}

fn check_counts(op: &Operation<'_>, launch: &Launch<&Tensor>) -> Result<()> {
    const MAGIC: u32 = 0x0723_0203;
    let Module { spirv, bindings, push_words, .. } = *launch.module;
    if !spirv.starts_with(&MAGIC.to_le_bytes()) || !spirv.len().is_multiple_of(4) {
        return Err(op.refuse("spirv", "is not SPIR-V in little-endian words"));
    }
    for (name, given, expected) in
        [("tensors", launch.tensors.len(), bindings.len()), ("push", launch.push.len(), push_words)]
    {
        if given != expected {
            return Err(op.refuse(name, format!("has {given} entries; the module has {expected}")));
        }
    }
    for (place, Binding { slot, name, start_word, .. }) in bindings.iter().enumerate() {
        if start_word.is_some_and(|word| word >= push_words) {
            return Err(op.refuse(
                name,
                format!("has its start past the {push_words} words of push constants"),
            ));
        }
        if bindings[..place].iter().any(|other| other.slot == *slot) {
            return Err(op.refuse(name, format!("is the second on binding {slot}")));
        }
    }
    Ok(())
}

fn check_grid(op: &Operation<'_>, launch: &Launch<&Tensor>, grid: &Grid) -> Result<()> {
    let Some(items) = grid.items_per_group else { return Ok(()) };
    let declared = || spirv::workgroup_size(launch.module.spirv);
    match Some(launch.threads).filter(|&threads| threads > 0).or_else(declared) {
        Some(threads) if threads < items => Err(op.refuse(
            "grid",
            format!(
                "has {items} items for each workgroup of {threads} threads; pass {threads} to \
                 `Grid::items`, or use `Grid::groups` if a thread takes several"
            ),
        )),
        _ => Ok(()),
    }
}

/// The tensor, or scratch that stands in for it.
fn as_bound(
    op: &mut Operation<'_>,
    binding: &Binding,
    tensor: Option<&Tensor>,
) -> Result<Option<Tensor>> {
    let Binding { name, writes, start_word, float_bits, .. } = *binding;
    let Some(tensor) = tensor else {
        let untold =
            || op.refuse(name, "is absent, and has no start word by which the kernel could tell");
        return start_word.map(|_| None).ok_or_else(untold);
    };
    let argument = if writes { op.output(name, tensor)? } else { op.input(name, tensor)? };
    if let Some(bits) = float_bits {
        argument.of_type(&[if bits == 16 { DType::F16 } else { DType::F32 }])?;
    }
    if start_word.is_some() || (tensor.is_dense() && op.starts_its_binding(tensor)) {
        return Ok(Some(tensor.clone()));
    }
    op.stand_in(tensor, tensor.dtype(), writes).map(Some)
}
