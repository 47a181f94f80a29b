//! `If`, and functions.

use vkseq::DType::F32;
use vkseq_onnx::Options;
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::onnx::{BOOL, Graph, INT64, Message, branch, integer};
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::{assert_fails, open, prepare, run_frame};

/// An `If` between the values that two functions add to its branches.
pub fn choose(graph: &mut Graph, test: &str, values: [&dyn Fn(&mut Graph) -> String; 2]) -> String {
    let branches = ["then_branch", "else_branch"].into_iter().zip(values).map(|(name, value)| {
        let mut inner = graph.inner();
        let value = value(&mut inner);
        inner.output(&format!("{value}_out"), &value);
        branch(name, &inner)
    });
    let branches = Vec::from_iter(branches);
    graph.node("If", &[test], &branches)
}

#[test]
fn all_unsupported_operators_are_named_at_once_unless_their_branch_is_not_taken() {
    on_device(|rig| {
        let [mut then, mut otherwise, mut graph] = [(); 3].map(|()| Graph::default());
        let odd = then.formula("Hardmax Det late", &[]);
        then.output("a", &odd);
        otherwise.output("b", "late");
        graph.input("x", &[2]);
        graph.typed_input("test", BOOL, &[1]);
        graph.named_node(
            "chooser",
            "If",
            &["test"],
            &["chosen"],
            &[branch("then_branch", &then), branch("else_branch", &otherwise)],
        );
        graph.named_node("", "Relu", &["x"], &["late"], &[]);
        graph.output("y", "chosen");
        let with = |options| open(&graph).prepare(&rig.device, &options);
        assert_eq!(open(&graph).unsupported(), ["Det", "Hardmax"]);
        assert_fails(with(Options::default().fixed("test", true)), &["Det, Hardmax"]);
        assert_fails(with(Options::default()), &["node `chooser` (If)", "`test`", "fixed"]);
        assert_eq!(with(Options::default().fixed("test", false)).unwrap().costs().dispatches, 1);
        Ok(())
    });
}

#[test]
fn a_branch_on_a_signal_is_chosen_in_each_frame_unless_it_decides_a_shape() {
    on_device(|rig| {
        let with = |otherwise_formula| {
            let [mut then, mut otherwise, mut graph] = [(); 3].map(|()| Graph::default());
            let (root, other) =
                (then.formula("Sqrt x", &[]), otherwise.formula(otherwise_formula, &[]));
            then.output("a", &root);
            otherwise.output("b", &other);
            graph.input("x", &[2]);
            graph.input("level", &[1]);
            let least = graph.formula("ReduceMin x", &[]);
            let test = graph.node("Greater", &[&least, "level"], &[]);
            let branches = [branch("then_branch", &then), branch("else_branch", &otherwise)];
            graph.named_node("chooser", "If", &[&test], &["chosen"], &branches);
            graph.output("y", "chosen");
            open(&graph).prepare(&rig.device, &Options::default())
        };
        assert_fails(with("ReduceMin x"), &["node `chooser` (If)", "`x`"]);
        let model = with("Neg x").unwrap();
        for (x, expected) in [([4.0, 9.0], [2.0, 3.0]), ([-4.0, 9.0], [4.0, -9.0])] {
            let inputs = [&x[..], &[0.0]].map(|own| rig.input(F32, &Array::row(own)));
            let y = &run_frame(rig, &model, &inputs, None)?[0];
            assert_close("y", y, &Array::row(&expected), OfLargest(1e-6));
        }
        Ok(())
    });
}

#[test]
fn only_the_branch_that_is_taken_has_faults() {
    let mut graph = Graph::default();
    graph.input("x", &[1]);
    let table = graph.weight(&Array::row(&[10.0, 20.0, 30.0]));
    let look_up = |graph: &mut Graph| {
        let place = graph.node("Cast", &["x"], &[integer("to", INT64)]);
        graph.node("Gather", &[&table, &place], &[])
    };
    let [is_low, is_high] = [("Less", -3.0), ("Greater", 3.0)].map(|(test, limit)| {
        let limit = graph.number(limit);
        graph.node(test, &["x", &limit], &[])
    });
    let unless_low =
        |graph: &mut Graph| choose(graph, &is_low, [&|own| own.formula("Abs x", &[]), &look_up]);
    let y = choose(&mut graph, &is_high, [&|own| own.formula("Neg x", &[]), &unless_low]);
    graph.output("y", &y);
    on_device(|rig| {
        rig.cases([true, false], |fuses| {
            let model = prepare(rig, &graph, &Options::default().fusion(fuses));
            let run = |x| run_frame(rig, &model, &[rig.input(F32, &Array::row(&[x]))], None);
            for (x, y) in [(7.0, -7.0), (-9.0, 9.0), (1.0, 20.0), (-1.0, 30.0)] {
                assert_close("y", &run(x)?[0], &Array::row(&[y]), Exact);
            }
            assert_refused(run(3.0), &["3"]);
            Ok(())
        })
    });
}

/// A model that calls `body` as `y = F(x)`. The function has an input `least`, which is left out.
fn calling(body: &Graph, result: &str, opset: i64) -> Graph {
    let function = Message::default().with(1, "F").with(10, "own").with(4, "a").with(4, "least");
    let function = function.with(5, result).with(9, Message::default().with_numbers(2, [opset]));
    let mut graph = Graph::default();
    graph.rest_of_model = Message::default()
        .with(25, body.node_messages().fold(function, |own, node| own.with(7, node)));
    graph.input("x", &[1, 2, 2]);
    let y = graph.node("own/F", &["x"], &[]);
    graph.output("y", &y);
    graph
}

#[test]
fn a_function_has_its_own_opset_and_its_branches_see_what_is_left_out() {
    let mut body = Graph::default();
    let test = body.node("Constant", &[], &[integer("value_int", 1)]);
    let test = body.node("Cast", &[&test], &[integer("to", BOOL)]);
    let clipped = choose(
        &mut body,
        &test,
        [&|own| own.node("Clip", &["a", "least"], &[]), &|own| own.formula("Neg a", &[])],
    );
    let result = body.node("Softmax", &[&clipped], &[]);
    on_device(|rig| {
        // Until opset 13, a softmax is over all axes but the first.
        rig.cases([(12, 0.25), (13, 0.5)], |(opset, share)| {
            let model = prepare(rig, &calling(&body, &result, opset), &Options::default());
            let y =
                run_frame(rig, &model, &[rig.input(F32, &Array::full(&[1, 2, 2], -3.0))], None)?;
            assert_close("y", &y[0], &Array::full(&[1, 2, 2], share), OfLargest(1e-6));
            Ok(())
        })
    });
}
