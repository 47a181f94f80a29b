//! The operation of each primitive.

use super::{Tensors, given, gradient};
use crate::graph::ir::Primitive::{self, *};
use crate::ops::{self, IndexKind, Indexing, Output, Precision, Scalar};
use crate::{DType, Recorder, Result, Tensor};

pub fn record(
    rec: &mut Recorder,
    primitive: &Primitive,
    precision: Precision,
    inputs: Tensors<'_>,
    outputs: Tensors<'_>,
) -> Result<()> {
    let input = |place| given(inputs, place);
    let optional = |place: usize| inputs[place].as_ref();
    let d_loss = || optional(1).map_or(Scalar::Constant(1.0), Scalar::Tensor);
    let x = input(0);
    // Of a loss, only the gradient may be read.
    let y = &match (&outputs[0], primitive) {
        (Some(y), _) => y.clone(),
        (None, MatrixRecurrence(_)) => rec.scratch(DType::F32, input(2).shape())?,
        (None, Ctc { .. }) => rec.scratch(DType::F32, &x.shape()[1..2])?,
        (None, _) => rec.scratch(DType::F32, &[])?,
    };
    match primitive {
        Linear(_) | Conv(_) | Matmul | Norm { .. } => {
            record_into(rec, primitive, precision, inputs, Output::Tensor(y))
        }
        Attention(options) => ops::attention(
            rec,
            x,
            input(1),
            input(2),
            y,
            &options.mask(optional(3)).precision(precision),
        ),
        Pad(kind, sizes) => ops::pad(rec, x, y, &ops::Pad::new(*kind, sizes)),
        Pool(options) => ops::pool(rec, x, y, options),
        Reduce(kind, axes) => ops::reduce(rec, x, y, &ops::Reduce::new(*kind, axes)),
        Softmax(options) => ops::softmax(rec, x, y, options),
        Scan(options) => ops::scan(rec, x, y, options),
        &LinearRecurrence(axis) => {
            let options = ops::LinearRecurrence::default().axis(axis as isize).first(optional(2));
            ops::linear_recurrence(rec, x, input(1), y, &options)
        }
        MatrixRecurrence(_) => {
            let options = matrix_options(inputs, precision)
                .last(outputs[1].as_ref())
                .states(outputs[2].as_ref());
            ops::matrix_recurrence(rec, x, input(1), input(2), y, &options)
        }
        Dft(options) => ops::dft(rec, x, y, options),
        Rank(options) if y.shape()[options.axis as usize] == 1 => {
            ops::arg_extreme(rec, x, &y.select(options.axis, 0)?, options)
        }
        Rank(options) => ops::top_k(rec, x, None, Some(y), options),
        Gather(indexing) if is_embedding(x, input(1), indexing) => {
            ops::embedding(rec, input(1), x, y, &ops::Embedding::default())
        }
        Gather(indexing) => ops::gather(rec, x, input(1), y, indexing),
        Scatter { indexing, adds: true }
            if is_embedding(y, input(1), indexing) && y.dtype() == DType::F32 =>
        {
            ops::embedding_backward(
                rec,
                input(1),
                input(2),
                ops::Gradient::Add(y),
                &ops::Embedding::default(),
            )
        }
        Scatter { indexing, adds: true } => ops::scatter_add(rec, input(2), input(1), y, indexing),
        Scatter { indexing, adds: false } => ops::scatter(rec, input(2), input(1), y, indexing),
        Dropout(rate, random) => ops::dropout(rec, x, y, *rate, &random.counter(input(1))),
        Noise(random) => ops::uniform(rec, y, &random.counter(x)),
        CrossEntropy(options) => ops::cross_entropy(
            rec,
            x,
            input(2),
            y,
            gradient(&outputs[1]),
            &options.d_loss(d_loss()),
        ),
        &Ctc { blank } => {
            let options =
                ops::Ctc::default().blank(blank).lengths(optional(3)).target_lengths(optional(4));
            ops::ctc(rec, x, input(2), y, gradient(&outputs[1]), &options.d_loss(d_loss()))
        }
        _ => unreachable!("{primitive:?} is no step of its own"),
    }
}

/// Of a primitive that has an epilogue.
pub fn record_into(
    rec: &mut Recorder,
    primitive: &Primitive,
    precision: Precision,
    inputs: Tensors<'_>,
    y: Output<'_>,
) -> Result<()> {
    let input = |place| given(inputs, place);
    let (x, bias) = (input(0), inputs.get(2).and_then(Option::as_ref));
    match primitive {
        Linear(options) => {
            ops::linear_into(rec, x, input(1), y, &options.bias(bias).precision(precision))
        }
        Conv(options) => {
            ops::conv_into(rec, x, input(1), y, &options.bias(bias).precision(precision))
        }
        Matmul => {
            ops::matmul_into(rec, x, input(1), y, &ops::Matmul::default().precision(precision))
        }
        &Norm { centres, .. } => {
            ops::norm_into(rec, x, y, &norm_options(primitive, inputs), centres)
        }
        _ => unreachable!("{primitive:?} has no epilogue"),
    }
}

pub fn norm_options<'a>(norm: &Primitive, inputs: Tensors<'a>) -> ops::LayerNorm<'a> {
    let &Norm { axes, eps, .. } = norm else { unreachable!("{norm:?} is no norm") };
    let options = ops::LayerNorm::default().axis(-(axes as isize)).eps(eps);
    options.weight(inputs[1].as_ref()).bias(inputs[2].as_ref())
}

/// Whole rows of a matrix have faster kernels.
fn is_embedding(table: &Tensor, ids: &Tensor, indexing: &Indexing) -> bool {
    let is_matrix = matches!(*table.shape(), [rows, _] if rows <= crate::limits::VOCABULARY);
    let names_rows =
        indexing.kind == IndexKind::Slices(0) && !indexing.from_end && !indexing.by_lengths;
    is_matrix
        && names_rows
        && table.is_dense()
        && table.dtype().is_float()
        && ids.dtype() != DType::U8
}

pub fn matrix_options(inputs: Tensors<'_>, precision: Precision) -> ops::MatrixRecurrence<'_> {
    let ops::MatrixInputs { decay, beta, a, b, first, lengths, resets, .. } =
        ops::MatrixInputs::from_list(std::array::from_fn(|place| inputs[place].as_ref()));
    let (last, states) = (None, None);
    ops::MatrixRecurrence { decay, beta, a, b, first, lengths, resets, last, states, precision }
}
