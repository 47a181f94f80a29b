//! Convolution and pooling, tap by tap.

use vkseq::ops::{Conv, Pool, PoolKind, Window};

use super::{Real, Traced};
use crate::Array;
use crate::array::for_each_index;

/// Where a tap of the window at `place` lies, along each axis. It may be outside.
fn tapped(windows: &[Window], place: &[usize], tap: &[usize]) -> Vec<isize> {
    let axes = windows.iter().zip(place).zip(tap);
    axes.map(|((own, at), tap)| {
        (at * own.stride + tap * own.dilation) as isize - own.before as isize
    })
    .collect()
}

fn inside(place: &[isize], lengths: &[usize]) -> Option<Vec<usize>> {
    place
        .iter()
        .zip(lengths)
        .map(|(&at, length)| usize::try_from(at).ok().filter(|at| at < length))
        .collect()
}

/// Without the activation, and with the bias given apart.
pub fn conv(x: &Traced, weight: &Traced, bias: Option<&Traced>, options: &Conv<'_>) -> Traced {
    let Conv { windows, groups, transposed, .. } = *options;
    let (filters, kernel) = (weight.shape[0], &weight.shape[2..]);
    let mut shape = vec![x.shape[0], if transposed { weight.shape[1] * groups } else { filters }];
    for ((own, &length), taps) in windows.iter().zip(&x.shape[2..]).zip(kernel) {
        let (reach, padding) = (own.dilation * (taps - 1), own.before + own.after);
        shape.push(match transposed {
            true => (length - 1) * own.stride + reach + own.output_padding + 1 - padding,
            false => (length + padding - reach - 1) / own.stride + 1,
        });
    }
    let mut y = Traced::from_fn(&shape, |at| bias.map_or(0.0.into(), |bias| bias.values[at[1]]));
    // A transposed convolution has the same terms, with the roles of `x` and `y` exchanged.
    let [of_windows, under] = if transposed { [&x.shape, &shape] } else { [&shape, &x.shape] };
    let plane: usize = under[2..].iter().product();
    for_each_index(of_windows, |window| {
        for_each_index(kernel, |tap| {
            let Some(place) = inside(&tapped(&windows, &window[2..], tap), &under[2..]) else {
                return;
            };
            let first = window[1] / (filters / groups) * weight.shape[1];
            let start = if transposed { &y } else { x }
                .position(&[&[window[0], first], &place[..]].concat());
            let taps = weight.position(&[&[window[1], 0], tap].concat());
            let own = if transposed { x } else { &y }.position(window);
            for channel in 0..weight.shape[1] {
                let other = start + channel * plane;
                let [from, to] = if transposed { [own, other] } else { [other, own] };
                let factor = weight.values[taps + channel * kernel.iter().product::<usize>()];
                y.values[to] = y.values[to] + x.values[from] * factor;
            }
        });
    });
    y
}

/// A maximum is the first NaN, or else the first of the largest.
pub fn pool(x: &Traced, options: &Pool) -> Traced {
    let (windows, lengths) = (&options.windows, &x.shape[2..]);
    let (kernel, mut shape) = (&options.kernel[..lengths.len()], x.shape[..2].to_vec());
    for ((own, &length), taps) in windows.iter().zip(lengths).zip(kernel) {
        let room =
            (own.before + length + own.after) as f64 - (own.dilation * (taps - 1) + 1) as f64;
        let moves = room / own.stride as f64;
        let last = if options.rounds_up { moves.ceil() } else { moves.floor() } as usize;
        shape.push(if options.rounds_up && last * own.stride >= own.before + length {
            last
        } else {
            last + 1
        });
    }
    Traced::from_fn(&shape, |at| {
        let taps = Array::from_fn(kernel, |tap| {
            let place = tapped(windows, &at[2..], tap);
            let ends =
                windows.iter().zip(lengths).map(|(own, length)| (length + own.after) as isize);
            let is_padded = place.iter().zip(ends).all(|(&at, end)| at < end);
            (inside(&place, lengths).map(|place| x[&[&at[..2], &place].concat()]), is_padded)
        });
        let values = taps.values.iter().filter_map(|&(value, _)| value);
        if options.kind == PoolKind::Max {
            let wins = |best: Real, new: Real| {
                !best.value.is_nan() && (new.value.is_nan() || new.value > best.value)
            };
            return values
                .reduce(|best, new| if wins(best, new) { new } else { best })
                .unwrap_or(f64::NEG_INFINITY.into());
        }
        let counted = taps
            .values
            .iter()
            .filter(|(value, is_padded)| value.is_some() || (options.counts_padding && *is_padded));
        values.sum::<Real>() / counted.count() as f64
    })
}
