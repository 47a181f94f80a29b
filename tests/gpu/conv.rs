//! Convolutions, their gradients and their streams.

use vkseq::DType::{self, F16, F32};
use vkseq::ops::{self, Activation, Conv, Gradient, Precision, Window};
use vkseq::{FastPath, Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfLargest, OfTerms};
use vkseq_tests::reference::{self, gradients};
use vkseq_tests::{
    Array, Known, Rig, assert_close, assert_refused, device_options, large_gpu, on_device,
    on_device_with, with_small_bindings,
};

#[derive(Debug)]
struct Layer {
    x: Vec<usize>,
    weight: Vec<usize>,
    options: Conv<'static>,
    channels_last: bool,
}

impl Layer {
    fn new(x: &[usize], weight: &[usize], options: Conv<'static>) -> Self {
        Self { x: x.to_vec(), weight: weight.to_vec(), options, channels_last: false }
    }

    /// With so many channels in and out of each group.
    fn random(rig: &Rig, groups: usize, [inputs, outputs]: [usize; 2], longest: usize) -> Self {
        let (transposed, kernel) = (rig.number(0..=2) == 0, rig.shape(1..=2, 1..=4));
        let (mut x, mut windows) =
            (vec![rig.number(1..=3), groups * inputs], [Window::default(); 2]);
        for (window, taps) in windows.iter_mut().zip(&kernel) {
            *window = window.stride(rig.pick(&[1, 1, 2, 3])).dilation(rig.pick(&[1, 1, 2, 3]));
            (window.before, window.after) = (rig.number(0..=3), rig.number(0..=3));
            let (span, padding) = ((taps - 1) * window.dilation + 1, window.before + window.after);
            window.output_padding = if transposed { rig.number(0..=window.stride - 1) } else { 0 };
            let least = if transposed {
                1 + (padding + 1).saturating_sub(span)
            } else {
                span.saturating_sub(padding).max(1)
            };
            x.push(least + rig.number(0..=longest / kernel.len().pow(2)));
        }
        let channels =
            if transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
        let options = Conv::default().windows(windows).groups(groups).transposed(transposed);
        Self {
            x,
            weight: [&channels[..], &kernel].concat(),
            options,
            channels_last: rig.number(0..=2) == 0,
        }
    }

    /// The values are ones that f16 holds, so that in any precision only the f32 sums may err.
    fn data(&self, rig: &Rig, dtype: DType, shape: &[usize]) -> Result<Known> {
        let last = if self.channels_last { shape.len() - 1 } else { 1 };
        let host = rig.uniform(shape, -1.0..1.0).rounded(F16);
        let stored = rig.variable(dtype, &host.transposed(1, last));
        Ok(Known { tensor: stored.transpose(1, last as isize)?, host })
    }

    fn check(&self, rig: &Rig, dtype: impl Fn() -> DType) -> Result<()> {
        println!("{self:?}");
        let shape = self.options.output_shape(&self.x, &self.weight)?;
        let (x, d_y) = (self.data(rig, dtype(), &self.x)?, self.data(rig, dtype(), &shape)?);
        let weight = rig.input(dtype(), &rig.uniform(&self.weight, -0.5..0.5).rounded(F16));
        let bias = rig.coin().then(|| rig.random(dtype(), &shape[1..2], -1.0..1.0));
        let y = self.data(rig, dtype(), &shape)?.tensor;
        let slots = [&self.x, &self.weight, &shape[1..2]].map(|shape| rig.gradient(shape));
        let options = self.options.bias(bias.as_deref());
        rig.run(|rec| {
            ops::fill(rec, &y, f32::NAN)?;
            ops::conv(rec, &x, &weight, &y, &options)?;
            let [d_x, d_weight, d_bias] = slots.each_ref().map(|slot| slot.argument());
            ops::conv_backward(rec, &x, &weight, &d_y, d_x, d_weight, d_bias, &options)
        })?;

        let bias = bias.as_ref().map_or(Array::full(&shape[1..2], 0.0), |bias| bias.host.clone());
        let inputs = [&x.host, &weight.host, &bias].map(Array::traced);
        let sums = reference::conv(&inputs[0], &inputs[1], Some(&inputs[2]), &options);
        let want = reference::activate(&sums, options.activation);
        assert_close("y", &y, &want.plain(), OfTerms(1e-5, 1.0));
        let all = gradients([(&want, &d_y.host)]);
        for ((name, slot), input) in ["d_x", "d_weight", "d_bias"].iter().zip(&slots).zip(&inputs) {
            slot.assert_close(name, &all.of(input), OfTerms(1e-5, 1.0));
        }
        Ok(())
    }
}

/// Each layer is several new pipelines.
fn layers(rig: &Rig, on_cpu: usize) -> std::ops::Range<usize> {
    0..if rig.is_on_cpu() { on_cpu } else { 3 * on_cpu }
}

#[test]
fn small_layers_take_any_window_groups_and_types() {
    on_device(|rig| {
        rig.cases(layers(rig, 30), |_| {
            let channels = [(); 2].map(|()| rig.number(1..=3));
            Layer::random(rig, rig.number(1..=3), channels, 12).check(rig, || rig.float_type())
        })
    });
}

#[test]
fn tiles_take_any_window_and_an_activation() {
    on_device(|rig| {
        rig.cases(layers(rig, 10), |_| {
            let channels = [(); 2].map(|()| rig.pick(&[8, 13, 37, 70]));
            let mut layer = Layer::random(rig, rig.pick(&[1, 1, 2]), channels, 60);
            layer.options.activation =
                rig.pick(&[Activation::None, Activation::Relu, Activation::Tanh]);
            layer.check(rig, || F32)
        })
    });
}

#[test]
fn a_small_result_of_long_sums_is_summed_in_parts() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        let layers =
            [(1, Activation::None, F32), (2, Activation::Tanh, F32), (1, Activation::Relu, F16)];
        rig.cases(layers, |(groups, activation, dtype)| {
            let layer =
                Layer { channels_last: groups > 1, ..Layer::new(&[], &[], Conv::default()) };
            let (x, y) = (
                layer.data(rig, F32, &[1, 600 * groups, 64])?,
                layer.data(rig, dtype, &[1, 64, 64])?,
            );
            let (weight, bias) =
                (rig.random(F32, &[64, 600, 3], -0.1..0.1), rig.random(F32, &[64], -1.0..1.0));
            let options = Conv::new(Window::default().padding(1))
                .groups(groups)
                .activation(activation)
                .bias(&*bias);
            rig.run(|rec| {
                ops::conv(rec, &x, &weight, &y, &options)?;
                assert!(rec.scratch_bytes() >= 2 * 4 * y.len(), "it has no parts");
                Ok(())
            })?;
            let [x, weight, bias] = [&x, &weight, &bias].map(|own| own.host.constant());
            let sums = reference::conv(&x, &weight, Some(&bias), &options);
            assert_close(
                "y",
                &y,
                &reference::activate(&sums, activation).plain(),
                OfTerms(1e-5, 1.0),
            );
            Ok(())
        })
    });
}

#[test]
fn tiles_multiply_in_f16() {
    on_device(|rig| {
        rig.cases(layers(rig, 8), |case| {
            let channels = [(); 2].map(|()| rig.pick(&[8, 13, 32, 72]));
            let mut layer = Layer::random(rig, rig.pick(&[1, 1, 2]), channels, 60);
            layer.options = layer
                .options
                .precision(Precision::F16)
                .activation(rig.pick(&[Activation::None, Activation::Relu]));
            layer.check(rig, || if case % 4 == 3 { F32 } else { F16 })
        })?;
        // Whole vectors, with either order of the channels.
        rig.cases([false, true], |channels_last| {
            Layer { channels_last, ..Layer::new(&[2, 16, 40], &[24, 16, 1], Conv::default()) }
                .check(rig, || F16)
        })
    });
}

#[test]
fn depthwise_layers_take_any_window() {
    on_device(|rig| {
        rig.cases(layers(rig, 12), |_| {
            Layer::random(rig, rig.number(2..=9), [1, rig.pick(&[1, 1, 2])], 70)
                .check(rig, || rig.float_type())
        })?;
        rig.cases([3, 15, 31, 101], |taps| {
            let options = Conv::new(Window::default().padding(taps / 2)).groups(3);
            Layer::new(&[2, 3, 64], &[3, 1, taps], options).check(rig, || F32)
        })
    });
}

#[test]
fn halves_work_on_a_device_without_them() {
    on_device_with(&device_options().without([FastPath::F16, FastPath::Subgroups]), |rig| {
        rig.cases([[1, 1], [3, 2], [13, 9]], |channels| {
            Layer::random(rig, 2, channels, 40).check(rig, || F16)
        })
    });
}

#[test]
fn tensors_past_a_binding_are_cut_along_any_axis() {
    let (same, strided) = (
        Conv::new(Window::default().padding(1)),
        Conv::new(Window::default().stride(3).dilation(2).before(2)),
    );
    let layers = [
        Layer::new(&[1, 1, 70_001], &[2, 1, 3], same),
        Layer::new(&[40, 2, 900], &[1, 2, 2], strided.activation(Activation::Tanh)),
        Layer::new(&[1, 1, 24_001], &[1, 1, 4], strided.transposed(true)),
        Layer::new(&[1, 1, 270, 260], &[1, 1, 2, 2], same),
        Layer::new(&[1, 24_000, 3], &[2, 24_000, 3], Conv::default().activation(Activation::Relu)),
    ];
    with_small_bindings(|rig| rig.cases(&layers, |layer| layer.check(rig, || F32)));
}

#[test]
fn an_empty_batch_or_no_channels_give_what_sums_of_nothing_do() {
    let shapes: [[&[usize]; 2]; 2] = [[&[0, 2, 5], &[3, 2, 2]], [&[2, 0, 5], &[3, 0, 2]]];
    on_device(|rig| {
        rig.cases(shapes, |[x, weight]| Layer::new(x, weight, Conv::default()).check(rig, || F32))
    });
}

#[test]
fn nan_reaches_only_the_windows_over_it_and_the_result_may_replace_the_input() {
    on_device(|rig| {
        rig.cases([(1, 1), (4, 4), (16, 1)], |(channels, groups)| {
            let mut values = rig.uniform(&[2, channels, 40], -1.0..1.0);
            values.values[39] = f64::NAN;
            let (x, weight) = (
                rig.variable(F32, &values),
                rig.random(F32, &[channels, channels / groups, 3], 0.5..1.0),
            );
            let options = Conv::new(Window::default().padding(1)).groups(groups);
            rig.run(|rec| ops::conv(rec, &x, &weight, &x, &options))?;
            let want = reference::conv(&x.host.constant(), &weight.host.constant(), None, &options);
            assert_close("x", &x, &want.plain(), OfLargest(1e-5));
            Ok(())
        })
    });
}

#[test]
fn chunks_of_a_stream_give_the_whole_sequence() {
    on_device(|rig| {
        rig.cases(0..12, |_| {
            let Layer { mut x, weight, mut options, .. } =
                Layer::random(rig, rig.number(1..=2), [2, 3], 8);
            let (window, chunks) = (&mut options.windows[0], rig.shape(3..=3, 1..=4));
            window.stride = window.stride.min(weight[2]);
            let (span, stride) = ((weight[2] - 1) * window.dilation + 1, window.stride);
            (window.before, window.after, window.output_padding) = match options.transposed {
                true => (0, span - stride, 0),
                false => (span - rig.number(1..=stride), 0, 0),
            };
            let [taken, given] = if options.transposed { [1, stride] } else { [stride, 1] };
            x[2] = taken * chunks.iter().sum::<usize>();
            let [x, weight] = [&x, &weight].map(|shape| rig.random(F32, shape, -1.0..1.0));
            let y = rig.output(F32, &options.output_shape(x.shape(), weight.shape())?);
            let past = rig
                .variable(F32, &Array::full(&options.past_shape(x.shape(), weight.shape())?, 0.0));
            let mut start = 0;
            for length in chunks {
                let part = |whole: &Tensor, rate: usize| {
                    whole.slice(2, start * rate..(start + length) * rate)
                };
                rig.run(|rec| {
                    ops::conv(
                        rec,
                        &part(&x, taken)?,
                        &weight,
                        &part(&y, given)?,
                        &options.past(&*past),
                    )
                })?;
                start += length;
            }
            let want = reference::conv(&x.host.constant(), &weight.host.constant(), None, &options);
            assert_close("y", &y, &want.plain(), OfLargest(1e-5));
            Ok(())
        })
    });
}

#[test]
fn scratch_does_not_grow_with_the_kernel() {
    on_device(|rig| {
        let [x, y] = [(); 2].map(|()| Tensor::empty(&rig.device, F32, &[8, 32, 500]));
        let (x, y) = (x?, y?);
        for taps in [1, 3, 31, 201] {
            let (weight, mut rec) =
                (Tensor::empty(&rig.device, F32, &[32, 32, taps])?, rig.device.record());
            let options = Conv::new(Window::default().padding(taps / 2));
            ops::conv(&mut rec, &x, &weight, &y, &options.transposed(true))?;
            ops::conv_backward(
                &mut rec,
                &x,
                &weight,
                &x,
                Gradient::Set(&y),
                Gradient::Skip,
                Gradient::Skip,
                &options,
            )?;
            assert!(rec.scratch_bytes() < 1024, "{taps} taps take {}", rec.scratch_bytes());
            // Parts of a small result are summed apart, but only so many as fill the device.
            ops::conv(&mut rec, &x, &weight, &y, &options)?;
            ops::conv_backward(
                &mut rec,
                &x,
                &weight,
                &x,
                Gradient::Skip,
                Gradient::Set(&weight),
                Gradient::Skip,
                &options,
            )?;
            assert!(rec.scratch_bytes() <= 32 << 20, "{taps} taps take {}", rec.scratch_bytes());
        }
        Ok(())
    });
}

#[test]
fn shapes_and_options_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let [x, weight, y] =
            [[1, 4, 8], [6, 4, 3], [1, 6, 6]].map(|shape| rig.random(F32, &shape, 0.0..1.0));
        let with = |options: Conv<'_>| rig.run(|rec| ops::conv(rec, &x, &weight, &y, &options));
        let window = Window::default();
        assert_refused(with(Conv::default().groups(4)), &["conv: `groups` is 4", "6"]);
        assert_refused(with(Conv::default().groups(2)), &["`x` has 4 channels", "takes 8"]);
        assert_refused(with(Conv::new(window.stride(0))), &["`stride` is 0"]);
        assert_refused(with(Conv::new(window.dilation(4))), &["`x`", "spans 9"]);
        assert_refused(with(Conv::new(window.dilation(usize::MAX))), &["limit"]);
        assert_refused(with(Conv::new(window.output_padding(1))), &["`output_padding`"]);
        assert_refused(with(Conv::new(window.padding(1))), &["`y`", "[1, 6, 8]"]);
        assert_refused(with(Conv::default().bias(&*x)), &["`bias`", "[6]"]);
        assert_refused(with(Conv::default().past(&*x)), &["`past` needs a causal window"]);
        assert_close("y", &y, &y.host, Exact);
        Ok(())
    });
}
