//! Turns a folder of WGSL into SPIR-V and typed Rust bindings, from a build script.
//!
//! ```no_run
//! // build.rs
//! fn main() -> Result<(), vkseq_spirv_build::Error> {
//!     vkseq_spirv_build::Kernels::new("wgsl").build()
//! }
//! ```
//!
//! The crate then has `include!(concat!(env!("OUT_DIR"), "/kernels.rs"));`. A file `folder/name.wgsl`
//! with a `@compute` entry point is a kernel, and becomes the module `folder::name`. Its struct
//! `Kernel`, which `vkseq::Recorder::dispatch` takes, has a field for everything that the host decides:
//!
//! | In WGSL | In Rust |
//! |---|---|
//! | A storage binding `x` of group 0 | `x: T`, or `Option<T>` if the kernel asks `given(params.x_at)` |
//! | A variable with a longer name on the same binding | Nothing: it is another view of the same buffer |
//! | The push constant `x_at` | Nothing: the engine fills in where `x` starts in its binding |
//! | Any other push constant that is read | A field; `u32` is `usize`, `i32` is `isize`, a vector is an array |
//! | Bindings or push constants `x_0`, `x_1` and so on | One array `x`, of `Option<T>` for bindings. A variant may have only the first few |
//! | `override NAME: u32;`, or `i32`, `f32` or `bool` | A field `name`, passed as a specialisation constant |
//! | `override NAME: vec2u;`, a longer vector, or `array<u32, N>` | An array `name`, with a specialisation constant for each element |
//! | `override NAME = A * B;` | Nothing: the binding computes it. It is a `u32` |
//! | `#if flag`, `#else`, `#endif` | `flag: bool`, which chooses among SPIR-V modules |
//! | `const NAME = 4u;` | `const NAME: usize` in the module |
//!
//! Push constants are the members of the struct in `var<immediate>`. An override may size the
//! workgroup and any flat array, and a loop that it bounds is unrolled.
//!
//! | Directive | Effect |
//! |---|---|
//! | `#import folder/file` | Includes a file once, into one flat namespace. `key=value` words after it replace each `$key` in that file, which may make an `#if false` or `#if true` |
//! | `#import vkseq/launch` | `given`, and `flat_thread` and `flat_group` for long grids. It needs a `THREADS` |
//! | `#import vkseq/fault name=N slot=S` | A binding `N` for a fault slot, and `note_N(position, value)` |
//! | `#arguments` | In an imported file: the fields of it and of its imports become a struct `folder::file::Arguments`, which each kernel takes as its field `file` |
//! | `#aliased` | The kernel's bindings may be the same memory |
//!
//! Each file may have a `struct Params` and a `var<immediate> params: Params;` of its own: they are
//! joined into one. A `var<private> X_as_f16: array<f16, 1>` stands for the workgroup array of
//! vectors `X` in loads of cooperative matrices.

mod codegen;
mod compile;
mod derived;
mod error;
mod fixups;
mod link;
mod overrides;
mod params;
mod reflect;
mod rules;
mod text;

use std::path::{Path, PathBuf};
use std::{env, fs};

use compile::{Options, Variant};
pub use error::Error;
use link::Sources;

/// A folder of WGSL to compile for `vkseq::Recorder::dispatch`.
#[derive(Clone, Debug)]
#[must_use = "call `build`"]
pub struct Kernels {
    source_dir: PathBuf,
    out_dir: Option<PathBuf>,
    types: String,
    options: Options,
}

impl Kernels {
    /// The path is from the package's root, where cargo runs a build script.
    pub fn new(source_dir: impl Into<PathBuf>) -> Self {
        let options = Options { embeds_source: false, has_guards: true };
        Self {
            source_dir: source_dir.into(),
            out_dir: None,
            types: "::vkseq::kernel".into(),
            options,
        }
    }

    /// Where to write, in place of cargo's `OUT_DIR`.
    pub fn out_dir(self, out_dir: impl Into<PathBuf>) -> Self {
        Self { out_dir: Some(out_dir.into()), ..self }
    }

    /// Modules carry their WGSL as debug information, which RenderDoc shows.
    pub fn embed_source(mut self, embeds: bool) -> Self {
        self.options.embeds_source = embeds;
        self
    }

    /// Whether workgroup memory starts as zeros and integer division by zero is defined, as WGSL has
    /// it. They are by default. Indices are never checked.
    pub fn guards(mut self, has_guards: bool) -> Self {
        self.options.has_guards = has_guards;
        self
    }

    /// The Rust path of the module `vkseq::kernel`, for a crate that knows vkseq by another name.
    pub fn types(self, path: &str) -> Self {
        Self { types: path.into(), ..self }
    }

    /// Writes `kernels.rs` and a `.spv` file for each variant. Tells
    /// cargo to run again when the folder changes.
    pub fn build(self) -> Result<(), Error> {
        println!("cargo::rerun-if-changed={}", self.source_dir.display());
        let out_dir = self.out_dir.or(env::var_os("OUT_DIR").map(PathBuf::from));
        let out_dir = out_dir.ok_or_else(|| Error::File {
            path: "$OUT_DIR".into(),
            cause: std::io::Error::other("is not set; outside a build script, call `out_dir`"),
        })?;
        let kernels = compile_all(&self.source_dir, &out_dir, self.options)?;
        write(&out_dir.join("kernels.rs"), codegen::bindings(&kernels, &self.types)?.as_bytes())
    }
}

/// Writes all but the bindings, and gives the variants of each kernel.
fn compile_all(
    source_dir: &Path,
    out_dir: &Path,
    options: Options,
) -> Result<Vec<Vec<Variant>>, Error> {
    let sources = Sources::read(source_dir)?;
    let kernels = sources.kernels().map(|kernel| compile::variants(&sources, kernel, options));
    let kernels = kernels.collect::<Result<Vec<_>, _>>()?;
    for variant in kernels.iter().flatten() {
        let bytes: Vec<u8> = variant.spirv.iter().flat_map(|word| word.to_le_bytes()).collect();
        write(&out_dir.join(variant.file_name()), &bytes)?;
    }
    Ok(kernels)
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    fs::write(path, bytes).map_err(|cause| Error::File { path: path.to_owned(), cause })
}
