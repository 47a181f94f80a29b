//! Which of a file's operators vkseq has.

use std::collections::BTreeMap;

use super::FAMILIES;
use crate::read::File;
use crate::{Error, Result};

impl File {
    fn supports(&self, operator: &str) -> bool {
        super::named(operator).is_some()
            || FAMILIES.iter().rev().any(|(_, names)| names.contains(&operator))
            || self.functions.contains_key(operator)
    }

    /// How often each operator occurs, in branches and functions too.
    pub fn operators(&self) -> BTreeMap<&str, usize> {
        let (mut counts, mut graphs) = (BTreeMap::new(), vec![&self.graph]);
        while let Some(graph) = graphs.pop() {
            for operator in graph.all_nodes().into_iter().map(|node| node.label.operator.as_str()) {
                let count = counts.entry(operator).or_insert(0);
                graphs.extend(
                    self.functions
                        .get(operator)
                        .filter(|_| *count == 0)
                        .map(|function| &function.body),
                );
                *count += 1;
            }
        }
        counts
    }

    pub fn unsupported(&self) -> Vec<&str> {
        self.operators().into_keys().filter(|operator| !self.supports(operator)).collect()
    }

    /// An operator in a branch matters only if that is taken.
    pub fn check_operators(&self) -> Result<()> {
        let are_supported =
            || self.graph.nodes.iter().all(|node| self.supports(&node.label.operator));
        if *self.is_supported.get_or_init(are_supported) { Ok(()) } else { Err(self.refusal()) }
    }

    pub fn draws_noise(&self) -> bool {
        *self.draws_noise.get_or_init(|| {
            self.operators().into_keys().any(|operator| super::is_in("Noise", operator))
        })
    }

    pub fn refusal(&self) -> Error {
        Error::Unsupported(self.unsupported().into_iter().map(String::from).collect())
    }
}
