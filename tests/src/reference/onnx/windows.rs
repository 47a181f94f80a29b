//! Convolution, pooling and resizing.

use super::Number::{Real, Whole};
use super::products::centred;
use super::typed::with;
use super::{Call, Number, Typed};
use crate::Array;

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let x = call.optional(0)?;
    let y = match call.operator {
        "Conv" | "ConvTranspose" => conv(call, x, call.input(1), call.optional(2)),
        "ConvInteger" => conv(
            call,
            &centred(x, call.optional(2)),
            &centred(call.input(1), call.optional(3)),
            None,
        ),
        "MaxPool" | "AveragePool" => pool(call, x, &call.places("kernel_shape", 1, 0)?),
        "Resize" => resized(call, x)?,
        "Upsample" => {
            let factors = call.places("", 1, 0)?;
            let shape =
                Vec::from_iter(x.shape().iter().zip(&factors).map(|(old, factor)| old * factor));
            x.moved(&shape, |at| at.iter().zip(&factors).map(|(at, factor)| at / factor).collect())
        }
        "Col2Im" => folded(call, x, &call.places("", 1, 0)?, &call.places("", 2, 0)?),
        _ => return None,
    };
    Some(vec![y])
}

/// Along one spatial axis.
struct Window {
    stride: usize,
    dilation: usize,
    before: usize,
    /// The length of the result.
    count: usize,
}

impl Window {
    fn all(call: &Call<'_>, lengths: &[usize], kernel: &[usize]) -> Vec<Self> {
        let of = |name, at: usize, default| call.places(name, 9, 0).map_or(default, |all| all[at]);
        let window = |axis: usize| {
            let (stride, dilation, length) =
                (of("strides", axis, 1), of("dilations", axis, 1), lengths[axis]);
            let (span, transposed) =
                ((kernel[axis] - 1) * dilation + 1, call.operator == "ConvTranspose");
            let (before, after) = match call.word("auto_pad") {
                "SAME_UPPER" if stride == 1 => ((span - 1) / 2, span / 2),
                _ => (of("pads", axis, 0), of("pads", lengths.len() + axis, 0)),
            };
            let count = match transposed {
                true => (length - 1) * stride + span - before - after,
                false => (before + length + after - span) / stride + 1,
            };
            Self { stride, dilation, before, count }
        };
        (0..lengths.len()).map(window).collect()
    }

    /// Where the taps of a window lie, unless that is in the padding.
    fn under(
        all: &[Self],
        windows: &[usize],
        taps: &[usize],
        lengths: &[usize],
    ) -> Option<Vec<usize>> {
        let place = |(axis, own): (usize, &Self)| {
            let padded = windows[axis] * own.stride + taps[axis] * own.dilation;
            padded.checked_sub(own.before).filter(|&at| at < lengths[axis])
        };
        all.iter().enumerate().map(place).collect()
    }
}

/// Each product of an input and a weight is added where it belongs.
fn conv(call: &Call<'_>, x: &Typed, weight: &Typed, bias: Option<&Typed>) -> Typed {
    let (groups, transposed) =
        (call.integer("group", 1) as usize, call.operator == "ConvTranspose");
    let windows = Window::all(call, &x.shape()[2..], &weight.shape()[2..]);
    let channels = if transposed { weight.shape()[1] * groups } else { weight.shape()[0] };
    let shape =
        [vec![x.shape()[0], channels], windows.iter().map(|own| own.count).collect()].concat();
    let mut y = Array::from_fn(&shape, |at| bias.map_or(Whole(0), |own| own.array.values[at[1]]));
    // A transpose has its windows over the result, and a convolution over the input.
    let [sparse, dense] = if transposed { [x.shape(), &shape] } else { [&shape, x.shape()] };
    crate::array::for_each_index(&[sparse, &weight.shape()[1..]].concat(), |all| {
        let (own, [member, taps @ ..]) = all.split_at(sparse.len()) else { return };
        let Some(places) = Window::under(&windows, &own[2..], taps, &dense[2..]) else { return };
        let channel = own[1] / (sparse[1] / groups) * weight.shape()[1] + member;
        let other = [vec![own[0], channel], places].concat();
        let (from, to) = if transposed { (own, &other[..]) } else { (&other[..], own) };
        let (term, place) = (
            x.array[from].times(weight.array[&[&[own[1], *member], taps].concat()]),
            y.position(to),
        );
        y.values[place] = y.values[place].plus(term);
    });
    Typed::new(x.element_type, y)
}

fn pool(call: &Call<'_>, x: &Typed, kernel: &[usize]) -> Typed {
    let windows = Window::all(call, &x.shape()[2..], kernel);
    let shape = [x.shape()[..2].to_vec(), windows.iter().map(|own| own.count).collect()].concat();
    Typed::from_fn(x.element_type, &shape, |at| {
        let tap = |taps: &[usize]| {
            Some(
                x.array[&[&at[..2], &Window::under(&windows, &at[2..], taps, &x.shape()[2..])?]
                    .concat()],
            )
        };
        let taps = Array::from_fn(kernel, tap).values;
        let inside = taps.iter().flatten().copied();
        if call.operator == "MaxPool" {
            return inside.reduce(Number::larger).expect("a window has an element");
        }
        let count =
            if call.flag("count_include_pad") { taps.len() } else { inside.clone().count() };
        Real(inside.map(Number::real).sum::<f64>() / count as f64)
    })
}

fn folded(call: &Call<'_>, x: &Typed, image: &[usize], block: &[usize]) -> Typed {
    let (windows, rank) = (Window::all(call, image, block), image.len());
    let leading = [x.shape()[0], x.shape()[1] / block.iter().product::<usize>()];
    let blocks = x.reshaped(
        &[&leading, block, &Vec::from_iter(windows.iter().map(|own| own.count))].concat(),
    );
    let mut y = Array::full(&[&leading, image].concat(), 0.0);
    crate::array::for_each_index(blocks.shape(), |at| {
        if let Some(pixel) = Window::under(&windows, &at[2 + rank..], &at[2..2 + rank], image) {
            let place = y.position(&[&at[..2], &pixel].concat());
            y.values[place] += blocks.array[at].real();
        }
    });
    Typed::floats(x.element_type, &y)
}

/// To the sizes that are given, with the defaults for places and their rounding.
fn resized(call: &Call<'_>, x: &Typed) -> Option<Typed> {
    Some(call.places("", 3, 0)?.into_iter().enumerate().fold(x.clone(), |x, (axis, length)| {
        let old = x.shape()[axis] as f64;
        Typed::from_fn(x.element_type, &with(x.shape(), axis, length), |at| {
            let source =
                ((at[axis] as f64 + 0.5) * old / length as f64 - 0.5).clamp(0.0, old - 1.0);
            let element = |place: f64| x.array[&with(at, axis, place as usize)];
            if call.word("mode") != "linear" {
                return element((source - 0.5).ceil());
            }
            let [lower, upper] = [source.floor(), source.ceil()].map(|place| element(place).real());
            Real(lower + source.fract() * (upper - lower))
        })
    }))
}
