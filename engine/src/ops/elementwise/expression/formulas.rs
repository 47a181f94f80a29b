//! Several expressions over the same floats, for a kernel that has `elementwise/registers.wgsl` or an epilogue.

use super::dispatch::{Source, Value};
use super::lower::lower_floats;
use super::{Expression, Step};
use crate::vulkan::{Code, Line};

/// More would take a driver seconds to compile.
const MOST_VALUES: usize = 256;

#[derive(Debug)]
pub(crate) struct Formulas {
    values: Vec<Value>,
    results: Vec<usize>,
}

impl Formulas {
    /// Nothing if they are too long, or read an input as an integer.
    pub fn new<'e>(expressions: impl IntoIterator<Item = &'e Expression>) -> Option<Self> {
        let mut all = Expression { steps: Vec::new(), result: 0 };
        let results = Vec::from_iter(expressions.into_iter().map(|own| all.absorb(own)));
        (!all.steps.iter().any(|step| matches!(step, Step::Position(_)))).then_some(())?;
        let (values, results) = lower_floats(&all.steps, &results);
        let reads_integer = |value: &Value| matches!(value, Value::Source { is_integer: true, .. });
        (values.len() <= MOST_VALUES && !values.iter().any(reads_integer))
            .then_some(Self { values, results })
    }

    /// Whether no step has an integer, so that each can take four elements at a time.
    pub fn are_on_floats(&self) -> bool {
        !self.values.iter().any(Value::is_integer)
    }

    /// The numbers of the inputs that they read.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.values.iter().filter_map(|value| match *value {
            Value::Source { source: Source::Tensor(number), .. } => Some(number),
            _ => None,
        })
    }

    /// Of one evaluation, at most.
    pub fn flops(&self) -> usize {
        self.values.iter().map(Value::flops).sum()
    }

    /// An upper guess at the loop turns of one evaluation, for drivers that cap them.
    pub fn loop_turns(&self) -> usize {
        self.flops() / 4
    }

    /// Adds their steps to a section, with each input from its `register` and with their numbers in the code. Gives their results.
    pub fn link(&self, code: &mut Code, register: impl Fn(usize) -> usize) -> Vec<Line> {
        self.link_with(
            code,
            |code, number| code.call("linked_get", register(number), &[]),
            |code, words| code.vector(std::array::from_fn(|at| words[at % words.len()])),
        )
    }

    /// Likewise, where `input` gives an input, and `numbers` a vector that repeats one word or two.
    pub fn link_with(
        &self,
        code: &mut Code,
        input: impl Fn(&mut Code, usize) -> Line,
        mut numbers: impl FnMut(&mut Code, &[u32]) -> Line,
    ) -> Vec<Line> {
        let mut lines = Vec::with_capacity(self.values.len());
        for value in &self.values {
            lines.push(match *value {
                Value::Source { source: Source::Tensor(number), .. } => input(code, number),
                _ => value.link(code, |operand| lines[operand], &mut numbers),
            });
        }
        self.results.iter().map(|&at| lines[at]).collect()
    }
}
