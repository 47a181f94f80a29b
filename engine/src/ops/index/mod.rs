//! Elements that are chosen by their indices: gathers, scatters, padding, argmax and top-k.

pub(super) mod argmax;
pub(super) mod embedding;
mod gather;
mod lookup;
mod pad;
mod range;
mod scatter;
mod top_k;

pub use gather::{IndexKind, Indexing, gather};
pub use pad::{Pad, PadKind, pad};
pub use scatter::{gather_backward, scatter, scatter_add};
pub use top_k::{Extreme, top_k};
