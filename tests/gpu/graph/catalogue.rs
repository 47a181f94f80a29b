//! Each method of a value with random arguments, beside its definition in f64.

use vkseq::graph::{Array as Constant, Interpolation, Value};
use vkseq::ops::{
    Activation, Conv, CrossEntropy, Dft, Extreme, IndexKind, Pad, PadKind, Pool, PoolKind,
    Reduction, Scan, Stft, Window, broadcast_shapes,
};
use vkseq::{DType, Tensor};
use vkseq_tests::reference::{self, ACTIVATIONS, Traced};
use vkseq_tests::{Array, Rig};

type OnDevice = Box<dyn for<'g> Fn(&[Value<'g>]) -> Value<'g>>;
type OnHost = Box<dyn Fn(&[Array]) -> Array>;

/// A function of `x`, which comes first, and of more operands.
pub struct Step {
    pub name: String,
    /// The shape of each further operand.
    pub operands: Vec<Vec<usize>>,
    pub on_device: OnDevice,
    pub on_host: OnHost,
}

/// Draws a step for an `x` of this shape, unless it takes none such.
pub type Draw = fn(&Rig, &[usize]) -> Option<Step>;

macro_rules! step {
    ([$($shape:expr),*], $v:ident => $device:expr, $a:ident => $host:expr) => {
        Some(Step {
            name: stringify!($device).into(),
            operands: vec![$($shape.to_vec()),*],
            on_device: Box::new(move |$v| $device),
            on_host: Box::new(move |$a| $host),
        })
    };
}

pub const FAMILIES: [(Draw, usize); 9] = [
    (arithmetic, 24),
    (views, 40),
    (joins, 16),
    (reductions, 30),
    (indexing, 14),
    (products, 22),
    (spectra, 16),
    (losses, 14),
    (scans, 12),
];

fn traced(x: &Array, function: impl FnOnce(&Traced) -> Traced) -> Array {
    function(&x.constant()).plain()
}

fn zipped(a: &Array, b: &Array, function: impl Fn(f64, f64) -> f64) -> Array {
    let shape = broadcast_shapes(&a.shape, &b.shape).unwrap();
    Array::from_fn(&shape, |at| function(a.values[a.position(at)], b.values[b.position(at)]))
}

fn with(shape: &[usize], axis: usize, value: usize) -> Vec<usize> {
    [&shape[..axis], &[value], &shape[axis + 1..]].concat()
}

/// With another length along an axis, and `source` for each index there.
fn along(x: &Array, axis: usize, length: usize, source: impl Fn(usize) -> usize) -> Array {
    Array::from_fn(&with(&x.shape, axis, length), |at| x[&with(at, axis, source(at[axis]))[..]])
}

fn without(x: &Array, axis: usize) -> Array {
    x.reshaped(&[&x.shape[..axis], &x.shape[axis + 1..]].concat())
}

fn reduced(x: &Array, kind: Reduction, axes: &[usize]) -> Array {
    traced(x, |x| reference::reduce(x, kind, axes))
}

fn total(x: &Array) -> f64 {
    x.values.iter().sum()
}

/// An axis of the shape, for the host and for the device.
fn axis(rig: &Rig, shape: &[usize]) -> Option<(usize, isize)> {
    let axis = rig.number(0..=shape.len().checked_sub(1)?);
    Some((axis, rig.either_way(axis, shape)))
}

fn ids(rig: &Rig, shape: &[usize], below: usize) -> (Tensor, Array) {
    let known =
        rig.input(rig.integer_type(), &Array::from_fn(shape, |_| rig.number(0..=below - 1) as f64));
    (known.tensor, known.host)
}

fn arithmetic(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let other = rig.broadcasting(shape);
    match rig.number(0..=11) {
        0 => step!([other], v => v[0] + v[1], a => zipped(&a[0], &a[1], |x, y| x + y)),
        1 => step!([other], v => 0.5 - v[1] - -v[0], a => zipped(&a[0], &a[1], |x, y| 0.5 - y + x)),
        2 => {
            step!([other], v => v[0] * v[1].tanh(), a => zipped(&a[0], &a[1], |x, y| x * y.tanh()))
        }
        3 => {
            step!([other], v => v[0] / (v[1].pow(2) + 1), a => zipped(&a[0], &a[1], |x, y| x / (y * y + 1.0)))
        }
        4 => {
            step!([other], v => v[0].maximum(v[1]) - v[1].minimum(0.1), a => zipped(&a[0], &a[1], |x, y| x.max(y) - y.min(0.1f32.into())))
        }
        5 => {
            step!([other], v => v[0].gt(0.3).if_else(v[1].sin(), v[0].cos()), a => zipped(&a[0], &a[1], |x, y| if x > 0.3 { y.sin() } else { x.cos() }))
        }
        6 => {
            step!([other], v => (v[0].sigmoid() + 0.5).pow(v[1].atan()), a => zipped(&a[0], &a[1], |x, y| (1.0 / (1.0 + (-x).exp()) + 0.5).powf(y.atan())))
        }
        7 => {
            step!([other], v => v[0].atan2(v[1].tanh().exp()).erf(), a => zipped(&a[0], &a[1], |x, y| libm::erf(x.atan2(y.tanh().exp()))))
        }
        8 => {
            step!([], v => (v[0].abs() + 1).sqrt().log() + v[0].relu(), a => a[0].map(|x| (x.abs() + 1.0).sqrt().ln() + x.max(0.0)))
        }
        9 => {
            step!([], v => v[0].masked_fill(v[0].lt(-0.4) | v[0].ge(0.6), 0.25), a => a[0].map(|x| if (-0.4..0.6).contains(&x) { x } else { 0.25 }))
        }
        _ => {
            let curve = rig.pick(&ACTIVATIONS);
            let curve = if matches!(curve, Activation::Log | Activation::Sqrt | Activation::Exp) {
                Activation::Relu
            } else {
                curve
            };
            step!([], v => v[0].activate(curve), a => traced(&a[0], |x| reference::activate(x, curve)))
        }
    }
}

fn views(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let ((at, on), (other, other_on)) = (axis(rig, shape)?, axis(rig, shape)?);
    let length = shape[at];
    let start = rig.number(0..=length - 1);
    let count = rig.number(1..=length - start);
    let every = rig.number(1..=3);
    match rig.number(0..=8) {
        0 => step!([], v => v[0].transpose(on, other_on), a => a[0].transposed(at, other)),
        1 => {
            step!([], v => v[0].flip(on), a => along(&a[0], at, length, |index| length - 1 - index))
        }
        2 => {
            step!([], v => v[0].slice(on, start..start + count), a => along(&a[0], at, count, |index| start + index))
        }
        3 => {
            step!([], v => v[0].step(on, every), a => along(&a[0], at, length.div_ceil(every), |index| every * index))
        }
        4 => {
            step!([], v => v[0].select(on, start as isize - length as isize), a => without(&along(&a[0], at, 1, |_| start), at))
        }
        5 => {
            step!([], v => v[0].flatten(0, on), a => a[0].reshaped(&[&[a[0].shape[..=at].iter().product()], &a[0].shape[at + 1..]].concat()))
        }
        6 if shape.len() < 4 => {
            let repeated = [&shape[..at], &[every], &shape[at..]].concat();
            let same = repeated.clone();
            step!([], v => v[0].unsqueeze(at as isize).broadcast(&repeated), a => along(&a[0].reshaped(&with(&same, at, 1)), at, every, |_| 0))
        }
        7 if shape.len() < 4 => step!([], v => v[0].unfold(on, count, every), a => {
            let frames = [with(&a[0].shape, at, (length - count) / every + 1), vec![count]].concat();
            Array::from_fn(&frames, |index| {
                let (within, frame) = index.split_last().unwrap();
                a[0][&with(frame, at, frame[at] * every + within)[..]]
            })
        }),
        _ if at != other => step!([], v => v[0].slice(on, start..).step(other_on, 2), a => {
            along(&along(&a[0], at, length - start, |index| start + index), other, a[0].shape[other].div_ceil(2), |index| 2 * index)
        }),
        _ => None,
    }
}

fn joins(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let (at, on) = axis(rig, shape)?;
    let length = shape[at];
    let more = rig.number(1..=3);
    match rig.number(0..=3) {
        0 => step!([with(shape, at, more)], v => v[1].cat(&[v[0], v[1]], on), a => {
            Array::from_fn(&with(&a[0].shape, at, length + 2 * more), |index| match index[at].checked_sub(more) {
                Some(own) if own < length => a[0][&with(index, at, own)[..]],
                Some(own) => a[1][&with(index, at, own - length)[..]],
                None => a[1][index],
            })
        }),
        1 if shape.len() < 4 => step!([shape], v => v[0].stack(&[v[1]], 0), a => {
            Array::new(&[&[2], &a[0].shape[..]].concat(), a[0].values.iter().chain(&a[1].values).copied())
        }),
        2 if length.is_multiple_of(2) => {
            step!([], v => { let [x, gate] = v[0].chunks(on); x * gate.sigmoid() }, a => {
                let [x, gate] = [0, length / 2].map(|first| along(&a[0], at, length / 2, |index| first + index));
                x.zip(&gate, |x, gate| x / (1.0 + (-gate).exp()))
            })
        }
        _ => {
            let kind =
                rig.pick(&[PadKind::Constant(0.5), PadKind::Reflect, PadKind::Edge, PadKind::Wrap]);
            let sizes = [[rig.number(0..=1), rig.number(0..=1)], [rig.number(0..=4), more]];
            let first = 2usize.saturating_sub(shape.len());
            step!([], v => v[0].pad(&sizes[first..], kind), a => reference::pad(&a[0], &Pad::new(kind, &sizes[first..])))
        }
    }
}

fn reductions(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let (at, on) = axis(rig, shape)?;
    let (length, last) = (shape[at], shape.len() - 1);
    let mean = move |x: &Array| reduced(x, Reduction::Mean, &[at]);
    let sum = move |x: &Array| reduced(x, Reduction::Sum, &[at]);
    match rig.number(0..=12) {
        0 => step!([], v => v[0].sum(on), a => without(&sum(&a[0]), at)),
        1 => step!([], v => v[0] - v[0].mean_keepdim(..) + v[0].mean_keepdim(on), a => {
            zipped(&a[0], &mean(&a[0]), |x, mean| x + mean - total(&a[0]) / a[0].values.len() as f64)
        }),
        2 => step!([], v => v[0].amax_keepdim(on) + 2.0 * v[0].amin_keepdim(on), a => {
            reduced(&a[0], Reduction::Max, &[at]).zip(&reduced(&a[0], Reduction::Min, &[at]), |most, least| most + 2.0 * least)
        }),
        3 => {
            step!([], v => v[0].tanh().prod_keepdim(on), a => reduced(&a[0].map(f64::tanh), Reduction::Product, &[at]))
        }
        4 if length > 1 => step!([], v => v[0].var_keepdim(on), a => {
            sum(&zipped(&a[0], &mean(&a[0]), |x, mean| (x - mean).powi(2) / (length - 1) as f64))
        }),
        5 => step!([], v => v[0].norm_keepdim(on), a => sum(&a[0].map(|x| x * x)).map(f64::sqrt)),
        6 => step!([], v => v[0].logsumexp_keepdim(on), a => sum(&a[0].map(f64::exp)).map(f64::ln)),
        7 => step!([], v => v[0].softmax(on) + v[0].log_softmax(-1), a => {
            traced(&a[0], |x| reference::softmax(x, at, false)).zip(&traced(&a[0], |x| reference::softmax(x, last, true)), |x, y| x + y)
        }),
        8 => step!([], v => v[0].cumsum(on).tanh().cumprod(on), a => {
            let sums = traced(&a[0], |x| reference::scan(x, &Scan::sum(on)));
            traced(&sums.map(f64::tanh), |x| reference::scan(x, &Scan::product(on)))
        }),
        9 => {
            step!([rig.broadcasting(shape), [&shape[..at], &shape[at + 1..]].concat()], v => v[0].linear_recurrence(v[1].tanh(), v[2], on), a => {
                traced(&a[0], |x| reference::linear_recurrence(&a[1].map(f64::tanh).constant(), x, &a[2].constant(), at, false))
            })
        }
        10 => step!([[length]], v => v[0].transpose(on, -1).rms_norm(-1, 0.125) * v[1], a => {
            zipped(&traced(&a[0].transposed(at, last), |x| reference::rms_norm(x, last, 0.125)), &a[1], |x, scale| x * scale)
        }),
        11 => {
            let axes = Vec::from_iter(at as isize..=last as isize);
            step!([shape[at..], shape[at..]], v => (v[0].layer_norm(&axes[..], 0.125) * v[1] + v[2]).relu(), a => {
                traced(&a[0], |x| reference::layer_norm(x, &a[1].constant(), &a[2].constant(), at, 0.125)).map(|y| y.max(0.0))
            })
        }
        _ if shape.len() > 1 && shape[1].is_multiple_of(2) => {
            step!([], v => v[0].group_norm(2, 0.125), a => {
                let width = a[0].values.len() / a[0].shape[0] / 2;
                let [ones, zeros] = [1.0, 0.0].map(|value| Array::full(&[width], value).constant());
                traced(&a[0].reshaped(&[2 * a[0].shape[0], width]), |x| reference::layer_norm(x, &ones, &zeros, 1, 0.125)).reshaped(&a[0].shape)
            })
        }
        _ => None,
    }
}

fn indexing(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let (at, on) = axis(rig, shape)?;
    let (length, count) = (shape[at], rig.number(1..=4));
    let picked = with(shape, at, count);
    let (elements, host_elements) = ids(rig, &picked, length);
    let (slices, host_slices) = ids(rig, &[count], length);
    let of_elements =
        move |x: &Array| reference::places(x, &host_elements, IndexKind::Elements(on));
    let list = Vec::from_iter(host_slices.values.iter().map(|&id| id as i32));
    let of_slices = move |x: &Array| reference::places(x, &host_slices, IndexKind::Slices(on));
    let scattered = |x: &Array, places: Array<usize>, updates: &Array, kept: f64| {
        let mut y = x.clone();
        places
            .values
            .iter()
            .zip(&updates.values)
            .for_each(|(&at, new)| y.values[at] = kept * y.values[at] + new);
        y
    };
    match rig.number(0..=6) {
        0 => {
            step!([], v => v[0].gather(on, &elements), a => of_elements(&a[0]).map(|at| a[0].values[at]))
        }
        1 => {
            step!([], v => v[0].index_select(on, &slices), a => of_slices(&a[0]).map(|at| a[0].values[at]))
        }
        2 => {
            step!([], v => v[0].index_select(on, v[0].graph().constant(Constant::from(&list[..]))), a => of_slices(&a[0]).map(|at| a[0].values[at]))
        }
        3 => {
            step!([picked], v => v[0].scatter(on, &elements, v[1]), a => scattered(&a[0], of_elements(&a[0]), &a[1], 0.0))
        }
        4 => {
            step!([picked], v => v[0].scatter_add(on, &elements, v[1]), a => scattered(&a[0], of_elements(&a[0]), &a[1], 1.0))
        }
        5 => {
            step!([picked], v => v[0].index_add(on, &slices, v[1]), a => scattered(&a[0], of_slices(&a[0]), &a[1], 1.0))
        }
        _ => step!([], v => v[0].topk(count.min(length), on)[0], a => {
            let best = reference::ranked(&a[0], count.min(length), &Extreme::largest(on));
            reference::places(&a[0], &best, IndexKind::Elements(on)).map(|at| a[0].values[at])
        }),
    }
}

fn products(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let (at, on) = axis(rig, shape)?;
    let (inner, size) = (shape[shape.len() - 1], rig.number(1..=4));
    let window = Window::default().stride(rig.number(1..=2)).padding(1);
    match (rig.number(0..=5), shape.len()) {
        (0, _) => step!([[size, inner], [size]], v => v[0].linear(v[1], v[2]).tanh(), a => {
            traced(&a[0], |x| reference::linear(x, &a[1].constant(), Some(&a[2].constant()))).map(f64::tanh)
        }),
        (1, rank @ 2..) => {
            step!([[rig.broadcasting(&shape[..rank - 2]), vec![inner, size]].concat()], v => v[0].matmul(v[1]), a => {
                traced(&a[0], |x| reference::matmul(x, &a[1].constant()))
            })
        }
        (2 | 3, rank @ (3 | 4)) => {
            let transposed = rig.coin();
            let options = Conv::new(window).transposed(transposed);
            let channels = if transposed { [shape[1], size] } else { [size, shape[1]] };
            step!([[&channels[..], &vec![3; rank - 2]].concat(), [size]], v => v[0].conv(v[1], v[2], options).relu(), a => {
                traced(&a[0], |x| reference::conv(x, &a[1].constant(), Some(&a[2].constant()), &options)).map(|y| y.max(0.0))
            })
        }
        (4, 3 | 4) => {
            let options = Pool::new(rig.pick(&[PoolKind::Max, PoolKind::Average]), 3, window);
            step!([], v => v[0].pool(options), a => traced(&a[0], |x| reference::pool(x, &options)))
        }
        _ => {
            let (old, new) = (shape[at], rig.number(2..=7));
            let mode = rig.pick(&[
                Interpolation::Nearest,
                Interpolation::Linear,
                Interpolation::LinearWithCorners,
            ]);
            step!([], v => v[0].interpolate(on, new, mode), a => Array::from_fn(&with(&a[0].shape, at, new), |index| {
                let source = match mode {
                    Interpolation::Nearest => (index[at] * old / new) as f64,
                    Interpolation::Linear => (((2 * index[at] + 1) * old) as f64 / (2 * new) as f64 - 0.5).max(0.0),
                    _ => (index[at] * (old - 1)) as f64 / (new - 1) as f64,
                };
                let [below, above] = [0, 1].map(|next| a[0][&with(index, at, (source as usize + next).min(old - 1))[..]]);
                below + source.fract() * (above - below)
            }))
        }
    }
}

fn spectra(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let count: usize = shape.iter().product();
    let (length, inverse) = (rig.number(2..=7), rig.coin());
    let (hop, centred) = (rig.number(1..=length), rig.coin());
    let window = rig.random(DType::F32, &[length], 0.5..1.0);
    let (window, weights) = (window.tensor, window.host.values);
    let margin = if centred { length / 2 } else { 0 };
    let options = Stft::new(length, hop).centred(centred);
    let bins = 2 * (length / 2 + 1);
    match rig.number(0..=2) {
        0 => {
            let parts = if count.is_multiple_of(2) && rig.coin() { 2 } else { 1 };
            let signal = [1, count / parts, parts];
            step!([], v => v[0].reshape(&signal).dft(Dft::new(length).inverse(inverse)), a => reference::dft(&a[0].reshaped(&signal), length, length, inverse))
        }
        1 if (length..30).contains(&count) => {
            step!([], v => v[0].reshape(&[1, count]).stft(options.window(&window)), a => {
                reference::stft(&reference::pad(&a[0].reshaped(&[1, count]), &Pad::new(PadKind::Reflect, &[[margin; 2]])), &weights, hop)
            })
        }
        _ if count >= bins => {
            let spectra = [1, count / bins, bins / 2, 2];
            let used = count / bins * bins;
            step!([], v => v[0].reshape(&[count]).slice(0, ..used).reshape(&spectra).istft(9, options.window(&window)), a => {
                reference::istft(&Array::new(&spectra, a[0].values[..used].iter().copied()), &weights, hop, margin, 9)
            })
        }
        _ => None,
    }
}

fn losses(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let (&classes, leading) = shape.split_last()?;
    let mask = rig.input(DType::F32, &Array::from_fn(&[classes], |at| [1.5, 0.0, 1.0][at[0] % 3]));
    let (mask, weights) = (mask.tensor, mask.host);
    let weighted_mean = move |terms: &Array| {
        Array::full(
            &[],
            total(&zipped(terms, &weights, |term, weight| term * weight))
                / total(&zipped(terms, &weights, |_, weight| weight)),
        )
    };
    let bce = |x: f64, yes: f64| x.exp().ln_1p() - x / (1.0 + (-yes).exp());
    match (rig.number(0..=5), shape) {
        (0, _) => {
            step!([shape], v => v[0].mse_loss(v[1]) + v[0].bce_with_logits(v[1].sigmoid()), a => {
                Array::full(&[], total(&a[0].zip(&a[1], |x, y| (x - y).powi(2) + bce(x, y))) / a[0].values.len() as f64)
            })
        }
        (1, _) => {
            step!([shape], v => v[0].masked_mse_loss(v[1], &mask), a => weighted_mean(&a[0].zip(&a[1], |x, y| (x - y).powi(2))))
        }
        (2, _) => {
            step!([shape], v => v[0].masked_bce_with_logits(v[1].sigmoid(), &mask), a => weighted_mean(&a[0].zip(&a[1], bce)))
        }
        (3, &[steps @ (3..), batch, (2..)]) => {
            let labels = rig.input(
                DType::I32,
                &Array::from_fn(&[batch, 2], |_| rig.number(1..=classes - 1) as f64),
            );
            let [lengths, counts] = [3..=steps, 0..=2].map(|range| {
                rig.input(
                    DType::U32,
                    &Array::from_fn(&[batch], |_| rig.number(range.clone()) as f64),
                )
            });
            let [(labels, host_labels), (lengths, host_lengths), (counts, host_counts)] =
                [labels, lengths, counts]
                    .map(|known| (known.tensor, known.host.map(|id| id as usize)));
            step!([], v => v[0].ctc_loss(&labels, &lengths, &counts, 0), a => {
                let logs = reference::softmax(&a[0].constant(), 2, true);
                Array::from_fn(&[batch], |row| {
                    let rows = Vec::from_iter((0..host_lengths[row]).map(|step| logs.at(&[step, row[0]])));
                    reference::ctc(&rows, &host_labels.at(row)[..host_counts[row]], 0).value
                })
            })
        }
        _ => {
            let (targets, host_targets) = ids(rig, leading, classes);
            let smoothing = rig.pick(&[0.0, 0.25]);
            let options = CrossEntropy::default().label_smoothing(smoothing as f32);
            step!([], v => v[0].cross_entropy_with(&targets, options), a => {
                let logs = traced(&a[0], |x| reference::softmax(x, x.shape.len() - 1, true));
                let plain = traced(&a[0], |x| reference::cross_entropy(x, &host_targets, -100));
                plain.map(|loss| (1.0 - smoothing) * loss - smoothing * total(&logs) / logs.values.len() as f64)
            })
        }
    }
}

/// The states after each step, from the slice and the state before it.
fn scanned(x: &Array, first: &[f64], step: impl Fn(&[f64], &[f64]) -> Vec<f64>) -> Array {
    let states = (0..x.shape[0]).scan(first.to_vec(), |state, at| {
        *state = step(x.at(&[at]), state);
        Some(state.clone())
    });
    Array::new(&x.shape, states.flatten())
}

fn scans(rig: &Rig, shape: &[usize]) -> Option<Step> {
    let (slice, &width) = (shape.get(1..)?, shape.last()?);
    match (rig.number(0..=3), slice.len()) {
        (0, _) => {
            step!([slice, slice], v => v[0].graph().scan(v[0], v[1], |x, h| (x.sin() * h + v[2]).tanh()), a => {
                scanned(&a[0], &a[1].values, |x, h| (0..x.len()).map(|at| (x[at].sin() * h[at] + a[2].values[at]).tanh()).collect())
            })
        }
        (1, 1..) => step!(
            [slice, [width, 2 * width]],
            v => v[0].graph().scan(v[0], v[1], |x, h| x.cat(&[h], -1).linear(v[2], None).tanh()),
            a => scanned(&a[0], &a[1].values, |x, h| {
                let rows = x.chunks(width).zip(h.chunks(width)).map(|(x, h)| [x, h].concat());
                let unit = |row: &[f64], unit| row.iter().zip(a[2].at(&[unit])).map(|(x, weight)| x * weight).sum::<f64>().tanh();
                rows.flat_map(|row| (0..width).map(move |at| unit(&row, at))).collect()
            })
        ),
        (2, 1..) => step!(
            [slice],
            v => v[0].graph().scan(v[0], v[1], |x, h| v[0].graph().scan(x * h, h.select(0, 0), |x, inner| (x + inner).sin())),
            a => scanned(&a[0], &a[1].values, |x, h| {
                let inner = Array::new(&a[1].shape, x.iter().zip(h).map(|(x, h)| x * h));
                let first = &h[..h.len() / inner.shape[0]];
                scanned(&inner, first, |x, inner| x.iter().zip(inner).map(|(x, inner)| (x + inner).sin()).collect()).values
            })
        ),
        _ => step!(
            [slice, slice],
            v => v[0].graph().scan_many([v[0]], [v[1], v[2]], |[x], [a, b]| ([(b * x).cos(), a], [])).0[0],
            a => Array::new(&a[1].shape, (0..a[1].values.len()).map(|at| {
                let steps = (0..a[0].shape[0]).map(|step| a[0].at(&[step])[at]);
                steps.fold([a[1].values[at], a[2].values[at]], |[a, b], x| [(b * x).cos(), a])[0]
            }))
        ),
    }
}
