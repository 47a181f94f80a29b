//! Convolutions with a bias and a ReLU. Only some rows and channels of their results are checked.

use anyhow::{Result, ensure};
use ndarray::{Array1, Array4, Ix4, s};
use vkseq::Tensor;
use vkseq::ops::{self, Activation, Conv, Gradient, Window};

use crate::data::{Data, Expected};
use crate::measure::Work;
use crate::name::Name;

/// A prime, so that what is checked falls everywhere in the tiles.
const CHECKED_EVERY: usize = 61;

/// On the host. One dimension has a height of 1.
struct Layer {
    x: Array4<f64>,
    weight: Array4<f64>,
    bias: Array1<f64>,
    groups: usize,
    window: Window,
    transposed: bool,
}

impl Layer {
    /// Calls `visit` with the places in `x` and in the weight of each term of an element of the result.
    fn terms(
        &self,
        [row, output, y, x]: [usize; 4],
        mut visit: impl FnMut([usize; 4], [usize; 4]),
    ) {
        let ((_, channels, height, width), (_, _, tall, wide)) = (self.x.dim(), self.weight.dim());
        let (inputs, outputs, Window { stride, before, .. }) =
            (channels / self.groups, self.bias.len() / self.groups, self.window);
        let source = |place: usize, tap: usize, taps: usize, length: usize| {
            let before = if taps == 1 { 0 } else { before };
            let at = match (place + before).checked_sub(tap) {
                distance if self.transposed => {
                    distance.filter(|distance| distance % stride == 0)? / stride
                }
                _ => (place * stride + tap).checked_sub(before)?,
            };
            (at < length).then_some(at)
        };
        for (down, across) in ndarray::indices((tall, wide)) {
            let Some((y, x)) = source(y, down, tall, height).zip(source(x, across, wide, width))
            else {
                continue;
            };
            for input in 0..inputs {
                let channel = output / outputs * inputs + input;
                let [first, second] =
                    if self.transposed { [channel, output % outputs] } else { [output, input] };
                visit([row, channel, y, x], [first, second, down, across]);
            }
        }
    }

    fn sum(&self, at: [usize; 4]) -> f64 {
        let mut sum = self.bias[at[1]];
        self.terms(at, |input, weight| sum += self.x[input] * self.weight[weight]);
        sum
    }
}

/// `last` puts the channels last in memory.
pub fn layer(data: &mut Data, name: &Name) -> Result<Work> {
    let (batch, channels, taps, length) =
        (name.size("b")?, name.size("c")?, name.size("k")?, name.size("t")?);
    let (outputs, groups) =
        (name.optional("o").unwrap_or(channels), name.optional("g").unwrap_or(1).max(1));
    ensure!(channels % groups == 0 && outputs % groups == 0, "the groups must divide the channels");
    let window = name
        .optional("s")
        .map_or(Window::default().padding(taps / 2), |stride| Window::default().stride(stride));
    let (transposed, is_flat) = (name.has("transposed"), name.has("conv1d"));
    let ([height, tall], [first, second]) = (
        if is_flat { [1, 1] } else { [length, taps] },
        if transposed { [channels, outputs] } else { [outputs, channels] },
    );
    let bound = ((channels / groups * tall * taps) as f64).sqrt().recip();
    let (x, weight) = (
        data.uniform([batch, channels, height, length], 1.0),
        data.uniform([first, second / groups, tall, taps], bound),
    );
    let host = Layer { x, weight, bias: data.uniform(outputs, bound), groups, window, transposed };

    let flat = |tensor: Tensor| if is_flat { tensor.select(2, 0) } else { Ok(tensor) };
    let upload = |data: &Data, values: &Array4<f64>| match name.has("last") {
        true => flat(
            data.upload(&values.view().permuted_axes([0, 2, 3, 1]).to_owned())?
                .permute(&[0, 3, 1, 2])?,
        ),
        false => flat(data.upload(values)?),
    };
    let (x, weight, bias) =
        (upload(data, &host.x)?, flat(data.upload(&host.weight)?)?, data.upload(&host.bias)?);
    let plain = Conv::new(window).groups(groups).transposed(transposed);
    let width = *plain.output_shape(x.shape(), weight.shape())?.last().unwrap_or(&0);
    let shape = Ix4(batch, outputs, if is_flat { 1 } else { width }, width);
    let y = upload(data, &Array4::from_elem(shape, f64::NAN))?;
    let want = Array4::from_shape_fn(
        (batch.div_ceil(CHECKED_EVERY), outputs, shape[2], width),
        |(row, output, y, x)| host.sum([row * CHECKED_EVERY, output, y, x]).max(0.0),
    );
    let mut expected =
        vec![Expected::new("y", &y.step(0, CHECKED_EVERY)?, want.view(), data.tolerance())];

    let mut training = None;
    if name.has("train") {
        ensure!(!transposed, "only a plain convolution is trained");
        let mut d_y = data.uniform(shape, 1.0);
        let (want_x, want_weight, want_bias) = gradients(&host, &mut d_y);
        let [d_x, d_weight, d_bias] = [&x, &weight, &bias].map(|own| data.output(own.shape()));
        let all = [upload(data, &d_y)?, d_x?, d_weight?, d_bias?];
        let (checked, tolerance) =
            (|at: usize| all[at].step(0, CHECKED_EVERY), data.gradient_tolerance());
        expected.extend([
            Expected::new(
                "d_x",
                &checked(1)?,
                want_x.slice(s![..;CHECKED_EVERY, .., .., ..]),
                tolerance,
            ),
            Expected::new(
                "d_weight",
                &checked(2)?,
                want_weight.slice(s![..;CHECKED_EVERY, .., .., ..]),
                tolerance,
            ),
            Expected::new("d_bias", &checked(3)?, want_bias.slice(s![..;CHECKED_EVERY]), tolerance),
        ]);
        training = Some(all);
    }
    Ok(Work::new(&data.device, expected, move |rec| {
        ops::conv(rec, &x, &weight, &y, &plain.bias(&bias).activation(Activation::Relu))?;
        let Some([d_y, gradients @ ..]) = &training else { return Ok(()) };
        let (d_sums, [d_x, d_weight, d_bias]) =
            (rec.scratch(y.dtype(), y.shape())?, gradients.each_ref().map(Gradient::Set));
        ops::activate_backward(rec, &y, d_y, Gradient::Set(&d_sums), Activation::Relu)?;
        ops::conv_backward(rec, &x, &weight, &d_sums, d_x, d_weight, d_bias, &plain)
    }))
}

/// Right in the rows and output channels that are checked. Zeroes `d_y` where rounding could flip the ReLU.
fn gradients(layer: &Layer, d_y: &mut Array4<f64>) -> (Array4<f64>, Array4<f64>, Array1<f64>) {
    let (mut d_x, mut d_weight) = (Array4::zeros(layer.x.dim()), Array4::zeros(layer.weight.dim()));
    let mut d_bias = Array1::zeros(layer.bias.len());
    for (at, d) in d_y
        .indexed_iter_mut()
        .filter(|(at, _)| at.0 % CHECKED_EVERY == 0 || at.1 % CHECKED_EVERY == 0)
    {
        let sum = layer.sum(at.into());
        if sum.abs() < 1e-3 {
            *d = 0.0;
        } else if sum > 0.0 {
            d_bias[at.1] += *d;
            layer.terms(at.into(), |input, weight| {
                d_x[input] += *d * layer.weight[weight];
                d_weight[weight] += *d * layer.x[input];
            });
        }
    }
    (d_x, d_weight, d_bias)
}
