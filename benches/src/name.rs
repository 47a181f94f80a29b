//! A row's name says its work: words and lettered sizes, between dots.

use anyhow::{Context, Result};
use vkseq::DType;

pub struct Name<'a>(Vec<&'a str>);

impl<'a> Name<'a> {
    pub fn new(name: &'a str) -> Self {
        Self(name.split('.').collect())
    }

    pub fn parts(&self) -> &[&'a str] {
        &self.0
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(&word)
    }

    /// The number after a prefix, as in `h512`.
    pub fn optional(&self, prefix: &str) -> Option<usize> {
        self.0.iter().find_map(|part| part.strip_prefix(prefix)?.parse().ok())
    }

    pub fn size(&self, prefix: &str) -> Result<usize> {
        self.optional(prefix)
            .filter(|&size| size > 0)
            .with_context(|| format!("needs a size such as `{prefix}64`"))
    }

    pub fn dtype(&self) -> DType {
        if self.has("f16") { DType::F16 } else { DType::F32 }
    }
}
