use vkseq::DType::F32;
use vkseq::nn::{self, Accumulate, BatchNorm, Initialiser, LayerNorm, Parameter, Weights};
use vkseq::ops::{Activation, Conv, Gradient, Window};
use vkseq::{Result, Tensor};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::reference::{self, Traced, gradients};
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device};

use super::File;

fn file_of(rig: &Rig, tensors: &[(&str, &[usize])]) -> (File, Vec<Array>) {
    let values =
        Vec::from_iter(tensors.iter().map(|(_, shape)| rig.uniform(shape, 0.1..1.0).rounded(F32)));
    let named = tensors.iter().zip(&values);
    (
        named.fold(File::default(), |file, ((name, _), values)| {
            file.with(&format!("layer.{name}"), values)
        }),
        values,
    )
}

#[track_caller]
fn assert_saves_the_same(tensors: &[(String, Tensor)], file: &Weights) -> Result<()> {
    let saved = Weights::from_bytes(nn::serialize(tensors, &[])?)?;
    assert_eq!(Vec::from_iter(saved.names()), Vec::from_iter(file.names()));
    file.names().for_each(|name| assert_eq!(saved.raw(name), file.raw(name), "{name}"));
    Ok(())
}

/// The parameters are saved as they came, and have the gradients of the reference.
fn check_parameters(
    parameters: &[(String, Parameter)],
    file: &Weights,
    traced: &[Traced],
    want: &Traced,
    d_y: &Array,
) -> Result<()> {
    let all = gradients([(want, d_y)]);
    for ((name, parameter), traced) in parameters.iter().zip(traced) {
        assert_close(name, &parameter.gradient()?, &all.of(traced), OfLargest(1e-5));
    }
    assert_saves_the_same(
        &Vec::from_iter(parameters.iter().map(|(name, own)| (name.clone(), own.value().clone()))),
        file,
    )
}

#[test]
fn a_convolution_loads_trains_streams_and_saves() {
    on_device(|rig| {
        let causal = [
            Conv::new(Window::default().before(2)),
            Conv::new(Window::default().after(2)).transposed(true),
        ];
        rig.cases(causal.into_iter().zip([[6, 2, 3], [4, 3, 3]]), |(options, shape)| {
            let (file, values) = file_of(rig, &[("weight", &shape), ("bias", &[6])]);
            let conv = nn::Conv::load(&rig.device, &file.open()?, "layer", options.groups(2))?;
            let x = rig.random(F32, &[2, 4, 6], -1.0..1.0);
            let d_y = rig.random(F32, &conv.output_shape(x.shape())?, -1.0..1.0);
            let ([y, streamed], frozen) =
                ([(); 2].map(|()| rig.output(F32, d_y.shape())), conv.frozen()?);
            let past = frozen.zero_past(x.shape())?;
            rig.run(|rec| {
                conv.forward(rec, &x, &y)?;
                conv.backward(rec, &x, &d_y, Gradient::Skip, Accumulate::Set)?;
                [0..1, 1..6].into_iter().try_for_each(|own| {
                    frozen.stream(rec, &x.slice(2, own.clone())?, &streamed.slice(2, own)?, &past)
                })
            })?;
            let traced = Vec::from_iter(values.iter().map(Array::traced));
            let want =
                reference::conv(&x.host.constant(), &traced[0], Some(&traced[1]), &conv.options);
            [y, streamed].iter().for_each(|y| assert_close("y", y, &want.plain(), OfLargest(1e-5)));
            check_parameters(&conv.parameters("layer"), &file.open()?, &traced, &want, &d_y.host)
        })
    });
}

#[test]
fn a_layer_norm_takes_its_axes_from_its_weight() {
    on_device(|rig| {
        let (file, values) = file_of(rig, &[("weight", &[3, 5]), ("bias", &[3, 5])]);
        let norm = LayerNorm::load(&rig.device, &file.open()?, "layer")?.eps(0.25);
        let [x, d_y] = [(); 2].map(|()| rig.random(F32, &[2, 3, 5], -1.0..1.0));
        let [y, plain] = [(); 2].map(|()| rig.output(F32, x.shape()));
        let untrained = LayerNorm::untrained(&rig.device, &[5])?.frozen()?;
        rig.run(|rec| {
            norm.forward(rec, &x, &y)?;
            untrained.forward(rec, &x, &plain)?;
            norm.backward(rec, &x, &d_y, Gradient::Skip, Accumulate::Set)
        })?;
        let (x, traced) = (x.host.constant(), Vec::from_iter(values.iter().map(Array::traced)));
        let [ones, zeros] = [1.0, 0.0].map(|value| Array::full(&[5], value).constant());
        assert_close(
            "plain",
            &plain,
            &reference::layer_norm(&x, &ones, &zeros, 2, 1e-5).plain(),
            OfLargest(1e-5),
        );
        let want = reference::layer_norm(&x, &traced[0], &traced[1], 1, 0.25);
        assert_close("y", &y, &want.plain(), OfLargest(1e-5));
        check_parameters(&norm.parameters("layer"), &file.open()?, &traced, &want, &d_y.host)
    });
}

#[test]
fn a_batch_norm_uses_its_running_statistics_and_saves_all_that_it_loaded() {
    on_device(|rig| {
        let names = ["running_mean", "running_var", "weight", "bias"].map(|name| (name, &[3][..]));
        rig.cases([(4, vec![2, 3, 8]), (4, vec![2, 3, 2, 5]), (2, vec![5, 3])], |(count, shape)| {
            let (file, values) = file_of(rig, &names[..count]);
            let file = file
                .with_bytes("layer.num_batches_tracked", "I64", &[], &77i64.to_le_bytes())
                .open()?;
            let norm = BatchNorm::load(&rig.device, &file, "layer")?.activation(Activation::Relu);
            let x = rig.variable(rig.float_type(), &rig.uniform(&shape, -2.0..2.0));
            rig.run(|rec| norm.forward(rec, &x, &x))?;
            let want = Array::from_fn(&shape, |at| {
                let [mean, variance, scale, shift] = [0, 1, 2, 3].map(|which| {
                    values.get(which).map_or(f64::from(which == 2), |own| own.values[at[1]])
                });
                ((x.host[at] - mean) / (variance + 1e-5).sqrt() * scale + shift).max(0.0)
            });
            assert_close("x", &x, &want, OfLargest(1e-6));
            let swapped = x.transpose(0, 1)?;
            assert_refused(
                rig.run(|rec| norm.forward(rec, &swapped, &swapped)),
                &["batch_norm: `running_mean` has shape [3]"],
            );
            assert_saves_the_same(&norm.tensors("layer"), &file)
        })
    });
}

#[test]
fn weights_and_sizes_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let load = |weight: &[usize], options| {
            nn::Conv::load(
                &rig.device,
                &file_of(rig, &[("weight", weight), ("bias", &[6])]).0.open()?,
                "layer",
                options,
            )
        };
        assert_refused(
            load(&[6, 2], Conv::default()),
            &["`layer.weight` has shape [6, 2]", "3 or 4 axes"],
        );
        assert_refused(
            load(&[6, 2, 3], Conv::default().transposed(true)),
            &["`layer.bias` has shape [6]", "[2]"],
        );
        let only_weight = file_of(rig, &[("weight", &[3])]).0.open()?;
        assert_refused(
            BatchNorm::load(&rig.device, &only_weight, "layer"),
            &["no tensor `layer.running_mean`"],
        );
        let random = |kernel, groups| {
            nn::Conv::random(
                &mut Initialiser::new(&rig.device, 0),
                [4, 6],
                kernel,
                Conv::default().groups(groups),
            )
        };
        assert_refused(random(&[3], 3), &["`groups` is 3"]);
        assert_refused(random(&[3; 3], 1), &["`kernel`"]);
        assert_eq!(random(&[3, 1], 2)?.weight.value().shape(), [6, 2, 3, 1]);
        Ok(())
    });
}
