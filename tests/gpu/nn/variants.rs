//! Parameters that PyTorch saves as the tensors that it computes them from.

use serde_json::json;
use vkseq::nn::{Linear, Rnn};
use vkseq_tests::Tolerance::OfEach;
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::File;

type Tensors<'a> = &'a [(&'a str, &'a [usize], &'a [f64])];

fn file_of(tensors: Tensors<'_>) -> File {
    tensors.iter().fold(File::default(), |file, &(name, shape, values)| {
        file.with(name, &Array::row(values).reshaped(shape))
    })
}

const SQUARE: &[usize] = &[2, 2];
/// Its rows have lengths 5 and 13, and all of it the root of 194.
const V: &[f64] = &[3.0, 4.0, 5.0, -12.0];
const MASK: &[f64] = &[1.0, 0.0, 0.0, 1.0];

#[test]
fn a_parameter_is_what_pytorch_would_compute_even_beside_a_stale_copy() {
    let (lengths, by_rows) = (&[10.0, 26.0], [6.0, 8.0, 10.0, -24.0]);
    let cases: [(Tensors<'_>, [f64; 4]); 7] = [
        (
            &[("fc.weight_orig", SQUARE, V), ("fc.weight_mask", SQUARE, MASK)],
            [3.0, 0.0, 0.0, -12.0],
        ),
        (&[("fc.weight_raw", SQUARE, V)], [3.0, 4.0, 5.0, -12.0]),
        (&[("fc.weight_g", &[2, 1], lengths), ("fc.weight_v", SQUARE, V)], by_rows),
        (
            &[
                ("fc.parametrizations.weight.original0", &[2, 1], lengths),
                ("fc.parametrizations.weight.original1", SQUARE, V),
            ],
            by_rows,
        ),
        // `dim=1`, then `dim=None`.
        (
            &[("fc.weight_g", &[1, 2], &[34f64.sqrt(), 40f64.sqrt()]), ("fc.weight_v", SQUARE, V)],
            [3.0, 2.0, 5.0, -6.0],
        ),
        (&[("fc.weight_g", &[], &[776f64.sqrt()]), ("fc.weight_v", SQUARE, V)], by_rows),
        (
            &[
                ("fc.weight_g", &[2, 1], lengths),
                ("fc.weight_v_orig", SQUARE, V),
                ("fc.weight_v_mask", SQUARE, MASK),
            ],
            [10.0, 0.0, 0.0, -26.0],
        ),
    ];
    on_device(|rig| {
        rig.cases(cases, |(tensors, want)| {
            let (file, want) = (file_of(tensors), Array::new(SQUARE, want));
            for file in [file.clone(), file.with("fc.weight", &Array::full(SQUARE, 9.0))] {
                let weights = file.open()?;
                let layer = Linear::load(&rig.device, &weights, "fc")?;
                assert_close("weight", layer.weight.value(), &want, OfEach(1e-6));
                assert_eq!(weights.floats("fc.weight")?, layer.weight.value().to_vec::<f32>()?);
            }
            Ok(())
        })
    });
}

#[test]
fn a_pruned_bias_is_not_taken_for_none_also_when_tied_or_masked_by_booleans() {
    on_device(|rig| {
        let file = file_of(&[("fc.weight", SQUARE, V), ("other.bias_orig", &[2], &[1.0, 2.0])])
            .with_bytes("fc.bias_mask", "BOOL", &[2], &[0, 1])
            .with_metadata(json!({"fc.bias_orig": "other.bias_orig"}));
        let bias = Linear::load(&rig.device, &file.open()?, "fc")?.bias.unwrap();
        assert_eq!(bias.value().to_vec::<f32>()?, [0.0, 2.0]);
        Ok(())
    });
}

#[test]
fn a_top_layer_or_a_direction_counts_in_whatever_form_it_is_stored() {
    let forms: [&[(&str, f64)]; 4] = [
        &[("rnn.module.NAME_orig", 2.0), ("rnn.module.NAME_mask", 1.0)],
        &[("rnn.module.NAME_raw", 2.0)],
        &[("rnn.NAME_raw", 2.0), ("rnn.module.NAME", 0.0)],
        &[
            ("rnn.module.parametrizations.NAME.original0", 2.0),
            ("rnn.module.parametrizations.NAME.original1", 7.0),
        ],
    ];
    on_device(|rig| {
        rig.cases(
            forms.iter().flat_map(|form| [(form, "l1"), (form, "l0_reverse")]),
            |(form, end)| {
                let mut file = File::default();
                for matrix in ["weight_ih", "weight_hh"] {
                    file =
                        file.with(&format!("rnn.module.{matrix}_l0"), &Array::full(&[1, 1], 2.0));
                    for (name, value) in *form {
                        let name = name.replace("NAME", &format!("{matrix}_{end}"));
                        file = file.with(&name, &Array::full(&[1, 1], *value));
                    }
                }
                let parameters =
                    Rnn::load(&rig.device, &file.open()?, "rnn.module")?.parameters("");
                assert_eq!(parameters[3].0, format!("weight_hh_{end}"));
                for (name, parameter) in parameters {
                    assert_close(
                        &name,
                        parameter.value(),
                        &Array::full(&[1, 1], 2.0),
                        OfEach(1e-6),
                    );
                }
                Ok(())
            },
        )
    });
}

#[test]
fn any_other_variant_of_a_name_is_refused_with_the_way_out() {
    let (weight, two) = (("fc.weight", SQUARE, V), &[1.0, 2.0][..]);
    let cases: [Tensors<'_>; 8] = [
        &[("fc.weight_orig", SQUARE, V), ("fc.weight_u", &[2], two), ("fc.weight_v", &[2], two)],
        &[
            ("fc.parametrizations.weight.original", SQUARE, V),
            ("fc.parametrizations.weight.0._u", &[2], two),
        ],
        &[("fc.weight_scale", &[2], two), weight],
        &[("fc.weight_mask", SQUARE, MASK), weight],
        &[("fc.bias_orig", &[2], two), weight],
        &[("fc.weight_orig", SQUARE, V), ("fc.weight_mask", &[2], two)],
        &[("fc.weight_g", SQUARE, V), ("fc.weight_v", SQUARE, V)],
        // A product of rank 1.
        &[
            ("fc.parametrizations.weight.original0", &[2, 1], two),
            ("fc.parametrizations.weight.original1", &[1, 2], two),
        ],
    ];
    on_device(|rig| {
        rig.cases(cases, |tensors| {
            let loaded = Linear::load(&rig.device, &file_of(tensors).open()?, "fc");
            assert_refused(loaded, &[tensors[0].0, "make it a plain tensor"]);
            Ok(())
        })
    });
}

#[test]
fn tensors_that_are_no_parameters_are_read_as_they_are() {
    let names = ["x", "x_raw", "attention", "attention_mask", "fc.weight", "fc.weight_scale"];
    let add = |file: File, (name, value)| file.with(name, &Array::row(&[f64::from(value)]));
    let weights = names.into_iter().zip(0u8..).fold(File::default(), add).open().unwrap();
    for (name, value) in names.into_iter().zip(0u8..) {
        assert_eq!(weights.floats(name).unwrap(), [f32::from(value)]);
    }
}

#[test]
fn names_that_hold_the_missing_one_are_the_nearest() {
    let names = ["fc.weighs", "fd.weight", "gc.weight", "hc.weight", "model.fc.weight_orig"];
    let file = names.iter().fold(File::default(), |file, name| file.with(name, &Array::row(&[])));
    assert_refused(file.open().unwrap().shape("fc.weight"), &["[\"model.fc.weight_orig\""]);
}
