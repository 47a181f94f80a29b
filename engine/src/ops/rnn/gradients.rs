//! The gradients that follow a backward sweep: large products and sums, once for a block of chunks, but
//! for what the layer below waits for.

use super::forward::{Parts, state_scratch};
use super::history::{Gradients, History};
use super::stack::{Job, Stack};
use super::{CellWeights, SweepPlan};
use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::ops::matmul::Product;
use crate::ops::matmul::linear::as_matrix;
use crate::ops::reduce::record_sum;
use crate::{DType, Result, Tensor};

/// A gradient that is wanted, as dense f32, and whether it is still to be set.
pub(super) type Target = Option<(Tensor, Write)>;

/// One direction of one layer.
pub(super) struct Sweep<'a> {
    pub weights: &'a CellWeights,
    pub d_weights: CellWeights<Target>,
    /// In the type of its product, if the gradient of the input is wanted.
    pub weight_ih: Tensor,
    /// Transposed, for each tile.
    pub packed: Vec<Option<Tensor>>,
    /// As dense f32.
    pub peepholes: Option<Tensor>,
    /// Those of the block that is in the works.
    pub block: Option<Gradients>,
    /// The gradient of the state after the next block to take.
    pub d_state: Parts,
    pub d_first: Parts,
}

impl Sweep<'_> {
    /// How many products run beside each that follows a block: those of the input and of both weights.
    pub fn company(&self, stack: &Stack) -> usize {
        let of_weights =
            [&self.d_weights.weight_ih, &self.d_weights.weight_hh].into_iter().flatten();
        stack.options.directions() * (1 + of_weights.count()) - 1
    }

    fn product<'t>(&self, stack: &Stack, a: &'t Tensor, b: &'t Tensor) -> Product<'t> {
        Product::new(a, b, stack.precision()).beside(self.company(stack))
    }

    pub fn input_gradient(
        &self,
        op: &mut Operation<'_>,
        stack: &Stack,
        d: &Gradients,
        (d_x, write): (&Tensor, Write),
        company: usize,
    ) -> Result<()> {
        let d_gates = &as_matrix(op, &d.of_gates(stack)?)?.slice(1, ..stack.gate_width())?;
        let product = self.product(stack, d_gates, &self.weight_ih).beside(company);
        let matrix = [d_gates.shape()[0], d_x.shape()[2]];
        if let Ok(d_x) = d_x.reshape(&matrix) {
            return product.record(op, &d_x, write);
        }
        let dense = op.scratch(DType::F32, d_x.shape())?;
        product.record(op, &dense.reshape(&matrix)?, Write::Set)?;
        record_copy(op, &dense, d_x, write)
    }

    /// Those of `weight_ih` and of `bias_ih`.
    pub fn input_weight_gradients(
        &mut self,
        op: &mut Operation<'_>,
        stack: &Stack,
        d: &Gradients,
        x: Option<&Tensor>,
    ) -> Result<()> {
        let padded = &d.of_gates(stack)?;
        if let Some((x, (d_weight, write))) = x.zip(next_write(&mut self.d_weights.weight_ih)) {
            let d_gates = as_matrix(op, padded)?.slice(1, ..stack.gate_width())?.transpose(0, 1)?;
            self.product(stack, &d_gates, x).record(op, &d_weight, write)?;
        }
        let d_bias = self.d_weights.bias_ih.as_mut().and_then(next_write);
        d_bias.map_or(Ok(()), |(d_bias, write)| sum_rows(op, padded, &d_bias, write))
    }

    /// Those of the recurrent weights, and of the state before the block.
    pub fn hidden_gradients(
        &mut self,
        op: &mut Operation<'_>,
        stack: &Stack,
        block: &Job,
        d: &Gradients,
        (forward, its_plan): (&History, &SweepPlan),
    ) -> Result<()> {
        let d_weights = self.d_weights.clone();
        for (index, part) in stack.plan.parts.iter().enumerate() {
            let d_sums = d.of_sums(stack, index)?;
            if let Some(Some((d_matrix, write))) = part.matrix(&d_weights) {
                let incoming = forward.block(its_plan, index)?.as_matrix(index > 0)?;
                let d_sums = d_sums.as_matrix(true)?.transpose(0, 1)?;
                self.product(stack, &d_sums, &incoming).record(
                    op,
                    &d_matrix.slice(0, part.rows())?,
                    *write,
                )?;
            }
            if let Some(Some((d_bias, write))) = part.bias(&d_weights) {
                sum_rows(op, &d_sums.by_time(true)?, &d_bias.slice(0, part.rows())?, *write)?;
            }
        }
        if let (Some(by_step), Some(Some((d_peepholes, write)))) =
            (&d.peepholes, &d_weights.peepholes)
        {
            sum_rows(op, by_step, d_peepholes, *write)?;
        }
        let CellWeights { weight_hh, bias_hh, weight_hr, peepholes, .. } = &mut self.d_weights;
        [Some(weight_hh), bias_hh.as_mut(), weight_hr.as_mut(), peepholes.as_mut()]
            .into_iter()
            .flatten()
            .for_each(|target| drop(next_write(target)));

        let [is_first_block, _] = block.bounds(&(0..stack.shape.steps));
        let (d_hidden, d_cell) = (d.hidden.last()?, d.cells.last()?);
        if !is_first_block || self.d_first[0].is_some() {
            let weights = self.weights.weight_hh.slice(0, stack.plan.parts[0].rows())?;
            Product::new(&d.of_sums(stack, 0)?.last()?, &weights, stack.precision()).record(
                op,
                &d_hidden,
                Write::Add,
            )?;
        }
        // Copies, so that the histories can go.
        let next = if is_first_block { self.d_first.clone() } else { state_scratch(op, stack)? };
        for (part, next) in [d_hidden, d_cell].iter().zip(&next) {
            next.iter().try_for_each(|next| record_copy(op, part, next, Write::Set))?;
        }
        self.d_state = next;
        Ok(())
    }
}

/// How to write a gradient now. Later blocks add to it.
pub(super) fn next_write(target: &mut Target) -> Target {
    target.as_mut().map(|(tensor, write)| (tensor.clone(), std::mem::replace(write, Write::Add)))
}

/// Sums `[steps, batch, padded width]` into a bias's gradient.
fn sum_rows(op: &mut Operation<'_>, padded: &Tensor, d_bias: &Tensor, write: Write) -> Result<()> {
    let padded = &op.dense(padded, padded.dtype())?;
    let sizes = [1, padded.shape()[0] * padded.shape()[1], padded.shape()[2]];
    if sizes[2] == d_bias.len() {
        return record_sum(op, padded, d_bias, sizes, write);
    }
    let sums = op.scratch(DType::F32, &sizes[2..])?;
    record_sum(op, padded, &sums, sizes, Write::Set)?;
    record_copy(op, &sums.slice(0, ..d_bias.len())?, d_bias, write)
}
