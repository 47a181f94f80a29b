//! The language model that `train` and `sample` share. It uses only the library's public API.

mod checkpoint;
mod model;
mod sampling;
mod stack;
mod vocabulary;

pub use checkpoint::Checkpoint;
pub use model::Model;
pub use sampling::Sampling;
pub use stack::{CellName, Stack, State};
pub use vocabulary::{Tokens, Vocabulary};
