//! What a model costs grows no faster than the model, and a small file cannot ask for much.

use vkseq_onnx::{Model, Options, limits};
use vkseq_tests::onnx::{Graph, Message, branch, integer};
use vkseq_tests::{Array, on_device};

use super::{OPSET, assert_fails, prepare};

#[test]
fn limits_stop_a_small_file_that_asks_for_much() {
    on_device(|rig| {
        let refusal = |graph: &Graph| {
            Model::from_bytes(graph.model(OPSET))?.prepare(&rig.device, &Options::default())
        };
        let mut graph = Graph::default();
        let first = graph.weight(&Array::row(&[1.0, 2.0]));
        let count = graph.list(&[1 << 20]);
        let large = graph.node("Tile", &[&first, &count], &[]);
        let doubled =
            (0..9).fold(large, |own, _| graph.node("Concat", &[&own, &own], &[integer("axis", 0)]));
        graph.output("y", &doubled);
        assert_fails(refusal(&graph), &["bytes of folded constants, over the limit"]);

        let mut graph = Graph::default();
        let [start, end, step] = [0, 1 << 30, 1].map(|own| graph.ids(&[], &[own]));
        let range = graph.node("Range", &[&start, &end, &step], &[]);
        graph.output("y", &range);
        assert_fails(refusal(&graph), &["Range", &limits::LIST.to_string()]);

        let nested = (0..=limits::NESTING).fold(graph, |inner, _| {
            let mut outer = Graph::default();
            let chosen = outer.node("If", &["test"], &[branch("then_branch", &inner)]);
            outer.output("y", &chosen);
            outer
        });
        assert_fails(refusal(&nested), &["deep", &limits::NESTING.to_string()]);

        let (mut body, mut graph) = (Graph::default(), Graph::default());
        body.named_node("", "own/Again", &[], &["v"], &[]);
        let function = Message::default().with(1, "Again").with(10, "own").with(5, "v");
        graph.rest_of_model =
            Message::default().with(25, function.with(7, body.node_messages().next().unwrap()));
        let y = graph.node("own/Again", &[], &[]);
        graph.output("y", &y);
        assert_fails(refusal(&graph), &["levels of branches, loops and functions"]);
        Ok(())
    });
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let x = graph.input("x", &[4]);
        let y = (0..16_000).fold(x, |own, _| graph.node("Neg", &[&own], &[]));
        graph.output("y", &y);
        let dispatches = prepare(rig, &graph, &Options::default()).costs().dispatches;
        assert!((1..=1000).contains(&dispatches), "{dispatches}");
        Ok(())
    });
}

#[test]
fn rows_that_are_written_one_by_one_share_their_tensor() {
    let (mut graph, rows, width) = (Graph::default(), 2000, 512);
    let (mut all, mut row) = (graph.input("all", &[rows, width]), graph.input("row", &[1, width]));
    for step in 0..rows {
        let place = graph.ids(&[1, 1], &[step]);
        row = graph.formula("Tanh $0", &[&row]);
        all = graph.node("ScatterND", &[&all, &place, &row], &[]);
    }
    graph.output("y", &all);
    on_device(|rig| {
        let bytes = prepare(rig, &graph, &Options::default()).costs().working_bytes;
        assert!(bytes < 20 << 20, "{bytes}");
        Ok(())
    });
}

#[test]
fn each_of_many_states_costs_the_same() {
    on_device(|rig| {
        let costs = |count: u16| {
            let (mut graph, mut options) = (Graph::default(), Options::default());
            for number in 0..count {
                let (state, next) =
                    (graph.input(&format!("s{number}"), &[4]), format!("n{number}"));
                let sum = graph.formula(&format!("Add {state} {number}"), &[]);
                graph.output(&next, &sum);
                options = options.state(&state, &next);
            }
            let model = prepare(rig, &graph, &options);
            let state = model.zero_state()?;
            rig.run(|rec| model.record(rec, &[], &[], Some(&state)))?;
            assert_eq!(state.get("s1999").unwrap().to_vec::<f32>()?, [1999.0; 4]);
            vkseq::Result::Ok(model.costs())
        };
        let (few, many) = (costs(2000)?, costs(10_000)?);
        assert!(many.dispatches <= 5 * (few.dispatches + 1), "{few:?}, {many:?}");
        assert!(many.working_bytes <= 6 * few.working_bytes, "{few:?}, {many:?}");
        Ok(())
    });
}
