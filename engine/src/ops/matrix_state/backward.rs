//! The gradients of a recurrence with a matrix for a state.
//!
//! A first pass keeps the state at the start of each block of steps. From the last block to the first, the state then goes forward
//! again and its gradient back, and both leave a checkpoint for each chunk. Those give all other gradients in parallel.

use vkseq_shaders::matrix_state::key_gradients;

use super::block::{Block, Keeps, Pass, record_forward};
use super::inputs::{Form, Inputs};
use super::{MatrixRecurrence, MatrixSizes, chunked, steps};
use crate::kernel::copy::{Write, record_copy};
use crate::kernel::{Operation, operation};
use crate::ops::reduce::record_sum_to_shape;
use crate::ops::{Gradient, fill};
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
        let inputs = &Inputs::read(op, [q, k, v], Some(d_y), options)?;
        let sizes @ MatrixSizes { key, value, .. } = inputs.sizes;
        op.input("d_y", d_y)?.floats()?.shaped(v.shape())?;
        let d_y = op.dense(d_y, d_y.dtype())?;
        let d_last = op.read_optional("d_last", d_last, &sizes.state())?;
        let key_runs = match inputs.form {
            Form::Steps => key,
            Form::Chunked(_) => key.div_ceil(chunked::OCTET),
        };
        let mut target = |name, gradient, input: Option<&Tensor>| {
            let width = match input.map(Tensor::shape) {
                Some([_, _, _]) => key_runs,
                _ if name == "d_v" => value,
                _ => key,
            };
            Target::new(op, inputs, name, gradient, input, width)
        };
        let targets = [
            target("d_v", gradients.v, Some(v))?,
            target("d_q", gradients.q, Some(q))?,
            target("d_k", gradients.k, Some(k))?,
            target("d_decay", gradients.decay, options.decay)?,
            target("d_beta", gradients.beta, options.beta)?,
            target("d_a", gradients.a, options.a)?,
            target("d_b", gradients.b, options.b)?,
        ];
        let d_first = op.write_gradient("d_first", gradients.first, &sizes.state())?;
        let terms = targets.each_ref().map(|target| Some(&target.as_ref()?.terms));
        if sizes.is_empty() {
            terms.iter().flatten().try_for_each(|terms| fill(op, terms, 0u8))?;
            match (&d_last, &d_first) {
                (Some(d_last), Some(d_first)) => record_copy(op, d_last, d_first, Write::Set)?,
                (None, Some(d_first)) => fill(op, d_first, 0u8)?,
                (_, None) => {}
            }
        } else {
            for blocks in inputs.blocks(op.capabilities(), Keeps::Checkpoints)? {
                record_rows(op, &blocks, &d_y, [&d_last, &d_first].map(Option::as_ref), terms)?;
            }
        }
        targets.iter().flatten().try_for_each(|target| target.record_sum(op))
    })
}

/// Where the kernels write a gradient, as `[batch, steps, heads, width]`.
struct Target {
    terms: Tensor,
    /// The gradient, unless the terms are that.
    total: Option<(Tensor, Write)>,
}

impl Target {
    fn new(
        op: &mut Operation<'_>,
        inputs: &Inputs,
        name: &str,
        gradient: Gradient<'_>,
        input: Option<&Tensor>,
        width: usize,
    ) -> Result<Option<Self>> {
        let shape = [inputs.sizes.batch, inputs.sizes.steps, inputs.sizes.heads, width];
        match (gradient, input) {
            (Gradient::Skip, _) => Ok(None),
            (_, None) => Err(op.refuse(name, "is asked for, but that input is not given")),
            (Gradient::Set(tensor), Some(input)) if input.shape() == shape => {
                op.gradient(name, gradient, &shape)?;
                let takes_halves = inputs.form != Form::Steps || name == "d_v";
                let dtype = if takes_halves { tensor.dtype() } else { DType::F32 };
                Ok(Some(Self { terms: op.target(tensor, dtype)?, total: None }))
            }
            (_, Some(input)) => {
                let total = op.accumulate_gradient(name, gradient, input.shape())?;
                Ok(Some(Self { terms: op.scratch(DType::F32, &shape)?, total }))
            }
        }
    }

    /// Heads that share an input add up, and so do keys.
    fn record_sum(&self, rec: &mut Recorder) -> Result<()> {
        let Some((total, write)) = &self.total else { return Ok(()) };
        let [batch, steps, heads, width] = self.terms.sizes();
        let (own_heads, own_width) = (total.shape()[2], *total.shape().get(3).unwrap_or(&1));
        let sharing = heads.checked_div(own_heads).unwrap_or(1);
        let terms = self.terms.reshape(&[batch, steps, own_heads, sharing, width])?;
        let total = total.reshape(&[batch, steps, own_heads, 1, own_width])?;
        record_sum_to_shape(rec, &terms, &total, *write)
    }
}

fn record_rows(
    rec: &mut Recorder,
    blocks: &[Block<'_>],
    d_y: &Tensor,
    [d_last, d_first]: [Option<&Tensor>; 2],
    terms: [Option<&Tensor>; 7],
) -> Result<()> {
    let mut starts = vec![blocks[0].first()];
    record_forward(rec, &blocks[..blocks.len() - 1], |rec, block| {
        let (first, last) = (starts[starts.len() - 1].clone(), Some(block.new_state(rec)?));
        starts.push(last.clone());
        Ok(Pass { first, last, ..Pass::default() })
    })?;
    let d_state = match blocks[0].of_rows(d_first)? {
        None if blocks.len() > 1 => Some(blocks[0].new_state(rec)?),
        d_first => d_first,
    };
    let mut d_later = blocks[0].of_rows(d_last)?;
    for (block, first) in blocks.iter().zip(starts).rev() {
        // Otherwise all blocks would start at once, and hold their checkpoints together.
        if blocks.len() > 1 {
            rec.fence();
        }
        let [d_v, of_keys @ ..] = terms.map(|terms| block.of_steps(terms));
        let backward = Pass {
            d_y: block.of_steps(Some(d_y))?,
            y: d_v?,
            first: std::mem::replace(&mut d_later, d_state.clone()),
            last: d_state.clone(),
            ..Pass::default()
        };
        let of_keys = of_keys.into_iter().collect::<Result<Vec<_>>>()?;
        record_block(rec, block, [Pass { first, ..Pass::default() }, backward], &of_keys)?;
    }
    Ok(())
}

fn record_block(
    rec: &mut Recorder,
    block: &Block<'_>,
    mut passes: [Pass; 2],
    of_keys: &[Option<Tensor>],
) -> Result<()> {
    let (kept, d_kept, operands) =
        (block.new_kept(rec)?, block.new_kept(rec)?, block.new_operands(rec)?);
    (passes[0].kept, passes[1].kept) = (Some(kept.clone()), Some(d_kept.clone()));
    block.record(rec, operands.as_ref(), &passes)?;
    let all @ [d_q, d_k, d_decay, d_beta, d_a, d_b] =
        std::array::from_fn(|place| of_keys[place].as_ref());
    let [d_q_is_half, d_k_is_half, d_decay_is_half, d_beta_is_half, d_a_is_half, d_b_is_half] =
        all.map(|terms| terms.is_some_and(|terms| terms.dtype() == DType::F16));
    let keys = key_gradients::Arguments {
        d_q,
        d_k,
        d_decay,
        d_beta,
        d_a,
        d_b,
        d_q_is_half,
        d_k_is_half,
        d_decay_is_half,
        d_beta_is_half,
        d_a_is_half,
        d_b_is_half,
    };
    match block.inputs.form {
        Form::Steps => steps::record_keys(rec, block, [&kept, &d_kept], keys),
        Form::Chunked(side) => chunked::record_keys(rec, block, side, [&kept, &d_kept], keys),
    }
}
