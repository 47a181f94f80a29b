//! The backward operation of each primitive that has one.

use super::forward::{matrix_options, norm_options};
use super::{Tensors, given, gradient};
use crate::graph::ir::Primitive::{self, *};
use crate::ops::{self, Epilogue, Precision};
use crate::{Recorder, Result};

/// The gradient of a product's first input goes through `fused`, if that is given.
pub fn record(
    rec: &mut Recorder,
    forward: &Primitive,
    precision: Precision,
    [inputs, results, d_results, d_inputs]: [Tensors<'_>; 4],
    fused: Option<&Epilogue>,
) -> Result<()> {
    let input = |place| given(inputs, place);
    let d = |place: usize| gradient(&d_inputs[place]);
    let d_y = given(d_results, 0);
    match forward {
        Linear(options) => ops::linear_backward_into(
            rec,
            [input(0), input(1), d_y],
            fused,
            [0, 1, 2].map(d),
            &options.precision(precision),
        ),
        Conv(options) => ops::conv_backward_into(
            rec,
            [input(0), input(1), d_y],
            fused,
            [0, 1, 2].map(d),
            &options.precision(precision),
        ),
        Matmul => {
            let options = ops::Matmul::default().precision(precision);
            ops::matmul_backward(rec, input(0), input(1), d_y, d(0), d(1), &options)
        }
        Norm { centres, .. } => {
            let backward = if *centres { ops::layer_norm_backward } else { ops::rms_norm_backward };
            backward(rec, input(0), d_y, d(0), d(1), d(2), &norm_options(forward, inputs))
        }
        Pool(options) => ops::pool_backward(rec, input(0), d_y, d(0), options),
        Reduce(kind, axes) => {
            ops::reduce_backward(rec, input(0), d_y, d(0), &ops::Reduce::new(*kind, axes))
        }
        Softmax(options) => ops::softmax_backward(rec, given(results, 0), d_y, d(0), options),
        Scan(options) => ops::scan_backward(rec, input(0), d_y, d(0), options),
        &LinearRecurrence(axis) => {
            let options =
                ops::LinearRecurrence::default().axis(axis as isize).first(inputs[2].as_ref());
            ops::linear_recurrence_backward(
                rec,
                input(0),
                given(results, 0),
                d_y,
                d(0),
                d(1),
                d(2),
                &options,
            )
        }
        MatrixRecurrence(_) => {
            let [q, k, v, decay, beta, a, b, first] = std::array::from_fn(d);
            let gradients = ops::MatrixGradients { q, k, v, decay, beta, a, b, first };
            let (d_last, options) = (d_results[1].as_ref(), matrix_options(inputs, precision));
            ops::matrix_recurrence_backward(
                rec,
                [0, 1, 2].map(input),
                d_y,
                d_last,
                &gradients,
                &options,
            )
        }
        _ => unreachable!("{forward:?} has no backward kernel"),
    }
}
