fn main() -> Result<(), vkseq_spirv_build::Error> {
    vkseq_spirv_build::Kernels::new("wgsl").build()
}
