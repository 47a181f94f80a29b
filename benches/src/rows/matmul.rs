use anyhow::Result;
use ndarray::s;
use vkseq::ops::{self, Activation, Linear, Matmul};

use crate::data::{Data, Expected};
use crate::measure::Work;
use crate::name::Name;

/// `m` and `k` are `n` unless they are given. `at` and `bt` store an operand transposed.
pub fn product(data: &mut Data, name: &Name) -> Result<Work> {
    /// A prime, so that the rows that are checked fall everywhere in the tiles.
    const CHECKED_EVERY: usize = 31;
    let n = name.size("n")?;
    let [m, k] = ["m", "k"].map(|letter| name.optional(letter).unwrap_or(n));
    let (a, b) = (data.uniform([m, k], 1.0), data.uniform([k, n], 1.0));
    let (y, want) = (data.output(&[m, n])?, a.slice(s![..;CHECKED_EVERY, ..]).dot(&b));
    let expected = Expected::new("y", &y.step(0, CHECKED_EVERY)?, want.view(), data.tolerance());
    let [a, b] = [(a, "at"), (b, "bt")].map(|(operand, word)| {
        if name.has(word) {
            data.upload(&operand.reversed_axes())?.transpose(0, 1)
        } else {
            data.upload(&operand)
        }
    });
    let (a, b) = (a?, b?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::matmul(rec, &a, &b, &y, &Matmul::default())
    }))
}

/// With a bias and a ReLU. `i` is the width of the input, which is `h` unless it is given.
pub fn linear(data: &mut Data, name: &Name) -> Result<Work> {
    let (rows, outputs) = (name.size("b")?, name.size("h")?);
    let inputs = name.optional("i").unwrap_or(outputs);
    let (x, weight, bias) = (
        data.uniform([rows, inputs], 1.0),
        data.uniform([outputs, inputs], 1.0),
        data.uniform(outputs, 1.0),
    );
    let (y, want) = (
        data.output(&[rows, outputs])?,
        (x.dot(&weight.t()) + &bias).mapv_into(|sum| sum.max(0.0)),
    );
    let expected = Expected::new("y", &y, want.view(), data.tolerance());
    let (x, weight, bias) = (data.upload(&x)?, data.upload(&weight)?, data.upload(&bias)?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::linear(
            rec,
            &x,
            &weight,
            &y,
            &Linear::default().bias(&bias).activation(Activation::Relu),
        )
    }))
}
