//! Products of matrices, and Fourier transforms.

use std::f64::consts::TAU;

use vkseq_onnx::ElementType::{F32, I32};

use super::Number::{Real, Whole};
use super::typed::broadcast;
use super::{Call, Number, Typed};
use crate::Array;

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let x = call.optional(0)?;
    let y = match call.operator {
        "MatMul" => matmul(x, call.input(1)),
        "MatMulInteger" => {
            matmul(&centred(x, call.optional(2)), &centred(call.input(1), call.optional(3)))
        }
        "Gemm" => {
            let [a, b] = [(0, "transA"), (1, "transB")].map(|(input, name)| {
                let own = call.input(input);
                Typed { array: own.array.transposed(0, call.flag(name).into()), ..*own }
            });
            let product = matmul(&a, &b);
            Typed::from_fn(x.element_type, product.shape(), |at| {
                let addend = call.optional(2).map_or(0.0, |own| own.array[at].real());
                Real(
                    call.float("alpha", 1.0) * product.array[at].real()
                        + call.float("beta", 1.0) * addend,
                )
            })
        }
        "Einsum" => einsum(call)?,
        "DFT" => {
            let length = call.number(1).map_or(x.shape()[1], |own| own.whole() as usize);
            let bins = if call.flag("onesided") { length / 2 + 1 } else { length };
            Typed::from_fn(x.element_type, &[x.shape()[0], bins, 2], |at| {
                let points = (0..length.min(x.shape()[1]))
                    .map(|time| (x.reals().at(&[at[0], time]).to_vec(), 1.0));
                bin(points, length, [at[1], at[2]], call.flag("inverse"))
            })
        }
        "STFT" => {
            let [hop, length] = [call.number(1)?, call.number(3)?].map(|own| own.whole() as usize);
            let bins = if call.integer("onesided", 1) == 1 { length / 2 + 1 } else { length };
            let weight = |time: usize| {
                call.optional(2).map_or(1.0, |window| window.array.values[time].real())
            };
            Typed::from_fn(
                x.element_type,
                &[x.shape()[0], (x.shape()[1] - length) / hop + 1, bins, 2],
                |at| {
                    let points = (0..length).map(|time| {
                        (x.reals().at(&[at[0], at[1] * hop + time]).to_vec(), weight(time))
                    });
                    bin(points, length, [at[2], at[3]], false)
                },
            )
        }
        "HannWindow" | "HammingWindow" | "BlackmanWindow" => {
            let length = call.number(0)?.whole() as usize;
            let period = length as f64 - if call.integer("periodic", 1) == 1 { 0.0 } else { 1.0 };
            Typed::from_fn(F32, &[length], |at| {
                let cosine = (TAU * at[0] as f64 / period).cos();
                Real(match call.operator {
                    "HannWindow" => (1.0 - cosine) / 2.0,
                    "HammingWindow" => (25.0 - 21.0 * cosine) / 46.0,
                    _ => 0.34 - 0.5 * cosine + 0.16 * cosine * cosine,
                })
            })
        }
        "MelWeightMatrix" => {
            mel_weights([0, 1, 2, 3, 4].map(|input| call.input(input).array.values[0].real()))
        }
        _ => return None,
    };
    Some(vec![y])
}

/// In i32, less a zero point that broadcasts to it.
pub(super) fn centred(x: &Typed, zero: Option<&Typed>) -> Typed {
    Typed::from_fn(I32, x.shape(), |at| {
        Whole(x.array[at].whole() - zero.map_or(0, |own| own.array[at].whole()))
    })
}

fn matmul(a: &Typed, b: &Typed) -> Typed {
    let (a_rank, b_rank) = (a.shape().len(), b.shape().len());
    if b_rank == 1 {
        return matmul(a, &b.reshaped(&[b.shape()[0], 1])).reshaped(&a.shape()[..a_rank - 1]);
    }
    let ((a_batch, [m, k]), (b_batch, [_, n])) =
        match (a.shape().split_last_chunk(), b.shape().split_last_chunk()) {
            (Some((a_batch, &a_sizes)), Some((b_batch, &b_sizes))) => {
                ((a_batch, a_sizes), (b_batch, b_sizes))
            }
            _ => {
                let shape = [&b.shape()[..b_rank - 2], &b.shape()[b_rank - 1..]].concat();
                return matmul(&a.reshaped(&[1, a.shape()[0]]), b).reshaped(&shape);
            }
        };
    Typed::from_fn(a.element_type, &[broadcast([a_batch, b_batch]), vec![m, n]].concat(), |at| {
        let (batch, [row, column]) = (&at[..at.len() - 2], [at[at.len() - 2], at[at.len() - 1]]);
        let term = |inner| {
            a.array[&[batch, &[row, inner]].concat()]
                .times(b.array[&[batch, &[inner, column]].concat()])
        };
        (0..k).map(term).fold(Whole(0), Number::plus)
    })
}

/// With an arrow, and with no dots.
fn einsum(call: &Call<'_>) -> Option<Typed> {
    let (left, right) = call.word("equation").split_once("->")?;
    let operands = Vec::from_iter(left.split(',').zip(call.inputs.iter().flatten()));
    let extent = |letter: char| {
        operands.iter().find_map(|(text, own)| Some(own.shape()[text.find(letter)?]))
    };
    let summed = String::from_iter(
        ('a'..='z').filter(|&letter| left.contains(letter) && !right.contains(letter)),
    );
    let [kept, inner] =
        [right, &summed].map(|text| Vec::from_iter(text.chars().filter_map(extent)));
    let letters = format!("{right}{summed}");
    Some(Typed::from_fn(call.input(0).element_type, &kept, |at| {
        let terms = Array::from_fn(&inner, |rest| {
            let all = [at, rest].concat();
            let index = |text: &str| {
                Vec::from_iter(text.chars().filter_map(|letter| Some(all[letters.find(letter)?])))
            };
            operands
                .iter()
                .fold(Whole(1), |product, (text, own)| product.times(own.array[&index(text)]))
        });
        terms.values.into_iter().fold(Whole(0), Number::plus)
    }))
}

/// One part of one bin, from each point's parts and its weight.
fn bin(
    points: impl Iterator<Item = (Vec<f64>, f64)>,
    length: usize,
    [bin, part]: [usize; 2],
    inverse: bool,
) -> Number {
    let terms = points.enumerate().map(|(time, (point, weight))| {
        let (sine, cosine) =
            (if inverse { TAU } else { -TAU } * (time * bin) as f64 / length as f64).sin_cos();
        let (real, imaginary) = (point[0], point.get(1).copied().unwrap_or(0.0));
        weight * [real * cosine - imaginary * sine, real * sine + imaginary * cosine][part]
    });
    Real(terms.sum::<f64>() / if inverse { length as f64 } else { 1.0 })
}

fn mel_weights([bands, points, rate, low, high]: [f64; 5]) -> Typed {
    let [low, high] = [low, high].map(|hertz| 2595.0 * (1.0 + hertz / 700.0).log10());
    let bin = |corner: usize| {
        let mel = low + corner as f64 * (high - low) / (bands + 2.0);
        ((points + 1.0) * 700.0 * (10f64.powf(mel / 2595.0) - 1.0) / rate).floor()
    };
    Typed::from_fn(F32, &[points as usize / 2 + 1, bands as usize], |at| {
        let (own, [left, peak, right]) = (at[0] as f64, [at[1], at[1] + 1, at[1] + 2].map(bin));
        let slopes = ((own - left) / (peak - left)).min((right - own) / (right - peak));
        Real(if own == peak {
            1.0
        } else if (left..right).contains(&own) {
            slopes
        } else {
            0.0
        })
    })
}
