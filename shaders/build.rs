//! Compiles `wgsl/` into SPIR-V and Rust bindings.

fn main() {
    let kernels = vkseq_spirv_build::Kernels::new("wgsl").types("crate").guards(false);
    if let Err(error) = kernels.embed_source(cfg!(feature = "shader-source")).build() {
        println!("cargo::error=wgsl/{}", error.to_string().replace('\n', " "));
    }
}
