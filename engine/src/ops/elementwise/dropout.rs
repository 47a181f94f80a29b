use std::ops::Range;

use vkseq_shaders::elementwise::dropout as kernel;

use crate::kernel::operation::is_wide;
use crate::kernel::pieces::pieces;
use crate::kernel::{Operation, operation};
use crate::ops::Random;
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// Zeroes each element with probability `rate`, and scales the rest by `1 / (1 - rate)`. `y` may be
/// `x`. The backward pass is the same call on `d_y`, with the same `random`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32; 64], &[64])?;
/// device.run(|rec| dropout(rec, &x, &x, 0.5, &Random::new(1)))?;
/// assert!(x.to_vec::<f32>()?.iter().all(|&kept| kept == 0.0 || kept == 2.0));
/// # Ok::<(), Error>(())
/// ```
pub fn dropout(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    rate: f32,
    random: &Random<'_>,
) -> Result<()> {
    operation(rec, "dropout", |op| {
        check_rate(op, "rate", rate)?;
        if rate == 0.0 {
            op.input("x", x)?.floats()?;
            op.output("y", y)?.floats()?.shaped(x.shape())?;
            return crate::ops::copy(op, x, y);
        }
        let x = op.read("x", x, x.shape())?;
        let mask =
            Mask { rate, seed: random.key(), counter: op.read_scalar("counter", random.counter)? };
        op.output("y", y)?.floats()?.shaped(x.shape())?;
        let y = op.target_in_place(y, DType::F32, &[&x])?;
        mask.apply(op, &x, &y, 0, 0..1)
    })
}

pub(in crate::ops) fn check_rate(op: &Operation<'_>, name: &str, rate: f32) -> Result<()> {
    if !(0.0..=1.0).contains(&rate) {
        return Err(op.refuse(name, format!("is {rate}; expected 0 to 1")));
    }
    Ok(())
}

#[derive(Clone, Debug)]
pub(in crate::ops) struct Mask {
    pub rate: f32,
    pub seed: [usize; 3],
    pub counter: Tensor,
}

impl Mask {
    /// From dense f32 to dense f32, which hold these steps of a layer's sequence.
    pub fn apply(
        &self,
        rec: &mut Recorder,
        x: &Tensor,
        y: &Tensor,
        layer: usize,
        steps: Range<usize>,
    ) -> Result<()> {
        let (&Self { rate, seed, ref counter }, shape) =
            (self, [steps.len(), x.len() / steps.len()]);
        pieces(rec, &shape, 4).iter().try_for_each(|piece| {
            let (x, y) = (&piece.of(&x.reshape(&shape)?)?, &piece.of(&y.reshape(&shape)?)?);
            let [count, step_size] = piece.shape();
            let kernel = kernel::Kernel {
                x,
                y,
                counter,
                seed,
                rate,
                layer,
                step_size,
                wide: is_wide(step_size, [x, y]),
                first_step: steps.start + piece.range(0).start,
                first_quad: piece.range(1).start / 4,
                steps: count,
            };
            rec.launch(kernel, Grid::items(count * step_size.div_ceil(4), kernel::THREADS))
        })
    }
}
