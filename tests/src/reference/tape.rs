//! Reverse-mode differentiation. Each thread, and so each test, has a tape of its own.

use std::cell::RefCell;

use super::Real;
use crate::Array;

/// Values that remember how they were computed.
pub type Traced = Array<Real>;

/// A value's place on the tape.
pub(super) type Node = u32;

#[derive(Default)]
struct Tape {
    nodes: Node,
    /// A result, one of its operands, and the slope of the first in the second.
    edges: Vec<(Node, Node, f64)>,
}

thread_local!(static TAPE: RefCell<Tape> = RefCell::default());

/// Notes a value with its slope in each operand.
pub(super) fn record(slopes: impl IntoIterator<Item = (Node, f64)>) -> Node {
    TAPE.with_borrow_mut(|tape| {
        let node = tape.nodes;
        tape.nodes += 1;
        tape.edges.extend(slopes.into_iter().map(|(operand, slope)| (node, operand, slope)));
        node
    })
}

impl Array {
    /// As an input whose gradient will be asked for.
    pub fn traced(&self) -> Traced {
        self.map(|value| Real { value, node: Some(record([])) })
    }

    /// As an input that needs no gradient.
    pub fn constant(&self) -> Traced {
        self.map(Real::from)
    }
}

impl Traced {
    /// The values alone.
    pub fn plain(&self) -> Array {
        self.map(|real| real.value)
    }
}

/// The gradient of everything that was on the tape.
pub struct Gradients(Vec<f64>);

impl Gradients {
    /// That of one traced input.
    pub fn of(&self, input: &Traced) -> Array {
        input.map(|real| self.0[real.node.expect("the input is traced") as usize])
    }
}

/// Runs the tape backwards from results and their gradients, and empties it.
pub fn gradients<'a>(results: impl IntoIterator<Item = (&'a Traced, &'a Array)>) -> Gradients {
    let tape = TAPE.take();
    let mut sums = vec![0.0; tape.nodes as usize];
    for (result, gradient) in results {
        assert_eq!(result.shape, gradient.shape);
        for (real, gradient) in result.values.iter().zip(&gradient.values) {
            real.node.into_iter().for_each(|node| sums[node as usize] += gradient);
        }
    }
    for &(result, operand, slope) in tape.edges.iter().rev() {
        sums[operand as usize] += sums[result as usize] * slope;
    }
    Gradients(sums)
}

/// The gradient of a function in each of its inputs, by central differences.
pub fn finite_differences(inputs: &[Array], function: impl Fn(&[Array]) -> f64) -> Vec<Array> {
    const STEP: f64 = 1e-6;
    let slope = |input: usize, at: usize| {
        let [above, below] = [STEP, -STEP].map(|by| {
            let mut moved = inputs.to_vec();
            moved[input].values[at] += by;
            function(&moved)
        });
        (above - below) / (2.0 * STEP)
    };
    let gradient = |(input, x): (usize, &Array)| {
        Array::new(&x.shape, (0..x.values.len()).map(|at| slope(input, at)))
    };
    inputs.iter().enumerate().map(gradient).collect()
}

/// Panics unless the tape's gradient of a weighted sum of `function`'s results agrees with central
/// differences, in every element of every input.
pub fn assert_matches_finite_differences(
    inputs: &[Array],
    function: impl Fn(&[Traced]) -> Vec<Real>,
) {
    let weighted = |inputs: &[Traced]| -> Real {
        function(inputs).into_iter().zip(1..).map(|(y, at)| y * f64::from(at).sin()).sum()
    };
    let traced: Vec<_> = inputs.iter().map(Array::traced).collect();
    let total = Traced::from_fn(&[], |_| weighted(&traced));
    let all = gradients([(&total, &Array::full(&[], 1.0))]);
    let slopes = finite_differences(inputs, |inputs| {
        weighted(&Vec::from_iter(inputs.iter().map(Array::constant))).value
    });
    for (input, (traced, slopes)) in traced.iter().zip(slopes).enumerate() {
        for (at, (got, want)) in all.of(traced).values.into_iter().zip(slopes.values).enumerate() {
            let allowed = 1e-6 * want.abs().max(1.0);
            assert!((got - want).abs() < allowed, "input {input}[{at}]: {got}; expected {want}");
        }
    }
}
