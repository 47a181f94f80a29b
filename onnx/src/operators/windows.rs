//! Convolution and pooling.

use vkseq::graph::import::{Checked, Primitive, Value, ensure};
use vkseq::ops::{Conv, Pool, PoolKind, Reduction, Window};

use super::Call;
use super::{size, sizes};

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Given,
    None,
    /// So that the result is as long as the input, over or times the stride. An odd one out goes at this end.
    Same {
        odd_one_last: bool,
    },
}

/// The lengths of the spatial axes.
fn spatial(x: &Value) -> Checked<&[usize]> {
    ensure!(
        (3..=4).contains(&x.rank()),
        "has an input of shape {:?}; one or two spatial axes are supported",
        x.shape()
    );
    Ok(&x.shape()[2..])
}

fn windows(call: &Call<'_>, kernel: &[usize], transposed: bool) -> Checked<[Window; 2]> {
    let (lengths, same) = (spatial(call.x()?)?, |odd_one_last| Padding::Same { odd_one_last });
    let (rank, mut windows) = (lengths.len(), [Window::default(); 2]);
    ensure!(
        kernel.len() == rank && !kernel.contains(&0),
        "has a kernel of {kernel:?} for {rank} spatial axes"
    );
    let listed = |name: &str, count: usize, default: usize| {
        let given = call
            .integers(name)?
            .filter(|all| !all.is_empty())
            .map_or(Ok(vec![default; count]), sizes)?;
        ensure!(
            given.len() == count && given.iter().all(|&own| own >= default),
            "`{name}` is {given:?} for {rank} spatial axes"
        );
        Checked::Ok(given)
    };
    let padding = call.choice(
        "auto_pad",
        &[
            ("NOTSET", Padding::Given),
            ("VALID", Padding::None),
            ("SAME_UPPER", same(true)),
            ("SAME_LOWER", same(false)),
        ],
    )?;
    let (strides, dilations, pads) =
        (listed("strides", rank, 1)?, listed("dilations", rank, 1)?, listed("pads", 2 * rank, 0)?);
    let extra = if transposed { listed("output_padding", rank, 0)? } else { vec![0; rank] };
    let wanted = if transposed {
        call.integers("output_shape")?
            .filter(|all| all.len() >= rank)
            .map(|all| sizes(&all[all.len() - rank..]))
            .transpose()?
    } else {
        None
    };
    for (axis, window) in windows.iter_mut().enumerate().take(rank) {
        let (length, stride, span) =
            (lengths[axis], strides[axis], (kernel[axis] - 1) * dilations[axis] + 1);
        *window = window.stride(stride).dilation(dilations[axis]).output_padding(extra[axis]);
        let total = match (padding, &wanted) {
            (Padding::Given, None) => {
                *window = window.before(pads[axis]).after(pads[rank + axis]);
                continue;
            }
            (Padding::None, None) => 0,
            _ if transposed => {
                let (whole, wanted) = (
                    (length * stride + span + extra[axis]).saturating_sub(stride),
                    wanted.as_ref().map_or(length * stride, |all| all[axis]),
                );
                window.output_padding += wanted.saturating_sub(whole);
                whole.saturating_sub(wanted)
            }
            _ => (length.next_multiple_of(stride) + span).saturating_sub(stride + length),
        };
        let before = if padding == same(true) { total / 2 } else { total.div_ceil(2) };
        *window = window.before(before).after(total - before);
    }
    Ok(windows)
}

pub fn options(call: &Call<'_>, weight: &Value, transposed: bool) -> Checked<Conv<'static>> {
    let (kernel, _) = (weight.shape().get(2..).unwrap_or_default(), call.attribute("kernel_shape"));
    Ok(Conv::default()
        .windows(windows(call, kernel, transposed)?)
        .groups(size(call.integer("group", 1)?)?)
        .transposed(transposed))
}

pub fn conv(call: &Call<'_>, transposed: bool) -> Checked<Value> {
    call.x()?.conv(call.input(1)?, call.optional(2), options(call, call.input(1)?, transposed)?)
}

pub fn pool(call: &Call<'_>, kind: PoolKind) -> Checked<Value> {
    let (x, kernel) = (call.x()?, sizes(call.integers("kernel_shape")?.unwrap_or_default())?);
    let options = Pool::new(kind, 1, Window::default())
        .windows(windows(call, &kernel, false)?)
        .kernel([kernel[0], kernel[kernel.len() - 1]])
        .rounds_up(call.flag("ceil_mode", false)?)
        .counts_padding(call.flag("count_include_pad", false)?);
    x.in_floats(|x| x.through(Primitive::Pool(options), &[], &options.output_shape(x.shape())?))
}

pub fn global_pool(call: &Call<'_>, kind: Reduction) -> Checked<Value> {
    call.x()?.reduce(kind, &Vec::from_iter(2..call.x()?.rank()))
}
