//! Recurrences with a matrix for a state, as an operation and in a graph.

use vkseq::DType::{F16, F32, I32, U8};
use vkseq::graph::MatrixOptions;
use vkseq::ops::{self, Gradient, MatrixGradients, MatrixRecurrence, Precision};
use vkseq::{Error, FastPath, Graph, Result, Tensor};
use vkseq_tests::Tolerance::{self, Exact, OfTerms};
use vkseq_tests::reference::{self, Traced, gradients};
use vkseq_tests::{
    Array, Known, Rig, assert_close, assert_refused, device_options, large_gpu, on_device,
    on_device_with, with_and_without, with_small_bindings,
};

const TOLERANCE: Tolerance = OfTerms(1e-5, 1.0);
const IN_F16: Tolerance = OfTerms(3e-3, 1.0);
const NAMES: [&str; 8] = ["q", "k", "v", "decay", "beta", "a", "b", "first"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Plain,
    Delta,
    LowRank,
}

const RULES: [Rule; 3] = [Rule::Plain, Rule::Delta, Rule::LowRank];

struct Case {
    /// In the order of the names.
    floats: [Option<Known>; 8],
    lengths: Option<Known>,
    resets: Option<Known>,
    state_shape: [usize; 4],
    precision: Precision,
}

impl Case {
    /// The decay has so many axes, or none. The other options are random.
    fn new(
        rig: &Rig,
        [batch, steps, heads, key, value]: [usize; 5],
        rule: Rule,
        decay_axes: usize,
    ) -> Self {
        // Keys of about unit length keep every rule stable.
        let bound = 1.0 / (key.max(1) as f64).sqrt();
        let random = |shape: &[usize], range| rig.random(rig.float_type(), shape, range);
        let keys = |heads| random(&[batch, steps, heads, key], -bound..bound);
        let (of_keys, state_shape) = ([batch, steps, heads, key], [batch, heads, key, value]);
        let shared = || rig.pick(&[1, heads, heads / (2 - heads % 2)]);
        let floats = [
            Some(keys(shared())),
            Some(keys(shared())),
            Some(random(&[batch, steps, heads, value], -1.0..1.0)),
            (decay_axes > 0).then(|| random(&of_keys[..decay_axes], -0.3..0.0)),
            (rule == Rule::Delta).then(|| random(&of_keys[..3], 0.0..1.0)),
            (rule == Rule::LowRank).then(|| random(&of_keys, -bound / 2.0..bound / 2.0)),
            (rule == Rule::LowRank).then(|| keys(heads)),
            rig.coin().then(|| random(&state_shape, -1.0..1.0)),
        ];
        let lengths = Array::from_fn(&[batch], |_| rig.number(0..=steps) as f64);
        let resets = Array::from_fn(&[batch, steps], |_| f64::from(rig.number(0..=12) == 0));
        let lengths = rig.coin().then(|| rig.input(rig.integer_type(), &lengths));
        let resets = rig.coin().then(|| rig.input(U8, &resets));
        Self { floats, lengths, resets, state_shape, precision: Precision::OfInputs }
    }

    /// Long enough sequences then take the chunked form.
    fn in_f16(self) -> Self {
        Self { precision: Precision::F16, ..self }
    }

    fn tolerance(&self) -> Tolerance {
        let are_halves = self.qkv().iter().all(|input| input.dtype() == F16);
        if are_halves || self.precision == Precision::F16 { IN_F16 } else { TOLERANCE }
    }

    fn qkv(&self) -> [&Tensor; 3] {
        [0, 1, 2].map(|place| self.floats[place].as_deref().expect("it is always there"))
    }

    fn options(&self) -> MatrixRecurrence<'_> {
        let [.., decay, beta, a, b, first] = self.floats.each_ref().map(Option::as_deref);
        let options = MatrixRecurrence::default().decay(decay).beta(beta).a(a).b(b).first(first);
        options
            .lengths(self.lengths.as_deref())
            .resets(self.resets.as_deref())
            .precision(self.precision)
    }

    /// With the inputs that its gradients are of.
    fn expected(&self) -> ([Traced; 3], [Option<Traced>; 8]) {
        let inputs = self.floats.each_ref().map(|input| Some(input.as_ref()?.host.traced()));
        let [q, k, v, decay, beta, a, b, first] = inputs.clone();
        let [q, k, v] = [q, k, v].map(|input| input.expect("it is always there"));
        let [lengths, resets] =
            [&self.lengths, &self.resets].map(|input| Some(input.as_ref()?.host.clone()));
        (
            reference::MatrixRecurrence { q, k, v, decay, beta, a, b, first, lengths, resets }
                .results(),
            inputs,
        )
    }

    fn check(&self, rig: &Rig) -> Result<()> {
        let ([q, k, v], ([want_y, want_last, want_states], inputs)) = (self.qkv(), self.expected());
        let (y, last) =
            (rig.output(rig.float_type(), v.shape()), rig.output(F32, &self.state_shape));
        let states = (self.precision != Precision::F16 && rig.coin())
            .then(|| rig.output(F32, &want_states.shape));
        let d_y = rig.random(rig.float_type(), v.shape(), -1.0..1.0);
        let d_last = rig.coin().then(|| rig.random(F32, &self.state_shape, -1.0..1.0));
        let slots = self.floats.each_ref().map(|input| Some(rig.gradient(input.as_ref()?.shape())));
        rig.run(|rec| {
            ops::matrix_recurrence(
                rec,
                q,
                k,
                v,
                &y,
                &self.options().last(&last).states(states.as_ref()),
            )?;
            let [q, k, v, decay, beta, a, b, first] = slots
                .each_ref()
                .map(|slot| slot.as_ref().map_or(Gradient::Skip, |slot| slot.argument()));
            let wanted = MatrixGradients::default()
                .q(q)
                .k(k)
                .v(v)
                .decay(decay)
                .beta(beta)
                .a(a)
                .b(b)
                .first(first);
            ops::matrix_recurrence_backward(
                rec,
                self.qkv(),
                &d_y,
                d_last.as_deref(),
                &wanted,
                &self.options(),
            )
        })?;
        let tolerance = self.tolerance();
        assert_close("y", &y, &want_y.plain(), tolerance);
        assert_close("last", &last, &want_last.plain(), tolerance);
        states.inspect(|states| assert_close("states", states, &want_states.plain(), tolerance));
        let of_last = d_last.iter().map(|d_last| (&want_last, &d_last.host));
        let all = gradients(of_last.chain([(&want_y, &d_y.host)]));
        for (name, (slot, input)) in NAMES.iter().zip(slots.iter().zip(&inputs)) {
            if let (Some(slot), Some(input)) = (slot, input) {
                slot.assert_close(&format!("d_{name}"), &all.of(input), tolerance);
            }
        }
        Ok(())
    }
}

#[test]
fn every_rule_takes_every_decay() {
    on_device(|rig| {
        let variants = RULES.into_iter().flat_map(|rule| [0, 3, 4].map(|axes| (rule, axes)));
        rig.cases(variants, |(rule, decay_axes)| {
            let (steps, key) = (rig.pick(&[1, 9, 37]), rig.pick(&[3, 8, 18]));
            Case::new(
                rig,
                [2, steps, rig.pick(&[1, 3, 4]), key, rig.number(1..=20)],
                rule,
                decay_axes,
            )
            .check(rig)
        })
    });
}

#[test]
fn a_lone_step_of_dense_quads_takes_every_rule_and_decay() {
    on_device(|rig| {
        let variants = RULES.into_iter().flat_map(|rule| [0, 3, 4].map(|axes| (rule, axes)));
        rig.cases(variants, |(rule, decay_axes)| {
            let sizes = [7, 1, 2, rig.pick(&[4, 20, 136]), rig.pick(&[4, 44])];
            let mut case = Case::new(rig, sizes, rule, decay_axes);
            case.resets = Some(rig.input(U8, &Array::from_fn(&[7, 1], |at| (at[0] % 2) as f64)));
            // The rig's own tensors have any offsets.
            for input in case.floats.iter_mut().flatten() {
                let dense = Tensor::empty(&rig.device, input.dtype(), input.shape())?;
                rig.run(|rec| ops::copy(rec, input, &dense))?;
                input.tensor = dense;
            }
            let ([q, k, v], ([want_y, want_last, _], _)) = (case.qkv(), case.expected());
            let y = Tensor::empty(&rig.device, rig.float_type(), v.shape())?;
            let last = Tensor::empty(&rig.device, F32, &case.state_shape)?;
            rig.run(|rec| ops::matrix_recurrence(rec, q, k, v, &y, &case.options().last(&last)))?;
            assert_close("y", &y, &want_y.plain(), TOLERANCE);
            assert_close("last", &last, &want_last.plain(), TOLERANCE);
            Ok(())
        })
    });
}

#[test]
fn the_chunked_form_takes_every_rule_and_decay() {
    on_device(|rig| {
        let variants = RULES.into_iter().flat_map(|rule| [0, 3, 4].map(|axes| (rule, axes)));
        rig.cases(variants, |(rule, decay_axes)| {
            let (steps, key) = (rig.pick(&[32, 45, 70]), rig.pick(&[3, 8, 20]));
            let sizes = [2, steps, rig.pick(&[1, 2, 3]), key, rig.pick(&[5, 8, 20])];
            Case::new(rig, sizes, rule, decay_axes).in_f16().check(rig)
        })
    });
}

#[test]
fn the_chunked_form_takes_wide_heads_and_long_sequences() {
    // With one core, each workgroup takes as many columns as it can.
    let mut gpu = large_gpu();
    gpu.cores = Some(1);
    on_device_with(&device_options().plan_like(gpu), |rig| {
        let sizes = [
            (Rule::Delta, [1, 35, 1, 200, 9]),
            (Rule::Delta, [1, 35, 2, 24, 72]),
            (Rule::Plain, [2, 33, 1, 70, 36]),
        ];
        rig.cases(sizes, |(rule, sizes)| Case::new(rig, sizes, rule, 3).in_f16().check(rig))
    });
    with_small_bindings(|rig| {
        Case::new(rig, [3, 700, 2, 4, 1], Rule::LowRank, 4).in_f16().check(rig)
    });
}

#[test]
fn the_widest_heads_are_right_with_subgroups_and_without() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases(
            [(Rule::Delta, [256, 9]), (Rule::LowRank, [100, 3]), (Rule::Plain, [2, 256])],
            |(rule, [key, value])| Case::new(rig, [1, 10, 1, key, value], rule, 4).check(rig),
        )
    });
}

#[test]
fn long_sequences_pass_from_block_to_block() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        rig.cases(RULES, |rule| Case::new(rig, [2, 300, 2, 4, 3], rule, 3).check(rig))
    });
    with_small_bindings(|rig| {
        rig.cases([[3, 700, 6, 4, 1], [70, 5, 1, 32, 32]], |sizes| {
            Case::new(rig, sizes, Rule::Delta, 3).check(rig)
        })
    });
}

#[test]
fn an_empty_axis_keeps_the_state() {
    on_device(|rig| {
        let sizes =
            [[2, 0, 2, 3, 4], [2, 0, 1, 2, 2], [0, 3, 2, 3, 4], [2, 3, 2, 0, 4], [2, 3, 2, 3, 0]];
        rig.cases(sizes, |sizes| Case::new(rig, sizes, Rule::Delta, 3).check(rig))
    });
}

#[test]
fn any_decay_stays_finite_and_padding_is_never_read() {
    on_device(|rig| {
        let precisions = [Precision::OfInputs, Precision::F16];
        rig.cases(
            precisions.into_iter().flat_map(|one| RULES.map(|rule| (rule, one))),
            |(rule, precision)| {
                let mut case = Case { precision, ..Case::new(rig, [2, 41, 1, 4, 4], rule, 4) };
                let strong = Array::from_fn(&[2, 41, 1, 4], |_| {
                    rig.pick(&[0.0, -1.0, -200.0, f64::NEG_INFINITY])
                });
                case.floats[3] = Some(rig.input(F32, &strong));
                case.lengths = Some(rig.input(I32, &Array::row(&[41.0, 10.0])));
                for input in case.floats[..7].iter_mut().flatten() {
                    let padded = |at: &[usize]| {
                        if at[0] == 1 && at[1] >= 10 { f64::NAN } else { input.host[at] }
                    };
                    *input = rig.input(F32, &Array::from_fn(input.shape(), padded));
                }
                case.check(rig)
            },
        )
    });
}

#[test]
fn chunks_of_any_lengths_stream_through_one_state_in_place() {
    on_device(|rig| {
        rig.cases([Precision::OfInputs, Precision::F16], |precision| {
            let mut case = Case { precision, ..Case::new(rig, [1, 90, 2, 8, 6], Rule::Delta, 3) };
            (case.floats[7], case.lengths, case.resets) = (None, None, None);
            let (y, state) = (
                rig.output(F32, &[1, 90, 2, 6]),
                Tensor::zeros(&rig.device, F32, &case.state_shape)?,
            );
            for steps in [0..1, 1..1, 1..38, 38..45, 45..90] {
                let [q, k, v, decay, beta] = [0, 1, 2, 3, 4].map(|place| {
                    case.floats[place].as_ref().expect("it has one").slice(1, steps.clone())
                });
                let (q, k, v, decay, beta) = (q?, k?, v?, decay?, beta?);
                let options = case.options().decay(&decay).beta(&beta).first(&state).last(&state);
                rig.run(|rec| {
                    ops::matrix_recurrence(rec, &q, &k, &v, &y.slice(1, steps.clone())?, &options)
                })?;
            }
            let ([want_y, want_last, _], _) = case.expected();
            assert_close("y", &y, &want_y.plain(), case.tolerance());
            assert_close("state", &state, &want_last.plain(), case.tolerance());
            Ok(())
        })
    });
}

#[test]
fn slices_of_one_projection_are_read_where_they_lie() {
    on_device(|rig| {
        let cases =
            [(Precision::OfInputs, 1, 0), (Precision::OfInputs, 9, 3), (Precision::F16, 33, 4)];
        rig.cases(cases, |(precision, steps, padding)| {
            let mut case =
                Case { precision, ..Case::new(rig, [2, steps, 2, 4, 8], Rule::Delta, 3) };
            // The rig's own tensors have any strides, and a projection is dense.
            let projection = Tensor::empty(&rig.device, F32, &[2, steps, 32 + padding])?;
            rig.run(|rec| ops::fill(rec, &projection, f32::NAN))?;
            let mut end = 0;
            for input in case.floats[..3].iter_mut().flatten() {
                let width = input.len() / (2 * steps);
                let part = projection.slice(2, end..end + width)?.reshape(input.shape())?;
                rig.run(|rec| ops::copy(rec, input, &part))?;
                (input.tensor, end) = (part, end + width);
            }
            case.check(rig)?;

            let dense = |like: &Tensor| Tensor::empty(&rig.device, F32, like.shape());
            let scratch = |[q, k, v]: [&Tensor; 3]| {
                let (y, mut rec) = (dense(v)?, rig.device.record());
                ops::matrix_recurrence(&mut rec, q, k, v, &y, &MatrixRecurrence::default())?;
                Ok::<_, Error>(rec.scratch_bytes())
            };
            let [q, k, v] = case.qkv();
            assert_eq!(scratch([q, k, v])?, scratch([&dense(q)?, &dense(k)?, &dense(v)?])?);
            Ok(())
        })
    });
}

#[test]
fn a_graph_derives_all_its_gradients() {
    on_device(|rig| {
        rig.cases(RULES, |rule| {
            let case = Case::new(rig, [2, 9, 2, 8, 3], rule, 4);
            let ([want_y, want_last, _], inputs) = case.expected();
            let [d_y, d_last] =
                [&want_y, &want_last].map(|want| rig.random(F32, &want.shape, -1.0..1.0));
            let got =
                case.floats.each_ref().map(|input| Some(rig.output(F32, input.as_ref()?.shape())));
            let graph = Graph::build(&rig.device, |g| {
                let values = case.floats.each_ref().map(|input| Some(g.input(input.as_deref()?)));
                let ([q, k, v], [.., decay, beta, a, b, first]) =
                    (case.qkv().map(|input| g.input(input)), values);
                let [lengths, resets] =
                    [&case.lengths, &case.resets].map(|input| Some(g.input(input.as_deref()?)));
                let options =
                    MatrixOptions::default().decay(decay).beta(beta).a(a).b(b).first(first);
                let (y, last) = q.matrix_recurrence(k, v, options.lengths(lengths).resets(resets));
                let of_last = (last * &d_last.tensor).sum(..);
                let loss =
                    if rule == Rule::Plain { of_last } else { of_last + (y * &d_y.tensor).sum(..) };
                for (&value, got) in values.iter().flatten().zip(got.iter().flatten()) {
                    g.output(loss.gradient(value), got);
                }
            })?;
            rig.run(|rec| graph.record(rec))?;
            let of_y = (rule != Rule::Plain).then_some((&want_y, &d_y.host));
            let all = gradients(of_y.into_iter().chain([(&want_last, &d_last.host)]));
            for (got, input) in got.iter().flatten().zip(inputs.iter().flatten()) {
                assert_close("a gradient", got, &all.of(input), TOLERANCE);
            }
            Ok(())
        })
    });
}

/// The states of all steps would be more than a tensor can hold.
#[test]
fn inference_takes_no_memory_for_its_length() {
    on_device(|rig| {
        let [x, y] = [(); 2].map(|()| Tensor::empty(&rig.device, F32, &[1, 70_000, 1, 256]));
        let (x, y, mut rec) = (x?, y?, rig.device.record());
        let graph = Graph::build(&rig.device, |g| {
            let x = g.input(&x);
            g.output(x.matrix_recurrence(x, x, MatrixOptions::default()).0, &y);
        })?;
        graph.record(&mut rec)?;
        assert!(rec.scratch_bytes() < 2 * 4 * 256 * 256, "{} bytes", rec.scratch_bytes());
        Ok(())
    });
}

#[test]
fn the_chunked_form_takes_memory_for_two_blocks_at_any_length() {
    on_device(|rig| {
        let scratch = |steps| {
            let [x, y] = [(); 2].map(|()| Tensor::empty(&rig.device, F16, &[1, steps, 1, 64]));
            let (x, y, mut rec) = (x?, y?, rig.device.record());
            ops::matrix_recurrence(&mut rec, &x, &x, &x, &y, &MatrixRecurrence::default())?;
            Ok::<_, Error>(rec.scratch_bytes())
        };
        let (long, longer) = (scratch(100_000)?, scratch(300_000)?);
        assert_eq!(long, longer);
        let has_operands = long > 2 * 4 * 64 * 64;
        assert_eq!(has_operands, rig.device.capabilities().has(FastPath::CooperativeMatrix));
        Ok(())
    });
}

#[test]
fn a_bad_length_is_a_fault_and_gives_zeros() {
    on_device(|rig| {
        let (x, y) = (rig.random(F32, &[1, 3, 1, 2], 0.5..1.0), rig.output(F32, &[1, 3, 1, 2]));
        for length in [-1.0, 4.0] {
            let lengths = rig.input(I32, &Array::row(&[length]));
            let options = MatrixRecurrence::default().lengths(&*lengths);
            let outcome = rig.run(|rec| ops::matrix_recurrence(rec, &x, &x, &x, &y, &options));
            assert!(matches!(outcome, Err(Error::Fault { .. })), "{outcome:?}");
            assert_close("y", &y, &Array::full(y.shape(), 0.0), Exact);
        }
        Ok(())
    });
}

#[test]
fn shapes_and_options_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let zeros = |shape: &[usize]| Tensor::zeros(&rig.device, F32, shape);
        let (x, y, gate) = (zeros(&[1, 3, 4, 2])?, zeros(&[1, 3, 4, 2])?, zeros(&[1, 3, 4])?);
        let (plain, floats) = (MatrixRecurrence::default(), zeros(&[1, 3])?);
        let run = |k: &Tensor, options| {
            ops::matrix_recurrence(&mut rig.device.record(), k, k, &x, &y, &options)
        };
        assert_refused(run(&zeros(&[1, 3, 3, 2])?, plain), &["`q`", "a divisor of 4"]);
        assert_refused(run(&zeros(&[1, 3, 4, 257])?, plain), &["width", "256"]);
        assert_refused(run(&x, plain.beta(&x)), &["`beta`", "[1, 3, 4]"]);
        assert_refused(run(&x, plain.a(&x)), &["`a`", "without `b`"]);
        assert_refused(run(&x, plain.a(&x).b(&x).beta(&gate)), &["`beta`", "one rule"]);
        assert_refused(run(&x, plain.first(&x)), &["`first`", "[1, 4, 2, 2]"]);
        assert_refused(run(&x, plain.resets(&floats)), &["`resets`", "u8"]);
        Ok(())
    });
}
