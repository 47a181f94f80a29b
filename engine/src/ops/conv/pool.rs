//! The maximum or the average of sliding windows.

use std::ops::Range;

use vkseq_shaders::common::views;
use vkseq_shaders::conv::{pool as forward, pool_backward as backward, pool_window};

use super::window::{for_both_axes, spatial, with_height};
use crate::error::within_limit;
use crate::kernel::copy::Write;
use crate::kernel::operation;
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::kernel::walk::Walk;
use crate::ops::{Gradient, Window};
use crate::record::Grid;
use crate::{DType, Error, Recorder, Result, Tensor, limits};

/// What [`pool`] makes of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PoolKind {
    /// The largest element, or NaN if one is. Padding is never the largest.
    Max,
    /// The average, with padding as zeros.
    Average,
}

/// The options of [`pool`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pool {
    /// What is computed.
    pub kind: PoolKind,
    /// The taps along the height and the width. One dimension takes the first.
    pub kernel: [usize; 2],
    /// Likewise.
    pub windows: [Window; 2],
    /// Adds a last window that overhangs the padding, unless it would start there: PyTorch's `ceil_mode`.
    pub rounds_up: bool,
    /// Whether an average's divisor counts the padding, as it does by default.
    pub counts_padding: bool,
}

setters!(Pool { kernel: [usize; 2], windows: [Window; 2], rounds_up: bool, counts_padding: bool });

impl Pool {
    /// With the same taps and window along every axis.
    pub fn new(kind: PoolKind, kernel: usize, window: Window) -> Self {
        Self {
            kind,
            kernel: [kernel; 2],
            windows: [window; 2],
            rounds_up: false,
            counts_padding: true,
        }
    }

    /// The shape of `y`, for an `x` of this shape.
    pub fn output_shape(&self, x: &[usize]) -> Result<Vec<usize>> {
        self.checked_shape("pool", x)
    }

    fn checked_shape(&self, operation: &'static str, x: &[usize]) -> Result<Vec<usize>> {
        let (lengths, mut shape) = (spatial(operation, x)?, x[..2].to_vec());
        for ((window, &length), taps) in self.windows.iter().zip(lengths).zip(self.kernel) {
            window.check(operation, length, taps)?;
            if window.output_padding > 0 {
                return Err(Error::argument(
                    operation,
                    "output_padding",
                    "is given, but a pooling has none",
                ));
            }
            let overhang = if self.rounds_up { window.stride - 1 } else { 0 };
            let last = window.after(window.after + overhang).room(operation, length, taps)?
                / window.stride;
            let starts_in_padding =
                self.rounds_up && last * window.stride >= window.before + length;
            shape.push(last + usize::from(!starts_in_padding));
        }
        let taps: usize = self.kernel[..lengths.len()].iter().product();
        within_limit(operation, "the number of taps", taps, limits::POOL_TAPS).map(|()| shape)
    }

    fn on(&self, x: &Tensor) -> Pooling {
        let (windows, [.., height, width]) =
            (for_both_axes(x, self.windows, Window::default()), with_height(x).sizes::<4>());
        Pooling {
            options: Self { windows, kernel: for_both_axes(x, self.kernel, 1), ..*self },
            lengths: [height, width],
        }
    }
}

/// For tensors with a height.
struct Pooling {
    options: Pool,
    /// Of the input.
    lengths: [usize; 2],
}

impl Pooling {
    /// For each element that is walked, in either pass.
    fn flops(&self) -> usize {
        const FLOPS_PER_TAP: usize = 40;
        FLOPS_PER_TAP * self.options.kernel.iter().product::<usize>()
    }

    /// Where the first tap of a window lies in the input.
    fn start_of(&self, axis: usize, window: usize) -> isize {
        let Window { stride, before, .. } = self.options.windows[axis];
        (window * stride) as isize - before as isize
    }

    /// The inputs under a piece of the windows, or the windows over a piece of the input. `other` has those.
    fn partner(&self, piece: &Piece, other: &Tensor, of_windows: bool) -> Piece {
        (0..2).fold(piece.clone(), |partner, axis| {
            let (window, Range { start, end }) =
                (self.options.windows[axis], piece.range(2 + axis));
            let (span, stride) = (window.span(self.options.kernel[axis]), window.stride);
            let ends = if of_windows {
                [
                    self.start_of(axis, start),
                    self.start_of(axis, end) - stride as isize + span as isize,
                ]
            } else {
                [(start + window.before + 1).saturating_sub(span), end + window.before]
                    .map(|at| at.div_ceil(stride) as isize)
            };
            let [start, end] =
                ends.map(|at| at.clamp(0, other.shape()[2 + axis] as isize) as usize);
            partner.with(2 + axis, start..end.max(start))
        })
    }

    /// Pieces of the tensor that is walked, each after its partner in the other.
    fn pieces(
        &self,
        rec: &Recorder,
        [walked, other]: [&Tensor; 2],
        of_windows: bool,
    ) -> Result<Vec<[Piece; 2]>> {
        let pieces = halved(walked.shape(), |piece| {
            let partner = self.partner(piece, other, of_windows).of(other)?;
            let past_binding =
                axis_past_binding(rec, &piece.of(walked)?).or(axis_past_binding(rec, &partner));
            Ok(past_binding.or_else(|| piece.axis_past_time(rec, self.flops())))
        })?;
        Ok(pieces
            .into_iter()
            .map(|piece| [self.partner(&piece, other, of_windows), piece])
            .collect())
    }

    /// For these pieces of the input and of the windows.
    fn arguments(
        &self,
        [walked, other]: [&Tensor; 2],
        [inputs, windows]: [&Piece; 2],
    ) -> (views::Arguments, pool_window::Arguments) {
        let Pool { kernel, windows: own, counts_padding, .. } = self.options;
        let from_first =
            |axis: usize, at: isize| (at - inputs.range(2 + axis).start as isize) as usize;
        let padding = |size: usize| if counts_padding { size as isize } else { 0 };
        let pairs: [&dyn Fn(usize) -> usize; 5] = [
            &|axis| kernel[axis],
            &|axis| own[axis].stride,
            &|axis| own[axis].dilation,
            &|axis| from_first(axis, self.start_of(axis, windows.range(2 + axis).start)),
            &|axis| from_first(axis, -padding(own[axis].before)),
        ];
        let planes = [other.strides()[0], other.strides()[1], 0, 0];
        let walk =
            Walk::new(walked.shape(), &[walked.strides(), &planes, &[0, 0, 1, 0], &[0, 0, 0, 1]]);
        let sizes = pool_window::Arguments {
            extents: [2, 3].map(|axis| other.shape()[axis]),
            strides: [2, 3].map(|axis| other.strides()[axis] as usize),
            counted_end: [0, 1].map(|axis| {
                from_first(axis, self.lengths[axis] as isize + padding(own[axis].after))
            }),
            averages: self.options.kind == PoolKind::Average,
        };
        (walk.arguments(pairs.into_iter().flat_map(|of_axis| [0, 1].map(of_axis))), sizes)
    }

    /// `y` is the result, or of U32 for the tap of each maximum.
    fn forward(&self, rec: &mut Recorder, x: &Tensor, y: &Tensor) -> Result<()> {
        for [inputs, windows] in self.pieces(rec, [y, x], true)? {
            let (x, y) = (&inputs.of(x)?, &windows.of(y)?);
            let (views, pool_window) = self.arguments([y, x], [&inputs, &windows]);
            let kernel = forward::Kernel {
                views,
                pool_window,
                x,
                x_type: x.dtype().code(),
                y,
                y_type: y.dtype().code(),
            };
            rec.launch(
                kernel,
                Grid::items(y.len(), forward::THREADS).at_least(y.len() * self.flops()),
            )?;
        }
        Ok(())
    }
}

/// The maximum or the average of each window, as PyTorch's `max_pool` and `avg_pool`. `x` is
/// `[batch, channels, length]` or `[batch, channels, height, width]`, in any order in memory.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 5.0, 4.0, 2.0, 3.0], &[1, 1, 5])?;
/// let pairs = Pool::new(PoolKind::Max, 2, Window::default().stride(2)).rounds_up(true);
/// let y = Tensor::empty(&device, DType::F32, &pairs.output_shape(x.shape())?)?;
/// device.run(|rec| pool(rec, &x, &y, &pairs))?;
/// assert_eq!(y.to_vec::<f32>()?, [5.0, 4.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn pool(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Pool) -> Result<()> {
    operation(rec, "pool", |op| {
        let shape = options.checked_shape("pool", op.input("x", x)?.floats()?.shape())?;
        op.output("y", y)?.floats()?.shaped(&shape)?;
        let y = op.apart(y)?;
        options.on(x).forward(op, &with_height(x), &with_height(&y))
    })
}

/// The gradient of [`pool`]. That of a maximum goes to the first of equals.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 5.0, 4.0], &[1, 1, 3])?;
/// let d_y = Tensor::from_slice(&device, &[1.0f32, 10.0], &[1, 1, 2])?;
/// let pairs = Pool::new(PoolKind::Max, 2, Window::default());
/// device.run(|rec| pool_backward(rec, &x, &d_y, Gradient::Set(&x), &pairs))?;
/// assert_eq!(x.to_vec::<f32>()?, [0.0, 11.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn pool_backward(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    options: &Pool,
) -> Result<()> {
    operation(rec, "pool_backward", |op| {
        let shape = options.checked_shape("pool_backward", op.input("x", x)?.floats()?.shape())?;
        let d_y = &with_height(&op.read("d_y", d_y, &shape)?);
        let Some((d_x, write)) = op.accumulate_gradient("d_x", d_x, x.shape())? else {
            return Ok(());
        };
        let (pooling, d_x, averages) =
            (options.on(x), &with_height(&d_x), options.kind == PoolKind::Average);
        let winners = (!averages).then(|| op.scratch(DType::U32, d_y.shape())).transpose()?;
        winners.iter().try_for_each(|winners| pooling.forward(op, &with_height(x), winners))?;
        for [windows, inputs] in pooling.pieces(op, [d_x, d_y], false)? {
            let (d_x, d_y, winners) =
                (&inputs.of(d_x)?, &windows.of(d_y)?, windows.of_optional(winners.as_ref())?);
            let (views, pool_window) = pooling.arguments([d_x, d_y], [&inputs, &windows]);
            let kernel = backward::Kernel {
                views,
                pool_window,
                d_y,
                winners: winners.as_ref(),
                d_x,
                accumulate: write == Write::Add,
            };
            op.launch(
                kernel,
                Grid::items(d_x.len(), backward::THREADS).at_least(d_x.len() * pooling.flops()),
            )?;
        }
        Ok(())
    })
}
