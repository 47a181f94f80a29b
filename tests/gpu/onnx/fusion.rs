//! Formulas share the kernels beside them, and buffers take the type and the order that their readers want.

use vkseq::ops::Precision;
use vkseq::{DType, Result, Tensor};
use vkseq_onnx::Options;
use vkseq_tests::Tolerance::{OfLargest, OfTerms};
use vkseq_tests::onnx::{Graph, integer, integers};
use vkseq_tests::{Known, Rig, assert_close, device_options, large_gpu, on_device, on_device_with};

use super::checked::expected;
use super::patterns::{fused_dispatches, linear};
use super::{prepare, random_inputs, run_frame};

fn with_x(shape: &[usize]) -> Graph {
    let mut graph = Graph::default();
    graph.input("x", shape);
    graph
}

/// Weights that keep the size of what passes through them.
fn weights(rig: &Rig, graph: &mut Graph, shape: &[usize], terms: usize) -> String {
    let bound = (3.0 / terms as f64).sqrt();
    graph.weight(&rig.uniform(shape, -bound..bound))
}

/// With as many channels out as in, and the same length.
fn convolution(
    rig: &Rig,
    graph: &mut Graph,
    x: &str,
    [channels, groups, taps]: [usize; 3],
) -> String {
    let weight =
        weights(rig, graph, &[channels, channels / groups, taps], channels / groups * taps);
    let bias = weights(rig, graph, &[channels], 4);
    let attributes = [integer("group", groups as i64), integers("pads", &[taps as i64 / 2; 2])];
    graph.node("Conv", &[x, &weight, &bias], &attributes)
}

fn norm(rig: &Rig, graph: &mut Graph, x: &str, width: usize) -> String {
    let [scale, shift] = [(); 2].map(|()| graph.weight(&rig.uniform(&[width], 0.5..1.0)));
    graph.node("LayerNormalization", &[x, &scale, &shift], &[])
}

fn turned(graph: &mut Graph, x: &str) -> String {
    graph.node("Transpose", &[x], &[integers("perm", &[0, 2, 1])])
}

#[test]
fn formulas_with_several_results_end_the_kernel_before_them() {
    let kernels = ["linear", "product", "convolution", "depthwise", "norm"];
    on_device(|rig| {
        let cases = kernels.into_iter().flat_map(|kernel| [(kernel, 3), (kernel, 20)]);
        rig.cases(cases, |(kernel, rows)| {
            let mut graph = with_x(&[1, rows, 12]);
            graph.input("gate", &[12]);
            let sums = match kernel {
                "linear" => linear(rig, &mut graph, "x", [12, 12]),
                "product" => {
                    graph.input("other", &[1, 12, 12]);
                    graph.formula("MatMul x other", &[])
                }
                "convolution" => convolution(rig, &mut graph, "x", [rows, 1, 3]),
                "depthwise" => convolution(rig, &mut graph, "x", [rows, rows, 3]),
                _ => norm(rig, &mut graph, "x", 12),
            };
            let gated = graph.formula("Mul Tanh $0 Sigmoid gate", &[&sums]);
            let residual = graph.formula("Add x Mul 0.5 $0", &[&gated]);
            let residual = turned(&mut graph, &residual);
            graph.output("gated", &gated);
            graph.output("residual", &residual);
            assert_eq!(fused_dispatches(rig, &graph)?, 1);
            Ok(())
        })
    });
}

#[test]
fn formulas_that_need_more_bindings_than_a_kernel_has_go_on_in_another() {
    on_device(|rig| {
        rig.cases([(12, 1), (1, 6)], |(inputs, outputs)| {
            let mut graph = with_x(&[9, 8]);
            let mut y = linear(rig, &mut graph, "x", [8, 8]);
            for number in 0..inputs {
                let other = graph.input(&format!("x{number}"), &[9, 8]);
                y = graph.formula("Add Mul 0.5 $0 $1", &[&y, &other]);
            }
            for number in 0..outputs {
                y = graph.formula("Sin $0", &[&y]);
                graph.output(&format!("y{number}"), &y);
            }
            assert!((2..=3).contains(&fused_dispatches(rig, &graph)?));
            Ok(())
        })
    });
}

#[test]
fn a_sum_takes_the_formulas_before_it_and_after_it() {
    on_device(|rig| {
        rig.cases(0..3, |axis| {
            let mut graph = with_x(&[3, 10, 16]);
            graph.input("scale", &[10, 1]);
            let state = graph.formula("Add Mul Exp scale x 0.25", &[]);
            let terms = graph.formula("Mul $0 x", &[&state]);
            let sum = graph.node("ReduceMean", &[&terms], &[integers("axes", &[axis])]);
            let y = graph.formula("Tanh Sub $0 1", &[&sum]);
            graph.output("state", &state);
            graph.output("y", &y);
            assert_eq!(fused_dispatches(rig, &graph)?, 1);
            Ok(())
        })
    });
}

#[test]
fn layers_of_one_input_are_one_product() {
    on_device(|rig| {
        let mut graph = with_x(&[10, 12]);
        for (name, width) in [("q", 16), ("k", 8), ("v", 24)] {
            let sums = linear(rig, &mut graph, "x", [12, width]);
            let y = graph.node("Softmax", &[&sums], &[]);
            graph.output(name, &y);
        }
        let apart = prepare(rig, &graph, &Options::default().fusion(false)).costs().dispatches;
        assert!(fused_dispatches(rig, &graph)? + 2 <= apart);
        Ok(())
    });
}

/// As in a step of Mamba: one half of a layer goes through a short convolution with its past, and the other half is a gate.
#[test]
fn a_layer_is_cut_where_its_halves_have_formulas_of_their_own() {
    on_device(|rig| {
        let mut graph = with_x(&[1, 1, 8]);
        graph.input("past", &[1, 16, 3]);
        let both = linear(rig, &mut graph, "x", [8, 32]);
        let [newest, gate] = graph.node_of("Split", &[&both], &[integer("axis", 2)]);
        let newest = turned(&mut graph, &newest);
        let seen = graph.node("Concat", &["past", &newest], &[integer("axis", 2)]);
        let filters = weights(rig, &mut graph, &[16, 1, 4], 4);
        let filtered = graph.node("Conv", &[&seen, &filters], &[integer("group", 16)]);
        let filtered = turned(&mut graph, &filtered);
        let active = graph.formula("Mul $0 Sigmoid $0", &[&filtered]);
        let mixed = linear(rig, &mut graph, &active, [16, 16]);
        let y = graph.formula("Mul $0 Sigmoid $1", &[&mixed, &gate]);
        graph.output("y", &y);
        assert_eq!(fused_dispatches(rig, &graph)?, 3);
        Ok(())
    });
}

const WIDTH: usize = 32;

/// A block of a transformer, a conformer or a vocoder, from `[1, steps, WIDTH]` to the same.
fn block(rig: &Rig, graph: &mut Graph, x: &str) -> String {
    let layer = |graph: &mut Graph, x: &str, sizes: [usize; 2]| {
        let weight = weights(rig, graph, &sizes, sizes[0]);
        graph.formula("MatMul $0 $1", &[x, &weight])
    };
    let change = match rig.number(0..=3) {
        0 => {
            let normal = norm(rig, graph, x, WIDTH);
            let wide = layer(graph, &normal, [WIDTH, 4 * WIDTH]);
            let active = graph.formula("Mul $0 Sigmoid $0", &[&wide]);
            layer(graph, &active, [4 * WIDTH, WIDTH])
        }
        1 => {
            let both = layer(graph, x, [WIDTH, 2 * WIDTH]);
            let [value, gate] = graph.node_of("Split", &[&both], &[integer("axis", 2)]);
            graph.formula("Mul $0 Sigmoid $1", &[&value, &gate])
        }
        _ => {
            let mut y = turned(graph, x);
            for _ in 0..2 {
                let sizes = [WIDTH, rig.pick(&[1, 1, WIDTH]), rig.pick(&[1, 3, 5])];
                let active = graph.formula("LeakyRelu $0", &[&y]);
                y = convolution(rig, graph, &active, sizes);
            }
            turned(graph, &y)
        }
    };
    graph.formula("Add $0 Mul 0.5 $1", &[x, &change])
}

fn check_chains(rig: &Rig, count: usize) -> Result<()> {
    rig.cases(0..count, |_| {
        let mut graph = with_x(&[1, rig.pick(&[7, 400, 401]), WIDTH]);
        let y = (0..3).fold("x".to_string(), |x, _| block(rig, &mut graph, &x));
        graph.output("y", &y);
        let [in_f32, in_f16] = [Precision::OfInputs, Precision::F16]
            .map(|precision| prepare(rig, &graph, &Options::default().precision(precision)));
        let inputs = random_inputs(rig, &in_f32);
        let want = &expected(&graph, &in_f32, &inputs)[0];
        for (model, tolerance) in [(in_f32, 1e-5), (in_f16, 3e-3)] {
            assert_close(
                "y",
                &run_frame(rig, &model, &inputs, None)?[0],
                want,
                OfLargest(tolerance),
            );
        }
        Ok(())
    })
}

#[test]
fn chains_of_blocks_are_right_in_both_precisions() {
    on_device(|rig| check_chains(rig, if rig.is_on_cpu() { 3 } else { 16 }));
    on_device_with(&device_options().plan_like(large_gpu()), |rig| check_chains(rig, 4));
}

#[test]
fn no_dispatch_only_converts_to_f16_or_turns_channels() {
    on_device_with(&device_options().plan_like(large_gpu()), |rig| {
        let mut graph = with_x(&[1, 400, WIDTH]);
        let normal = norm(rig, &mut graph, "x", WIDTH);
        let mut y = turned(&mut graph, &normal);
        for _ in 0..3 {
            let active = graph.formula("LeakyRelu $0", &[&y]);
            let change = convolution(rig, &mut graph, &active, [WIDTH, 1, 3]);
            y = graph.formula("Add $0 $1", &[&y, &change]);
        }
        graph.output("y", &y);
        let model = prepare(rig, &graph, &Options::default().precision(Precision::F16));
        let inputs = random_inputs(rig, &model);
        let got = run_frame(rig, &model, &inputs, None)?;
        assert_close("y", &got[0], &expected(&graph, &model, &inputs)[0], OfLargest(3e-3));
        assert_eq!(model.costs().dispatches, 4);
        Ok(())
    });
}

/// Small ones are read in place, and large ones pass through scratch.
#[test]
fn mapped_tensors_of_any_size_serve_as_ports() {
    on_device(|rig| {
        rig.cases([2, 1200], |rows| {
            let mut graph = with_x(&[rows, 16]);
            let sums = linear(rig, &mut graph, "x", [16, 16]);
            let y = graph.formula("Add x Relu $0", &[&sums]);
            graph.output("y", &y);
            let model = prepare(rig, &graph, &Options::default());
            let host = rig.uniform(&[rows, 16], -1.0..1.0).rounded(DType::F32);
            let [x, y] =
                [(); 2].map(|()| Tensor::mapped(&rig.device, DType::F32, &[rows, 16]).unwrap());
            x.write(&Vec::from_iter(host.values.iter().map(|&value| value as f32)))?;
            rig.run(|rec| {
                model.record(rec, &[("x", &x)], &[("y", &y)], None)?;
                assert!(rows == 2 || rec.scratch_bytes() >= 4 * (x.len() + y.len()));
                Ok(())
            })?;
            let want = expected(&graph, &model, &[Known { tensor: x, host }]);
            assert_close("y", &y, &want[0], OfTerms(1e-5, 1.0));
            Ok(())
        })
    });
}
