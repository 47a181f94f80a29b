//! Loops that are written in Rust. `catalogue` has more bodies, with their gradients.

use vkseq::DType::F32;
use vkseq::Graph;
use vkseq_tests::Tolerance::Exact;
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
