//! Turns a folder of WGSL into SPIR-V and typed Rust bindings, from a build script.
//!
//! A file `family/name.wgsl` with a `@compute` entry point is a kernel, and becomes the Rust
//! module `family::name`. Its struct `Kernel` has a field for everything that the host decides:
//!
//! | In WGSL | In Rust |
//! |---|---|
//! | A storage binding `x` | `x: T`, or `Option<T>` if the kernel asks `given(params.x_at)` |
//! | A variable with a longer name on the same binding | Nothing: it is another view of the same buffer |
//! | The push constant `x_at` | Nothing: the engine fills in where `x` starts in its binding |
//! | Any other push constant that is read | A field; `u32` is `usize`, `i32` is `isize`, a vector is an array |
//! | `override NAME: u32;` or `: bool;` | A field, passed as a specialisation constant |
//! | `override NAME = A * B;` | Nothing: the binding computes it |
//! | `#if flag`, `#else`, `#endif` | `flag: bool`, which chooses among SPIR-V modules |
//! | `const NAME = 4u;` | `const NAME: usize` in the module |
//!
//! `#import family/file` includes a file once, into one flat namespace; `key=value` words after
//! it replace each `$key` in that file, which may make an `#if false`. `#aliased` marks a kernel
//! whose bindings may be the same memory. An override may size the workgroup and any flat array,
//! and a loop that it bounds is unrolled.

mod codegen;
mod compile;
mod error;
mod fixups;
mod link;
mod overrides;
mod reflect;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

pub use error::Error;
use link::Sources;

/// Compiles every kernel under `source_dir` into `out_dir`: a `.spv` file for each variant,
/// `kernels.rs`, and all the source as `all.wgsl`. With `embed_source`, modules carry their WGSL as
/// debug information.
pub fn build(source_dir: &Path, out_dir: &Path, embed_source: bool) -> Result<(), Error> {
    let sources = Sources::read(source_dir)?;
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for kernel in sources.kernels() {
        let variants = compile::variants(&sources, kernel, embed_source)?;
        for variant in &variants {
            let bytes: Vec<u8> = variant.spirv.iter().flat_map(|word| word.to_le_bytes()).collect();
            write(&out_dir.join(variant.file_name()), &bytes)?;
        }
        let (family, name) = kernel
            .split_once('/')
            .ok_or_else(|| Error::rule(kernel, "a kernel belongs in its family's folder"))?;
        *families.entry(family).or_default() += &codegen::kernel(name, &variants)?;
    }
    write(&out_dir.join("all.wgsl"), sources.text().as_bytes())?;
    write(&out_dir.join("kernels.rs"), codegen::families(&families).as_bytes())
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    fs::write(path, bytes).map_err(|cause| Error::File { path: path.to_owned(), cause })
}
