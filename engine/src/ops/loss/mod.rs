//! Losses, and the lengths and masks of a padded batch.

pub(super) mod cross_entropy;
pub(super) mod ctc;
pub(super) mod lengths;
pub(super) mod mean;
