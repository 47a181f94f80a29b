use vkseq_shaders::elementwise::uniform as kernel;

use crate::kernel::operation;
use crate::kernel::operation::is_wide;
use crate::kernel::pieces::pieces;
use crate::ops::Random;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Fills `y` with numbers that are uniform strictly between 0 and 1, as f32.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let y = Tensor::empty(&device, DType::F32, &[100])?;
/// device.run(|rec| uniform(rec, &y, &Random::new(7)))?;
/// assert!(y.to_vec::<f32>()?.iter().all(|&y| 0.0 < y && y < 1.0));
/// # Ok::<(), Error>(())
/// ```
pub fn uniform(rec: &mut Recorder, y: &Tensor, random: &Random<'_>) -> Result<()> {
    operation(rec, "uniform", |op| {
        let counter = &op.read_scalar("counter", random.counter)?;
        op.output("y", y)?.floats()?;
        let all = op.target(y, DType::F32)?.reshape(&[y.len()])?;
        pieces(op, all.shape(), 4).iter().try_for_each(|piece| {
            let (y, count) = (&piece.of(&all)?, piece.len());
            let first_quad = piece.range(0).start / 4;
            let kernel = kernel::Kernel {
                y,
                counter,
                seed: random.key(),
                count,
                first_quad,
                wide: is_wide(count, [y]),
            };
            op.launch(kernel, Grid::items(count.div_ceil(4), kernel::THREADS))
        })
    })
}
