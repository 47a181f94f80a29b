//! Recurrences whose state is a matrix for each head, such as Mamba-2, DeltaNet and RWKV-7.

mod backward;
mod block;
mod chunked;
mod inputs;
mod steps;

pub use backward::{MatrixGradients, matrix_recurrence_backward};
pub use inputs::MatrixInputs;
pub(crate) use inputs::MatrixSizes;

use crate::kernel::copy::{Write, record_copy};
use crate::kernel::operation;
use crate::ops::{Precision, fill};
use crate::{DType, Recorder, Result, Tensor};
use block::{Keeps, Pass, record_forward};
use inputs::Inputs;

/// The options of [`matrix_recurrence`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MatrixRecurrence<'a> {
    /// The logarithm of what a step keeps of the state: `[batch, steps, heads]`, or `[batch, steps, heads, key]`.
    pub decay: Option<&'a Tensor>,
    /// Of `[batch, steps, heads]`. It chooses the delta rule.
    pub beta: Option<&'a Tensor>,
    /// Of `[batch, steps, heads, key]`. It reads the state for `b`. The two go together, and not with `beta`.
    pub a: Option<&'a Tensor>,
    /// Of the same shape. It writes what `a` has read.
    pub b: Option<&'a Tensor>,
    /// The state before the first step, of `[batch, heads, key, value]`. By default it is zero.
    pub first: Option<&'a Tensor>,
    /// Takes the state after the last step. It may be `first`.
    pub last: Option<&'a Tensor>,
    /// Takes the state after every step, as `[batch, steps, heads, key, value]`.
    pub states: Option<&'a Tensor>,
    /// Of `[batch]`. Past its length, a row's `y` is zero and its state stays.
    pub lengths: Option<&'a Tensor>,
    /// Of `[batch, steps]`, in u8. The state is zero before a step where it is not 0.
    pub resets: Option<&'a Tensor>,
    /// In f16, a sequence is taken in chunks on cooperative matrices. Its state is summed in f32, and rounded to be multiplied.
    pub precision: Precision,
}

setters!(MatrixRecurrence<'a> { precision: Precision;
    decay: Option<&'a Tensor>, beta: Option<&'a Tensor>, a: Option<&'a Tensor>, b: Option<&'a Tensor>,
    first: Option<&'a Tensor>, last: Option<&'a Tensor>, states: Option<&'a Tensor>,
    lengths: Option<&'a Tensor>, resets: Option<&'a Tensor>
});

/// Each head keeps a state `S` of `[key, value]`. With `D = exp(decay) ⊙ S`, a step makes the next state and `y = Sᵀ q`:
///
/// | With | The next state |
/// |---|---|
/// | Neither | `D + k vᵀ` |
/// | `beta` | `D + k (beta (v − Dᵀ k))ᵀ` |
/// | `a` and `b` | `D + k vᵀ + b (Sᵀ a)ᵀ` |
///
/// `v` and `y` are `[batch, steps, heads, value]`, and `q` and `k` are `[batch, steps, their heads, key]`. Neighbouring heads
/// may share one of those. Nothing is scaled or normalised.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let ones = Tensor::from_slice(&device, &[1.0f32, 1.0], &[1, 2, 1, 1])?;
/// let v = Tensor::from_slice(&device, &[2.0f32, 3.0], &[1, 2, 1, 1])?;
/// let y = Tensor::empty(&device, DType::F32, &[1, 2, 1, 1])?;
/// device.run(|rec| matrix_recurrence(rec, &ones, &ones, &v, &y, &MatrixRecurrence::default()))?;
/// assert_eq!(y.to_vec::<f32>()?, [2.0, 5.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn matrix_recurrence(
    rec: &mut Recorder,
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    y: &Tensor,
    options: &MatrixRecurrence<'_>,
) -> Result<()> {
    operation(rec, "matrix_recurrence", |op| {
        let inputs = Inputs::read(op, [q, k, v], None, options)?;
        let (state_shape, first) = (inputs.sizes.state(), inputs.tensors.first.as_ref());
        op.output("y", y)?.floats()?.shaped(v.shape())?;
        let dense_y = op.target(y, y.dtype())?;
        let last = options.last.map(|last| {
            op.output("last", last)?.floats()?.shaped(&state_shape)?;
            op.target_in_place(last, DType::F32, first.as_slice())
        });
        let last = last.transpose()?;
        let states = options.states.map(|states| {
            op.output("states", states)?.floats()?.shaped(&inputs.sizes.all_states())?;
            op.target(states, DType::F32)
        });
        let states = states.transpose()?;
        if inputs.sizes.is_empty() {
            fill(op, &dense_y, 0u8)?;
            return match (first, &last) {
                (Some(first), Some(last)) if first.is_same_view(last) => Ok(()),
                (Some(first), Some(last)) => record_copy(op, first, last, Write::Set),
                (None, Some(last)) => fill(op, last, 0u8),
                (_, None) => Ok(()),
            };
        }
        let keeps = if states.is_some() { Keeps::AllStates } else { Keeps::Nothing };
        for blocks in inputs.blocks(op.capabilities(), keeps)? {
            let carried = match blocks[0].of_rows(last.as_ref())? {
                None if blocks.len() > 1 => Some(blocks[0].new_state(op)?),
                last => last,
            };
            record_forward(op, &blocks, |_, block| {
                Ok(Pass {
                    y: block.of_steps(Some(&dense_y))?,
                    first: if block.steps.start == 0 { block.first() } else { carried.clone() },
                    last: carried.clone(),
                    all_states: block.of_steps(states.as_ref())?,
                    ..Pass::default()
                })
            })?;
        }
        Ok(())
    })
}
