//! Operations on each element by itself.

pub(super) mod activation;
pub(super) mod dropout;
pub(super) mod epilogue;
pub(super) mod expression;
pub(super) mod fused;
pub(super) mod uniform;
