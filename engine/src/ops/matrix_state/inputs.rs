//! The inputs of a recurrence with a matrix for a state: their shapes, and the form in which it is computed.

use vkseq_shaders::matrix_state::{chunked::carry::BLOCKS, inputs as kernel, sizes};

use super::{MatrixRecurrence, chunked};
use crate::error::within_limit;
use crate::kernel::Operation;
use crate::{Capabilities, DType, Result, Tensor, limits};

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

/// Checked and dense, but for the pitches. The first state is f32.
pub(super) struct Inputs {
    pub tensors: MatrixInputs<Tensor>,
    pub sizes: MatrixSizes,
    /// From one step to the next, in `q`, `k` and `v`.
    pub pitches: [usize; 3],
    pub fault: Option<Tensor>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// A step at a time, in f32.
    Steps,
    /// On cooperative matrices of this side.
    Chunked(usize),
}

impl Inputs {
    /// A backward pass gives its `d_y`, which is multiplied too.
    pub fn read(
        op: &mut Operation<'_>,
        [q, k, v]: [&Tensor; 3],
        d_y: Option<&Tensor>,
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
            if ["q", "k", "v"].contains(&name) && pitch(input).is_some() && op.can_bind(input) {
                return Ok(Tensor::clone(input));
            }
            op.dense(input, if name == "first" { DType::F32 } else { input.dtype() })
        })?;
        let expected = format!("each row's length to be 0 to {}", sizes.steps);
        let fault = lengths.map(|_| op.fault_slot("lengths", expected)).transpose()?;
        let device = op.capabilities();
        let suits = |&side: &usize| {
            chunked::fits(device, sizes, side)
                && sizes.steps >= BLOCKS * side
                && (d_y.is_some() || options.states.is_none())
        };
        let side = options.precision.matrix_side(device, &[q, k, v, d_y.unwrap_or(v)]);
        let form = side.filter(suits).map_or(Form::Steps, Form::Chunked);
        let pitches = [&tensors.q, &tensors.k, &tensors.v].map(|input| pitch(input).unwrap_or(0));
        Ok(Self { tensors, sizes, pitches, fault, form })
    }

    pub fn rule(&self) -> usize {
        match &self.tensors {
            MatrixInputs { beta: Some(_), .. } => sizes::DELTA,
            MatrixInputs { a: Some(_), .. } => sizes::LOW_RANK,
            _ => sizes::PLAIN,
        }
    }

    pub fn decay(&self) -> usize {
        match &self.tensors.decay {
            None => kernel::NO_DECAY,
            Some(decay) if decay.shape().len() == 3 => kernel::FOR_EACH_HEAD,
            Some(_) => kernel::FOR_EACH_KEY,
        }
    }

    /// The steps between two checkpoints.
    pub fn chunk(&self, device: &Capabilities) -> usize {
        match self.form {
            Form::Chunked(side) if self.rule() == sizes::LOW_RANK => BLOCKS * side / 2,
            Form::Chunked(side) => BLOCKS * side,
            // A thread of `step_gradients.wgsl` holds about 20 values for each.
            Form::Steps if has_many_registers(device) => 8,
            Form::Steps => 3,
        }
    }
}

/// Of a tensor whose steps are dense and evenly spaced through all rows, as the parts of one projection are.
fn pitch(input: &Tensor) -> Option<usize> {
    let [batch, steps, heads, width] = input.sizes();
    let by_step = input.reshape(&[batch * steps, heads * width]).ok()?;
    let (pitch, is_dense) = (by_step.strides()[0], by_step.strides()[1] == 1 || heads * width == 1);
    usize::try_from(if batch * steps > 1 { pitch } else { 0 }).ok().filter(|_| is_dense)
}

pub(super) fn has_many_registers(device: &Capabilities) -> bool {
    device.architecture.registers > 128
}
