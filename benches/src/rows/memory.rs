//! The rows that only memory should limit, on 2^26 elements.

use std::f64::consts::FRAC_2_PI;

use anyhow::{Result, ensure};
use ndarray::Axis;
use vkseq::ops::{
    self, Activation, Expression, LayerNorm, LinearRecurrence, Reduce, Reduction, Scan,
};

use crate::data::{Data, Expected};
use crate::measure::Work;

const SIDE: usize = 8192;
const ELEMENTS: usize = SIDE * SIDE;

fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

pub fn copy(data: &mut Data) -> Result<Work> {
    let (values, y) = (data.uniform(ELEMENTS, 1.0), data.output(&[ELEMENTS])?);
    let (x, expected) = (data.upload(&values)?, Expected::new("y", &y, values.view(), 0.0));
    Ok(Work::new(&data.device, [expected], move |rec| ops::copy(rec, &x, &y)))
}

pub fn transpose(data: &mut Data) -> Result<Work> {
    let (values, y) = (data.uniform([SIDE, SIDE], 1.0), data.output(&[SIDE, SIDE])?);
    let (x, expected) = (data.upload(&values)?, Expected::new("y", &y, values.t(), 0.0));
    Ok(Work::new(&data.device, [expected], move |rec| ops::copy(rec, &x.transpose(0, 1)?, &y)))
}

pub fn add_gelu(data: &mut Data) -> Result<Work> {
    let (a, b, y) =
        (data.uniform(ELEMENTS, 2.0), data.uniform(ELEMENTS, 2.0), data.output(&[ELEMENTS])?);
    let expected = Expected::new("y", &y, (&a + &b).mapv_into(gelu).view(), data.tolerance());
    let (a, b) = (data.upload(&a)?, data.upload(&b)?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::add(rec, &a, &b, &y, Activation::GeluTanh)
    }))
}

pub fn layer_norm_gelu(data: &mut Data, width: usize) -> Result<Work> {
    let mut values = data.uniform([ELEMENTS / width, width], 1.0);
    let (weight, bias) = (data.uniform(width, 1.0), data.uniform(width, 1.0));
    let (x, y) = (data.upload(&values)?, data.output(values.shape())?);
    for mut row in values.rows_mut() {
        let (mean, deviation) = (row.sum() / width as f64, (row.var(0.0) + 1e-5).sqrt());
        row.mapv_inplace(|value| (value - mean) / deviation);
    }
    let expected =
        Expected::new("y", &y, (values * &weight + &bias).mapv_into(gelu).view(), data.tolerance());
    let (weight, bias) = (data.upload(&weight)?, data.upload(&bias)?);
    Ok(Work::new(&data.device, [expected], move |rec| {
        let options =
            LayerNorm::default().weight(&weight).bias(&bias).activation(Activation::GeluTanh);
        ops::layer_norm(rec, &x, &y, &options)
    }))
}

/// A shape as in `8192x8192`, which must have the axis.
fn parse_shape(text: &str, axis: usize) -> Result<Vec<usize>> {
    let shape = text.split('x').map(str::parse).collect::<Result<Vec<usize>, _>>()?;
    ensure!(axis < shape.len(), "{shape:?} has no axis {axis}");
    Ok(shape)
}

pub fn cumsum(data: &mut Data, shape: &str, axis: usize) -> Result<Work> {
    let shape = parse_shape(shape, axis)?;
    let mut values = data.uniform(shape, 1.0);
    let (x, y) = (data.upload(&values)?, data.output(values.shape())?);
    values.accumulate_axis_inplace(Axis(axis), |before, value| *value += before);
    let expected = Expected::new("y", &y, values.view(), data.tolerance());
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::scan(rec, &x, &y, &Scan::sum(axis as isize))
    }))
}

pub fn chain(data: &mut Data) -> Result<Work> {
    let (a, b, y) =
        (data.uniform(ELEMENTS, 1.0), data.uniform(ELEMENTS, 1.0), data.output(&[ELEMENTS])?);
    let want = (&a * &a + &b * &b).mapv_into(|squares| (squares.sqrt() + 1e-6).ln());
    let (expected, inputs) = (
        Expected::new("y", &y, want.view(), data.tolerance()),
        [data.upload(&a)?, data.upload(&b)?],
    );
    Ok(Work::new(&data.device, [expected], move |rec| {
        let [a, b] = Expression::inputs();
        ops::evaluate(rec, &((&a * &a + &b * &b).sqrt() + 1e-6).log(), &inputs.each_ref(), &y)
    }))
}

pub fn sum(data: &mut Data, shape: &str, axis: usize) -> Result<Work> {
    let values = data.uniform(parse_shape(shape, axis)?, 1.0);
    let want = values.sum_axis(Axis(axis));
    let (x, y) = (data.upload(&values)?, data.output(want.shape())?);
    let expected = Expected::new("y", &y, want.view(), data.tolerance());
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::reduce(rec, &x, &y, &Reduce::new(Reduction::Sum, &[axis as isize]))
    }))
}

/// Steps by columns.
pub fn linear_recurrence(data: &mut Data, shape: &str) -> Result<Work> {
    let shape = parse_shape(shape, 0)?;
    let (factors, mut states) = (data.uniform(&shape[..], 1.0), data.uniform(&shape[..], 1.0));
    let (a, b, y) = (data.upload(&factors)?, data.upload(&states)?, data.output(&shape)?);
    for step in 1..shape[0] {
        let carried = &factors.index_axis(Axis(0), step) * &states.index_axis(Axis(0), step - 1);
        states.index_axis_mut(Axis(0), step).scaled_add(1.0, &carried);
    }
    let expected = Expected::new("y", &y, states.view(), data.tolerance());
    Ok(Work::new(&data.device, [expected], move |rec| {
        ops::linear_recurrence(rec, &a, &b, &y, &LinearRecurrence::default())
    }))
}
