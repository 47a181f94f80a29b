//! Random numbers, as functions of a counter that each run moves on.

use super::{Checked, Function, Primitive, Value, checked_len};
use crate::graph::ElementType::{F32, U32};
use crate::ops::Activation::{Log, Sqrt};
use crate::ops::Random;

impl Value {
    /// From a counter of random numbers, one for this step of a loop alone.
    pub fn at_step(&self, step: &Self) -> Checked<Self> {
        /// 2³² over the golden ratio, whose multiples stay far apart.
        const BETWEEN_RUNS: f64 = 2_654_435_769.0;
        self.add(1.0)?.mul(BETWEEN_RUNS)?.add(&step.cast(U32)?.reshape(&[])?)
    }

    /// Uniform strictly between 0 and 1. This is the counter.
    pub fn noise(&self, random: Random<'static>, shape: &[usize]) -> Checked<Self> {
        Self::new(Primitive::Noise(random), vec![self.clone()], F32, shape)
    }

    /// Standard normal, by the method of Box and Muller.
    pub fn normal_noise(&self, random: Random<'static>, shape: &[usize]) -> Checked<Self> {
        let pairs = self.noise(random, &[2, checked_len(shape)?])?;
        let radius = pairs.slice(0, 0..1).activate(Log)?.mul(-2.0)?.activate(Sqrt)?;
        radius
            .mul(&pairs.slice(0, 1..2).mul(std::f64::consts::TAU)?.apply(Function::Cos)?)?
            .reshape(shape)
    }
}
