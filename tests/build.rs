//! Compiles the tests' own kernels, as a user's build script would.

fn main() -> Result<(), vkseq_spirv_build::Error> {
    vkseq_spirv_build::Kernels::new("wgsl").build()
}
