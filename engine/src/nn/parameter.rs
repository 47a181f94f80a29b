use std::sync::Arc;

use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

use crate::error::within_limit;
use crate::graph::ir::{self, Checked};
use crate::graph::{Builder, Operand, Value};
use crate::layout::Layout;
use crate::ops::Gradient;
use crate::{DType, Device, Result, Tensor};

/// A tensor that is trained, with its gradient. A clone is the same parameter, which ties weights.
#[derive(Clone, Debug)]
pub struct Parameter {
    value: Tensor,
    gradient: Arc<Mutex<GradientState>>,
}

#[derive(Debug, Default)]
struct GradientState {
    marked: Option<Marked>,
    /// Whether any of the backward passes that were recorded since the latest step fills it, if there were any.
    is_filled: Option<bool>,
}

/// A gradient, and the u32 that tells whether it has been written since the latest step.
#[derive(Clone, Debug)]
pub(super) struct Marked {
    pub tensor: Tensor,
    pub mark: Tensor,
}

/// What a layer's backward pass does with the gradients of its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulate {
    /// Overwrites them: for the first use of a parameter in a step.
    Set,
    /// Adds to them: for tied weights and later micro-batches.
    Add,
    /// Leaves them alone: for a frozen layer. The next [`Optimiser::step`](super::Optimiser::step)
    /// then leaves the parameters alone too, unless another pass has given them a gradient.
    Skip,
}

impl Parameter {
    /// Trains `value` in place.
    pub fn new(value: Tensor) -> Self {
        Self { value, gradient: Arc::default() }
    }

    /// Another parameter, whose value is a [frozen](Tensor::frozen) copy of this one's as it is now.
    pub fn frozen(&self) -> Result<Self> {
        self.value.frozen().map(Self::new)
    }

    /// The weights.
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// The f32 gradient. It is allocated on first use, so inference never pays for it, and is
    /// unspecified until a backward pass sets it.
    pub fn gradient(&self) -> Result<Tensor> {
        let device = self.value.device();
        let new = || {
            let tensor = Tensor::empty(device, DType::F32, self.value.shape())?;
            Ok(Marked { tensor, mark: Tensor::zeros(device, DType::U32, &[1])? })
        };
        Ok(self.gradient_or(new)?.tensor)
    }

    /// The gradient, which `make` allocates if it is not there yet.
    pub(super) fn gradient_or(&self, make: impl FnOnce() -> Result<Marked>) -> Result<Marked> {
        let gradient = &mut self.gradient.lock().marked;
        if let Some(gradient) = gradient {
            return Ok(gradient.clone());
        }
        let Marked { tensor, mark } = make()?;
        tensor.mark_writes_in(&mark);
        Ok(gradient.insert(Marked { tensor: tensor.named("gradient"), mark }).clone())
    }

    /// For a step: whether there were backward passes since the last, and all skipped it.
    pub(super) fn take_skipped(&self) -> bool {
        self.gradient.lock().is_filled.take() == Some(false)
    }

    /// Whether the two are clones of one parameter.
    pub fn is_tied_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gradient, &other.gradient)
    }
}

impl From<Tensor> for Parameter {
    fn from(value: Tensor) -> Self {
        Self::new(value)
    }
}

impl<'g> Operand<'g> for &Parameter {
    fn resolve(self, graph: &'g Builder) -> Checked<ir::Value> {
        self.value.resolve(graph)
    }
}

impl Builder {
    /// The value of a parameter, which an [`Optimiser`](super::Optimiser) that has it then trains.
    #[track_caller]
    pub fn parameter(&self, parameter: &Parameter) -> Value<'_> {
        self.input(parameter.value())
    }
}

/// A parameter's gradient and what to do with it.
pub(super) struct Target(Accumulate, Option<Tensor>);

impl Target {
    pub fn new(parameter: Option<&Parameter>, accumulate: Accumulate) -> Result<Self> {
        let fills = accumulate != Accumulate::Skip;
        if let Some(parameter) = parameter {
            *parameter.gradient.lock().is_filled.get_or_insert(false) |= fills;
        }
        let trained = parameter.filter(|_| fills);
        Ok(Self(accumulate, trained.map(Parameter::gradient).transpose()?))
    }

    pub fn gradient(&self) -> Gradient<'_> {
        self.1.as_ref().map_or(
            Gradient::Skip,
            if self.0 == Accumulate::Add { Gradient::Add } else { Gradient::Set },
        )
    }
}

/// Draws first weights. One seed gives the same ones on every device.
#[derive(Debug)]
pub struct Initialiser {
    device: Device,
    random: Pcg64,
}

impl Initialiser {
    /// For parameters on `device`.
    pub fn new(device: &Device, seed: u64) -> Self {
        Self { device: device.clone(), random: Pcg64::seed_from_u64(seed) }
    }

    /// Normal around zero, with this standard deviation.
    pub fn normal(&mut self, shape: &[usize], deviation: f32) -> Result<Parameter> {
        self.drawn(shape, |random| deviation * random.sample::<f32, _>(StandardNormal))
    }

    /// Uniform between `-bound` and `bound`.
    pub fn uniform(&mut self, shape: &[usize], bound: f32) -> Result<Parameter> {
        self.drawn(shape, |random| bound * random.random_range(-1.0..1.0f32))
    }

    /// A function of numbers that are uniform between 0 and 1.
    pub(super) fn of_uniform(
        &mut self,
        shape: &[usize],
        value: fn(f32) -> f32,
    ) -> Result<Parameter> {
        self.drawn(shape, |random| value(random.random()))
    }

    fn drawn(&mut self, shape: &[usize], draw: impl Fn(&mut Pcg64) -> f32) -> Result<Parameter> {
        let count = Layout::dense("allocate", shape)?.len();
        within_limit(
            "allocate",
            "the size in bytes of a parameter",
            4 * count,
            self.device.capabilities().buffer_bytes,
        )?;
        let values: Vec<f32> = (0..count).map(|_| draw(&mut self.random)).collect();
        Tensor::from_slice(&self.device, &values, shape).map(Parameter::new)
    }
}
