//! Connectionist temporal classification: its loss, and the greedy reading of a model's output.

use vkseq_shaders::loss::{ctc_gradient as gradient, ctc_labels as labels, ctc_sweep as sweep};

use super::lengths::checked_lengths;
use crate::error::within_limit;
use crate::kernel::pieces::{Piece, halved, pieces};
use crate::kernel::{Operation, operation};
use crate::ops::{
    Expression, Gradient, IndexKind, Indexing, Reduce, Reduction, Scalar, Scan, Softmax, argmax,
    copy, fill, reduce, scan, scatter, softmax,
};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor, limits};

/// The options of [`ctc`] and [`ctc_decode`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ctc<'a> {
    /// The class that stands for no label; 0 by default.
    pub blank: usize,
    /// The steps of each row, if not all.
    pub lengths: Option<&'a Tensor>,
    /// The labels of each row, if not all.
    pub target_lengths: Option<&'a Tensor>,
    /// The gradient of the losses, which scales `d_logits`: one number, or a tensor with one for each row. 1 by default.
    pub d_loss: Scalar<'a>,
}

setters!(Ctc<'a> { blank: usize; lengths: Option<&'a Tensor>, target_lengths: Option<&'a Tensor>, d_loss: Scalar<'a> });

impl Default for Ctc<'_> {
    fn default() -> Self {
        Self { blank: 0, lengths: None, target_lengths: None, d_loss: Scalar::Constant(1.0) }
    }
}

impl Ctc<'_> {
    fn read_logits(&self, op: &mut Operation<'_>, logits: &Tensor) -> Result<[usize; 3]> {
        let sizes @ [.., classes] =
            op.input("logits", logits)?.floats()?.axes(["steps", "batch", "classes"])?;
        if self.blank >= classes {
            return Err(
                op.refuse("blank", format!("is {}; expected a class below {classes}", self.blank))
            );
        }
        Ok(sizes)
    }
}

/// Each row's negative log-likelihood of its labels, over all their alignments, and its gradient.
///
/// `logits` is `[steps, batch, classes]`, `targets` is `[batch, labels]` with anything as padding, and
/// `losses` is `[batch]`. A row with no alignment has an infinite loss and no gradient.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let logits = Tensor::zeros(&device, DType::F32, &[2, 1, 2])?;
/// let targets = Tensor::from_slice(&device, &[1], &[1, 1])?;
/// let losses = Tensor::empty(&device, DType::F32, &[1])?;
/// device.run(|rec| ctc(rec, &logits, &targets, &losses, Gradient::Set(&logits), &Ctc::default()))?;
/// assert!((losses.to_vec::<f32>()?[0] + 0.75f32.ln()).abs() < 1e-6); // Three of the four paths read "1".
/// # Ok::<(), Error>(())
/// ```
pub fn ctc(
    rec: &mut Recorder,
    logits: &Tensor,
    targets: &Tensor,
    losses: &Tensor,
    d_logits: Gradient<'_>,
    options: &Ctc<'_>,
) -> Result<()> {
    operation(rec, "ctc", |op| {
        let sizes @ [steps, batch, classes] = options.read_logits(op, logits)?;
        let [_, width] = op.argument("targets", targets)?.axes(["batch", "labels"])?;
        op.argument("targets", targets)?.shaped(&[batch, width])?;
        within_limit("ctc", "the number of labels in a row", width, limits::CTC_LABELS)?;
        let [labels, rows] = check_labels(op, targets, sizes, options)?;
        let d_losses = match options.d_loss {
            Scalar::Tensor(own) if own.len() != 1 => op.read("d_loss", own, &[batch])?,
            one => op.read_scalar("d_loss", one)?.with_axes(&[]).broadcast(&[batch])?,
        };
        op.output("losses", losses)?.floats()?.shaped(&[batch])?;
        let (losses, d_logits) =
            (op.target(losses, DType::F32)?, op.write_gradient("d_logits", d_logits, &sizes)?);
        let (logs, totals) =
            (op.scratch(DType::F32, &sizes)?, op.scratch(DType::F32, &[batch, 2])?);
        softmax(op, logits, &logs, &Softmax::default().log(true))?;

        let all = Lattice {
            logs,
            labels,
            rows,
            totals,
            losses,
            d_losses,
            d_logits,
            blank: options.blank,
        };
        // A step takes this many words of a row, and a few turns of a loop.
        let (step_words, turns) = (classes.max(2 * (width + 1)), op.capabilities().loop_turns);
        let most_steps = turns.map_or(1 << 14, |turns| turns / 128);
        pieces(op, &[batch, step_words], usize::MAX)
            .chunk_by(|a, b| a.range(0) == b.range(0))
            .try_for_each(|block| {
                let (rows, whole) = (block[0].range(0), Piece::whole(&[steps, batch]));
                let fitting = (op.capabilities().binding_bytes / (16 * batch * step_words).max(1))
                    .clamp(1, most_steps);
                let starts = (0..steps.max(1)).step_by(fitting);
                all.record(
                    op,
                    &Vec::from_iter(starts.map(|start| {
                        whole.with(0, start..steps.min(start + fitting)).with(1, rows.clone())
                    })),
                )
            })
    })
}

/// The labels and the rows of `loss/ctc_labels.wgsl`.
fn check_labels(
    op: &mut Operation<'_>,
    targets: &Tensor,
    [steps, batch, classes]: [usize; 3],
    options: &Ctc<'_>,
) -> Result<[Tensor; 2]> {
    let (width, blank, targets) =
        (targets.shape()[1], options.blank, &op.read_integers("targets", targets)?);
    let mut read = |name: &'static str,
                    lengths: Option<&Tensor>,
                    most: usize|
     -> Result<[Option<Tensor>; 2]> {
        let Some(lengths) = lengths else { return Ok([None, None]) };
        op.argument(name, lengths)?.shaped(&[batch])?;
        Ok([
            op.read_integers(name, lengths)?,
            op.fault_slot(name, format!("each row's length to be 0 to {most}"))?,
        ]
        .map(Some))
    };
    let [lengths, length_fault] = read("lengths", options.lengths, steps)?;
    let [counts, count_fault] = read("target_lengths", options.target_lengths, width)?;
    let target_fault = &op
        .fault_slot("targets", format!("a class below {classes}, other than the blank {blank}"))?;
    let (labels, rows) =
        (op.scratch(DType::U32, &[batch, width, 4])?, op.scratch(DType::U32, &[batch, 4])?);
    // Each label is compared with all others of its row.
    let flops = 10 * width * width;
    let too_long = |piece: &Piece| {
        let rows = [piece.of(&labels)?, piece.of(&rows)?];
        Ok(rows
            .iter()
            .any(|part| !op.can_bind(part))
            .then_some(0)
            .or(piece.axis_past_time(op, flops)))
    };
    for piece in halved(&[batch], too_long)? {
        let (lengths, counts) =
            (piece.of_optional(lengths.as_ref())?, piece.of_optional(counts.as_ref())?);
        let kernel = labels::Kernel {
            targets: &piece.of(targets)?,
            target_type: targets.dtype().code(),
            lengths: lengths.as_ref(),
            length_type: lengths.as_ref().map_or(DType::U32, Tensor::dtype).code(),
            target_lengths: counts.as_ref(),
            target_length_type: counts.as_ref().map_or(DType::U32, Tensor::dtype).code(),
            labels: &piece.of(&labels)?,
            rows: &piece.of(&rows)?,
            target_fault: Some(target_fault),
            length_fault: length_fault.as_ref(),
            target_length_fault: count_fault.as_ref(),
            first_row: piece.range(0).start,
            batch: piece.range(0).len(),
            steps,
            width,
            classes,
            blank,
        };
        op.launch(kernel, Grid::groups(piece.len()).at_least(piece.len() * flops))?;
    }
    Ok([labels, rows])
}

/// All that the sweeps read and write, as dense f32 and u32.
struct Lattice {
    /// The logarithms of the probabilities.
    logs: Tensor,
    labels: Tensor,
    rows: Tensor,
    totals: Tensor,
    losses: Tensor,
    d_losses: Tensor,
    d_logits: Option<Tensor>,
    blank: usize,
}

impl Lattice {
    /// For the chunks of steps of some rows, in order.
    fn record(&self, rec: &mut Recorder, chunks: &[Piece]) -> Result<()> {
        let beginnings = self.sweep(rec, chunks, false)?;
        let Some(d_logits) = &self.d_logits else { return Ok(()) };
        let ends = self.sweep(rec, chunks, true)?;
        for ((chunk, beginnings), ends) in chunks.iter().zip(&beginnings).zip(ends.iter().rev()) {
            let ([steps, batch], lanes) = (chunk.shape(), rec.capabilities().subgroup_size);
            let ([labels, rows, totals, d_losses], lane_group) =
                (&self.of_rows(chunk, &self.d_losses)?, 32);
            // A long row takes a lane group that is large enough for a driver that caps the turns of loops.
            let lane_group =
                if self.logs.shape()[2] > 1024 { gradient::THREADS } else { lane_group };
            let kernel = gradient::Kernel {
                logs: &chunk.of(&self.logs)?,
                logs_pitch: self.logs.strides()[0] as usize,
                labels,
                rows,
                beginnings,
                ends,
                totals,
                d_losses,
                d_losses_stride: d_losses.strides()[0],
                d_logits: &chunk.of(d_logits)?,
                batch,
                first_step: chunk.range(0).start,
                steps,
                width: labels.shape()[1],
                classes: self.logs.shape()[2],
                blank: self.blank,
                lane_group,
                subgroups: lanes.is_some(),
                lanes: lanes.unwrap_or(1),
            };
            rec.launch(kernel, Grid::items(steps * batch, gradient::THREADS / lane_group))?;
        }
        Ok(())
    }

    /// A chunk's rows of the labels, the rows, the totals and one more tensor.
    fn of_rows(&self, chunk: &Piece, more: &Tensor) -> Result<[Tensor; 4]> {
        let [labels, rows, totals, more] =
            [&self.labels, &self.rows, &self.totals, more].map(|all| all.slice(0, chunk.range(1)));
        Ok([labels?, rows?, totals?, more?])
    }

    /// Gives the history of each chunk, in the order of the sweep, if there is to be a gradient.
    fn sweep(&self, rec: &mut Recorder, chunks: &[Piece], backward: bool) -> Result<Vec<Tensor>> {
        let (width, device) = (self.labels.shape()[1], rec.capabilities());
        let threads = (width + 1).next_power_of_two().clamp(32, 256);
        let pairs = (width + 1).div_ceil(threads);
        let ahead = (device.architecture.loads_in_flight / pairs).max(1);
        let buffers = if 16 * threads * pairs <= device.shared_bytes { 2 } else { 1 };
        let (mut histories, mut before) = (Vec::new(), None);
        for number in 0..chunks.len() {
            let chunk = &chunks[if backward { chunks.len() - 1 - number } else { number }];
            let ([steps, batch], is_last) = (chunk.shape(), number + 1 == chunks.len());
            let history = self
                .d_logits
                .as_ref()
                .map(|_| rec.scratch(DType::F32, &[steps, batch, width + 1, 4]))
                .transpose()?;
            let after =
                (!is_last).then(|| rec.scratch(DType::F32, &[batch, width + 1, 4])).transpose()?;
            let [labels, rows, totals, losses] = &self.of_rows(chunk, &self.losses)?;
            let kernel = sweep::Kernel {
                logs: &chunk.of(&self.logs)?,
                logs_pitch: self.logs.strides()[0] as usize,
                labels,
                rows,
                before: before.as_ref(),
                after: after.as_ref(),
                history: history.as_ref(),
                totals: (is_last && !backward).then_some(totals),
                losses: (is_last && !backward).then_some(losses),
                batch,
                first_step: chunk.range(0).start,
                steps,
                width,
                classes: self.logs.shape()[2],
                blank: self.blank,
                backward,
                threads,
                pairs,
                ahead,
                buffers,
            };
            // Each step takes logarithms and exponentials for each label and its blank.
            let flops = 200 * steps * batch * (width + 1);
            rec.launch(kernel, Grid::groups(batch).at_least(flops).in_series(steps))?;
            histories.extend(history);
            before = after;
        }
        Ok(histories)
    }
}

/// Takes the likeliest class of each step, merges repeats and drops the blanks. `labels` is `[batch, steps]`,
/// and is padded with the blank. `counts` is `[batch]`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let logits = Tensor::from_slice(&device, &[0.0f32, 1.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0], &[4, 1, 2])?;
/// let (labels, counts) = (Tensor::empty(&device, DType::I32, &[1, 4])?, Tensor::empty(&device, DType::I32, &[1])?);
/// device.run(|rec| ctc_decode(rec, &logits, &labels, &counts, &Ctc::default()))?;
/// assert_eq!((labels.to_vec::<i32>()?, counts.to_vec::<i32>()?), (vec![1, 1, 0, 0], vec![2]));
/// # Ok::<(), Error>(())
/// ```
pub fn ctc_decode(
    rec: &mut Recorder,
    logits: &Tensor,
    labels: &Tensor,
    counts: &Tensor,
    options: &Ctc<'_>,
) -> Result<()> {
    operation(rec, "ctc_decode", |op| {
        let ([steps, batch, _], blank) = (options.read_logits(op, logits)?, options.blank as i64);
        let lengths = options
            .lengths
            .map(|own| checked_lengths(op, own, [steps, batch])?.slice(0, ..batch))
            .transpose()?;
        op.output("labels", labels)?.integers()?.shaped(&[batch, steps])?;
        op.output("counts", counts)?.integers()?.shaped(&[batch])?;

        // Both have a step to spare: a blank before the first class, and a place for the classes that are dropped.
        let (classes, read) = (
            op.scratch(DType::U32, &[steps + 1, batch])?,
            op.scratch(DType::U32, &[steps + 1, batch])?,
        );
        let (own, earlier) = (&classes.slice(0, 1..)?, &classes.slice(0, ..steps)?);
        fill(op, &classes.select(0, 0)?, blank)?;
        fill(op, &read, blank)?;
        argmax(op, logits, own, 2)?;
        let [first, second, length] = Expression::inputs();
        let is_live = Expression::position(0).less(if lengths.is_some() {
            length
        } else {
            (steps as i64).into()
        });
        let inputs = Vec::from_iter([own, earlier].into_iter().chain(&lengths));
        let is_kept = (is_live & !first.equal(blank) & !first.equal(&second)).computed(
            op,
            &inputs,
            DType::U32,
            own.shape(),
        )?;
        let kept_before = op.scratch(DType::U32, own.shape())?;
        scan(op, &is_kept, &kept_before, &Scan::sum(0).exclusive(true))?;
        let places = first.select(second, steps as i64).computed(
            op,
            &[&is_kept, &kept_before],
            DType::U32,
            own.shape(),
        )?;
        scatter(op, own, &places, &read, &Indexing::new(IndexKind::Elements(0)))?;
        copy(op, &read.slice(0, ..steps)?.transpose(0, 1)?, labels)?;
        reduce(op, &is_kept, counts, &Reduce::new(Reduction::Sum, &[0]))
    })
}
