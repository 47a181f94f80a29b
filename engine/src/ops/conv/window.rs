//! How a window slides along one axis, for convolutions and pooling.

use crate::error::within_limit;
use crate::{Error, Result, Tensor, limits};

/// How the window of a [`conv`](crate::ops::conv()) or a [`pool`](crate::ops::pool()) slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// From one place to the next; 1 by default.
    pub stride: usize,
    /// From one tap to the next; 1 by default.
    pub dilation: usize,
    /// The padding before the first element. A transposed convolution cuts it from its result.
    pub before: usize,
    /// The padding after the last, likewise.
    pub after: usize,
    /// What a transposed convolution adds at the end of its result.
    pub output_padding: usize,
}

setters!(Window {
    stride: usize,
    dilation: usize,
    before: usize,
    after: usize,
    output_padding: usize
});

impl Default for Window {
    fn default() -> Self {
        Self { stride: 1, dilation: 1, before: 0, after: 0, output_padding: 0 }
    }
}

impl Window {
    /// Sets both [`before`](#structfield.before) and [`after`](#structfield.after).
    #[must_use]
    pub fn padding(self, padding: usize) -> Self {
        self.before(padding).after(padding)
    }

    /// From its first tap to its last.
    pub(in crate::ops) fn span(&self, taps: usize) -> usize {
        (taps - 1) * self.dilation + 1
    }

    /// Keeps all coordinates within 32 bits.
    pub(in crate::ops) fn check(
        &self,
        operation: &'static str,
        length: usize,
        taps: usize,
    ) -> Result<()> {
        for (name, value) in
            [("stride", self.stride), ("dilation", self.dilation), ("kernel", taps)]
        {
            if value == 0 {
                return Err(Error::argument(
                    operation,
                    name,
                    "is 0 along an axis; expected at least 1",
                ));
            }
        }
        let parts = [length, self.before, self.after, self.output_padding, self.stride];
        let reach =
            parts.into_iter().fold((taps - 1).saturating_mul(self.dilation), usize::saturating_add);
        within_limit(
            operation,
            "an axis with its padding, stride and dilated kernel",
            reach,
            limits::ELEMENTS,
        )
    }

    /// How far it can move over a padded axis, for one that was checked.
    pub(in crate::ops) fn room(
        &self,
        operation: &'static str,
        length: usize,
        taps: usize,
    ) -> Result<usize> {
        let (padded, span) = (self.before + length + self.after, self.span(taps));
        padded.checked_sub(span).ok_or_else(|| {
            let problem =
                format!("has an axis of {padded} with its padding; the kernel spans {span}");
            Error::argument(operation, "x", problem)
        })
    }
}

/// The spatial axes of a shape of `[batch, channels, length]` or `[batch, channels, height, width]`.
pub(in crate::ops) fn spatial<'s>(
    operation: &'static str,
    shape: &'s [usize],
) -> Result<&'s [usize]> {
    if !(3..=4).contains(&shape.len()) {
        let expected = "[batch, channels, length] or [batch, channels, height, width]";
        return Err(Error::argument(
            operation,
            "x",
            format!("has shape {shape:?}; expected {expected}"),
        ));
    }
    Ok(&shape[2..])
}

/// Such a tensor with a height of 1, if it has none.
pub(in crate::ops) fn with_height(tensor: &Tensor) -> Tensor {
    if tensor.shape().len() == 3 { tensor.with_axes(&[0, 1, 3, 2]) } else { tensor.clone() }
}

/// What a user gave for each axis of such a tensor, for both axes of [`with_height`].
pub(in crate::ops) fn for_both_axes<T: Copy>(tensor: &Tensor, given: [T; 2], neutral: T) -> [T; 2] {
    if tensor.shape().len() == 3 { [neutral, given[0]] } else { given }
}
