//! Loops that get kernels of their own give the values and gradients of those that take a step at a time.
//! `catalogue` checks both against definitions in f64.

use vkseq::DType::F32;
use vkseq::graph::{GraphOptions, LoopKind, LoopPlan, ScanOptions, Value};
use vkseq::ops::{Precision, RecurrentPath};
use vkseq::{Graph, Result, Tensor};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::{
    Array, Rig, assert_close, device_options, is_on_cpu, on_device, on_device_with,
    with_small_bindings,
};

/// From a step's input, two states and the weights to the next states and an output.
type Cell =
    Box<dyn for<'g> Fn(Value<'g>, [Value<'g>; 2], Weights<'g>) -> ([Value<'g>; 2], Value<'g>)>;

#[derive(Clone, Copy)]
struct Weights<'g> {
    /// `[4 units, units]`
    matrix: Value<'g>,
    /// `[4 units]`
    bias: Value<'g>,
    /// `[units]`
    of_unit: Value<'g>,
}

impl<'g> Weights<'g> {
    fn sums<const N: usize>(self, h: Value<'g>) -> [Value<'g>; N] {
        let rows = N * h.size(-1);
        h.linear(self.matrix.slice(0, ..rows), Some(self.bias.slice(0, ..rows))).chunks(-1)
    }
}

fn lstm() -> Cell {
    Box::new(|x, [h, c], weights| {
        let [i, f, g, o] = (x + h.linear(weights.matrix, Some(weights.bias))).chunks(-1);
        let c = (f + weights.of_unit * c).sigmoid() * c + i.sigmoid() * g.tanh();
        let h = o.sigmoid() * c.tanh();
        ([h, c], h)
    })
}

/// It forgets where an input says so, before its product.
fn forgetting_gru() -> Cell {
    Box::new(|x, [h, unused], weights| {
        let [x_reset, x_keep, x_new, ends] = x.chunks(-1);
        let h = h.masked_fill(ends.slice(1, ..1).gt(0.5), 0.0);
        let [reset, keep, new] = weights.sums(h);
        let new = (x_new + (x_reset + reset).sigmoid() * new).tanh();
        let h = new + (x_keep + keep).sigmoid() * (h - new);
        ([h, unused], h * weights.of_unit)
    })
}

/// Heads that are crossed read one another's units, and so are one sweep.
fn with_heads(are_crossed: bool) -> Cell {
    Box::new(move |x, [h, c], weights| {
        let (rows, size) = (h.size(0), h.size(1) / 2);
        let matrices = weights.matrix.slice(1, ..size).reshape(&[2, size, 4 * size]);
        let products = h.reshape(&[rows, 2, size]).transpose(0, 1).matmul(matrices).transpose(0, 1);
        let sums =
            x.reshape(&[rows, 2, 4 * size]) + if are_crossed { products.flip(1) } else { products };
        let [i, f, g, o] = sums.chunks(2).map(|part| part.reshape(&[rows, 2 * size]));
        let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
        ([o.sigmoid() * c.sin(), c], c)
    })
}

fn with_a_product_for_each_state() -> Cell {
    Box::new(|x, [a, b], weights| {
        let ([from_a], [_, from_b]) = (weights.sums(a), weights.sums(b * a));
        ([(x.chunks::<4>(-1)[1] + from_a * from_b).tanh(), a], b)
    })
}

/// Its second product waits for a gate.
fn early_reset_gru() -> Cell {
    Box::new(|x, [h, unused], weights| {
        let ([x_reset, x_keep, x_new, _], [reset, keep]) = (x.chunks(-1), weights.sums(h));
        let [_, _, new] = weights.sums((x_reset + reset).sigmoid() * h);
        let h = h + (x_keep + keep).sigmoid() * ((x_new + new).tanh() - h);
        ([h, unused], h)
    })
}

fn normalised_lstm() -> Cell {
    Box::new(|x, [h, c], weights| {
        let sums = h.linear(weights.matrix, None).layer_norm(-1, 1e-5) * weights.bias;
        let [i, f, g, o] = (x + sums).chunks(-1);
        let c = f.sigmoid() * c + i.sigmoid() * g.tanh();
        let h = o.sigmoid() * ((c + 30.0).layer_norm(-1, 1e-1) + weights.of_unit).tanh();
        ([h, c], h)
    })
}

/// It starts with a norm, has a narrower product of a product, and ends with a sum across its units.
fn with_a_bottleneck() -> Cell {
    Box::new(|x, [a, b], weights| {
        let narrow = weights.matrix.slice(0, ..a.size(1) / 2 + 1);
        let wide = a.rms_norm(-1, 1e-3).linear(narrow, None).tanh().matmul(narrow);
        let next = wide + x.chunks::<4>(-1)[0];
        let total = (next * b).sin().sum(-1).unsqueeze(-1) / a.size(1) as f32;
        ([(next + total).sin(), b * 0.5 + total], total)
    })
}

fn with_six_gates() -> Cell {
    Box::new(|x, [a, b], weights| {
        let ([p, q, r, s], [t, u]) = (weights.sums(a), weights.sums(b));
        ([(p * q + r * u + x.chunks::<4>(-1)[3]).sin(), (s - t).tanh()], a * b)
    })
}

/// With no product, and a sum over its units.
fn selective() -> Cell {
    Box::new(|x, [h, total], weights| {
        let h = (x.slice(1, ..1) * weights.of_unit).exp() * 0.5 * h + x.chunks::<4>(-1)[2];
        ([h, total + h.sin()], (h * x.select(0, 0).chunks::<4>(-1)[3]).sum(-1))
    })
}

/// Of random formulas around products and norms, or with none.
fn random(rig: &Rig, has_product: bool) -> Cell {
    let draws =
        Vec::from_iter((0..rig.number(4..=10)).map(|_| [(); 3].map(|()| rig.number(0..=999))));
    let (before, output) = (rig.number(0..=2), rig.number(0..=999));
    Box::new(move |x, [a, b], weights| {
        let mut values = [&x.chunks::<4>(-1)[..], &[weights.of_unit, b, a]].concat();
        for (place, &[function, first, second]) in draws.iter().enumerate() {
            if has_product && place == before {
                values.extend(
                    weights
                        .sums::<2>(values[values.len() - 1] + a * before as f32)
                        .into_iter()
                        .take(1 + first % 2),
                );
            }
            let last = values[values.len() - 1];
            match first % 8 {
                _ if !has_product || place <= before => {}
                0 => values.push(last.layer_norm(-1, 0.1)),
                1 => values.push(weights.sums::<1>(last)[0]),
                2 => values.push(last - last.sin().mean(-1).unsqueeze(-1)),
                _ => {}
            }
            let (p, q) = (values[values.len() - 1], values[second % values.len()]);
            values.push(
                [
                    (p * q).sin(),
                    (p + q).tanh(),
                    p.sigmoid() - q,
                    p.maximum(q * 0.5),
                    p / (q * q + 1.0),
                    q.lt(0.0).if_else(p, p.cos()),
                ][function % 6],
            );
        }
        let last = values[values.len() - 1];
        (
            [last.tanh(), (b + values[values.len() - 2]).sin()],
            values[values.len() - 1 - output % draws.len()] + b,
        )
    })
}

/// Gives how its loops have run.
fn check(
    rig: &Rig,
    cell: &Cell,
    [steps, rows, units]: [usize; 3],
    options: GraphOptions,
    share: f64,
) -> Result<Vec<LoopPlan>> {
    let scale = 1.0 / (units as f64).sqrt();
    let shapes = [
        &[steps, rows, 4 * units][..],
        &[rows, units],
        &[rows, units],
        &[4 * units, units],
        &[4 * units],
        &[units],
    ];
    let inputs = Vec::from_iter(shapes.into_iter().enumerate().map(|(place, shape)| {
        rig.random(F32, shape, if place == 3 { -scale..scale } else { -1.0..1.0 }).tensor
    }));
    let run = |options: GraphOptions| -> Result<(Vec<Tensor>, Vec<LoopPlan>)> {
        let mut outputs = Vec::new();
        let graph = Graph::build_with(&rig.device, &options, |g| {
            let all @ [x, a, b, matrix, bias, of_unit] =
                std::array::from_fn(|place| g.input(&inputs[place]));
            let ([a, b], [y]) = g.scan_many([x], [a, b], |[x], states| {
                let (next, y) = cell(x, states, Weights { matrix, bias, of_unit });
                (next, [y])
            });
            let loss = y.sin().sum(..) + (a * b).sum(..);
            for value in [a, b, y].into_iter().chain(all.map(|input| loss.gradient(input))) {
                outputs.push(rig.output(F32, &value.shape()));
                g.output(value, &outputs[outputs.len() - 1]);
            }
        })?;
        rig.run(|rec| graph.record(rec)).map(|()| (outputs, graph.loops().to_vec()))
    };
    let ((want, _), (got, loops)) = (run(GraphOptions::default().fusion(false))?, run(options)?);
    for (number, (got, want)) in got.iter().zip(&want).enumerate() {
        assert_close(&format!("result {number}"), got, &Array::read(want)?, OfLargest(share));
    }
    Ok(loops)
}

#[track_caller]
fn assert_all_run(loops: &[LoopPlan], is_right: impl Fn(LoopKind) -> bool) {
    assert!(loops.len() == 2 && loops.iter().all(|plan| is_right(plan.kind)), "{loops:#?}");
}

#[test]
fn cells_run_on_each_path_forward_and_backward() {
    check_on_each_path(|| {
        [lstm(), forgetting_gru(), with_heads(false), with_a_product_for_each_state()]
    });
}

#[test]
fn cells_of_several_stages_run_on_each_path() {
    check_on_each_path(|| {
        [early_reset_gru(), normalised_lstm(), with_a_bottleneck(), with_six_gates()]
    });
}

fn check_on_each_path(cells: fn() -> [Cell; 4]) {
    let paths = [RecurrentPath::Stepwise, RecurrentPath::OneWorkgroup, RecurrentPath::Resident];
    on_device_with(&device_options().resident_in_turn(is_on_cpu()), |rig| {
        let cells = cells();
        rig.cases(
            paths.into_iter().flat_map(|path| (0..cells.len()).map(move |cell| (path, cell))),
            |(path, cell)| {
                let sizes = [rig.number(2..=5), rig.number(1..=3), 2 * rig.number(2..=11)];
                let loops =
                    check(rig, &cells[cell], sizes, GraphOptions::default().path(path), 3e-5)?;
                assert_all_run(&loops, |kind| kind == LoopKind::Cell(path));
                Ok(())
            },
        )
    });
}

#[test]
fn a_cell_is_rescued_multiplies_in_f16_and_takes_large_steps() {
    on_device(|rig| {
        let options = GraphOptions::default();
        let cases = [
            ([4, 2, 40], options.path(RecurrentPath::Resident), 3e-5),
            ([4, 17, 24], options.precision(Precision::F16), 1e-2),
            ([2, 300, 128], options.path(RecurrentPath::Stepwise), 3e-5),
        ];
        let cases = cases.into_iter().flat_map(|case| [(case, false), (case, true)]);
        rig.cases(cases, |((sizes, options, share), has_norms)| {
            let cell = if has_norms { normalised_lstm() } else { forgetting_gru() };
            assert_all_run(&check(rig, &cell, sizes, options, share)?, |kind| {
                matches!(kind, LoopKind::Cell(_))
            });
            Ok(())
        })
    });
}

#[test]
fn crossed_heads_are_not_run_apart() {
    on_device(|rig| {
        let loops = check(rig, &with_heads(true), [4, 3, 8], GraphOptions::default(), 3e-5)?;
        assert!(matches!(loops[0].kind, LoopKind::Cell(_)), "{loops:#?}");
        Ok(())
    });
}

#[test]
fn long_sequences_are_taken_in_chunks() {
    with_small_bindings(|rig| {
        rig.cases([true, false], |has_product| {
            let cell = if has_product { forgetting_gru() } else { selective() };
            assert_all_run(
                &check(rig, &cell, [70, 16, 64], GraphOptions::default(), 3e-5)?,
                |kind| kind != LoopKind::General,
            );
            Ok(())
        })
    });
}

#[test]
fn a_step_with_no_product_runs_in_one_kernel() {
    on_device(|rig| {
        rig.cases([[1, 1, 1], [7, 3, 5], [4, 2, 16], [3, 2, 130]], |sizes| {
            assert_all_run(
                &check(rig, &selective(), sizes, GraphOptions::default(), 3e-5)?,
                |kind| kind == LoopKind::Scan,
            );
            Ok(())
        })
    });
}

/// Two states that turn into one another, as a complex one does.
#[test]
fn a_long_linear_scan_runs_in_parallel_along_time() {
    let rotation: Cell = Box::new(|x, [a, b], weights| {
        let [to_a, to_b, rate, _] = x.chunks(-1);
        let [cos, sin] = [weights.of_unit.cos(), weights.of_unit.sin()]
            .map(|part| part * (rate + 6.0).sigmoid());
        let next = [cos * a - sin * b + to_a, sin * a + cos * b + to_b];
        (next, (next[0] * 0.1).sum(-1))
    });
    on_device(|rig| {
        let loops = check(rig, &rotation, [1031, 2, 3], GraphOptions::default(), 1e-4)?;
        assert!(loops[0].reason.contains("side by side"), "{loops:#?}");
        assert!(loops[1].kind == LoopKind::Scan, "{loops:#?}");
        Ok(())
    });
}

/// Mamba's scan, whose state is far larger than what a step reads and writes.
#[test]
fn training_keeps_a_large_state_only_for_each_chunk() {
    let [steps, channels, size] = [139, 1024, 128];
    on_device(|rig| {
        let shapes = [&[steps, channels, 1][..], &[steps, size], &[channels, size]];
        let inputs = shapes.map(|shape| rig.random(F32, shape, 0.0..1.0).tensor);
        let run = |options: GraphOptions, reverse| {
            let outputs = shapes.map(|shape| rig.output(F32, shape));
            let graph = Graph::build_with(&rig.device, &options, |g| {
                let all @ [x, b, rates] = inputs.each_ref().map(|input| g.input(input));
                let (options, first) =
                    (ScanOptions::default().reverse(reverse), g.full(&[channels, size], 0.0));
                let (_, [y]) = g.scan_with(options, [x, b], [first], |[x, b], [h]| {
                    let h = rates * h + x * b;
                    ([h], [(h * b).mean(-1)])
                });
                let loss = (y * 0.1).sin().sum(..);
                all.iter()
                    .zip(&outputs)
                    .for_each(|(&input, output)| g.output(loss.gradient(input), output));
            })?;
            rig.run(|rec| graph.record(rec)).map(|()| (outputs, graph.footprint().working_bytes))
        };
        let reverse = rig.number(0..=1) == 1;
        let ((want, _), (got, bytes)) = (
            run(GraphOptions::default().fusion(false), reverse)?,
            run(GraphOptions::default(), reverse)?,
        );
        for (got, want) in got.iter().zip(&want) {
            assert_close("gradient", got, &Array::read(want)?, OfLargest(1e-4));
        }
        assert!(bytes < size_of::<f32>() * steps * channels * size, "{bytes}");
        Ok(())
    });
}

#[test]
fn random_cells() {
    on_device(|rig| {
        let mut fused = 0;
        let count = std::env::var("VKSEQ_TEST_GRAPHS").map_or(8, |count| count.parse().unwrap());
        rig.cases(0..count, |case| {
            let sizes = [rig.number(1..=5), rig.number(1..=3), rig.number(1..=9)];
            let loops =
                check(rig, &random(rig, case % 4 > 0), sizes, GraphOptions::default(), 1e-4)?;
            println!("{loops:?}");
            fused += usize::from(loops.iter().all(|plan| plan.kind != LoopKind::General));
            Ok(())
        })?;
        assert!(4 * fused >= 3 * count, "{fused} of {count}");
        Ok(())
    });
}

#[test]
fn the_plan_names_the_node_that_keeps_a_loop_out_of_the_kernels() {
    let cells: [(&str, Cell); 2] = [
        (
            "is no formula",
            Box::new(|_, [a, b], weights| ([weights.sums::<1>(a)[0].softmax(-1), b], a)),
        ),
        (
            "has no matrix that stays the same",
            Box::new(|_, [a, b], _| {
                ([a.linear(a.slice(0, ..1).broadcast(&[4, 4]), None).sin(), b], a)
            }),
        ),
    ];
    on_device(|rig| {
        for (words, cell) in &cells {
            let loops = check(rig, cell, [3, 2, 4], GraphOptions::default(), 3e-5)?;
            let LoopPlan { kind, reason, .. } = &loops[0];
            assert!(
                *kind == LoopKind::General
                    && reason.contains(words)
                    && reason.contains("cells.rs:"),
                "{reason}"
            );
        }
        Ok(())
    });
}
