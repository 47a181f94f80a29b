//! The inputs of a recurrence with a matrix for a state: their shapes, and the parts of them that one dispatch takes.

use std::ops::Range;

use vkseq_shaders::matrix_state::inputs as kernel;

use super::MatrixRecurrence;
use crate::error::within_limit;
use crate::kernel::Operation;
use crate::kernel::pieces::halved;
use crate::record::{STEPS_PER_DISPATCH, flops_per_dispatch};
use crate::{Capabilities, DType, Recorder, Result, Tensor, limits};

/// For each element of the state and each step, as an upper guess for either pass.
const FLOPS: usize = 24;

/// One of something for each input. `vkseq-onnx` builds its nodes with it.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct MatrixInputs<T> {
    pub q: T,
    pub k: T,
    pub v: T,
    pub decay: Option<T>,
    pub beta: Option<T>,
    pub a: Option<T>,
    pub b: Option<T>,
    pub first: Option<T>,
    pub lengths: Option<T>,
    pub resets: Option<T>,
}

impl<T> MatrixInputs<T> {
    pub const NAMES: [&'static str; 10] =
        ["q", "k", "v", "decay", "beta", "a", "b", "first", "lengths", "resets"];

    /// In the order of the names.
    pub fn listed(&self) -> [Option<&T>; 10] {
        let Self { q, k, v, decay, beta, a, b, first, lengths, resets } = self;
        let [decay, beta, a, b, first, lengths, resets] =
            [decay, beta, a, b, first, lengths, resets].map(Option::as_ref);
        [Some(q), Some(k), Some(v), decay, beta, a, b, first, lengths, resets]
    }

    /// Undoes `listed`.
    pub fn from_list(list: [Option<T>; 10]) -> Self {
        let [q, k, v, decay, beta, a, b, first, lengths, resets] = list;
        let [q, k, v] = [q, k, v].map(|input| input.expect("the first three are always there"));
        Self { q, k, v, decay, beta, a, b, first, lengths, resets }
    }

    pub fn try_map<U, E>(
        &self,
        mut change: impl FnMut(&str, &T) -> Result<U, E>,
    ) -> Result<MatrixInputs<U>, E> {
        let mut list = [const { None }; 10];
        for ((slot, name), input) in list.iter_mut().zip(Self::NAMES).zip(self.listed()) {
            *slot = input.map(|input| change(name, input)).transpose()?;
        }
        Ok(MatrixInputs::from_list(list))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MatrixSizes {
    pub batch: usize,
    pub steps: usize,
    pub heads: usize,
    pub key: usize,
    pub value: usize,
}

impl MatrixSizes {
    /// Or the name of the first input that does not fit, and its problem.
    pub fn of(shapes: [Option<&[usize]>; 10]) -> Result<Self, (&'static str, String)> {
        let MatrixInputs { q, k, v, decay, beta, a, b, first, lengths, resets } =
            MatrixInputs::from_list(shapes);
        let expected = |name, shape: &[usize], wanted: &dyn std::fmt::Display| {
            Err((name, format!("has shape {shape:?}; expected {wanted}")))
        };
        let &[batch, steps, heads, value] = v else {
            return expected("v", v, &"[batch, steps, heads, value]");
        };
        let key = q.last().copied().unwrap_or(0);
        for (name, shape) in [("q", q), ("k", k)] {
            let fits =
                |count: usize| shape == [batch, steps, count, key] && heads.is_multiple_of(count);
            if !shape.get(2).copied().is_some_and(fits) {
                let wanted = format!("[{batch}, {steps}, a divisor of {heads}, {key}]");
                return expected(name, shape, &wanted);
            }
        }
        let (sizes, of_keys) =
            (Self { batch, steps, heads, key, value }, [batch, steps, heads, key]);
        let optional: [(_, _, &[usize]); 7] = [
            ("decay", decay, &of_keys[..decay.map_or(3, <[_]>::len).clamp(3, 4)]),
            ("beta", beta, &of_keys[..3]),
            ("a", a, &of_keys),
            ("b", b, &of_keys),
            ("first", first, &sizes.state()),
            ("lengths", lengths, &of_keys[..1]),
            ("resets", resets, &of_keys[..2]),
        ];
        for (name, shape, wanted) in optional {
            if let Some(shape) = shape.filter(|&shape| shape != wanted) {
                return expected(name, shape, &format!("{wanted:?}"));
            }
        }
        match (a, b, beta) {
            (Some(_), None, _) => Err(("a", "is given without `b`".into())),
            (None, Some(_), _) => Err(("b", "is given without `a`".into())),
            (Some(_), _, Some(_)) => {
                Err(("beta", "is given with `a` and `b`; expected one rule".into()))
            }
            _ => Ok(sizes),
        }
    }

    pub fn state(self) -> [usize; 4] {
        [self.batch, self.heads, self.key, self.value]
    }

    pub fn all_states(self) -> [usize; 5] {
        [self.batch, self.steps, self.heads, self.key, self.value]
    }

    pub fn is_empty(self) -> bool {
        self.all_states().contains(&0)
    }

    /// Of one row of the batch.
    pub(super) fn state_len(self) -> usize {
        self.heads * self.key * self.value
    }
}

/// Checked and dense. The first state is f32.
pub(super) struct Inputs {
    pub tensors: MatrixInputs<Tensor>,
    pub sizes: MatrixSizes,
    pub fault: Option<Tensor>,
    /// The steps between two checkpoints. A thread of `key_gradients.wgsl` holds about 16 values for each.
    pub chunk: usize,
}

/// The rows and the steps of one dispatch.
pub(super) struct Part {
    pub rows: Range<usize>,
    pub steps: Range<usize>,
}

impl Part {
    pub fn of_rows(&self, tensor: &Tensor) -> Result<Tensor> {
        tensor.slice(0, self.rows.clone())
    }

    pub fn of_steps(&self, tensor: &Tensor) -> Result<Tensor> {
        self.of_rows(tensor)?.slice(1, self.steps.clone())
    }
}

impl Inputs {
    pub fn read(
        op: &mut Operation<'_>,
        [q, k, v]: [&Tensor; 3],
        options: &MatrixRecurrence<'_>,
    ) -> Result<Self> {
        let MatrixRecurrence { decay, beta, a, b, first, lengths, resets, .. } = *options;
        let given = MatrixInputs { q, k, v, decay, beta, a, b, first, lengths, resets };
        let sizes = MatrixSizes::of(given.listed().map(|input| input.map(|input| input.shape())))
            .map_err(|(name, problem)| op.refuse(name, problem))?;
        let width = sizes.key.max(sizes.value);
        within_limit(op.operation_name(), "the width of a head", width, limits::STATE_WIDTH)?;
        let tensors = given.try_map(|name, input| {
            let argument = op.input(name, input)?;
            match name {
                "lengths" => argument.integers()?,
                "resets" => argument.of_type(&[DType::U8])?,
                _ => argument.floats()?,
            };
            op.dense(input, if name == "first" { DType::F32 } else { input.dtype() })
        })?;
        let expected = format!("each row's length to be 0 to {}", sizes.steps);
        let fault = lengths.map(|_| op.fault_slot("lengths", expected)).transpose()?;
        let chunk = if has_many_registers(op.capabilities()) { 8 } else { 4 };
        Ok(Self { tensors, sizes, fault, chunk })
    }

    pub fn rule(&self) -> usize {
        match &self.tensors {
            MatrixInputs { beta: Some(_), .. } => kernel::DELTA,
            MatrixInputs { a: Some(_), .. } => kernel::LOW_RANK,
            _ => kernel::PLAIN,
        }
    }

    pub fn decay(&self) -> usize {
        match &self.tensors.decay {
            None => kernel::NO_DECAY,
            Some(decay) if decay.shape().len() == 3 => kernel::FOR_EACH_HEAD,
            Some(_) => kernel::FOR_EACH_KEY,
        }
    }

    /// That one dispatch can take of one row.
    pub fn most_steps(&self, rec: &Recorder, keeps_all: bool) -> usize {
        /// The most elements that a tensor has for each key or value of a step.
        const PARTS: usize = 5;
        let (device, MatrixSizes { heads, key, value, .. }) = (rec.capabilities(), self.sizes);
        let step_len =
            if keeps_all { self.sizes.state_len() } else { PARTS * heads * key.max(value) };
        let by_binding = device.binding_bytes / 2 / (size_of::<f32>() * step_len);
        let by_time = flops_per_dispatch(device) / (FLOPS * self.sizes.state_len());
        // A driver that caps loop turns may count those of the inner loops too.
        let by_turns = device.loop_turns.map_or(STEPS_PER_DISPATCH, |turns| turns / 256);
        by_binding.min(by_time).min(by_turns).max(1)
    }

    pub fn blocks(&self, length: usize) -> Vec<Range<usize>> {
        let steps = self.sizes.steps;
        (0..steps).step_by(length).map(|start| start..steps.min(start + length)).collect()
    }

    pub fn flops(&self, part: &Part) -> usize {
        FLOPS * part.rows.len() * part.steps.len() * self.sizes.state_len()
    }

    /// Some steps, in as few dispatches as hold the inputs and these other tensors.
    pub fn parts(
        &self,
        rec: &Recorder,
        steps: &Range<usize>,
        by_step: &[Option<&Tensor>],
        by_row: &[Option<&Tensor>],
    ) -> Result<Vec<Part>> {
        let part = |rows| Part { rows, steps: steps.clone() };
        let pieces = halved(&[self.sizes.batch], |piece| {
            let part = part(piece.range(0));
            let mut bound = Vec::from_iter(self.of(&part)?.listed().into_iter().flatten().cloned());
            for tensor in by_step.iter().flatten() {
                bound.push(part.of_steps(tensor)?);
            }
            for tensor in by_row.iter().flatten() {
                bound.push(part.of_rows(tensor)?);
            }
            let is_quick = self.flops(&part) <= flops_per_dispatch(rec.capabilities());
            Ok((!is_quick || bound.iter().any(|tensor| !rec.can_bind(tensor))).then_some(0))
        })?;
        Ok(pieces.iter().map(|piece| part(piece.range(0))).collect())
    }

    pub fn of(&self, part: &Part) -> Result<MatrixInputs<Tensor>> {
        self.tensors.try_map(|name, input| match name {
            "first" | "lengths" => part.of_rows(input),
            _ => part.of_steps(input),
        })
    }

    /// `tensors` are those of the part.
    pub fn arguments<'t>(
        &self,
        part: &Part,
        tensors: &'t MatrixInputs<Tensor>,
    ) -> kernel::Arguments<&'t Tensor> {
        let MatrixInputs { q, k, decay, a, b, lengths, resets, .. } = tensors;
        kernel::Arguments {
            q,
            k,
            decay: decay.as_ref(),
            a: a.as_ref(),
            b: b.as_ref(),
            resets: resets.as_ref(),
            lengths: lengths.as_ref(),
            q_type: q.dtype().code(),
            k_type: k.dtype().code(),
            decay_type: type_code(decay.as_ref()),
            a_type: type_code(a.as_ref()),
            b_type: type_code(b.as_ref()),
            length_type: type_code(lengths.as_ref()),
            rule: self.rule(),
            decay_kind: self.decay(),
            key_width: self.sizes.key,
            value_width: self.sizes.value,
            sharing: [q, k].map(|input| self.sizes.heads / input.shape()[2]),
            chunk: self.chunk,
            rows: part.rows.len(),
            heads: self.sizes.heads,
            steps: part.steps.len(),
            first_step: part.steps.start,
            all_steps: self.sizes.steps,
        }
    }
}

pub(super) fn type_code(tensor: Option<&Tensor>) -> usize {
    tensor.map_or(DType::F32, Tensor::dtype).code()
}

pub(super) fn has_many_registers(device: &Capabilities) -> bool {
    device.architecture.registers > 128
}
