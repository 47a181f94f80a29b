//! Optimisers in graphs, and checkpoints.

use vkseq::DType::{F32, I32};
use vkseq::nn::{
    BatchNorm, Checkpoint, Initialiser, Linear, Optimiser, OptimiserOptions, Rule, Weights,
    serialize,
};
use vkseq::ops::{Precision, Scalar};
use vkseq::{Graph, Result, Tensor};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::reference::{self, finite_differences};
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device};

use super::{floats, named, run};

#[test]
fn momentum_and_a_new_rate_follow_pytorchs_formulas() {
    on_device(|rig| {
        rig.cases([false, true], |nesterov| {
            let weights =
                [7, 64, 3].map(|length| rig.variable(F32, &rig.uniform(&[length], -1.0..1.0)));
            let options = OptimiserOptions::new(Rule::Sgd, 0.25)
                .momentum(0.75)
                .nesterov(nesterov)
                .weight_decay(0.125);
            let sgd = Optimiser::new(
                &rig.device,
                &named(&weights.each_ref().map(|known| &known.tensor)),
                &options,
            )?;
            // The loss does not depend on the last.
            let graph = Graph::build(&rig.device, |g| {
                sgd.minimise(g.input(&weights[0]).sin().sum(0) + g.input(&weights[1]).sin().sum(0))
            })?;
            let program = graph.program()?;
            let rates = [0.25, 0.25, 0.0625];
            for rate in rates {
                sgd.set_rate(rate)?;
                program.submit()?;
            }
            let trained = |mut weight: f64| {
                let mut velocity = 0.0;
                for rate in rates {
                    let slope = weight.cos() + 0.125 * weight;
                    velocity = 0.75 * velocity + slope;
                    weight -=
                        f64::from(rate) * if nesterov { slope + 0.75 * velocity } else { velocity };
                }
                weight
            };
            weights[..2].iter().for_each(|weight| {
                assert_close("weight", weight, &weight.host.map(trained), OfLargest(1e-6))
            });
            assert_close("unused", &weights[2], &weights[2].host, Exact);
            assert_refused(sgd.set_rate(-1.0), &["`rate` is -1"]);
            Ok(())
        })
    });
}

#[test]
fn batches_add_up_until_a_step_in_one_program_or_in_several() {
    on_device(|rig| {
        let [weight, x] = [[0.0, 0.0], [1.0, 2.0]].map(|values| floats(rig, &values));
        let sgd = Optimiser::new(
            &rig.device,
            &named(&[&weight]),
            &OptimiserOptions::new(Rule::Sgd, 1.0),
        )?;
        let graph = Graph::build(&rig.device, |g| {
            sgd.accumulate((g.input(&weight) * &x).sum(0));
            g.output(g.input(&x) * 2, &x);
        })?;
        let (batch, step) = (graph.program()?, rig.program(|rec| sgd.step(rec))?);
        for program in [&batch, &batch, &batch, &step, &step, &batch] {
            program.submit()?;
        }
        assert_close("after three", &weight, &Array::row(&[-7.0, -14.0]), Exact);
        let both = rig.program(|rec| {
            (0..2).try_for_each(|_| graph.record(rec)).and_then(|()| sgd.step(rec))
        })?;
        for total in [63.0, 255.0] {
            both.submit()?;
            assert_close("in one program", &weight, &Array::row(&[-total, -2.0 * total]), Exact);
        }
        Ok(())
    });
}

#[test]
fn two_optimisers_share_one_backward_pass_over_the_old_weights() {
    on_device(|rig| {
        let [a, b] = [[1.0, 2.0], [3.0, 4.0]].map(|values| floats(rig, &values));
        let sgd = |weights: &[&Tensor], rate| {
            Optimiser::new(&rig.device, &named(weights), &OptimiserOptions::new(Rule::Sgd, rate))
        };
        let (slow, fast) = (sgd(&[&a], 0.5)?, sgd(&[&b, &b], 2.0)?);
        run(rig, |g| {
            let loss = (g.input(&a) * &b).sum(0);
            slow.minimise(loss);
            fast.minimise(loss);
        })?;
        assert_close("a", &a, &Array::row(&[-0.5, 0.0]), Exact);
        assert_close("b, which is listed twice", &b, &Array::row(&[1.0, 0.0]), Exact);
        Ok(())
    });
}

#[test]
fn a_loss_in_f16_is_scaled_by_itself() {
    on_device(|rig| {
        let x = rig.random(F32, &[64, 32], -1.0..1.0);
        let targets = rig.random(I32, &[64], 0.0..16.0);
        let weight = rig.variable(F32, &rig.uniform(&[16, 32], -0.2..0.2));
        // Unscaled, these gradients would be zeros in f16.
        let (share, rate) = (2f32.powi(-20), 2f32.powi(20));
        let sgd = Optimiser::new(
            &rig.device,
            &named(&[&weight]),
            &OptimiserOptions::new(Rule::Sgd, rate),
        )?;
        let layer = Linear::new(weight.tensor.clone().into(), None).precision(Precision::F16);
        run(rig, |g| {
            sgd.minimise(layer.apply(g.input(&x)).cross_entropy(&targets.tensor) * share)
        })?;
        assert!(matches!(sgd.d_loss(), Scalar::Tensor(_)));
        let slopes = finite_differences(std::slice::from_ref(&weight.host), |weight| {
            reference::cross_entropy(
                &reference::linear(&x.host.constant(), &weight[0].constant(), None),
                &targets.host,
                -100,
            )
            .values[0]
                .value
        });
        assert_close(
            "weight",
            &weight,
            &weight.host.zip(&slopes[0], |weight, slope| weight - slope),
            OfLargest(1e-3),
        );
        Ok(())
    });
}

/// A step that has all kinds of state, its checkpoint, and its loss.
fn trainer(rig: &Rig, seed: u64, rule: Rule) -> Result<(Graph, Checkpoint, Tensor)> {
    let layer = Linear::random(&mut Initialiser::new(&rig.device, seed), 4, 4)?;
    let norm = BatchNorm::untrained(&rig.device, 4)?;
    let parameters = [layer.parameters("layer"), norm.parameters("norm")].concat();
    let options =
        OptimiserOptions::new(rule, 0.05).momentum(if rule == Rule::Sgd { 0.9 } else { 0.0 });
    let optimiser = Optimiser::new(&rig.device, &parameters, &options)?;
    let loss = rig.output(F32, &[]);
    let phase = Tensor::zeros(&rig.device, F32, &[])?;
    let graph = Graph::build(&rig.device, |g| {
        let x = (g.arange(32) + &phase).sin().reshape(&[8, 4]);
        g.output(g.input(&phase) + 0.5, &phase);
        let error = norm.apply(layer.apply(x)).dropout(0.25).mse_loss(x);
        optimiser.minimise(error);
        g.output(error + g.input(&norm.variance).sum(0), &loss);
    })?;
    let checkpoint = Checkpoint::new(&parameters).optimiser(&optimiser).with("step", graph.state());
    Ok((graph, checkpoint, loss))
}

#[test]
fn a_checkpoint_resumes_to_the_same_losses_or_changes_nothing() {
    on_device(|rig| {
        let folder = tempfile::tempdir().unwrap();
        let [path, other] = ["run", "other"].map(|name| folder.path().join(name));
        let losses = |graph: &Graph, loss: &Tensor| {
            (0..3)
                .map(|_| graph.run().and_then(|()| loss.to_vec::<f32>()))
                .collect::<Result<Vec<_>>>()
        };
        for (rule, other_rule) in [(Rule::Sgd, Rule::AdamW), (Rule::AdamW, Rule::Sgd)] {
            let (graph, checkpoint, loss) = trainer(rig, 0, rule)?;
            losses(&graph, &loss)?;
            checkpoint.save(&path)?;
            let want = losses(&graph, &loss)?;
            assert_eq!(
                Linear::load(&rig.device, &Weights::open(&path)?, "layer")?.weight.value().shape(),
                [4, 4]
            );

            let (graph, checkpoint, loss) = trainer(rig, 1, rule)?;
            checkpoint.restore(&path)?;
            trainer(rig, 2, other_rule)?.1.save(&other)?;
            assert_refused(checkpoint.restore(&other), &["optimiser.", "layer.weight"]);
            std::fs::write(&other, serialize(&[], &[("vkseq.training", "2".into())])?).unwrap();
            assert_refused(checkpoint.restore(&other), &["has format 2"]);
            assert_eq!(losses(&graph, &loss)?, want);
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
        Ok(())
    });
}
