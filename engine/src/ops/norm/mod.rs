//! Norms that take their statistics from their input.

pub(super) mod group_norm;
pub(super) mod layer_norm;
