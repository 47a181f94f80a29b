//! What exporters write out is found again, and what only looks alike is left alone.

use vkseq::Result;
use vkseq_onnx::Options;
use vkseq_tests::Tolerance::OfTerms;
use vkseq_tests::onnx::{Graph, integer, integers, word};
use vkseq_tests::{Rig, assert_close, on_device};

use super::checked::expected;
use super::{prepare, random_inputs, run_frame};

/// Gives the dispatches of the fused model, once it and the plain one have given the reference's results.
pub fn fused_dispatches(rig: &Rig, graph: &Graph) -> Result<usize> {
    let [fused, plain] =
        [true, false].map(|fuses| prepare(rig, graph, &Options::default().fusion(fuses)));
    let inputs = random_inputs(rig, &plain);
    for model in [&fused, &plain] {
        for (got, want) in
            run_frame(rig, model, &inputs, None)?.iter().zip(expected(graph, model, &inputs))
        {
            assert_close("output", got, &want, OfTerms(1e-5, 1.0));
        }
    }
    Ok(fused.costs().dispatches)
}

/// With `x` of `[2, 3]`, and `h` and `c` of `[2, 4]`.
fn with_a_state() -> Graph {
    let mut graph = Graph::default();
    for (name, width) in [("x", 3), ("h", 4), ("c", 4)] {
        graph.input(name, &[2, width]);
    }
    graph
}

pub fn linear(rig: &Rig, graph: &mut Graph, x: &str, sizes: [usize; 2]) -> String {
    let [weight, bias] =
        [&sizes[..], &sizes[1..]].map(|shape| graph.weight(&rig.uniform(shape, -1.0..1.0)));
    graph.formula("Add MatMul $0 $1 $2", &[x, &weight, &bias])
}

#[derive(Clone, Copy, Debug)]
enum Matrices {
    PerInput,
    Single,
    PerGate,
}

fn gates<const N: usize>(rig: &Rig, graph: &mut Graph, matrices: Matrices) -> [String; N] {
    let of_both = |graph: &mut Graph, width| {
        let [of_x, of_h] =
            [("x", 3), ("h", 4)].map(|(name, inputs)| linear(rig, graph, name, [inputs, width]));
        graph.formula("Add $0 $1", &[&of_h, &of_x])
    };
    let all = match matrices {
        Matrices::PerGate => return [(); N].map(|()| of_both(graph, 4)),
        Matrices::PerInput => of_both(graph, 4 * N),
        Matrices::Single => {
            let joined = graph.node("Concat", &["x", "h"], &[integer("axis", 1)]);
            linear(rig, graph, &joined, [7, 4 * N])
        }
    };
    graph.node_of("Split", &[&all], &[integer("axis", 1)])
}

#[test]
fn an_lstm_cell_is_one_dispatch_however_it_is_written() {
    let (plain, hard) = (
        "Add Mul Sigmoid $1 c Mul Sigmoid $0 Tanh $2",
        "Add Mul Relu $0 HardSigmoid $2 Mul c HardSigmoid $1",
    );
    let cases = [
        (Matrices::PerInput, plain, "Mul Sigmoid $3 Tanh $4", true),
        (
            Matrices::Single,
            "Add Mul c Sigmoid Add $2 1 Mul Sigmoid $0 Tanh $1",
            "Mul Tanh $4 Sigmoid $3",
            true,
        ),
        (Matrices::PerGate, hard, "Mul HardSigmoid $3 Softsign $4", true),
        (Matrices::PerInput, plain, "Mul Sigmoid Add $3 $4 Tanh $4", false),
        (Matrices::PerInput, hard, "Mul Sigmoid $3 Tanh $4", false),
    ];
    on_device(|rig| {
        rig.cases(cases, |(matrices, cell, hidden, is_ours)| {
            let mut graph = with_a_state();
            let [a, b, c, d] = &gates(rig, &mut graph, matrices);
            let cell = graph.formula(cell, &[a, b, c]);
            let hidden = graph.formula(hidden, &[a, b, c, d, &cell]);
            graph.output("new_h", &hidden);
            graph.output("new_c", &cell);
            assert_eq!(fused_dispatches(rig, &graph)? == 1, is_ours);
            Ok(())
        })
    });
}

#[test]
fn a_gru_cell_is_found_with_either_reset_and_either_blend() {
    let blends =
        ["Add Mul Sub h $1 $0 $1", "Add Mul Sub 1 $0 $1 Mul $0 h", "Add Mul $0 $1 Mul h Sub 1 $0"];
    on_device(|rig| {
        rig.cases(
            blends.into_iter().flat_map(|blend| [(blend, false), (blend, true)]),
            |(blend, resets_before)| {
                let mut graph = with_a_state();
                let matrices = rig.pick(&[Matrices::Single, Matrices::PerInput, Matrices::PerGate]);
                let [r, z] = gates(rig, &mut graph, matrices)
                    .map(|sum| graph.formula("Sigmoid $0", &[&sum]));
                let seen =
                    if resets_before { graph.formula("Mul h $0", &[&r]) } else { "h".into() };
                let [of_x, of_h] = [("x", 3), (&seen, 4)]
                    .map(|(name, inputs)| linear(rig, &mut graph, name, [inputs, 4]));
                let candidate = graph.formula(
                    if resets_before { "Tanh Add $0 $1" } else { "Tanh Add $0 Mul $2 $1" },
                    &[&of_x, &of_h, &r],
                );
                let hidden = graph.formula(blend, &[&z, &candidate]);
                graph.output("new_h", &hidden);

                let mut ours = with_a_state();
                let [w, r, b] = [&[1, 12, 3][..], &[1, 12, 4], &[1, 24]]
                    .map(|shape| ours.weight(&rig.uniform(shape, -1.0..1.0)));
                let first = ours.list(&[0]);
                let [x, h] = ["x", "h"].map(|name| ours.node("Unsqueeze", &[name, &first], &[]));
                let [_, last] = ours.node_of(
                    "GRU",
                    &[&x, &w, &r, &b, "", &h],
                    &[integer("linear_before_reset", (!resets_before).into())],
                );
                ours.output("new_h", &last);
                assert_eq!(
                    fused_dispatches(rig, &graph)?,
                    prepare(rig, &ours, &Options::default()).costs().dispatches
                );
                Ok(())
            },
        )
    });
}

#[test]
fn a_norm_is_one_dispatch_with_its_scale_shift_and_activation() {
    let cases = [
        ("Sub x $0", "Pow $0 2", "Div $0 Sqrt Add $1 0.01", true),
        ("Sub x $0", "Mul $0 $0", "Mul Reciprocal Sqrt Add 0.01 $1 $0", true),
        ("Identity x", "Pow $0 2", "Mul $0 Pow Add $1 0.01 -0.5", true),
        ("Sub x $0", "Pow $0 2", "Div x Sqrt Add $1 0.01", false),
        ("Sub x $0", "Pow $0 2", "Div $0 Add Sqrt $1 0.01", false),
    ];
    on_device(|rig| {
        rig.cases(cases, |(centred, squares, normal, is_ours)| {
            let (mut graph, axes) = (Graph::default(), [integers("axes", &[-1, 1])]);
            graph.input("x", &[2, 3, 4]);
            let mean = graph.node("ReduceMean", &["x"], &axes);
            let centred = graph.formula(centred, &[&mean]);
            let squares = graph.formula(squares, &[&centred]);
            let variance = graph.node("ReduceMean", &[&squares], &axes);
            let normal = graph.formula(normal, &[&centred, &variance]);
            let [scale, shift] =
                [&[3, 4][..], &[4]].map(|shape| graph.weight(&rig.uniform(shape, 0.5..1.0)));
            let y = graph.formula("Relu Sub Mul $1 $0 $2", &[&normal, &scale, &shift]);
            graph.output("y", &y);
            assert_eq!(fused_dispatches(rig, &graph)? == 1, is_ours);
            Ok(())
        })
    });
}

#[test]
fn padding_a_batch_norm_and_an_activation_go_into_a_convolution() {
    let activations = [
        "Relu $0",
        "Mul $0 Sigmoid $0",
        "Mul Tanh Softplus $0 $0",
        "Mul Mul $0 Add Erf Div $0 1.4142135 1 0.5",
    ];
    on_device(|rig| {
        rig.cases(
            activations.into_iter().zip(["Conv", "ConvTranspose"].into_iter().cycle()),
            |(activation, operator)| {
                let mut graph = Graph::default();
                let (mut x, pads) =
                    (graph.input("x", &[2, 4, 5, 6]), graph.list(&[0, 0, 2, 1, 0, 0, 0, 1]));
                if operator == "Conv" {
                    x = graph.node("Pad", &[&x, &pads], &[]);
                }
                let weight = graph.weight(&rig.uniform(&[4, 2, 3, 2], -1.0..1.0));
                let sums = graph.node(
                    operator,
                    &[&x, &weight],
                    &[integer("group", 2), integers("strides", &[1, 2])],
                );
                let [scale, shift, mean, variance] =
                    [(); 4].map(|()| graph.weight(&rig.uniform(&[4], 0.2..1.0)));
                let normal = graph.node(
                    "BatchNormalization",
                    &[&sums, &scale, &shift, &mean, &variance],
                    &[],
                );
                let y = graph.formula(activation, &[&normal]);
                graph.output("y", &y);
                assert_eq!(fused_dispatches(rig, &graph)?, 1);
                Ok(())
            },
        )
    });
}

#[test]
fn views_cost_nothing_and_parts_are_written_where_they_belong() {
    on_device(|rig| {
        let mut graph = with_a_state();
        let turned = graph.node("Transpose", &["h"], &[]);
        let [top, bottom] = graph.node_of("Split", &[&turned], &[]);
        let [sizes, signs] = ["Sqrt Add Mul $0 $0 Mul $1 $1", "Sign Sub $0 $1"]
            .map(|text| graph.formula(text, &[&top, &bottom]));
        let joined = graph.node("Concat", &[&sizes, &signs], &[integer("axis", 1)]);
        let y = graph.node("Einsum", &[&joined], &[word("equation", "ab->ba")]);
        graph.output("y", &y);
        assert_eq!(fused_dispatches(rig, &graph)?, 2);
        Ok(())
    });
}
