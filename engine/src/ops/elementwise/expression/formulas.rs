//! Several expressions for a kernel that evaluates them itself, as `elementwise/formulas.wgsl` takes them.

use vkseq_shaders::elementwise::formulas::{
    self as kernel, MOST_FORMULA_STEPS, MOST_NUMBERS, MOST_RESULTS,
};

use super::dispatch::{Needs, Source, Value};
use super::lower::lower_floats;
use super::{Expression, Step};

#[derive(Debug)]
pub(crate) struct Formulas {
    sources: usize,
    steps: Vec<usize>,
    numbers: Vec<u32>,
    results: Vec<usize>,
    /// Of one evaluation, at most.
    pub flops: usize,
}

impl Formulas {
    /// Of so many inputs, which are floats. Nothing if they are too long, or read an input as an integer.
    pub fn new(expressions: &[Expression], sources: usize) -> Option<Self> {
        let mut all = Expression { steps: Vec::new(), result: 0 };
        let results = Vec::from_iter(expressions.iter().map(|own| all.absorb(own)));
        (!all.steps.iter().any(|step| matches!(step, Step::Position(_)))).then_some(())?;
        let (values, results) = lower_floats(&all.steps, &results);
        let (mut places, mut end) = (Vec::new(), sources..);
        for value in &values {
            places.push(match *value {
                Value::Source { source: Source::Tensor(number), is_integer: false } => number,
                Value::Source { .. } => return None,
                _ => end.next()?,
            });
        }
        let mut numbers = Vec::new();
        let mut keep = |own: &[u32]| {
            numbers.windows(own.len()).position(|kept| kept == own).unwrap_or_else(|| {
                numbers.extend_from_slice(own);
                numbers.len() - own.len()
            })
        };
        let steps = Vec::from_iter(
            values.iter().filter_map(|value| value.encoded(|at| places[at], &mut keep)),
        );
        let fits = steps.len() <= MOST_FORMULA_STEPS
            && numbers.len() <= MOST_NUMBERS
            && results.len() <= MOST_RESULTS;
        let (results, flops) =
            (results.iter().map(|&at| places[at]).collect(), values.iter().map(Value::flops).sum());
        fits.then_some(Self { sources, steps, numbers, results, flops })
    }

    /// An upper guess at the loop turns of one evaluation, for drivers that cap them.
    pub fn loop_turns(&self) -> usize {
        self.flops / 4 + 2 * (self.sources + self.results.len())
    }

    pub fn arguments(&self) -> kernel::Arguments {
        let Needs { families, has_remainders, has_powers } = Needs::of(&self.steps);
        kernel::Arguments {
            sources: self.sources,
            step_count: self.steps.len(),
            steps: std::array::from_fn(|at| self.steps.get(at).copied().unwrap_or(0)),
            numbers: std::array::from_fn(|at| {
                self.numbers.get(at).map_or(0, |&bits| bits as usize)
            }),
            results: std::array::from_fn(|at| self.results.get(at).copied().unwrap_or(0)),
            families,
            has_remainders,
            has_powers,
        }
    }
}
