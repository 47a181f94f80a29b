//! An optimiser leaves alone what no backward pass gave a gradient.

use vkseq::nn::{Accumulate, Linear, Optimiser, OptimiserOptions, Parameter, Rule};
use vkseq::ops::{self, Gradient};
use vkseq::{Recorder, Result, Tensor};
use vkseq_tests::{Rig, on_device};

/// Two layers of one weight each, which starts at 8. A gradient is 2, and a step halves the weight
/// by decay and then takes 1 off.
struct Layers {
    both: [Linear; 2],
    one: Tensor,
    optimiser: Optimiser,
}

impl Layers {
    fn new(rig: &Rig) -> Result<Self> {
        let number = |value: f32| Tensor::from_slice(&rig.device, &[value], &[1, 1]);
        let both =
            [number(8.0)?, number(8.0)?].map(|weight| Linear::new(Parameter::new(weight), None));
        let parameters = [both[0].parameters("a"), both[1].parameters("b")].concat();
        let options = OptimiserOptions::new(Rule::Sgd, 0.5).weight_decay(1.0);
        let optimiser = Optimiser::new(&rig.device, &parameters, &options)?;
        Ok(Self { both, one: number(1.0)?.broadcast(&[2, 1])?, optimiser })
    }

    fn backward(&self, rec: &mut Recorder, layer: usize, accumulate: Accumulate) -> Result<()> {
        self.both[layer].backward(rec, &self.one, &self.one, Gradient::Skip, accumulate)
    }

    fn weights(&self) -> [f32; 2] {
        self.both.each_ref().map(|layer| layer.weight.value().to_vec().unwrap()[0])
    }
}

#[test]
fn a_skipped_layer_neither_moves_nor_decays_nor_counts_in_the_norm() {
    use Accumulate::{Set, Skip};
    on_device(|rig| {
        let layers = Layers::new(rig)?;
        layers.both[1].weight.gradient()?.write(&[f32::NAN])?;
        // Frozen from the start, thawed, and frozen again with a stale gradient.
        for (second, weights, norm) in
            [(Skip, [3.0, 8.0], 2.0), (Set, [0.5, 3.0], 8f32.sqrt()), (Skip, [-0.75, 3.0], 2.0)]
        {
            rig.run(|rec| {
                layers.backward(rec, 0, Set).and_then(|()| layers.backward(rec, 1, second))
            })?;
            rig.run(|rec| layers.optimiser.step(rec))?;
            assert_eq!(layers.weights(), weights);
            assert!((layers.optimiser.norm().to_vec::<f32>()?[0] - norm).abs() < 1e-5);
        }
        Ok(())
    });
}

#[test]
fn only_a_gradient_from_somewhere_makes_a_layer_move() {
    type Record = fn(&Layers, &mut Recorder) -> Result<()>;
    let cases: [(Record, f32); 4] = [
        (|_, _| Ok(()), 8.0),
        // As for tied weights, of which one use is frozen.
        (
            |all, rec| {
                all.backward(rec, 1, Accumulate::Set).and(all.backward(rec, 1, Accumulate::Skip))
            },
            3.0,
        ),
        (
            |all, rec| {
                all.backward(rec, 1, Accumulate::Skip).and(all.backward(rec, 1, Accumulate::Set))
            },
            3.0,
        ),
        (
            |all, rec| {
                all.backward(rec, 1, Accumulate::Skip)?;
                ops::fill(rec, &all.both[1].weight.gradient()?, 2f32)
            },
            3.0,
        ),
    ];
    on_device(|rig| {
        rig.cases(cases, |(record_second, weight)| {
            let layers = Layers::new(rig)?;
            rig.run(|rec| {
                layers.backward(rec, 0, Accumulate::Set)?;
                record_second(&layers, rec)?;
                layers.optimiser.step(rec)
            })?;
            assert_eq!(layers.weights(), [3.0, weight]);
            Ok(())
        })
    });
}

#[test]
fn a_step_that_is_recorded_before_any_backward_pass_serves_all_layers() {
    on_device(|rig| {
        let layers = Layers::new(rig)?;
        let step = rig.program(|rec| layers.optimiser.step(rec))?;
        rig.run(|rec| (0..2).try_for_each(|layer| layers.backward(rec, layer, Accumulate::Set)))?;
        step.submit()?.wait()?;
        assert_eq!(layers.weights(), [3.0, 3.0]);
        Ok(())
    });
}

#[test]
fn a_layer_that_has_trained_stays_once_its_backward_pass_is_left_out() {
    on_device(|rig| {
        rig.cases([true, false], |is_one_program| {
            let layers = Layers::new(rig)?;
            let step = rig.program(|rec| layers.optimiser.step(rec))?;
            for (count, weights) in
                [(2, [3.0, 3.0]), (1, [0.5, 3.0]), (0, [0.5, 3.0]), (2, [-0.75, 0.5])]
            {
                rig.run(|rec| {
                    (0..count)
                        .try_for_each(|layer| layers.backward(rec, layer, Accumulate::Set))?;
                    if is_one_program { layers.optimiser.step(rec) } else { Ok(()) }
                })?;
                if !is_one_program {
                    step.submit()?.wait()?;
                }
                // Looking at a gradient does not renew it.
                assert_eq!(layers.both[1].weight.gradient()?.to_vec::<f32>()?, [2.0]);
                assert_eq!(layers.weights(), weights);
            }
            Ok(())
        })
    });
}

#[test]
fn a_replayed_backward_pass_serves_steps_that_are_recorded_anew() {
    on_device(|rig| {
        let layers = Layers::new(rig)?;
        let backward = rig.program(|rec| layers.backward(rec, 1, Accumulate::Set))?;
        for weights in [[3.0, 3.0], [0.5, 0.5]] {
            backward.submit()?;
            rig.run(|rec| {
                layers.backward(rec, 0, Accumulate::Set)?;
                layers.optimiser.step(rec)
            })?;
            assert_eq!(layers.weights(), weights);
        }
        Ok(())
    });
}

#[test]
fn a_gradient_whose_buffer_the_application_has_is_always_applied() {
    on_device(|rig| {
        let layers = Layers::new(rig)?;
        let _ = layers.both[0].weight.gradient()?.region();
        rig.run(|rec| layers.optimiser.step(rec))?;
        assert_eq!(layers.weights(), [4.0, 8.0]);
        Ok(())
    });
}
