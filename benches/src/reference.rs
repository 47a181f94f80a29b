//! Stacked LSTM and GRU layers in f64, from a zero state. Sequences are `[steps * batch, width]`.

use ndarray::{Array1, Array2, ArrayView2, ArrayViewD, Axis, s};
use vkseq::ops::{Cell, CellWeights};

use crate::data::Data;

/// The weights of a layer, or their gradients.
pub struct Layer {
    /// For the input, then for the hidden state.
    pub matrices: [Array2<f64>; 2],
    pub biases: [Array1<f64>; 2],
}

pub struct Stack {
    pub cell: Cell,
    pub layers: Vec<Layer>,
}

/// What a layer's forward pass leaves. The states start with a step of zeros.
pub struct Trace {
    batch: usize,
    x: Array2<f64>,
    hidden: Array2<f64>,
    cells: Array2<f64>,
    /// After their activations. A GRU's fourth is the product that its reset gate scales.
    gates: Array2<[f64; 4]>,
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

impl Trace {
    pub fn y(&self) -> ArrayView2<'_, f64> {
        self.hidden.slice(s![self.batch.., ..])
    }
}

impl Stack {
    pub fn random(data: &mut Data, cell: Cell, input: usize, hidden: usize, layers: usize) -> Self {
        let (rows, bound) = (cell.gates() * hidden, (hidden as f64).sqrt().recip());
        let layers = (0..layers).map(|layer| Layer {
            matrices: [if layer == 0 { input } else { hidden }, hidden]
                .map(|columns| data.uniform([rows, columns], bound)),
            biases: [(); 2].map(|()| data.uniform(rows, bound)),
        });
        Self { cell, layers: layers.collect() }
    }

    pub fn upload(&self, data: &Data) -> vkseq::Result<Vec<CellWeights>> {
        let upload = |Layer { matrices, biases }: &Layer| {
            let mut weights =
                CellWeights::new(data.upload(&matrices[0])?, data.upload(&matrices[1])?);
            weights.bias_ih = Some(data.upload(&biases[0])?);
            weights.bias_hh = Some(data.upload(&biases[1])?);
            Ok(weights)
        };
        self.layers.iter().map(upload).collect()
    }

    /// A trace for each layer.
    pub fn forward(&self, x: &Array2<f64>, batch: usize) -> Vec<Trace> {
        let mut traces: Vec<Trace> = Vec::new();
        for layer in &self.layers {
            let x = traces.last().map_or(x.view(), Trace::y).to_owned();
            traces.push(layer.forward(self.cell, x, batch));
        }
        traces
    }

    /// The gradients of the input and of each layer.
    pub fn backward(&self, traces: &[Trace], mut d_y: Array2<f64>) -> (Array2<f64>, Vec<Layer>) {
        let mut gradients = Vec::new();
        for (layer, trace) in self.layers.iter().zip(traces).rev() {
            let [d_input, d_hidden] = layer.gate_gradients(self.cell, trace, &d_y);
            let before = trace.hidden.slice(s![..d_y.nrows(), ..]);
            let matrices = [d_input.t().dot(&trace.x), d_hidden.t().dot(&before)];
            let biases = [&d_input, &d_hidden].map(|d_gates| d_gates.sum_axis(Axis(0)));
            gradients.insert(0, Layer { matrices, biases });
            d_y = d_input.dot(&layer.matrices[0]);
        }
        (d_y, gradients)
    }
}

impl Layer {
    /// In the order of `CellWeights::named`.
    pub fn arrays(&self) -> [ArrayViewD<'_, f64>; 4] {
        let ([a, b], [c, d]) = (&self.matrices, &self.biases);
        [a.view().into_dyn(), b.view().into_dyn(), c.view().into_dyn(), d.view().into_dyn()]
    }

    fn forward(&self, cell: Cell, x: Array2<f64>, batch: usize) -> Trace {
        let (rows, width) = (x.nrows(), self.matrices[1].ncols());
        let from_input = x.dot(&self.matrices[0].t()) + &self.biases[0];
        let (mut hidden, mut gates) =
            (Array2::zeros([rows + batch, width]), Array2::default([rows, width]));
        let mut cells = hidden.clone();
        for row in 0..rows {
            let from_hidden = self.matrices[1].dot(&hidden.row(row)) + &self.biases[1];
            for unit in 0..width {
                let (now, next) = ([row, unit], [row + batch, unit]);
                let input = |gate| from_input[[row, gate * width + unit]];
                let own = |gate| from_hidden[gate * width + unit];
                let gate = |index| sigmoid(input(index) + own(index));
                if cell == Cell::Lstm {
                    let [i, f, g, o] = [gate(0), gate(1), (input(2) + own(2)).tanh(), gate(3)];
                    cells[next] = f * cells[now] + i * g;
                    (hidden[next], gates[now]) = (o * f64::tanh(cells[next]), [i, f, g, o]);
                } else {
                    let (r, z) = (gate(0), gate(1));
                    let n = (input(2) + r * own(2)).tanh();
                    (hidden[next], gates[now]) =
                        ((1.0 - z) * n + z * hidden[now], [r, z, n, own(2)]);
                }
            }
        }
        Trace { batch, x, hidden, cells, gates }
    }

    /// Of the product with the input, and of that with the hidden state.
    fn gate_gradients(&self, cell: Cell, trace: &Trace, d_y: &Array2<f64>) -> [Array2<f64>; 2] {
        let (Trace { batch, hidden, cells, gates, .. }, (rows, width)) = (trace, d_y.dim());
        let [mut d_input, mut d_own] =
            [(); 2].map(|()| Array2::zeros([rows, cell.gates() * width]));
        let [mut d_hidden, mut d_cells] = [(); 2].map(|()| Array2::<f64>::zeros(hidden.dim()));
        let transposed = self.matrices[1].t().as_standard_layout().into_owned();
        for row in (0..rows).rev() {
            for unit in 0..width {
                let (now, next) = ([row, unit], [row + batch, unit]);
                let d_h = d_y[now] + d_hidden[next];
                let (of_input, of_own) = if cell == Cell::Lstm {
                    let ([i, f, g, o], squashed) = (gates[now], cells[next].tanh());
                    let d_c = d_cells[next] + d_h * o * (1.0 - squashed * squashed);
                    d_cells[now] = d_c * f;
                    let d = [
                        d_c * g * i * (1.0 - i),
                        d_c * cells[now] * f * (1.0 - f),
                        d_c * i * (1.0 - g * g),
                        d_h * squashed * o * (1.0 - o),
                    ];
                    (d, d)
                } else {
                    let [r, z, n, scaled] = gates[now];
                    let (d_n, d_z) =
                        (d_h * (1.0 - z) * (1.0 - n * n), d_h * (hidden[now] - n) * z * (1.0 - z));
                    let d_r = d_n * scaled * r * (1.0 - r);
                    d_hidden[now] = d_h * z;
                    ([d_r, d_z, d_n, 0.0], [d_r, d_z, d_n * r, 0.0])
                };
                for gate in 0..cell.gates() {
                    let at = [row, gate * width + unit];
                    (d_input[at], d_own[at]) = (of_input[gate], of_own[gate]);
                }
            }
            d_hidden.row_mut(row).scaled_add(1.0, &transposed.dot(&d_own.row(row)));
        }
        [d_input, d_own]
    }
}
