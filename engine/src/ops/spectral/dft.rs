use vkseq_shaders::spectral::fft as kernel;

use crate::error::within_limit;
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::kernel::walk::Walk;
use crate::kernel::{Operation, operation};
use crate::record::Grid;
use crate::{Recorder, Result, Tensor, limits};

/// With its sine and cosine.
const FLOPS_PER_TERM: usize = 40;

/// The options of [`dft`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Dft {
    /// The points of the transform: any number up to [`limits::FRAME`]. The input is cut or padded with zeros to it.
    pub length: usize,
    /// Makes it the inverse, which divides by the length.
    pub inverse: bool,
}

setters!(Dft { inverse: bool });

impl Dft {
    /// The forward transform.
    pub fn new(length: usize) -> Self {
        Self { length, inverse: false }
    }

    pub(super) fn check(&self, op: &Operation<'_>, name: &str) -> Result<()> {
        if self.length == 0 {
            return Err(op.refuse(name, "is 0; expected at least 1"));
        }
        within_limit(op.operation_name(), "the length of a transform", self.length, limits::FRAME)
    }

    /// For checked tensors of `[..., points, parts]` that do not overlap, and a dense f32 window of the length.
    pub(super) fn record(
        &self,
        rec: &mut Recorder,
        x: &Tensor,
        window: Option<&Tensor>,
        y: &Tensor,
    ) -> Result<()> {
        if y.is_empty() {
            return Ok(());
        }
        let leading = y.shape().len() - 2;
        let x = &x.slice(-2, ..x.shape()[leading].min(self.length))?;
        let too_long = |piece: &Piece| -> Result<_> {
            Ok([piece.of(x)?, piece.of(y)?].iter().find_map(|part| axis_past_binding(rec, part)))
        };
        let (radices, threads) =
            (radices(self.length), self.length.next_power_of_two().clamp(32, 256));
        let flops = FLOPS_PER_TERM * self.length * radices.iter().sum::<usize>();
        let pieces = halved(&y.shape()[..leading], |piece| {
            let past_binding = too_long(piece)?.filter(|&axis| axis < leading);
            Ok(past_binding.or_else(|| piece.axis_past_time(rec, flops)))
        })?;
        pieces.iter().try_for_each(|piece| {
            let (x, y) = (&piece.of(x)?, &piece.of(y)?);
            let walk = Walk::new(&y.shape()[..leading], &[y.strides(), x.strides()]);
            let strides = x.strides()[leading..]
                .iter()
                .chain(&y.strides()[leading..])
                .map(|&stride| stride as usize);
            let kernel = kernel::Kernel {
                views: walk.arguments(strides.chain([x.shape()[leading], y.shape()[leading]])),
                x,
                x_type: x.dtype().code(),
                x_is_complex: x.shape()[leading + 1] == 2,
                window,
                y,
                y_type: y.dtype().code(),
                y_is_complex: y.shape()[leading + 1] == 2,
                length: self.length,
                inverse: self.inverse,
                stages: radices.len(),
                radices: std::array::from_fn(|stage| radices.get(stage).copied().unwrap_or(1)),
                threads,
            };
            rec.launch(kernel, Grid::groups(walk.count()).flops(flops * walk.count()))
        })
    }
}

/// Factors of a length, with fours where it has them: those take as many terms as twos, in half the stages.
fn radices(mut length: usize) -> Vec<usize> {
    let mut radices = Vec::new();
    while let Some(radix) =
        [4].into_iter().chain(2..=length).find(|&radix| length.is_multiple_of(radix))
    {
        radices.push(radix);
        length /= radix;
    }
    radices
}

/// The discrete Fourier transform of `x`, which is `[..., points, 1]` if it is real and `[..., points, 2]`
/// if it is complex. `y` is `[..., bins, 2]`, with as many of the first bins as it has room for.
///
/// The inverse may give a real `y` of `[..., points, 1]`, and then takes `x` for the first half of a spectrum.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[0.0f32, 1.0, 0.0, -1.0], &[4, 1])?;
/// let y = Tensor::empty(&device, DType::F32, &[3, 2])?;
/// device.run(|rec| dft(rec, &x, &y, &Dft::new(4)))?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 0.0, 0.0, -2.0, 0.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn dft(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Dft) -> Result<()> {
    operation(rec, "dft", |op| {
        options.check(op, "length")?;
        let [leading @ .., _, 1 | 2] = op.input("x", x)?.floats()?.tensor.shape() else {
            return Err(op.refuse(
                "x",
                format!("has shape {:?}; expected [..., points, 1 or 2]", x.shape()),
            ));
        };
        let bins =
            y.shape().get(leading.len()).map_or(options.length, |&bins| bins.min(options.length));
        let parts = if options.inverse && y.shape().last() == Some(&1) { 1 } else { 2 };
        op.output("y", y)?.floats()?.shaped(&[leading, &[bins, parts]].concat())?;
        let (x, y) = (op.bindable(x)?, op.bindable_target(y)?);
        options.record(op, &x, None, &y)
    })
}
