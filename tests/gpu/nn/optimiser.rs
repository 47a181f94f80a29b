use vkseq::DType::{F32, U32};
use vkseq::nn::{Optimiser, OptimiserOptions, Parameter, Rule, Weights, serialize};
use vkseq::ops::{self, AdamW, Embedding, Random, Scalar};
use vkseq::{Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfEach, OfLargest};
use vkseq_tests::{
    Array, Rig, assert_close, assert_refused, device_options, on_device, on_device_with, reference,
    with_small_bindings,
};

/// Two parameters of one element each, which start at 1. The first has a second, tied name.
struct Pair<'a> {
    rig: &'a Rig,
    both: Tensor,
    parameters: [Parameter; 2],
    optimiser: Optimiser,
}

impl<'a> Pair<'a> {
    fn new(rig: &'a Rig, options: OptimiserOptions) -> Result<Self> {
        let both = rig.variable(F32, &Array::row(&[1.0, 1.0])).tensor;
        let [a, b] = [both.slice(0, ..1)?, both.slice(0, 1..)?].map(Parameter::new);
        let named =
            [("a", &a), ("b", &b), ("tied", &a)].map(|(name, one)| (name.into(), one.clone()));
        let optimiser = Optimiser::new(&rig.device, &named, &options)?;
        Ok(Self { rig, both, parameters: [a, b], optimiser })
    }

    fn step(&self, gradients: [f32; 2]) -> Result<()> {
        for (parameter, gradient) in self.parameters.iter().zip(gradients) {
            parameter.gradient()?.write(&[gradient])?;
        }
        self.rig.run(|rec| self.optimiser.step(rec))
    }
}

#[test]
fn sgd_clips_by_the_norm_of_all_and_counts_a_tied_parameter_once() {
    on_device(|rig| {
        let pair = Pair::new(rig, OptimiserOptions::new(Rule::Sgd, 0.5).max_norm(1.0))?;
        pair.step([3.0, 4.0])?;
        assert_close("norm", pair.optimiser.norm(), &Array::row(&[5.0]), OfEach(1e-6));
        assert_close("clipped", &pair.both, &Array::row(&[0.7, 0.6]), OfEach(1e-6));
        pair.optimiser.rate().write(&[2f32])?;
        pair.step([0.1, -0.2])?;
        assert_close("at a new rate", &pair.both, &Array::row(&[0.5, 1.0]), OfEach(1e-6));
        Ok(())
    });
}

#[test]
fn adamw_follows_its_formula_and_a_skipped_step_leaves_no_trace() {
    on_device(|rig| {
        let pair = Pair::new(rig, OptimiserOptions::new(Rule::AdamW, 0.1))?;
        let (mut weight, mut mean, mut square) = (1f64, 0.0, 0.0);
        for (step, gradient) in (1..).zip([0.5, -2.0, 0.25]) {
            pair.step([f32::NAN, 1.0])?;
            pair.step([gradient as f32; 2])?;
            mean = 0.9 * mean + 0.1 * gradient;
            square = 0.999 * square + 0.001 * gradient * gradient;
            let spread = (square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8;
            weight -= 0.1 * (0.01 * weight + mean / (1.0 - 0.9f64.powi(step)) / spread);
            assert_close("weights", &pair.both, &Array::full(&[2], weight), OfEach(1e-5));
        }
        Ok(())
    });
}

#[test]
fn the_loss_scale_is_taken_off_and_halves_on_overflow() {
    on_device(|rig| {
        let pair = Pair::new(rig, OptimiserOptions::new(Rule::Sgd, 1.0).loss_scaling(true))?;
        let Scalar::Tensor(scale) = pair.optimiser.d_loss() else { panic!("no loss scale") };
        let first = scale.to_vec::<f32>()?[0];
        pair.step([f32::INFINITY, first])?;
        assert_eq!(scale.to_vec::<f32>()?, [first / 2.0]);
        pair.step([first / 4.0, first / 8.0])?;
        assert_close("weights", &pair.both, &Array::row(&[0.5, 0.75]), Exact);
        Ok(())
    });
}

#[test]
fn an_optimiser_restored_from_its_state_goes_on_with_the_same_bits() {
    on_device(|rig| {
        let options = OptimiserOptions::new(Rule::AdamW, 0.1).loss_scaling(true);
        let (first, second) = (Pair::new(rig, options)?, Pair::new(rig, options)?);
        let _ = [&first, &second].map(|pair| pair.optimiser.d_loss());
        first.optimiser.rate().write(&[0.3f32])?;
        first.step([f32::INFINITY, 0.0])?;
        first.step([5e3, -7e4])?;
        let saved = Weights::from_bytes(serialize(&first.optimiser.state(), &[])?)?;
        for (name, tensor) in second.optimiser.state() {
            saved.read_into(&name, &tensor)?;
        }
        second.both.write(&first.both.to_vec::<f32>()?)?;
        [&first, &second].into_iter().try_for_each(|pair| pair.step([-1e4, 2e3]))?;
        assert_close("weights", &second.both, &Array::read(&first.both)?, Exact);
        Ok(())
    });
}

#[test]
fn a_state_with_one_count_of_steps_gives_it_to_all_parameters() {
    on_device(|rig| {
        let pair = Pair::new(rig, OptimiserOptions::new(Rule::AdamW, 0.1))?;
        let count = ("steps".into(), Tensor::from_slice(&rig.device, &[7u32], &[1])?);
        let (name, steps) =
            pair.optimiser.state().into_iter().find(|own| own.0 == "steps").unwrap();
        Weights::from_bytes(serialize(&[count], &[])?)?.read_into(&name, &steps)?;
        assert_eq!(steps.to_vec::<u32>()?, [7, 7]);
        Ok(())
    });
}

fn optimiser_of(
    rig: &Rig,
    values: &[Tensor],
    options: OptimiserOptions,
) -> Result<(Vec<Parameter>, Optimiser)> {
    let parameters = Vec::from_iter(values.iter().cloned().map(Parameter::new));
    let named =
        Vec::from_iter((0..).map(|number: usize| number.to_string()).zip(parameters.clone()));
    Ok((parameters, Optimiser::new(&rig.device, &named, &options)?))
}

#[test]
fn many_parameters_of_any_size_and_place_follow_the_reference() {
    let test = |rig: &Rig| {
        rig.cases([Rule::Sgd, Rule::AdamW].repeat(4), |rule| {
            let sizes = rig.pick(&[
                &[4, 64, 1024, 2052][..],
                &[1, 65, 1025],
                &[0, 3, 8, 8, 8, 5000, 40_000],
            ]);
            let first = Vec::from_iter(
                (0..rig.number(13..=30))
                    .map(|_| rig.uniform(&[rig.pick(sizes)], -1.0..1.0).rounded(F32)),
            );
            // Guarded tensors lie anywhere in their buffers, and the others at the start.
            let values = first.iter().map(|host| match rig.number(0..=5) {
                0 => Ok(rig.variable(F32, host).tensor),
                _ => Tensor::from_slice(&rig.device, &host.map(|x| x as f32).values, &host.shape),
            });
            let values = values.collect::<Result<Vec<_>>>()?;
            let options =
                OptimiserOptions::new(rule, 0.125).weight_decay(0.25).eps(1e-3).max_norm(2.0);
            let (parameters, optimiser) = optimiser_of(rig, &values, options)?;
            let mut wanted = Vec::from_iter(first.into_iter().map(|parameter| {
                let zeros = parameter.map(|_| 0.0);
                reference::AdamW { parameter, moments: [zeros.clone(), zeros], steps: 0 }
            }));
            for _ in 0..4 {
                // One with no new gradient is left out, and its count of steps falls behind.
                let idle = rig.number(0..=values.len() - 1);
                let (mut slopes, mut beside_step, is_one_program) =
                    (Vec::new(), Vec::new(), rig.coin());
                for (number, parameter) in
                    parameters.iter().enumerate().filter(|(number, _)| *number != idle)
                {
                    let own = rig.uniform(parameter.value().shape(), -2.0..2.0).rounded(F32);
                    if is_one_program {
                        beside_step.push((rig.input(F32, &own), parameter.gradient()?));
                    } else {
                        parameter.gradient()?.write(&own.map(|slope| slope as f32).values)?;
                    }
                    slopes.push((number, own));
                }
                rig.run(|rec| {
                    beside_step
                        .iter()
                        .try_for_each(|(own, gradient)| ops::copy(rec, own, gradient))?;
                    optimiser.step(rec)
                })?;
                let norm = reference::norm(slopes.iter().map(|(_, own)| own));
                assert_close("norm", optimiser.norm(), &Array::row(&[norm]), OfEach(1e-6));
                for (number, own) in slopes {
                    let (want, own) = (
                        &mut wanted[number],
                        own.map(|slope| slope * reference::clip_factor(norm, 2.0)),
                    );
                    match rule {
                        Rule::Sgd => {
                            want.parameter =
                                want.parameter.zip(&own, |p, g| p - 0.125 * (g + 0.25 * p))
                        }
                        _ => {
                            want.step(&own, 0.125, &AdamW::new(0.0, 0).weight_decay(0.25).eps(1e-3))
                        }
                    }
                }
            }
            for (value, want) in values.iter().zip(&wanted) {
                assert_close("parameter", value, &want.parameter, OfLargest(1e-5));
            }
            Ok(())
        })
    };
    on_device(test);
    with_small_bindings(test);
}

#[test]
fn one_dispatch_serves_twelve_parameters() {
    on_device_with(&device_options().profile(true), |rig| {
        rig.cases([Rule::Sgd, Rule::AdamW], |rule| {
            let values = (1..=24).map(|rows| Tensor::zeros(&rig.device, F32, &[rows, 20]));
            let values = values.collect::<Result<Vec<_>>>()?;
            let (parameters, optimiser) =
                optimiser_of(rig, &values, OptimiserOptions::new(rule, 0.1))?;
            rig.device.take_profile();
            rig.device.run(|rec| {
                parameters.iter().try_for_each(|own| ops::fill(rec, &own.gradient()?, 1f32))?;
                optimiser.step(rec)
            })?;
            let spans = rig.device.take_profile();
            let count =
                |kernel| spans.iter().filter(|span| span.kernel.starts_with(kernel)).count();
            assert_eq!(
                ["optimise/squares", "optimise/update", "record/mark"].map(count),
                [2 + 1, 2, 0]
            );
            Ok(())
        })
    });
}

#[test]
fn two_parameters_over_one_tensor_take_a_step_each() {
    on_device(|rig| {
        let value = Tensor::from_slice(&rig.device, &[1f32; 4], &[4])?;
        let (parameters, optimiser) = optimiser_of(
            rig,
            &[value.clone(), value.clone()],
            OptimiserOptions::new(Rule::Sgd, 0.5),
        )?;
        parameters.iter().try_for_each(|parameter| parameter.gradient()?.write(&[3f32; 4]))?;
        rig.run(|rec| optimiser.step(rec))?;
        assert_close("weights", &value, &Array::full(&[4], -2.0), Exact);
        Ok(())
    });
}

#[test]
fn a_bad_rate_in_a_tensor_is_a_fault_and_leaves_no_trace() {
    let bad = [(f32::NAN, "NaN"), (-0.25, "-0.25"), (f32::INFINITY, "inf")];
    on_device(|rig| {
        rig.cases(bad, |(rate, shown)| {
            let words = ["`rate` holds", shown, "0 or more"];
            for rule in [Rule::Sgd, Rule::AdamW] {
                let pair = Pair::new(rig, OptimiserOptions::new(rule, 0.5))?;
                pair.optimiser.rate().write(&[rate])?;
                let before = serialize(&pair.optimiser.state(), &[])?;
                assert_refused(pair.step([3.0, 4.0]), &words);
                assert_close("weights", &pair.both, &Array::row(&[1.0, 1.0]), Exact);
                assert!(serialize(&pair.optimiser.state(), &[])? == before, "the state moved");
            }
            let (rate, ones) =
                (rig.input(F32, &Array::row(&[rate.into()])), Array::full(&[1, 2], 1.0));
            let (table, d_y) = (rig.variable(F32, &ones), rig.input(F32, &ones));
            let (ids, rate) = (rig.variable(U32, &Array::row(&[0.0])), Scalar::Tensor(&rate));
            let sgd = rig.run(|rec| {
                ops::embedding_sgd(rec, &ids, &d_y, &table, rate, &Embedding::default())
            });
            assert_refused(sgd, &words);
            assert_close("table", &table, &ones, Exact);
            let drawn = rig.run(|rec| ops::sample(rec, &d_y, &ids, rate, &Random::new(0)));
            assert_refused(drawn, &["`temperature` holds", shown]);
            Ok(())
        })
    });
}

#[test]
fn a_loss_scale_that_no_backward_pass_starts_from_is_refused() {
    on_device(|rig| {
        let pair = Pair::new(rig, OptimiserOptions::new(Rule::Sgd, 1.0).loss_scaling(true))?;
        assert_refused(pair.step([1.0, 1.0]), &["`loss_scaling`", "`Optimiser::d_loss`"]);
        Ok(())
    });
}
