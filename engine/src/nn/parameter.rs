use std::sync::Arc;

use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use crate::ops::Gradient;
use crate::{DType, Device, Result, Tensor};

/// A tensor that is trained, with its gradient. A clone is the same parameter, which ties weights.
#[derive(Clone, Debug)]
pub struct Parameter {
    value: Tensor,
    gradient: Arc<Mutex<Option<Tensor>>>,
}

/// What a layer's backward pass does with the gradients of its parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulate {
    /// Overwrites them: for the first use of a parameter in a step.
    Set,
    /// Adds to them: for tied weights and later micro-batches.
    Add,
    /// Leaves them alone: for a frozen layer.
    Skip,
}

impl Parameter {
    /// Trains `value` in place.
    pub fn new(value: Tensor) -> Self {
        Self { value, gradient: Arc::default() }
    }

    /// The weights.
    pub fn value(&self) -> &Tensor {
        &self.value
    }

    /// The f32 gradient. It is allocated on first use, so inference never pays for it, and is
    /// unspecified until a backward pass sets it.
    pub fn gradient(&self) -> Result<Tensor> {
        let mut gradient = self.gradient.lock();
        Ok(match &*gradient {
            Some(gradient) => gradient.clone(),
            None => gradient
                .insert(
                    Tensor::empty(self.value.device(), DType::F32, self.value.shape())?
                        .named("gradient"),
                )
                .clone(),
        })
    }

    /// Whether the two are clones of one parameter.
    pub fn is_tied_to(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gradient, &other.gradient)
    }
}

/// A parameter's gradient and what to do with it.
pub(super) struct Target(Accumulate, Option<Tensor>);

impl Target {
    pub fn new(parameter: Option<&Parameter>, accumulate: Accumulate) -> Result<Self> {
        Ok(Self(
            accumulate,
            parameter
                .filter(|_| accumulate != Accumulate::Skip)
                .map(Parameter::gradient)
                .transpose()?,
        ))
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

    /// Uniform between `-bound` and `bound`.
    pub fn uniform(&mut self, shape: &[usize], bound: f32) -> Result<Parameter> {
        let value = Tensor::empty(&self.device, DType::F32, shape)?;
        let values: Vec<f32> =
            (0..value.len()).map(|_| bound * self.random.random_range(-1.0..1.0f32)).collect();
        value.write(&values)?;
        Ok(Parameter::new(value))
    }
}
