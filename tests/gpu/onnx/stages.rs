//! Shapes that depend on data, and indexing by a mask.

use std::collections::BTreeMap;

use vkseq::Tensor;
use vkseq_onnx::ElementType::F32;
use vkseq_onnx::{Array, Options};
use vkseq_tests::on_device;
use vkseq_tests::onnx::{FLOAT, Graph, INT64, integer, integers};
use vkseq_tests::reference::onnx::Typed;

use super::checked::Checked;
use super::{array, assert_fails, open, run, runner};

/// Counts up to the sum of the squares of `x`, and adds the largest square.
fn counting_to_a_sum() -> Graph {
    let mut graph = Graph::default();
    graph.input("x", &["count"]);
    let squares = graph.formula("Mul x x", &[]);
    let sum = graph.node("ReduceSum", &[&squares], &[integer("keepdims", 0)]);
    let end = graph.node("Cast", &[&sum], &[integer("to", INT64)]);
    let [zero, one] = [0, 1].map(|number| graph.ids(&[], &[number]));
    graph.named_node("counter", "Range", &[&zero, &end, &one], &["all"], &[]);
    let floats = graph.node("Cast", &["all"], &[integer("to", FLOAT)]);
    let y = graph.formula("Add $0 ReduceMax $1", &[&floats, &squares]);
    graph.output("y", &y);
    graph
}

#[test]
fn a_length_comes_from_the_data_and_one_past_a_limit_is_refused() {
    on_device(|rig| {
        let mut runner = runner(rig, &counting_to_a_sum(), &Options::default());
        for (x, y) in [
            ([1f32, 2.0], &[4.0, 5.0, 6.0, 7.0, 8.0][..]),
            ([1.0, 1.0], &[1.0, 2.0]),
            ([0.0, 0.0], &[]),
        ] {
            assert_eq!(run(&mut runner, &[("x", &x.into())]), y);
            assert_fails(runner.run(&[("x", &[1e6f32, 0.0].into())]), &["`counter`", "limit"]);
        }
        Ok(())
    });
}

#[test]
fn stages_can_be_recorded_one_by_one() {
    on_device(|rig| {
        let (model, options) = (open(&counting_to_a_sum()), Options::default().shape("x", &[2]));
        assert_fails(model.prepare(&rig.device, &options), &["`counter`", "`x`", "stages"]);
        let mut stage = model.prepare(&rig.device, &options.stages(true)).unwrap();
        let mut tensors = BTreeMap::from([(
            "x".to_owned(),
            Tensor::from_slice(&rig.device, &[1f32, 2.0], &[2])?,
        )]);
        for is_last in [false, true] {
            tensors.extend(
                stage
                    .outputs()
                    .iter()
                    .map(|port| (port.name.clone(), rig.output(port.dtype(), &port.shape))),
            );
            let [inputs, outputs] = [stage.inputs(), stage.outputs()].map(|ports| {
                Vec::from_iter(ports.iter().map(|port| (&*port.name, &tensors[&port.name])))
            });
            rig.run(|rec| stage.record(rec, &inputs, &outputs, None))?;
            assert_eq!(stage.sizes().is_empty(), is_last);
            if !is_last {
                let sizes = stage
                    .sizes()
                    .iter()
                    .map(|port| Array::from_tensor(&tensors[&port.name], port.element_type));
                assert_fails(stage.next(&[]), &["`sizes`"]);
                stage = stage.next(&sizes.collect::<vkseq::Result<Vec<_>>>()?).unwrap();
            }
        }
        assert_eq!(tensors["y"].to_vec::<f32>()?, [4.0, 5.0, 6.0, 7.0, 8.0]);
        Ok(())
    });
}

#[test]
fn a_state_moves_on_once_in_a_call_of_several_stages() {
    let mut graph = counting_to_a_sum();
    graph.input("calls", &[1]);
    let next = graph.formula("Add calls 1", &[]);
    graph.output("next", &next);
    on_device(|rig| {
        let mut runner = runner(rig, &graph, &Options::default().state("calls", "next"));
        let x = array(&[1.0, 2.0], &[2]);
        run(&mut runner, &[("x", &x)]);
        assert_fails(runner.run_until(&[("x", &x)], || true), &["interrupted"]);
        run(&mut runner, &[("x", &x)]);
        assert_eq!(runner.state("calls").unwrap().to_vec::<f32>(), [2.0]);
        Ok(())
    });
}

/// `x[mask] = f(x[mask])`, for the rows whose first element is positive.
#[test]
fn a_mask_needs_a_stage_only_if_its_rows_see_one_another() {
    type Function = fn(&mut Graph, &str) -> String;
    fn along(graph: &mut Graph, rows: &str, axis: i64) -> String {
        let axis = graph.ids(&[], &[axis]);
        graph.node("CumSum", &[rows, &axis], &[])
    }
    let functions: [(Function, bool); 7] = [
        (|graph, rows| graph.formula("Mul Sqrt Add $0 1 Tanh $0", &[rows]), false),
        (|graph, rows| graph.formula("Softmax $0", &[rows]), false),
        (|graph, rows| along(graph, rows, 1), false),
        (|graph, rows| along(graph, rows, 0), true),
        (|graph, rows| graph.node("Softmax", &[rows], &[integer("axis", 0)]), true),
        (|graph, rows| graph.formula("Sub $0 ReduceSum $0", &[rows]), true),
        (
            |graph, rows| {
                let shape = graph.node("Shape", &[rows], &[integer("end", 1)]);
                let count = graph.node("Cast", &[&shape], &[integer("to", FLOAT)]);
                graph.node("Mul", &[rows, &count], &[])
            },
            true,
        ),
    ];
    on_device(|rig| {
        rig.cases(functions, |(function, has_stages)| {
            for range in [-1.0..1.0, -1.0..-0.5] {
                let mut model = Checked::default();
                let x = model.input(&Typed::floats(F32, &rig.uniform(&[9, 3], range)));
                let graph = &mut model.graph;
                let (first, zero) = (graph.ids(&[], &[0]), graph.number(0.0));
                let column = graph.node("Gather", &[&x, &first], &[integer("axis", 1)]);
                let mask = graph.node("Greater", &[&column, &zero], &[]);
                let found = graph.node("NonZero", &[&mask], &[]);
                let places = graph.node("Transpose", &[&found], &[integers("perm", &[1, 0])]);
                let rows = graph.node("GatherND", &[&x, &places], &[]);
                let changed = function(graph, &rows);
                let y = graph.node("ScatterND", &[&x, &places, &changed], &[]);
                graph.output("y", &y);
                model.check_in_runner(rig, &Options::default());
                let first = model.prepare(rig, &Options::default().stages(true)).unwrap();
                assert_eq!(!first.sizes().is_empty(), has_stages);
            }
            Ok(())
        })
    });
}
