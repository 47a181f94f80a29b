//! The compute kernels of vkseq, as SPIR-V with typed bindings.
//!
//! This crate is a part of `vkseq` and has no stable interface of its own. Each file
//! `wgsl/family/name.wgsl` with an entry point appears here as `family::name::Kernel`, which
//! converts into a [`Launch`].

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// The WGSL of every kernel, which `vkseq train` learns from when it is given no text.
pub const SOURCE: &str = include_str!(concat!(env!("OUT_DIR"), "/all.wgsl"));

/// The size of the push constants that every device has.
pub const PUSH_WORDS: usize = 32;

/// The start that a kernel sees for an optional tensor that was not given.
pub const ABSENT: u32 = u32::MAX;

/// One SPIR-V module.
pub struct Module {
    /// The kernel and its flags, such as `embedding/gradient+atomics`.
    pub name: &'static str,
    /// The code, little-endian.
    pub spirv: &'static [u8],
    /// The size of the push constants.
    pub push_bytes: u32,
    /// The storage buffers, all in set 0.
    pub bindings: &'static [Binding],
    /// The optional features that the code uses.
    pub needs: Needs,
}

/// A storage buffer of a [`Module`].
pub struct Binding {
    /// The binding number.
    pub slot: u32,
    /// The name in the WGSL.
    pub name: &'static str,
    /// Whether the kernel may write it.
    pub writes: bool,
    /// The word of the push constants that says, in elements, where the tensor starts in the bound
    /// range. Without one the tensor must start where the range does.
    pub start_word: Option<usize>,
}

/// Optional device features.
pub struct Needs {
    /// Subgroup operations, in full subgroups of a known size.
    pub subgroups: bool,
    /// `shaderBufferFloat32AtomicAdd`.
    pub float_atomics: bool,
    /// f16 arithmetic and storage.
    pub f16: bool,
    /// `VK_KHR_cooperative_matrix`.
    pub cooperative_matrix: bool,
}

/// A kernel with all its arguments, over tensors of type `T`.
pub struct Launch<T> {
    /// The code to run.
    pub module: &'static Module,
    /// A tensor for each of the module's bindings, or `None` for an absent one.
    pub operands: Vec<Option<T>>,
    /// The push constants, with each tensor's start still to be filled in.
    pub push: [u32; PUSH_WORDS],
    /// The specialisation constants, by id.
    pub constants: Vec<u32>,
    /// The size of a workgroup.
    pub threads: usize,
    /// The shared memory that a workgroup uses.
    pub shared_bytes: usize,
}
