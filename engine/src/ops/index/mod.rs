//! Elements that are chosen by their indices: gathers, scatters, padding and top-k.

pub(super) mod embedding;
mod gather;
mod lookup;
mod pad;
mod range;
mod scatter;
mod top_k;

pub use gather::{IndexKind, Indexing, gather, gather_backward};
pub use pad::{Pad, PadKind, pad};
pub use scatter::{scatter, scatter_add};
pub(super) use top_k::best_indices;
pub use top_k::top_k;
