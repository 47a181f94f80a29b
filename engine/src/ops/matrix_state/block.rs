//! The rows and the steps that one dispatch takes, and the arguments that all kernels share.

use std::ops::Range;

use vkseq_shaders::matrix_state::{ends, inputs, length_fault, sizes};

use super::inputs::{Form, Inputs};
use super::{MatrixInputs, MatrixSizes, chunked, steps};
use crate::record::{STEPS_PER_DISPATCH, flops_per_dispatch};
use crate::{Capabilities, DType, Recorder, Result, Tensor};

pub(super) struct Block<'a> {
    pub inputs: &'a Inputs,
    pub rows: Range<usize>,
    pub steps: Range<usize>,
    pub chunk: usize,
    tensors: MatrixInputs<Tensor>,
}

/// The dense tensors of a block's pass through time, besides its inputs. The states are f32.
#[derive(Default)]
pub(super) struct Pass {
    /// With it the pass goes backward: `y` is the gradient of `v`, and the states are gradients.
    pub d_y: Option<Tensor>,
    pub y: Option<Tensor>,
    pub first: Option<Tensor>,
    pub last: Option<Tensor>,
    pub all_states: Option<Tensor>,
    /// What the gradients of the keys need of each chunk.
    pub kept: Option<Tensor>,
}

/// What a pass writes besides `y` and the last state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeps {
    Nothing,
    AllStates,
    Checkpoints,
}

impl Inputs {
    /// For each run of rows, its blocks in the order of time.
    pub fn blocks(&self, device: &Capabilities, keeps: Keeps) -> Result<Vec<Vec<Block<'_>>>> {
        let MatrixSizes { batch, steps, heads, key, value } = self.sizes;
        let (state, chunk) = (self.sizes.state_len(), self.chunk(device));
        // Of one row, in bytes. Half a binding leaves room for its alignment.
        let bound = device.binding_bytes / 2;
        let widest = if keeps == Keeps::AllStates { state } else { heads * key.max(value) };
        let of_step = 4 * self.pitches.into_iter().fold(widest, usize::max);
        let of_chunk = heads * self.record_bytes(chunk, keeps);
        let in_time = flops_per_dispatch(device) / (self.flops() * state);
        // A driver that caps loop turns may count those of the inner loops too.
        let in_turns = device.loop_turns.map_or(STEPS_PER_DISPATCH, |turns| turns / 512);
        let wanted = match (self.form, keeps) {
            // The checkpoints of a block then take as much memory as the first states of a few dozen blocks.
            (Form::Steps, Keeps::Checkpoints) => 128,
            (Form::Chunked(side), Keeps::Nothing) => {
                chunked::block_chunks(device, self, side) * chunk
            }
            _ => steps,
        };
        let in_bindings = (bound / of_step)
            .min(bound.checked_div(of_chunk).map_or(steps, |chunks| chunks * chunk));
        let longest = wanted.min(in_bindings).min(in_time).min(in_turns).max(1);
        let length = steps.min(longest - longest % chunk.min(longest));
        let of_row = (length.div_ceil(chunk) * of_chunk).max(steps * of_step).max(4 * state);
        let rows = (bound / of_row).min(in_time / length).max(1);
        let runs = |all: usize, length| {
            (0..all).step_by(length).map(move |start| start..all.min(start + length))
        };
        let of_rows = |rows: Range<usize>| {
            runs(steps, length).map(|steps| Block::new(self, rows.clone(), steps, chunk)).collect()
        };
        runs(batch, rows).map(of_rows).collect()
    }

    /// The most that a tensor in scratch has for a chunk of one head.
    fn record_bytes(&self, chunk: usize, keeps: Keeps) -> usize {
        let if_kept = usize::from(keeps == Keeps::Checkpoints);
        match self.form {
            Form::Steps => 4 * if_kept * steps::kept_floats(self.sizes, chunk),
            Form::Chunked(side) => {
                2 * chunked::operand_halves(self, side)
                    .max(if_kept * chunked::kept_halves(self.sizes, side))
            }
        }
    }

    /// For each element of the state and each step, as an upper guess for any kernel.
    fn flops(&self) -> usize {
        if self.form == Form::Steps { 24 } else { 6 }
    }
}

/// Takes the state through the blocks of some rows, where `pass` gives each its tensors.
pub(super) fn record_forward(
    rec: &mut Recorder,
    blocks: &[Block<'_>],
    mut pass: impl FnMut(&mut Recorder, &Block<'_>) -> Result<Pass>,
) -> Result<()> {
    // With two, the operands of a block are made while the state passes through the one before.
    let operands = blocks.iter().take(2).map(|block| block.new_operands(rec));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    for (block, operands) in blocks.iter().zip(operands.iter().cycle()) {
        let pass = pass(rec, block)?;
        block.record(rec, operands.as_ref(), &[pass])?;
    }
    Ok(())
}

impl<'a> Block<'a> {
    fn new(
        inputs: &'a Inputs,
        rows: Range<usize>,
        steps: Range<usize>,
        chunk: usize,
    ) -> Result<Self> {
        let tensors = inputs.tensors.try_map(|name, input| match name {
            "first" | "lengths" => input.slice(0, rows.clone()),
            _ => input.slice(0, rows.clone())?.slice(1, steps.clone()),
        })?;
        Ok(Self { inputs, rows, steps, chunk, tensors })
    }

    pub fn of_rows(&self, tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
        tensor.map(|tensor| tensor.slice(0, self.rows.clone())).transpose()
    }

    pub fn of_steps(&self, tensor: Option<&Tensor>) -> Result<Option<Tensor>> {
        self.of_rows(tensor)?.map(|rows| rows.slice(1, self.steps.clone())).transpose()
    }

    /// Of the whole sequence.
    pub fn first(&self) -> Option<Tensor> {
        self.tensors.first.clone()
    }

    pub fn new_state(&self, rec: &mut Recorder) -> Result<Tensor> {
        rec.scratch(
            DType::F32,
            &MatrixSizes { batch: self.rows.len(), ..self.inputs.sizes }.state(),
        )
    }

    /// The heads of all its rows.
    pub fn planes(&self) -> usize {
        self.rows.len() * self.inputs.sizes.heads
    }

    /// The chunks of all those.
    pub fn records(&self) -> usize {
        self.planes() * self.steps.len().div_ceil(self.chunk)
    }

    pub fn flops(&self) -> usize {
        self.inputs.flops() * self.rows.len() * self.steps.len() * self.inputs.sizes.state_len()
    }

    /// Scratch for what a pass keeps of each chunk.
    pub fn new_kept(&self, rec: &mut Recorder) -> Result<Tensor> {
        let (dtype, length) = match self.inputs.form {
            Form::Steps => (DType::F32, steps::kept_floats(self.inputs.sizes, self.chunk)),
            Form::Chunked(side) => (DType::F16, chunked::kept_halves(self.inputs.sizes, side)),
        };
        rec.scratch(dtype, &[self.records(), length])
    }

    /// Scratch for those of the chunked form.
    pub fn new_operands(&self, rec: &mut Recorder) -> Result<Option<Tensor>> {
        let Form::Chunked(side) = self.inputs.form else { return Ok(None) };
        let halves = chunked::operand_halves(self.inputs, side);
        rec.scratch(DType::F16, &[self.records(), halves]).map(Some)
    }

    pub fn record(
        &self,
        rec: &mut Recorder,
        operands: Option<&Tensor>,
        passes: &[Pass],
    ) -> Result<()> {
        match (self.inputs.form, operands) {
            (Form::Chunked(side), Some(operands)) => {
                chunked::record(rec, self, side, operands, passes)
            }
            _ => passes.iter().try_for_each(|pass| steps::record(rec, self, pass)),
        }
    }

    pub fn sizes(&self) -> sizes::Arguments<&Tensor> {
        let (all, lengths) = (self.inputs.sizes, self.tensors.lengths.as_ref());
        sizes::Arguments {
            resets: self.tensors.resets.as_ref(),
            lengths,
            length_type: type_code(lengths),
            rule: self.inputs.rule(),
            key_width: all.key,
            value_width: all.value,
            chunk: self.chunk,
            rows: self.rows.len(),
            heads: all.heads,
            steps: self.steps.len(),
            first_step: self.steps.start,
            all_steps: all.steps,
        }
    }

    pub fn inputs(&self) -> inputs::Arguments<&Tensor> {
        let MatrixInputs { q, k, decay, beta, a, b, .. } = &self.tensors;
        let [decay, beta, a, b] = [decay, beta, a, b].map(Option::as_ref);
        inputs::Arguments {
            q,
            k,
            decay,
            beta,
            a,
            b,
            q_pitch: self.inputs.pitches[0],
            k_pitch: self.inputs.pitches[1],
            q_type: q.dtype().code(),
            k_type: k.dtype().code(),
            decay_type: type_code(decay),
            beta_type: type_code(beta),
            a_type: type_code(a),
            b_type: type_code(b),
            decay_kind: self.inputs.decay(),
            sharing: [q, k].map(|input| self.inputs.sizes.heads / input.shape()[2]),
        }
    }

    /// The inputs that have a value for each key.
    pub fn vectors_of_keys(&self) -> impl Iterator<Item = &Tensor> {
        let MatrixInputs { q, k, decay, a, b, .. } = &self.tensors;
        let given = [Some(q), Some(k), decay.as_ref(), a.as_ref(), b.as_ref()];
        given.into_iter().flatten().filter(|input| input.shape().len() == 4)
    }

    pub fn length_fault(&self) -> length_fault::Arguments<&Tensor> {
        length_fault::Arguments { fault: self.inputs.fault.as_ref(), first_row: self.rows.start }
    }

    pub fn ends<'t>(&'t self, pass: &'t Pass) -> ends::Arguments<&'t Tensor> {
        let MatrixSizes { heads, value, .. } = self.inputs.sizes;
        let (x, x_pitch) = match &pass.d_y {
            Some(d_y) => (d_y, heads * value),
            None => (&self.tensors.v, self.inputs.pitches[2]),
        };
        let [y, first, last] = [&pass.y, &pass.first, &pass.last].map(Option::as_ref);
        ends::Arguments {
            backward: pass.d_y.is_some(),
            x,
            x_pitch,
            x_type: x.dtype().code(),
            y,
            y_type: type_code(y),
            first,
            last,
            values_in_quads: [Some(x), y, first, last]
                .iter()
                .flatten()
                .all(|end| end.is_aligned_to(4)),
        }
    }
}

fn type_code(tensor: Option<&Tensor>) -> usize {
    tensor.map_or(DType::F32, Tensor::dtype).code()
}
