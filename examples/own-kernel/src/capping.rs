use vkseq::kernel::{Grid, operation};
use vkseq::{DType, Recorder, Result, Tensor};
include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

pub fn soft_cap(rec: &mut Recorder, x: &Tensor, y: &Tensor, cap: f32) -> Result<()> {
    operation(rec, "soft_cap", |op| {
        let x = &op.read("x", x, y.shape())?;
        op.output("y", y)?.floats()?;
        let (y, grid) = (&op.target(y, DType::F32)?, Grid::items(y.len(), soft_cap::THREADS));
        // SAFETY: the shader stays inside `y`, and `x` is as long and lies apart from it.
        unsafe { op.dispatch(soft_cap::Kernel { x, y, cap }, grid) }
    })
}
