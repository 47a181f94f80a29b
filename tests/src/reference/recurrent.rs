//! The recurrent family, a row and a step at a time.

use vkseq::ops::{Activation, Cell, CellWeights, Recurrent, Reset, Update};

use super::activation::{clamp, curve};
use super::lanes::normalised;
use super::{Real, Traced};
use crate::Array;

/// Layers of one kind of cell.
pub struct Stack<'a> {
    /// For each direction of each layer.
    pub weights: &'a [CellWeights<Traced>],
    /// Not the layout, the lengths, the dropout or how it runs.
    pub options: Recurrent<'a>,
    /// The steps of each row.
    pub lengths: &'a [usize],
    /// Factors for the output of each layer but the last, or none.
    pub masks: &'a [Array],
}

/// One row's `h` and `c`. Other cells than the LSTM leave `c` alone.
type State = [Vec<Real>; 2];

impl Stack<'_> {
    /// From time-first `x`, `h0` and `c0` to `y`, `h_n` and `c_n`.
    pub fn forward(&self, x: &Traced, first: [&Traced; 2]) -> [Traced; 3] {
        let directions = if self.options.bidirectional { 2 } else { 1 };
        let (steps, batch, width) = (x.shape[0], x.shape[1], first[0].shape[2]);
        let (mut sequence, mut last) = (x.clone(), [Vec::new(), Vec::new()]);
        for (layer, weights) in self.weights.chunks(directions).enumerate() {
            let mut y = Array::full(&[steps, batch, directions * width], 0.0).constant();
            for (direction, weights) in weights.iter().enumerate() {
                for (row, &length) in self.lengths.iter().enumerate() {
                    let mut state =
                        first.map(|part| part.at(&[layer * directions + direction, row]).to_vec());
                    let is_reversed = self.options.reverse || direction == 1;
                    for time in
                        (0..length).map(|step| if is_reversed { length - 1 - step } else { step })
                    {
                        state = self.step(weights, sequence.at(&[time, row]), state);
                        let start = ((time * batch + row) * directions + direction) * width;
                        y.values[start..start + width].copy_from_slice(&state[0]);
                    }
                    last.iter_mut().zip(state).for_each(|(all, own)| all.extend(own));
                }
            }
            sequence = match self.masks.get(layer) {
                Some(mask) => Traced::from_fn(&y.shape, |index| y[index] * mask[index]),
                None => y,
            };
        }
        let [hidden, cell] = last;
        let like = |part: &Traced, values| Traced { shape: part.shape.clone(), values };
        [sequence, like(first[0], hidden), like(first[1], cell)]
    }

    fn step(&self, weights: &CellWeights<Traced>, x: &[Real], [h, mut c]: State) -> State {
        let units = weights.weight_hh.shape[0] / self.options.cell.gates();
        let from_input = |row| affine(&weights.weight_ih, &weights.bias_ih, row, x);
        let from_hidden = |row, h: &[Real]| affine(&weights.weight_hh, &weights.bias_hh, row, h);
        let options = &self.options;
        let of_gates = options.gate_activation.unwrap_or(Activation::Sigmoid);
        let of_candidate = options.candidate_activation.unwrap_or(Activation::Tanh);
        let clip = options.clip.map_or(f64::INFINITY, f64::from);
        let squash = |activation, sum| curve(activation, clamp(sum, -clip, clip));
        let sum = |gate: usize, unit| {
            from_input(gate * units + unit) + from_hidden(gate * units + unit, &h)
        };
        let gate = |gate, activation| {
            Vec::from_iter((0..units).map(|unit| squash(activation, sum(gate, unit))))
        };
        let mut new: Vec<Real> = match options.cell {
            Cell::Lstm => {
                let peeping = |gate, peephole: usize, unit: usize, c: Real| {
                    let seen = weights
                        .peepholes
                        .as_ref()
                        .map(|all| all.values[peephole * units + unit] * c);
                    squash(of_gates, sum(gate, unit) + seen.unwrap_or(0.0.into()))
                };
                let g = gate(2, of_candidate);
                let updated = |unit: usize| {
                    let i = peeping(0, 0, unit, c[unit]);
                    let f = if options.coupled_gates {
                        Real::from(1.0) - i
                    } else {
                        peeping(1, 1, unit, c[unit])
                    };
                    f * c[unit] + i * g[unit]
                };
                c = (0..units).map(updated).collect();
                let of_output = options.output_activation.unwrap_or(Activation::Tanh);
                (0..units)
                    .map(|unit| peeping(3, 2, unit, c[unit]) * curve(of_output, c[unit]))
                    .collect()
            }
            Cell::Gru(reset, update) => {
                let [r, z] = [0, 1].map(|index| gate(index, of_gates));
                let reset_h: Vec<_> = r.iter().zip(&h).map(|(&r, &h)| r * h).collect();
                let updated = |unit: usize| {
                    let row = 2 * units + unit;
                    let recalled = match reset {
                        Reset::After => r[unit] * from_hidden(row, &h),
                        Reset::Before => from_hidden(row, &reset_h),
                    };
                    let n = squash(of_candidate, from_input(row) + recalled);
                    match update {
                        Update::KeepsOld => n + z[unit] * (h[unit] - n),
                        Update::TakesNew => h[unit] + z[unit] * (n - h[unit]),
                    }
                };
                (0..units).map(updated).collect()
            }
            Cell::Tanh => gate(0, of_candidate),
            Cell::Relu => gate(0, options.candidate_activation.unwrap_or(Activation::Relu)),
            other => panic!("{other:?} has no reference"),
        };
        if let Some(projection) = &weights.weight_hr {
            new = (0..h.len()).map(|row| affine(projection, &None, row, &new)).collect();
        }
        [if self.options.norm_hidden { normalised(&new, 1e-5) } else { new }, c]
    }
}

fn affine(weight: &Traced, bias: &Option<Traced>, row: usize, x: &[Real]) -> Real {
    Real::dot(weight.at(&[row]), x) + bias.as_ref().map_or(0.0.into(), |bias| bias.values[row])
}

#[test]
fn the_gradients_of_every_cell_agree_with_finite_differences() {
    use rand::{Rng, SeedableRng};

    let mut rng = rand_pcg::Pcg64Mcg::seed_from_u64(1);
    let mut random = |shape: &[usize]| Array::from_fn(shape, |_| rng.random_range(-1.0..1.0));
    let other_gru = Cell::Gru(Reset::Before, Update::TakesNew);
    for cell in [Cell::Lstm, Cell::GRU, other_gru, Cell::Tanh, Cell::Relu] {
        let (hidden, output) = (if cell == Cell::Lstm { 4 } else { 3 }, 3);
        let rows = cell.gates() * hidden;
        let mut inputs = vec![random(&[3, 2, 2]), random(&[4, 2, output]), random(&[4, 2, hidden])];
        for input in [2, 2, 2 * output, 2 * output] {
            let shapes = [&[rows, input][..], &[rows, output], &[rows], &[rows], &[output, hidden]];
            inputs.extend(shapes.map(&mut random));
        }
        let masks = &[random(&[3, 2, 2 * output])];
        let options = Recurrent::new(cell).bidirectional(true).norm_hidden(cell != Cell::Relu);
        super::assert_matches_finite_differences(&inputs, |inputs| {
            let weights = inputs[3..].chunks(5).map(|own| {
                let mut weights = CellWeights::new(own[0].clone(), own[1].clone());
                (weights.bias_ih, weights.bias_hh) = (Some(own[2].clone()), Some(own[3].clone()));
                weights.weight_hr = (cell == Cell::Lstm).then(|| own[4].clone());
                weights
            });
            let stack =
                Stack { weights: &Vec::from_iter(weights), options, lengths: &[2, 3], masks };
            stack.forward(&inputs[0], [&inputs[1], &inputs[2]]).map(|result| result.values).concat()
        });
    }
}
