//! A gradient that is skipped, set or added to, at random.

use vkseq::ops::Gradient;
use vkseq::{DType, Tensor};

use crate::{Array, Known, Rig, Tolerance, assert_close};

/// Where a backward pass puts one gradient.
pub enum GradientSlot {
    /// Nowhere.
    Skip,
    /// Over poison.
    Set(Tensor),
    /// On top of random values.
    Add(Known),
}

impl Rig {
    /// A random kind of gradient. Only few are skipped.
    pub fn gradient(&self, shape: &[usize]) -> GradientSlot {
        match self.number(0..=7) {
            0 => GradientSlot::Skip,
            1..=4 => GradientSlot::Set(self.output(self.float_type(), shape)),
            _ => GradientSlot::Add(self.variable(DType::F32, &self.uniform(shape, -1.0..1.0))),
        }
    }
}

impl GradientSlot {
    /// What to pass to the backward pass.
    pub fn argument(&self) -> Gradient<'_> {
        match self {
            Self::Skip => Gradient::Skip,
            Self::Set(tensor) => Gradient::Set(tensor),
            Self::Add(known) => Gradient::Add(known),
        }
    }

    /// Panics unless `want` was set or added.
    #[track_caller]
    pub fn assert_close(&self, name: &str, want: &Array, tolerance: Tolerance) {
        match self {
            Self::Skip => {}
            Self::Set(tensor) => assert_close(name, tensor, want, tolerance),
            Self::Add(known) => {
                assert_close(name, known, &known.host.zip(want, |was, new| was + new), tolerance);
            }
        }
    }
}
