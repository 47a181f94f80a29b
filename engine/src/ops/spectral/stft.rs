//! The short-time Fourier transform and its inverse, whole and streaming.

use vkseq_shaders::spectral::overlap_add as kernel;

use super::Dft;
use crate::kernel::pieces::{Piece, axis_past_binding, halved};
use crate::kernel::{Operation, operation};
use crate::layout::Layout;
use crate::ops::copy::stream::after_its_past;
use crate::ops::{Pad, PadKind, pad};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`stft`] and [`istft`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Stft<'a> {
    /// The samples of a frame: any number up to [`limits::FRAME`](crate::limits::FRAME).
    pub frame: usize,
    /// From one frame to the next.
    pub hop: usize,
    /// The weights of a frame's samples, in place of ones. A shorter one gets zeros on both sides.
    pub window: Option<&'a Tensor>,
    /// Pads the signal by reflection with half a frame at both ends, as PyTorch's `center`. The inverse drops the first half.
    pub centred: bool,
    /// Makes it a stream: `[..., frame - hop]`, which starts as zeros. It holds the last samples, or
    /// for the inverse the sums that later frames add to. A chunk has `hop` samples for each frame, and
    /// comes back from both transforms `frame - hop` samples late.
    pub past: Option<&'a Tensor>,
}

setters!(Stft<'a> { centred: bool; window: Option<&'a Tensor>, past: Option<&'a Tensor> });

impl Stft<'_> {
    /// With no window and no padding.
    pub fn new(frame: usize, hop: usize) -> Self {
        Self { frame, hop, window: None, centred: false, past: None }
    }

    /// How many frames so many samples give.
    pub fn frames(&self, samples: usize) -> usize {
        let added = if self.past.is_some() { self.overlap() } else { 2 * self.margin() };
        samples
            .saturating_add(added)
            .checked_sub(self.frame)
            .map_or(0, |room| room / self.hop.max(1) + 1)
    }

    fn overlap(&self) -> usize {
        self.frame.saturating_sub(self.hop)
    }

    fn margin(&self) -> usize {
        if self.centred { self.frame / 2 } else { 0 }
    }

    /// Checks the options, and gives the window as dense f32 of a frame's length.
    fn read(&self, op: &mut Operation<'_>) -> Result<Option<Tensor>> {
        let Self { frame, hop, .. } = *self;
        Dft::new(frame).check(op, "frame")?;
        if hop == 0 || hop > crate::limits::ELEMENTS || (hop > frame && self.past.is_some()) {
            return Err(op.refuse(
                "hop",
                format!("is {hop}; expected at least 1, and in a stream at most {frame}"),
            ));
        }
        if self.centred && self.past.is_some() {
            return Err(op.refuse("centred", "is set, but a stream has no ends to pad"));
        }
        let Some(window) = self.window else { return Ok(None) };
        let [length] = op.argument("window", window)?.axes(["samples"])?;
        let (window, spare) =
            (op.read("window", window, &[length.min(frame)])?, frame.saturating_sub(length));
        if spare == 0 {
            return Ok(Some(window));
        }
        let padded = op.scratch(DType::F32, &[frame])?;
        pad(
            op,
            &window,
            &padded,
            &Pad::new(PadKind::Constant(0.0), &[[spare / 2, spare - spare / 2]]),
        )?;
        Ok(Some(padded))
    }

    /// From dense f32 `[rows, frames, frame]` into `[rows, samples]`, which start at `first`.
    fn overlap_add(
        &self,
        rec: &mut Recorder,
        [frames, y]: [&Tensor; 2],
        first: usize,
        with: Overlap<'_>,
    ) -> Result<()> {
        let Self { frame, hop, .. } = *self;
        let frames_of = |piece: &Piece| {
            let (start, end) = (first + piece.range(1).start, first + piece.range(1).end);
            let [start, end] = [(start + 1).saturating_sub(frame), end]
                .map(|at| at.div_ceil(hop).min(frames.shape()[1]));
            start.saturating_sub(1)..end
        };
        let parts = |piece: &Piece| -> Result<[Tensor; 2]> {
            Ok([piece.with(1, frames_of(piece)).of(frames)?, piece.of(y)?])
        };
        let too_long = |piece: &Piece| {
            Ok(parts(piece)?
                .iter()
                .find_map(|part| axis_past_binding(rec, part))
                .map(|axis| axis.min(1)))
        };
        for piece in halved(y.shape(), too_long)? {
            let ([frames, y], first) = (&parts(&piece)?, first + piece.range(1).start);
            let before = with.before.map(|before| before.slice(0, piece.range(0))).transpose()?;
            let kernel = kernel::Kernel {
                frames,
                frames_pitch: frames.strides()[0] as usize,
                frame_count: frames.shape()[1],
                window: with.window,
                before: before.as_ref(),
                y,
                y_pitch: y.strides()[0] as usize,
                count: y.len(),
                samples: y.shape()[1],
                first_sample: first - frames_of(&piece).start * hop,
                first_in_chunk: first,
                length: frame,
                hop,
                is_tail: with.is_tail,
                streams: self.past.is_some(),
            };
            rec.launch(kernel, Grid::items(y.len(), kernel::THREADS))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Overlap<'a> {
    window: Option<&'a Tensor>,
    before: Option<&'a Tensor>,
    is_tail: bool,
}

/// The spectrum of each frame of a real signal. `x` is `[..., samples]`, and `y` is
/// `[..., frames, frame / 2 + 1, 2]`, with so many [frames](Stft::frames). PyTorch has the bins before the frames.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 3.0, 7.0], &[3])?;
/// let y = Tensor::empty(&device, DType::F32, &[2, 2, 2])?;
/// device.run(|rec| stft(rec, &x, &y, &Stft::new(2, 1)))?;
/// assert_eq!(y.select(2, 0)?.to_vec::<f32>()?, [4.0, -2.0, 10.0, -4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn stft(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Stft<'_>) -> Result<()> {
    operation(rec, "stft", |op| {
        let ((leading, samples), window) =
            (op.input("x", x)?.floats()?.split_last()?, options.read(op)?);
        let (Stft { frame, hop, .. }, frames, margin) =
            (*options, options.frames(samples), options.margin());
        op.output("y", y)?
            .floats()?
            .shaped(&[&leading[..], &[frames, frame / 2 + 1, 2]].concat())?;
        let signal = match options.past {
            Some(_) if !samples.is_multiple_of(hop) => {
                return Err(op.refuse(
                    "x",
                    format!("has {samples} samples; a stream takes whole hops of {hop}"),
                ));
            }
            Some(past) => after_its_past(
                op,
                x,
                past,
                &[&leading[..], &[options.overlap()]].concat(),
                leading.len(),
            )?,
            None if margin > 0 => {
                let padded =
                    op.scratch(x.dtype(), &[&leading[..], &[samples + 2 * margin]].concat())?;
                pad(op, x, &padded, &Pad::new(PadKind::Reflect, &[[margin; 2]])).map(|()| padded)?
            }
            None => op.bindable(x)?,
        };
        let (outer, stride) = (&signal.strides()[..leading.len()], signal.strides()[leading.len()]);
        let framed = signal.with_layout(Layout {
            shape: leading.iter().copied().chain([frames, frame, 1]).collect(),
            strides: outer.iter().copied().chain([hop as isize * stride, stride, 0]).collect(),
            offset: signal.layout.offset,
        });
        let y = op.bindable_target(y)?;
        Dft::new(frame).record(op, &framed, window.as_ref(), &y)
    })
}

/// The inverse of [`stft`]: the windowed frames are added up, and divided by the sum of the windows'
/// squares. `y` is `[..., samples]`, of any length. A sample that no window covers is zero.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[4.0f32, 0.0, -2.0, 0.0, 10.0, 0.0, -4.0, 0.0], &[2, 2, 2])?;
/// let y = Tensor::empty(&device, DType::F32, &[3])?;
/// device.run(|rec| istft(rec, &x, &y, &Stft::new(2, 1)))?;
/// assert_eq!(y.to_vec::<f32>()?, [1.0, 3.0, 7.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn istft(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Stft<'_>) -> Result<()> {
    operation(rec, "istft", |op| {
        let (spectra, window) = (op.input("x", x)?.floats()?, options.read(op)?);
        let (Stft { frame, hop, .. }, overlap) = (*options, options.overlap());
        let (leading, count) = match x.shape() {
            [leading @ .., count, bins, 2] if *bins == frame / 2 + 1 => (leading, *count),
            shape => {
                return Err(spectra.refuse(format!(
                    "has shape {shape:?}; expected [..., frames, {}, 2]",
                    frame / 2 + 1
                )));
            }
        };
        let samples =
            y.shape().last().copied().filter(|_| options.past.is_none()).unwrap_or(count * hop);
        op.output("y", y)?.floats()?.shaped(&[leading, &[samples]].concat())?;
        let (rows, x) = (leading.iter().product(), &op.bindable(x)?);
        let frames = op.scratch(DType::F32, &[leading, &[count, frame, 1]].concat())?;
        Dft::new(frame).inverse(true).record(op, x, None, &frames)?;

        let (frames, y) = (
            &frames.reshape(&[rows, count, frame])?,
            &op.target(y, DType::F32)?.reshape(&[rows, samples])?,
        );
        let mut with = Overlap { window: window.as_ref(), before: None, is_tail: false };
        let Some(past) = options.past else {
            return options.overlap_add(op, [frames, y], options.margin(), with);
        };
        op.output("past", past)?.floats()?.shaped(&[leading, &[overlap]].concat())?;
        let before = op.stand_in(past, DType::F32, false)?.reshape(&[rows, overlap])?;
        with.before = Some(&before);
        options.overlap_add(op, [frames, y], 0, with)?;
        let tail = &op.target(past, DType::F32)?.reshape(&[rows, overlap])?;
        options.overlap_add(op, [frames, tail], samples, Overlap { is_tail: true, ..with })
    })
}
