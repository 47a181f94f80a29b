//! The gradients of a recurrence with a matrix for a state.
//!
//! A first pass keeps the state at the start of each block of steps. From the last block to the first, the state then goes forward
//! again and its gradient back, and both leave a checkpoint for each short chunk. Those give all other gradients in parallel.

use std::ops::Range;

use vkseq_shaders::matrix_state::{inputs::LOW_RANK, key_gradients as kernel};

use super::inputs::Inputs;
use super::steps::Steps;
use super::{MatrixRecurrence, MatrixSizes};
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::operation;
use crate::ops::reduce::record_sum_to_shape;
use crate::ops::{Activation, Gradient, fill, mul};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// The gradients that [`matrix_recurrence_backward`] fills, by the names of the inputs. All are skipped by default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is named after its input")]
pub struct MatrixGradients<'a> {
    pub q: Gradient<'a>,
    pub k: Gradient<'a>,
    pub v: Gradient<'a>,
    pub decay: Gradient<'a>,
    pub beta: Gradient<'a>,
    pub a: Gradient<'a>,
    pub b: Gradient<'a>,
    pub first: Gradient<'a>,
}

setters!(MatrixGradients<'a> {
    q: Gradient<'a>, k: Gradient<'a>, v: Gradient<'a>, decay: Gradient<'a>, beta: Gradient<'a>,
    a: Gradient<'a>, b: Gradient<'a>, first: Gradient<'a>
});

/// The gradients of [`matrix_recurrence`](super::matrix_recurrence), from those of `y` and of the last state. It computes
/// the states again, so it needs the first one as it was, and neither reads nor writes `last` and `states`.
pub fn matrix_recurrence_backward(
    rec: &mut Recorder,
    [q, k, v]: [&Tensor; 3],
    d_y: &Tensor,
    d_last: Option<&Tensor>,
    gradients: &MatrixGradients<'_>,
    options: &MatrixRecurrence<'_>,
) -> Result<()> {
    operation(rec, "matrix_recurrence_backward", |op| {
        let inputs = &Inputs::read(op, [q, k, v], options)?;
        let sizes @ MatrixSizes { batch, steps, heads, key, .. } = inputs.sizes;
        op.input("d_y", d_y)?.floats()?.shaped(v.shape())?;
        let d_y = op.dense(d_y, d_y.dtype())?;
        let d_last = op.read_optional("d_last", d_last, &sizes.state())?;
        let mut target = |name: &str, gradient, input: Option<&Tensor>| match (input, gradient) {
            (Some(input), _) => op.accumulate_gradient(name, gradient, input.shape()),
            (None, Gradient::Skip) => Ok(None),
            (None, _) => Err(op.refuse(name, "is asked for, but that input is not given")),
        };
        let of_keys = [
            target("d_q", gradients.q, Some(q))?,
            target("d_k", gradients.k, Some(k))?,
            target("d_decay", gradients.decay, options.decay)?,
            target("d_a", gradients.a, options.a)?,
            target("d_b", gradients.b, options.b)?,
        ];
        let d_v = target("d_v", gradients.v, Some(v))?;
        let d_beta = target("d_beta", gradients.beta, options.beta)?;
        let d_first = op.accumulate_gradient("d_first", gradients.first, &sizes.state())?;
        if sizes.is_empty() {
            let all =
                of_keys.iter().chain([&d_v, &d_beta]).chain(d_last.is_none().then_some(&d_first));
            let mut set = all.flatten().filter(|(_, write)| *write == Write::Set);
            set.try_for_each(|(gradient, _)| fill(op, gradient, 0u8))?;
            let passed = d_last.as_ref().zip(d_first.as_ref());
            return passed.map_or(Ok(()), |(from, (to, write))| record_copy(op, from, to, *write));
        }

        let pass = Pass::new(op, inputs, d_y)?;
        pass.record(op, d_last.as_ref())?;
        for (part, wanted) in of_keys.iter().enumerate() {
            let Some((gradient, write)) = wanted else { continue };
            // Heads that share an input add up, and so do keys that share a decay.
            let (own_heads, own_keys) =
                (gradient.shape()[2], *gradient.shape().get(3).unwrap_or(&1));
            let terms = pass.d_keys.select(3, part)?;
            let terms = terms.reshape(&[batch, steps, own_heads, heads / own_heads, key])?;
            let totals = gradient.reshape(&[batch, steps, own_heads, 1, own_keys])?;
            record_sum_to_shape(op, &terms, &totals, *write)?;
        }
        if let Some((d_beta, write)) = d_beta {
            let terms = op.scratch(DType::F32, v.shape())?;
            mul(
                op,
                &pass.sums.select(4, 1)?,
                &pass.d_sums.select(4, 1)?,
                &terms,
                Activation::None,
            )?;
            record_sum_to_shape(op, &terms, &d_beta.reshape(&[batch, steps, heads, 1])?, write)?;
        }
        let mut copies = [(pass.d_sums.select(4, 0)?, d_v), (pass.d_state, d_first)].into_iter();
        copies.try_for_each(|(from, to)| {
            to.map_or(Ok(()), |(to, write)| record_copy(op, &from, &to, write))
        })
    })
}

/// All but `d_y` are f32 in scratch, in the shapes that the kernels give.
struct Pass<'a> {
    inputs: &'a Inputs,
    d_y: Tensor,
    sums: Tensor,
    d_sums: Tensor,
    d_keys: Tensor,
    d_state: Tensor,
}

impl<'a> Pass<'a> {
    fn new(rec: &mut Recorder, inputs: &'a Inputs, d_y: Tensor) -> Result<Self> {
        let MatrixSizes { batch, steps, heads, key, value } = inputs.sizes;
        let parts = if inputs.rule() == LOW_RANK { 5 } else { 3 };
        Ok(Self {
            inputs,
            d_y,
            sums: rec.scratch(DType::F32, &[batch, steps, heads, value, 2])?,
            d_sums: rec.scratch(DType::F32, &[batch, steps, heads, value, 2])?,
            d_keys: rec.scratch(DType::F32, &[batch, steps, heads, parts, key])?,
            d_state: rec.scratch(DType::F32, &inputs.sizes.state())?,
        })
    }

    fn record(&self, rec: &mut Recorder, d_last: Option<&Tensor>) -> Result<()> {
        /// The checkpoints of a block then take as much memory as the first states of a few dozen blocks.
        const BLOCK: usize = 128;
        let inputs = self.inputs;
        let bound_states =
            rec.capabilities().binding_bytes / 2 / (size_of::<f32>() * inputs.sizes.state_len());
        let length =
            BLOCK.min(inputs.most_steps(rec, false)).min(inputs.chunk * bound_states.max(1));
        let (blocks, mut starts) = (inputs.blocks(length), vec![inputs.tensors.first.clone()]);
        for (number, steps) in blocks[..blocks.len() - 1].iter().enumerate() {
            let last = rec.scratch(DType::F32, &inputs.sizes.state())?;
            let block =
                Steps { first: starts[number].as_ref(), last: Some(&last), ..Steps::default() };
            block.record(rec, inputs, steps.clone())?;
            starts.push(Some(last));
        }
        for (steps, first) in blocks.into_iter().zip(starts).rev() {
            let d_later =
                if steps.end == inputs.sizes.steps { d_last } else { Some(&self.d_state) };
            // Otherwise all blocks would start at once, and hold their checkpoints together.
            rec.fence();
            self.record_block(rec, steps, first.as_ref(), d_later)?;
        }
        Ok(())
    }

    fn record_block(
        &self,
        rec: &mut Recorder,
        steps: Range<usize>,
        first: Option<&Tensor>,
        d_later: Option<&Tensor>,
    ) -> Result<()> {
        let Self { inputs, d_y, sums, d_sums, d_keys, d_state } = self;
        let MatrixSizes { batch, heads, key, value, .. } = inputs.sizes;
        let chunks = steps.len().div_ceil(inputs.chunk);
        let states = &rec.scratch(DType::F32, &[batch, chunks, heads, value, key])?;
        let d_states = &rec.scratch(DType::F32, states.shape())?;
        let forward =
            Steps { first, sums: Some(sums), checkpoints: Some(states), ..Steps::default() };
        forward.record(rec, inputs, steps.clone())?;
        let backward = Steps {
            d_y: Some(d_y),
            first: d_later,
            last: Some(d_state),
            sums: Some(d_sums),
            checkpoints: Some(d_states),
            ..Steps::default()
        };
        backward.record(rec, inputs, steps.clone())?;
        for part in inputs.parts(rec, &steps, &[d_y, sums, d_keys].map(Some), &[Some(states)])? {
            let tensors = inputs.of(&part)?;
            let kernel = kernel::Kernel {
                inputs: inputs.arguments(&part, &tensors),
                d_y: &part.of_steps(d_y)?,
                d_y_type: d_y.dtype().code(),
                sums: &part.of_steps(sums)?,
                d_sums: &part.of_steps(d_sums)?,
                states: &part.of_rows(states)?,
                d_states: &part.of_rows(d_states)?,
                gradients: &part.of_steps(d_keys)?,
            };
            let grid = Grid::items(part.rows.len() * chunks * heads * key, kernel::THREADS);
            rec.launch(kernel, grid.flops(inputs.flops(&part)))?;
        }
        Ok(())
    }
}
