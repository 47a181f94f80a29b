//! Compiles `wgsl/` into SPIR-V and Rust bindings.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=wgsl");
    let out_dir = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let embed_source = cfg!(feature = "shader-source");
    if let Err(error) = vkseq_spirv_build::build(Path::new("wgsl"), out_dir.as_ref(), embed_source)
    {
        println!("cargo::error=wgsl/{}", error.to_string().replace('\n', " "));
    }
}
