//! Layers, optimisers and files of weights.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod conv_and_norms;
mod files;
mod frozen;
mod layers;
mod loading;
mod mixers;
mod optimiser;
mod shards;
mod variants;

use serde_json::{Map, Value, json};
use vkseq::nn::Weights;
use vkseq::{DType, Result};
use vkseq_tests::Array;

/// A safetensors file, put together by hand so that it can be as odd as other programs make them.
#[derive(Clone, Default)]
struct File {
    header: Map<String, Value>,
    data: Vec<u8>,
}

impl File {
    fn with_bytes(mut self, name: &str, dtype: &str, shape: &[usize], bytes: &[u8]) -> Self {
        let offsets = [self.data.len(), self.data.len() + bytes.len()];
        let entry = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        self.header.insert(name.into(), entry);
        self.data.extend(bytes);
        self
    }

    fn with(self, name: &str, values: &Array) -> Self {
        self.with_bytes(name, "F32", &values.shape, &values.bytes(DType::F32))
    }

    fn with_metadata(mut self, metadata: Value) -> Self {
        self.header.insert("__metadata__".into(), metadata);
        self
    }

    /// The data starts at an odd offset.
    fn bytes(&self) -> Vec<u8> {
        let mut header = Value::Object(self.header.clone()).to_string();
        if header.len().is_multiple_of(2) {
            header.push(' ');
        }
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &self.data].concat()
    }

    fn open(&self) -> Result<Weights> {
        Weights::from_bytes(self.bytes())
    }
}
