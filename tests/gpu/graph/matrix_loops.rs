//! Loops that become `matrix_recurrence` give the values and gradients of those that take a step at a time.

use vkseq::DType::{F32, I32};
use vkseq::graph::{GraphOptions, LoopKind, ScanOptions, Value};
use vkseq::{Graph, Result, Tensor};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::{Array, Rig, assert_close, on_device};

const STEPS: usize = 5;
/// Equal, so that no shape tells the keys from the values.
const WIDTH: usize = 3;

/// From six vectors of `[..., WIDTH]` and the state to the next state and an output.
type Step = for<'g> fn([Value<'g>; 6], Value<'g>) -> [Value<'g>; 2];

fn column(x: Value<'_>) -> Value<'_> {
    x.unsqueeze(-1)
}

fn row(x: Value<'_>) -> Value<'_> {
    x.unsqueeze(-2)
}

/// One number for each head, with the axes of the state.
fn of_head(x: Value<'_>) -> Value<'_> {
    column(x.slice(-1, ..1))
}

const GLA: Step = |[q, k, v, g, ..], state| {
    let next = state * column(g.sigmoid()) + column(k) * row(v);
    [next, (next * column(q)).sum(-2)]
};

const GATED_DELTA: Step = |[q, k, v, g, beta, _], state| {
    let decayed = state * of_head(-g.abs()).exp();
    let error = (v - (decayed * column(k)).sum(-2)) * beta.slice(-1, ..1).sigmoid();
    let next = decayed + column(k) * row(error);
    [next, row(q).matmul(next).squeeze(-2)]
};

/// Its state is `[value, key]`, and it multiplies that by a whole matrix.
const RWKV_7: Step = |[q, k, v, w, a, b], state| {
    let recalled = state.matmul(column(a).matmul(row(b)));
    let next = state * row((-w.exp()).exp()) + recalled + column(v).matmul(row(k));
    [next, next.matmul(column(q)).squeeze(-1)]
};

/// With a constant decay, signs, and more work on its output.
const RETENTION: Step = |[q, k, v, skip, scale, _], state| {
    let next = 0.9 * state - of_head(scale) * column(k) * row(v);
    [next, (-column(q) * next).sum(-2).tanh() + skip * v]
};

/// Not quite the delta rule: it reads the state before the decay.
const EARLY_DELTA: Step = |[q, k, v, g, ..], state| {
    let error = row(v) - row(k).matmul(state);
    let next = state * column(g.sigmoid()) + column(k).matmul(error);
    [next, (next * column(q)).sum(-2)]
};

/// Gives whether it was taken for a matrix state.
fn check(
    rig: &Rig,
    step: Step,
    leading: &[usize],
    reverse: bool,
    lengths: Option<&Tensor>,
) -> Result<bool> {
    let sequences =
        [(); 6].map(|()| rig.random(F32, &[&[STEPS], leading, &[WIDTH]].concat(), -0.7..0.7));
    let first = rig.random(F32, &[leading, &[WIDTH; 2]].concat(), -1.0..1.0);
    let run = |fusion| -> Result<(Vec<Tensor>, bool)> {
        let mut outputs = Vec::new();
        let graph = Graph::build_with(&rig.device, &GraphOptions::default().fusion(fusion), |g| {
            let (sequences, first) =
                (sequences.each_ref().map(|own| g.input(own)), g.input(&first));
            let options = ScanOptions::default()
                .reverse(reverse)
                .lengths(lengths.map(|lengths| g.input(lengths)));
            let ([last], [y]) = g.scan_with(options, sequences, [first], |slices, [state]| {
                let [next, y] = step(slices, state);
                ([next], [y])
            });
            let of_all = sequences.iter().fold(last.cos().sum(..), |sum, own| sum + own.sum(..));
            let loss = y.sin().sum(..) + of_all;
            let gradients = sequences.into_iter().chain([first]).map(|input| loss.gradient(input));
            for value in [last, y].into_iter().chain(gradients) {
                outputs.push(rig.output(F32, &value.shape()));
                g.output(value, &outputs[outputs.len() - 1]);
            }
        })?;
        let is_taken = matches!(graph.loops(), [only] if only.kind == LoopKind::MatrixState);
        rig.run(|rec| graph.record(rec)).map(|()| (outputs, is_taken))
    };
    let ((want, _), (got, is_taken)) = (run(false)?, run(true)?);
    for (number, (got, want)) in got.iter().zip(&want).enumerate() {
        assert_close(&format!("result {number}"), got, &Array::read(want)?, OfLargest(1e-5));
    }
    Ok(is_taken)
}

#[test]
fn each_rule_is_found_however_its_products_are_written() {
    on_device(|rig| {
        let steps = [GLA, GATED_DELTA, RWKV_7, RETENTION, EARLY_DELTA];
        rig.cases(0..steps.len(), |number| {
            assert!(check(rig, steps[number], &[2, 3], false, None)?);
            Ok(())
        })
    });
}

#[test]
fn it_may_have_no_heads_run_in_reverse_and_have_lengths() {
    on_device(|rig| {
        let lengths = rig.input(I32, &Array::row(&[5.0, 2.0]));
        assert!(check(rig, RWKV_7, &[], true, None)?);
        assert!(check(rig, GATED_DELTA, &[2], true, Some(&lengths))?);
        Ok(())
    });
}

#[test]
fn steps_that_only_look_like_it_stay_loops() {
    let steps: [Step; 4] = [
        // The factor may be negative.
        |[q, k, v, g, ..], state| {
            let next = state * column(g) + column(k) * row(v);
            [next, (next * column(q)).sum(-2)]
        },
        // The factor has been cut to an integer.
        |[q, k, v, g, ..], state| {
            let next = state * column(g.exp().cast(I32)) + column(k) * row(v);
            [next, (next * column(q)).sum(-2)]
        },
        // The decay is along the axis that is not summed.
        |[q, k, v, g, ..], state| {
            let next = state * row(g.sigmoid()) + column(k) * row(v);
            [next, (next * column(q)).sum(-2)]
        },
        // The state before the step is read too.
        |[q, k, v, ..], state| {
            let next = state + column(k) * row(v);
            [next, (next * column(q)).sum(-2) * state.sum(-2)]
        },
    ];
    on_device(|rig| {
        rig.cases(0..steps.len(), |number| {
            assert!(!check(rig, steps[number], &[2], false, None)?);
            Ok(())
        })
    });
}
