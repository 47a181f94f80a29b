//! The built-in cells again, written with `scan`.

use anyhow::Result;
use vkseq::graph::{GraphOptions, Value};
use vkseq::ops::{Cell, CellWeights, Precision};
use vkseq::{DType, Graph, Tensor};

use crate::data::Expected;
use crate::measure::Work;

pub struct Gradients<'a> {
    pub d_y: &'a Tensor,
    pub d_x: &'a Tensor,
    pub d_weights: &'a [CellWeights],
}

fn layer<'g>(cell: Cell, x: Value<'g>, weights: &CellWeights) -> Value<'g> {
    let g = x.graph();
    let [bias_ih, bias_hh] =
        [&weights.bias_ih, &weights.bias_hh].map(|bias| bias.as_ref().map(|bias| g.input(bias)));
    let zeros = g.full(&[x.size(1), weights.weight_hh.shape()[1]], 0.0);
    let (_, [y]) = g.scan_many([x], [zeros, zeros], |[x], [h, c]| {
        let (from_input, from_hidden) =
            (x.linear(&weights.weight_ih, bias_ih), h.linear(&weights.weight_hh, bias_hh));
        if cell == Cell::Lstm {
            let [i, f, new, o] = (from_hidden + from_input).cast(DType::F32).chunks(-1);
            let c = f.sigmoid() * c + i.sigmoid() * new.tanh();
            let h = o.sigmoid() * c.tanh();
            return ([h, c], [h]);
        }
        let ([h_reset, h_keep, h_new], [x_reset, x_keep, x_new]) =
            (from_hidden.chunks(-1), from_input.chunks(-1));
        let new = ((h_reset + x_reset).sigmoid() * h_new + x_new).tanh();
        let h = new + (h_keep + x_keep).sigmoid() * (h - new);
        ([h, c], [h])
    });
    y
}

pub fn scanned(
    cell: Cell,
    weights: &[CellWeights],
    [x, y]: [&Tensor; 2],
    gradients: Option<Gradients<'_>>,
    expected: Vec<Expected>,
) -> Result<Work> {
    let precision = if x.dtype() == DType::F16 { Precision::F16 } else { Precision::OfInputs };
    let graph =
        Graph::build_with(x.device(), &GraphOptions::default().precision(precision), |g| {
            let states = weights.iter().fold(g.input(x), |x, weights| layer(cell, x, weights));
            g.output(states, y);
            let Some(Gradients { d_y, d_x, d_weights }) = gradients else { return };
            let loss = (states * d_y).sum(..);
            g.output(loss.gradient(x), d_x);
            for (own, d_own) in weights.iter().zip(d_weights) {
                own.named()
                    .zip(d_own.named())
                    .for_each(|((_, weight), (_, d))| g.output(loss.gradient(weight), d));
            }
        })?;
    Ok(Work::new(x.device(), expected, move |rec| graph.record(rec)))
}
