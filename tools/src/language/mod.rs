//! The language model that `train` and `sample` share. It uses only the library's public API.

mod checkpoint;
mod model;
mod sampling;
mod vocabulary;

pub use checkpoint::Checkpoint;
pub use model::{CellName, Model};
pub use sampling::Sampling;
pub use vocabulary::{Tokens, Vocabulary};
