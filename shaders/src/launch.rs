use std::ffi::CStr;

use crate::FastPath;

/// A compute shader in SPIR-V, with what it binds. Keep it in a `static`, or leak one that is made at
/// run time: a device knows its pipelines by this address.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Module {
    /// What errors, profiles and RenderDoc call it.
    pub name: &'static str,
    /// The code, little-endian.
    pub spirv: &'static [u8],
    /// The storage buffers, all in set 0.
    pub bindings: &'static [Binding],
    /// `main` by default.
    pub entry_point: &'static CStr,
    /// The size of the push constants in 32-bit words, up to 32.
    pub push_words: usize,
    /// The optional features that the code uses. With subgroups it gets full ones, of the size in
    /// the device's capabilities.
    pub needs: &'static [FastPath],
    /// Whether it numbers its workgroups as `y * count_x + x`, so that a long grid can be folded.
    pub counts_groups: bool,
}

impl Module {
    /// With no push constants and no optional features.
    pub const fn new(
        name: &'static str,
        spirv: &'static [u8],
        bindings: &'static [Binding],
    ) -> Self {
        Self {
            name,
            spirv,
            bindings,
            entry_point: c"main",
            push_words: 0,
            needs: &[],
            counts_groups: false,
        }
    }

    /// Sets [`entry_point`](#structfield.entry_point).
    #[must_use]
    pub const fn entry_point(self, entry_point: &'static CStr) -> Self {
        Self { entry_point, ..self }
    }

    /// Sets [`push_words`](#structfield.push_words).
    #[must_use]
    pub const fn push_words(self, push_words: usize) -> Self {
        Self { push_words, ..self }
    }

    /// Sets [`needs`](#structfield.needs).
    #[must_use]
    pub const fn needs(self, needs: &'static [FastPath]) -> Self {
        Self { needs, ..self }
    }

    /// Sets [`counts_groups`](#structfield.counts_groups).
    #[must_use]
    pub const fn counts_groups(self, counts_groups: bool) -> Self {
        Self { counts_groups, ..self }
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Module({})", self.name)
    }
}

/// A storage buffer of a [`Module`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Binding {
    /// The binding number.
    pub slot: u32,
    /// What errors call it.
    pub name: &'static str,
    /// Whether the kernel may write it.
    pub writes: bool,
    /// The word of the push constants that is to say where, in elements, the tensor's first element
    /// lies in the bound range. Without one the kernel gets a dense tensor from index 0.
    pub start_word: Option<usize>,
    /// 32 or 16 if the kernel takes it for floats of that size. Other tensors are then refused.
    pub float_bits: Option<usize>,
}

impl Binding {
    /// One that is only read.
    pub const fn read(slot: u32, name: &'static str) -> Self {
        Self { slot, name, writes: false, start_word: None, float_bits: None }
    }

    /// One that is written, and may be read too.
    pub const fn write(slot: u32, name: &'static str) -> Self {
        Self { writes: true, ..Self::read(slot, name) }
    }

    /// Sets [`start_word`](#structfield.start_word).
    #[must_use]
    pub const fn start_word(self, word: usize) -> Self {
        Self { start_word: Some(word), ..self }
    }

    /// Sets [`float_bits`](#structfield.float_bits).
    #[must_use]
    pub const fn float_bits(self, bits: usize) -> Self {
        Self { float_bits: Some(bits), ..self }
    }
}

/// A kernel with all its arguments, over tensors of type `T`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch<T> {
    /// The code to run.
    pub module: &'static Module,
    /// One for each of the module's bindings. An absent one has `u32::MAX` as its start.
    pub tensors: Vec<Option<T>>,
    /// The push constants. The tensors' starts are filled in later.
    pub push: Vec<u32>,
    /// The specialisation constants, from id 0.
    pub constants: Vec<u32>,
    /// The size of a workgroup, or 0 if it is not to be checked against the device's limit.
    pub threads: usize,
    /// The shared memory that a workgroup uses, likewise.
    pub shared_bytes: usize,
}

impl<T> Launch<T> {
    /// With a tensor for each of the module's bindings, in their order.
    pub fn new(module: &'static Module, tensors: impl IntoIterator<Item = T>) -> Self {
        Self::with_optional(module, tensors.into_iter().map(Some))
    }

    /// Like [`new`](Self::new), where some may be absent.
    pub fn with_optional(
        module: &'static Module,
        tensors: impl IntoIterator<Item = Option<T>>,
    ) -> Self {
        let tensors = tensors.into_iter().collect();
        Self {
            module,
            tensors,
            push: Vec::new(),
            constants: Vec::new(),
            threads: 0,
            shared_bytes: 0,
        }
    }

    /// Sets [`push`](#structfield.push).
    #[must_use]
    pub fn push(self, words: &[u32]) -> Self {
        Self { push: words.into(), ..self }
    }

    /// Sets [`constants`](#structfield.constants).
    #[must_use]
    pub fn constants(self, words: &[u32]) -> Self {
        Self { constants: words.into(), ..self }
    }

    /// Sets [`threads`](#structfield.threads) and [`shared_bytes`](#structfield.shared_bytes).
    #[must_use]
    pub fn workgroup(self, threads: usize, shared_bytes: usize) -> Self {
        Self { threads, shared_bytes, ..self }
    }
}
