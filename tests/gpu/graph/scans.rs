//! Loops that are written in Rust. `catalogue` has more bodies, with their gradients.

use vkseq::DType::{F32, I32};
use vkseq::Graph;
use vkseq::graph::{LoopKind, ScanOptions};
use vkseq::nn::{Initialiser, Rnn, RnnSize};
use vkseq::ops::{Cell, Recurrent};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::{floats, run};

#[test]
fn work_that_needs_no_state_leaves_the_loop() {
    on_device(|rig| {
        let weight = rig.random(F32, &[8, 8], -1.0..1.0).tensor;
        let dispatches = |steps| {
            let (x, y) = (
                rig.random(F32, &[steps, 2, 8], -1.0..1.0).tensor,
                rig.output(F32, &[steps, 2, 8]),
            );
            let graph = Graph::build(&rig.device, |g| {
                let states = g.scan(g.input(&x), g.full(&[2, 8], 0.0), |x, h| {
                    x.linear(&weight, None).softmax(1) * h + 1.0
                });
                g.output(states, &y);
            });
            graph.unwrap().footprint().dispatches
        };
        assert!(dispatches(20) - dispatches(10) <= 2 * 10);
        Ok(())
    });
}

#[test]
fn states_may_swap_and_a_sequence_may_be_empty() {
    on_device(|rig| {
        for (x, last, all) in
            [(&[0.0; 5][..], 8.0, &[1.0, 1.0, 2.0, 3.0, 5.0][..]), (&[], 1.0, &[])]
        {
            let (x, y, ys) = (floats(rig, x), rig.output(F32, &[]), rig.output(F32, &[x.len()]));
            run(rig, |g| {
                let first = [1.0, 0.0].map(|number| g.full(&[], number));
                let ([last, _], [all]) =
                    g.scan_many([g.input(&x)], first, |[x], [a, b]| ([a + b + x, a], [a]));
                g.output(last, &y);
                g.output(all, &ys);
            })?;
            assert_close("last", &y, &Array::full(&[], last), Exact);
            assert_close("all", &ys, &Array::row(all), Exact);
        }
        Ok(())
    });
}

#[test]
fn noise_is_new_in_each_step_and_run_and_the_same_backward() {
    on_device(|rig| {
        let x = rig.variable(F32, &Array::full(&[2, 64], 1.0)).tensor;
        let [y, slopes] = [(); 2].map(|()| rig.output(F32, &[2, 64]));
        let graph = Graph::build(&rig.device, |g| {
            let states = g.scan(g.input(&x), g.full(&[64], 0.0), |x, h| {
                x * g.randn(&[64]) + h.detach() * 0.0
            });
            g.output(states, &y);
            g.output(states.sum(..).gradient(&x), &slopes);
        })?;
        let mut seen = Vec::new();
        for _ in 0..2 {
            rig.run(|rec| graph.record(rec))?;
            assert_close("slopes", &slopes, &Array::read(&y)?, Exact);
            for step in y.to_vec::<f32>()?.chunks(64) {
                assert!(!seen.contains(&step.to_vec()));
                seen.push(step.to_vec());
            }
        }
        Ok(())
    });
}

#[test]
fn a_gru_in_both_directions_with_lengths_is_the_built_in_one() {
    on_device(|rig| {
        let (steps, rows, inputs, units) = (5, 4, 3, 6);
        let options = Recurrent::new(Cell::GRU).bidirectional(true);
        let gru = Rnn::random(
            &mut Initialiser::new(&rig.device, 1),
            RnnSize::new(inputs, units),
            options,
        )?;
        let (lengths, clean) =
            ([3.0, 0.0, 5.0, 1.0], rig.uniform(&[steps, rows, inputs], -1.0..1.0));
        let padded = Array::from_fn(&clean.shape, |at| {
            if (at[0] as f64) < lengths[at[1]] { clean[at] } else { f64::NAN }
        });
        let (x, lengths) = (
            rig.input(F32, &padded).tensor,
            rig.input(rig.integer_type(), &Array::row(&lengths)).tensor,
        );
        let shapes =
            [&[steps, rows, 2 * units][..], &[2, rows, units], x.shape(), &[3 * units, units]];
        let [own, built_in] = [(); 2].map(|()| shapes.map(|shape| rig.output(F32, shape)));
        let graph = run(rig, |g| {
            let weight = |name, direction: usize| {
                let name = format!("gru.{name}_l0{}", ["", "_reverse"][direction]);
                g.input(
                    gru.parameters("gru")
                        .into_iter()
                        .find(|(own, _)| *own == name)
                        .unwrap()
                        .1
                        .value(),
                )
            };
            let [forward, backward] = [0, 1].map(|direction| {
                let [w_ih, w_hh, b_ih, b_hh] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"]
                    .map(|name| weight(name, direction));
                let options =
                    ScanOptions::default().reverse(direction == 1).lengths(g.input(&lengths));
                g.scan_with(options, [g.input(&x)], [g.full(&[rows, units], 0.0)], |[x], [h]| {
                    let [x_reset, x_keep, x_new] = x.linear(w_ih, Some(b_ih)).chunks(-1);
                    let [reset, keep, new] = h.linear(w_hh, Some(b_hh)).chunks(-1);
                    let new = (x_new + (x_reset + reset).sigmoid() * new).tanh();
                    let h = new + (x_keep + keep).sigmoid() * (h - new);
                    ([h], [h])
                })
            });
            let wanted = gru.over(g.input(&x)).lengths(g.input(&lengths)).apply();
            let scanned = (forward.1[0].cat(&backward.1, -1), forward.0[0].stack(&backward.0, 0));
            for ((y, last), tensors) in
                [(scanned, &own), ((wanted.output, wanted.hidden), &built_in)]
            {
                let loss = y.sin().sum(..) + last.cos().sum(..);
                let values = [y, last, loss.gradient(&x), loss.gradient(weight("weight_hh", 1))];
                values.into_iter().zip(tensors).for_each(|(value, tensor)| g.output(value, tensor));
            }
        })?;
        for (number, (own, built_in)) in own.iter().zip(&built_in).enumerate() {
            assert_close(
                &format!("result {number}"),
                own,
                &Array::read(built_in)?,
                OfLargest(3e-5),
            );
        }
        let loops = graph.loops();
        assert!(
            loops.len() == 4 && loops.iter().all(|plan| matches!(plan.kind, LoopKind::Cell(_))),
            "{loops:#?}"
        );
        Ok(())
    });
}

#[test]
fn bad_lengths_are_named() {
    on_device(|rig| {
        let y = rig.output(F32, &[2]);
        let with = |dtype, lengths: &[f64]| {
            let lengths = rig.input(dtype, &Array::row(lengths)).tensor;
            Graph::build(&rig.device, |g| {
                let options = ScanOptions::default().lengths(g.input(&lengths));
                let ([last], []) = g.scan_with(
                    options,
                    [g.full(&[3, 2], 1.0)],
                    [g.full(&[2], 0.0)],
                    |[x], [h]| ([h * h + x], []),
                );
                g.output(last, &y);
            })?
            .run()
        };
        assert_refused(with(F32, &[1.0, 2.0]), &["scans.rs", "`lengths` is f32 [2]"]);
        assert_refused(with(I32, &[1.0]), &["scans.rs", "shape [3, 2]", "start with [3, 1]"]);
        assert_refused(
            with(I32, &[1.0, 4.0]),
            &["`lengths` holds 4 at position 1", "a length below 4"],
        );
        assert_refused(with(I32, &[-1.0, 3.0]), &["`lengths` holds -1 at position 0"]);
        with(I32, &[1.0, 3.0])?;
        assert_close("last", &y, &Array::row(&[1.0, 5.0]), Exact);
        Ok(())
    });
}

#[test]
fn slips_are_named() {
    on_device(|rig| {
        let (x, y) = (floats(rig, &[1.0, 2.0]), rig.output(F32, &[2]));
        let grows = Graph::build(&rig.device, |g| {
            g.output(g.scan(g.input(&x), g.full(&[], 0.0), |_, h| h + &x), &y)
        });
        assert_refused(
            grows,
            &["scans.rs", "state 0 is f32 [] before a step, but f32 [2] after it"],
        );
        let uneven = Graph::build(&rig.device, |g| {
            g.scan_many([g.input(&x), g.full(&[3], 0.0)], [], |_, []| ([], []));
        });
        assert_refused(uneven, &["`sequences` have shapes [[2], [3]]"]);
        let escapes = Graph::build(&rig.device, |g| {
            let mut inner = None;
            _ = g.scan(g.input(&x), g.input(&x), |x, h| *inner.insert(x + h));
            g.output(inner.unwrap(), &y);
        });
        assert_refused(escapes, &["scans.rs", "the steps of a `scan`"]);
        Ok(())
    });
}
