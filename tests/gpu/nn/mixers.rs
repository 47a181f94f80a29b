//! The mixers give the results of the modules of `transformers`, which `fixtures/mixers.py` has stored.

use vkseq::DType::F32;
use vkseq::nn::{Initialiser, Mixer, MixerKind, MixerSize, Weights};
use vkseq::ops::Precision;
use vkseq::{Graph, Result};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device};

use super::File;

/// With their heads of keys.
const MIXERS: [(&str, usize); 4] = [("mamba", 1), ("mamba2", 2), ("qwen3_5", 2), ("qwen3_next", 2)];

fn fixture() -> Weights {
    Weights::from_bytes(include_bytes!("../../fixtures/mixers.safetensors").into()).unwrap()
}

fn stored(file: &Weights, name: &str) -> Array {
    Array::new(file.shape(name).unwrap(), file.floats(name).unwrap())
}

fn check(
    rig: &Rig,
    (name, key_heads): (&str, usize),
    precision: Precision,
    share: f64,
) -> Result<()> {
    let file = fixture();
    let mixer =
        Mixer::load(&rig.device, &file, &format!("{name}.mixer"), key_heads)?.precision(precision);
    let x = file.tensor(&rig.device, &format!("{name}.x"))?;
    let mut results = Vec::new();
    let graph = Graph::build(&rig.device, |g| {
        let y = mixer.apply(g.input(&x));
        let (loss, parameters) = (y.sin().sum(..), mixer.parameters("d"));
        let of_parameters =
            parameters.iter().map(|(own, parameter)| (own.as_str(), loss.gradient(parameter)));
        for (own, value) in of_parameters.chain([("y", y), ("d.x", loss.gradient(&x))]) {
            results.push((format!("{name}.{own}"), rig.output(F32, &value.shape())));
            g.output(value, &results[results.len() - 1].1);
        }
    })?;
    rig.run(|rec| graph.record(rec))?;
    for (name, got) in &results {
        assert_close(name, got, &stored(&file, name), OfLargest(share));
    }
    Ok(())
}

#[test]
fn each_has_the_values_and_gradients_of_its_module() {
    on_device(|rig| rig.cases(MIXERS, |mixer| check(rig, mixer, Precision::OfInputs, 1e-4)));
}

#[test]
fn in_f16_they_stay_near() {
    on_device(|rig| check(rig, MIXERS[2], Precision::F16, 2e-2));
}

#[test]
fn chunks_of_a_stream_give_the_whole_sequence() {
    on_device(|rig| {
        rig.cases(MIXERS.into_iter().take(3), |(name, key_heads)| {
            let file = fixture();
            let mixer =
                Mixer::load(&rig.device, &file, &format!("{name}.mixer"), key_heads)?.frozen()?;
            let x = file.tensor(&rig.device, &format!("{name}.x"))?;
            let (y, state) = (rig.output(F32, x.shape()), mixer.zero_state(2)?);
            let stream = |steps: std::ops::Range<usize>| {
                let (x, y) = (x.slice(1, steps.clone())?, y.slice(1, steps)?);
                let graph =
                    Graph::build(&rig.device, |g| g.output(mixer.stream(g.input(&x), &state), &y))?;
                rig.run(|rec| graph.record(rec))
            };
            stream(1..2)?;
            rig.run(|rec| state.reset_rows(rec, ..))?;
            [0..1, 1..1, 1..2, 2..37].into_iter().try_for_each(stream)?;
            assert_close("y", &y, &stored(&file, &format!("{name}.y")), OfLargest(1e-4));
            Ok(())
        })
    });
}

#[test]
fn a_convolution_of_one_tap_streams_with_no_past() {
    on_device(|rig| {
        let kind = MixerKind::GatedDeltaNet;
        let mixer = Mixer::random(
            &mut Initialiser::new(&rig.device, 0),
            kind,
            MixerSize::new(kind, 4).taps(1),
        )?;
        let (x, state) = (rig.random(F32, &[1, 3, 4], -1.0..1.0), mixer.zero_state(1)?);
        let [whole, streamed] = [(); 2].map(|()| rig.output(F32, x.shape()));
        let graph = Graph::build(&rig.device, |g| {
            g.output(mixer.apply(g.input(&x)), &whole);
            g.output(mixer.stream(g.input(&x), &state), &streamed);
        })?;
        rig.run(|rec| graph.record(rec))?;
        assert_close("y", &streamed, &Array::read(&whole)?, OfLargest(1e-5));
        Ok(())
    });
}

#[test]
fn what_is_no_such_layer_is_refused() {
    on_device(|rig| {
        let (file, device) = (fixture(), &rig.device);
        assert_refused(
            Mixer::load(device, &file, "mamba2.mixer", 3),
            &["mamba2.mixer", "`key_heads`"],
        );
        assert_refused(Mixer::load(device, &file, "mamba2.mixer", 4), &["in_proj.weight", "shape"]);
        let names = file.names().filter(|name| name.starts_with("mamba.mixer"));
        let copy = names.fold(File::default(), |copy, name| copy.with(name, &stored(&file, name)));
        let with_norm =
            copy.with("mamba.mixer.dt_layernorm.weight", &Array::row(&[1.0; 2])).open()?;
        assert_refused(
            Mixer::load(device, &with_norm, "mamba.mixer", 1),
            &["dt_layernorm", "no part"],
        );

        let (kind, mut initialiser) = (MixerKind::Mamba2, Initialiser::new(device, 0));
        let size = MixerSize::new(kind, 4);
        assert_refused(Mixer::random(&mut initialiser, kind, size.taps(0)), &["`size`", "of 0"]);
        let mixer = Mixer::random(&mut initialiser, kind, size)?;
        let state = mixer.zero_state(2)?;
        let build = |shape: &[usize]| {
            Graph::build(device, |g| _ = mixer.stream(g.full(shape, 0.0), &state))
        };
        assert_refused(build(&[2, 3, 5]), &["`x`", "expected 4"]);
        assert_refused(build(&[1, 3, 4]), &["`state`", "[1, 2, 4, 4]"]);
        Ok(())
    });
}
