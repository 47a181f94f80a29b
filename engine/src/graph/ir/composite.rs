//! Operations of a few primitives, which both the methods of values and ONNX's operators are made of.

use super::{Checked, Function, Layout, Primitive, Value, checked_len, ensure};
use crate::graph::ElementType::{Bool, F32, I32};
use crate::graph::element::Number;
use crate::ops::{Activation, Dft, IndexKind, Indexing, PadKind, Reduction};

impl Value {
    /// Its gradient passes only where `passes` is true.
    pub fn gated(&self, passes: &Self) -> Checked<Self> {
        if self.node.is_steady || !self.element_type().is_float() {
            return Ok(self.clone());
        }
        self.through(Primitive::Detach, &[&passes.broadcast(self.shape())?], self.shape())
    }

    pub fn detached(&self) -> Checked<Self> {
        self.gated(&Self::filled(Bool, false, &[])?)
    }

    /// This in a graph that trains, and `otherwise` in any other.
    pub fn in_training_or(&self, otherwise: &Self) -> Checked<Self> {
        self.through(Primitive::InTraining, &[otherwise], self.shape())
    }

    /// Without these axes, which are 1.
    pub fn without_axes(&self, axes: &[usize]) -> Checked<Self> {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshape(&Vec::from_iter(kept.map(|axis| self.shape()[axis])))
    }

    /// A layer norm or an RMS norm over any axes, with no scale and no shift.
    pub fn norm(&self, axes: &[usize], eps: f32, centres: bool) -> Checked<Self> {
        let others = (0..self.rank()).filter(|axis| !axes.contains(axis));
        let order = Vec::from_iter(others.chain(axes.iter().copied()));
        let rows = self.permute(&order);
        let row = &rows.shape()[self.rank() - axes.len()..];
        let norm = Primitive::Norm { axes: axes.len(), eps, centres };
        let normal =
            rows.through(norm, &[&Self::filled(F32, 1.0, row)?, &Self::zeros(row)?], rows.shape())?;
        let mut back = Vec::from_iter(0..self.rank());
        back.sort_by_key(|&axis| order[axis]);
        Ok(normal.permute(&back))
    }

    /// `[batch, channels, ...]` as `[batch, groups, elements]`.
    pub fn in_groups(&self, groups: usize) -> Checked<Self> {
        ensure!(self.rank() >= 2, "has an input of shape {:?}; expected channels", self.shape());
        let [batch, channels] = [0, 1].map(|axis| self.shape()[axis]);
        ensure!(
            channels.is_multiple_of(groups),
            "cannot put {channels} channels into {groups} groups"
        );
        self.reshape(&[batch, groups, self.len() / (batch * groups).max(1)])
    }

    /// A number for each channel of `x`, in a shape that broadcasts to it.
    pub fn per_channel(&self, name: &str, x: &Self) -> Checked<Self> {
        ensure!(
            x.rank() > 1 && self.shape() == &x.shape()[1..2],
            "{name} has shape {:?}; expected one number for each channel of {:?}",
            self.shape(),
            x.shape()
        );
        self.extended(x.rank() - 1)
    }

    /// The mean and the biased variance. The axes stay, as 1.
    pub fn moments(&self, axes: &[usize]) -> Checked<[Self; 2]> {
        let mean = self.reduce(Reduction::Mean, axes)?;
        let centred = self.sub(&mean)?;
        Ok([mean, centred.mul(&centred)?.reduce(Reduction::Mean, axes)?])
    }

    /// The Euclidean length of floats. The axes stay, as 1.
    pub fn length(&self, axes: &[usize]) -> Checked<Self> {
        let squares = self.mul(self)?.reduce(Reduction::Sum, axes)?;
        // The root has no slope at zero.
        squares.gated(&squares)?.activate(Activation::Sqrt)
    }

    /// Of floats. The axes stay, as 1.
    pub fn log_sum_exp(&self, axes: &[usize]) -> Checked<Self> {
        let largest = self.reduce(Reduction::Max, axes)?;
        let is_finite = largest.apply(Function::IsInfinite)?.apply(Function::Not)?;
        let shift = is_finite.select(&largest, 0.0)?.detached()?;
        let sum = self.sub(&shift)?.activate(Activation::Exp)?.reduce(Reduction::Sum, axes)?;
        sum.activate(Activation::Log)?.add(&shift)
    }

    /// The moments of each channel.
    pub fn batch_moments(&self) -> Checked<[Self; 2]> {
        self.moments(&Vec::from_iter((0..self.rank()).filter(|&axis| axis != 1)))
    }

    pub fn batch_norm(
        &self,
        [mean, variance]: &[Self; 2],
        [scale, shift]: [&Self; 2],
        eps: f32,
    ) -> Checked<Self> {
        let deviation = variance.add(f64::from(eps))?.activate(Activation::Sqrt)?;
        self.sub(mean)?.mul(&scale.div(&deviation)?)?.add(shift)
    }

    /// `sizes` has an entry for each axis.
    pub fn padded(&self, sizes: &[[usize; 2]], kind: PadKind) -> Checked<Self> {
        if let PadKind::Constant(number) = kind {
            return self.surrounded(sizes, &Self::filled(self.element_type(), number, &[])?);
        } else if sizes.iter().all(|&ends| ends == [0; 2]) {
            return Ok(self.clone());
        }
        let lengths = self.shape().iter().zip(sizes);
        let shape =
            Vec::from_iter(lengths.map(|(length, &[before, after])| {
                length.saturating_add(before).saturating_add(after)
            }));
        self.through(Primitive::Pad(kind, sizes.to_vec()), &[], &shape)
    }

    /// One number goes around it by concatenation, so that whatever makes it can write it in its place.
    pub fn surrounded(&self, sizes: &[[usize; 2]], filler: &Self) -> Checked<Self> {
        let mut padded_axes = sizes.iter().enumerate().filter(|&(_, &ends)| ends != [0; 2]);
        padded_axes.try_fold(self.clone(), |x, (axis, ends)| {
            let [before, after] = ends.map(|length| {
                filler.broadcast(&[&x.shape()[..axis], &[length], &x.shape()[axis + 1..]].concat())
            });
            Self::concat(&[before?.cast(x.element_type())?, x, after?], axis)
        })
    }

    /// A view in which an axis becomes two: frames that start `hop` apart, and their elements.
    pub fn frames(&self, axis: usize, frame: usize, hop: usize) -> Checked<Self> {
        let samples = self.shape()[axis];
        ensure!(
            hop > 0 && (1..=samples).contains(&frame),
            "has frames of {frame} and a step of {hop} for {samples} samples"
        );
        let Layout { mut shape, mut strides, .. } = self.layout.clone();
        shape[axis] = frame;
        shape.insert(axis, (samples - frame) / hop + 1);
        strides.insert(axis, strides[axis] * hop.min(samples) as isize);
        checked_len(&shape)?;
        Ok(self.with_layout(Layout::new(&shape, &strides, self.layout.start())))
    }

    /// Along the axis before the parts. A one-sided result has half the bins, or for the inverse one part.
    pub fn dft(&self, options: Dft, is_one_sided: bool) -> Checked<Self> {
        let is_signal = matches!(self.shape(), [.., _, 1 | 2]);
        ensure!(
            is_signal,
            "has an input of shape {:?}; expected a last axis of 1 or 2",
            self.shape()
        );
        let last = match (is_one_sided, options.inverse) {
            (true, false) => [options.length / 2 + 1, 2],
            (true, true) => [options.length, 1],
            (false, _) => [options.length, 2],
        };
        self.through(
            Primitive::Dft(options),
            &[],
            &[&self.shape()[..self.rank() - 2], &last].concat(),
        )
    }

    /// An axis with a new length. Each element comes from its `source`, which `rounding` takes to a neighbour.
    /// Without that it is a blend of both.
    pub fn resampled(
        &self,
        axis: usize,
        length: usize,
        source: impl Fn(f64) -> f64,
        rounding: Option<fn(f64) -> f64>,
    ) -> Checked<Self> {
        let last = self.shape()[axis].saturating_sub(1) as f64;
        // In f32, so that a place that is meant to be whole is not a hair under that.
        let place = |at: usize| f64::from(source(at as f64) as f32).clamp(0.0, last);
        let taken = |round: fn(f64) -> f64| {
            let ids = Self::list(I32, length, |at| Number::Float(round(place(at))))?;
            self.gather(&ids, Indexing::new(IndexKind::Slices(axis as isize)))
        };
        if let Some(rounding) = rounding {
            return taken(rounding);
        }
        let share = Self::list(F32, length, |at| Number::Float(place(at).fract()))?;
        let share = share.extended(self.rank() - axis)?;
        let rest = Self::filled(F32, 1.0, &[])?.sub(&share)?;
        taken(f64::floor)?.mul(&rest)?.add(&taken(f64::ceil)?.mul(&share)?)
    }
}
