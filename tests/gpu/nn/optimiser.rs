use vkseq::DType::F32;
use vkseq::nn::{Optimiser, OptimiserOptions, Parameter, Rule, Weights, serialize};
use vkseq::ops::Scalar;
use vkseq::{Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfEach};
use vkseq_tests::{Array, Rig, assert_close, on_device};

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
