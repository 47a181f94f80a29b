//! `Loop`, `Scan` and sequences.

use vkseq_onnx::{Array, Options};
use vkseq_tests::on_device;
use vkseq_tests::onnx::{BOOL, FLOAT, Graph, INT64, branch, integer, integers};

use super::{array, assert_fails, open, run, runner};

/// A `Loop` with one carried value. From the step's number and that value, `step` gives the condition, the next value
/// and an output. The result is the last value and all outputs.
fn repeat(
    graph: &mut Graph,
    trip_count: &str,
    first: &str,
    step: impl FnOnce(&mut Graph, &str, &str) -> [String; 3],
) -> [String; 2] {
    let mut body = graph.inner();
    let prefix = body.ids(&[], &[0]);
    let [number, test, carried] =
        ["number", "test", "carried"].map(|name| format!("{prefix}_{name}"));
    body.typed_input(&number, INT64, &[0; 0]);
    body.typed_input(&test, BOOL, &[0; 0]);
    body.input(&carried, &[""]);
    for (place, value) in step(&mut body, &number, &carried).iter().enumerate() {
        body.output(&format!("{prefix}_out{place}"), if value.is_empty() { &test } else { value });
    }
    graph.node_of("Loop", &[trip_count, "", first], &[branch("body", &body)])
}

/// `y` is the last value, followed by all outputs.
fn giving_all(mut graph: Graph, results: [String; 2]) -> Graph {
    let flat = graph.list(&[-1]);
    let [last, all] = results.map(|value| graph.node("Reshape", &[&value, &flat], &[]));
    let y = graph.node("Concat", &[&last, &all], &[integer("axis", 0)]);
    graph.output("y", &y);
    graph
}

fn with_input() -> Graph {
    let mut graph = Graph::default();
    graph.input("x", &[1]);
    graph
}

/// Adds 1 for as long as the sum is under 100.
fn counting_up(trip_count: Option<i64>) -> Graph {
    let mut graph = with_input();
    let trip_count = trip_count.map_or(String::new(), |count| graph.ids(&[], &[count]));
    let results = repeat(&mut graph, &trip_count, "x", |body, _, x| {
        let (next, end) = (body.formula("Add $0 1", &[x]), body.number(100.0));
        [body.node("Less", &[&next, &end], &[]), next, x.into()]
    });
    giving_all(graph, results)
}

#[test]
fn a_counted_loop_needs_no_stage() {
    let mut graph = with_input();
    graph.typed_input("count", INT64, &[0; 0]);
    let results = repeat(&mut graph, "count", "x", |body, number, x| {
        let number = body.node("Cast", &[number], &[integer("to", FLOAT)]);
        [String::new(), body.formula("Sub $1 $0", &[x, &number]), body.formula("Mul $0 2", &[x])]
    });
    let graph = giving_all(graph, results);
    on_device(|rig| {
        let mut runner = runner(rig, &graph, &Options::default());
        rig.cases([3i64, 0, 1, 70, -2], |count| {
            let (mut x, mut outputs) = (5.0, Vec::new());
            for number in 0..count {
                outputs.push(2.0 * x);
                x = number as f32 - x;
            }
            let inputs = [("x", &Array::from([5f32])), ("count", &count.into())];
            assert_eq!(
                runner.run_until(&inputs, || true).unwrap()["y"].to_vec::<f32>(),
                [vec![x], outputs].concat()
            );
            Ok(())
        })
    });
}

#[test]
fn a_condition_on_the_data_ends_a_loop() {
    on_device(|rig| {
        rig.cases([None, Some(20)], |trip_count| {
            let mut runner = runner(rig, &counting_up(trip_count), &Options::default());
            for first in [99, 97, 92, 91, 80, 0, 500] {
                let last = (first + trip_count.unwrap_or(1000)).min(100).max(first + 1);
                let y = Vec::from_iter([last].into_iter().chain(first..last).map(|own| own as f32));
                assert_eq!(run(&mut runner, &[("x", &[first as f32].into())]), y);
            }
            Ok(())
        })
    });
}

#[test]
fn a_loop_that_does_not_end_is_bounded_and_interrupted() {
    on_device(|rig| {
        let never = Array::from([f32::NEG_INFINITY]);
        let mut bounded = runner(rig, &counting_up(None), &Options::default().max_steps(30));
        assert_fails(bounded.run(&[("x", &never)]), &["(Loop)", "has not ended after 30 steps"]);
        assert_eq!(run(&mut bounded, &[("x", &[70f32].into())]).len(), 31);

        let (mut unbounded, mut asked) = (runner(rig, &counting_up(None), &Options::default()), 0);
        let is_interrupted = || {
            asked += 1;
            asked == 3
        };
        assert_fails(unbounded.run_until(&[("x", &never)], is_interrupted), &["interrupted"]);
        assert_fails(
            open(&counting_up(None)).prepare(&rig.device, &Options::default()),
            &["(Loop)", "stages"],
        );
        Ok(())
    });
}

#[test]
fn a_step_past_the_end_has_no_faults() {
    let mut graph = with_input();
    let table = graph.weight(&vkseq_tests::Array::row(&[2.0, 9.0, 1.0]));
    let results = repeat(&mut graph, "", "x", |body, _, x| {
        let place = body.node("Cast", &[x], &[integer("to", INT64)]);
        let (next, end) = (body.node("Gather", &[&table, &place], &[]), body.number(3.0));
        [body.node("Less", &[&next, &end], &[]), next, x.into()]
    });
    let graph = giving_all(graph, results);
    on_device(|rig| {
        let mut runner = runner(rig, &graph, &Options::default());
        assert_eq!(run(&mut runner, &[("x", &[0f32].into())]), [9.0, 0.0, 2.0, 1.0]);
        assert_fails(runner.run(&[("x", &[7f32].into())]), &["7"]);
        Ok(())
    });
}

#[test]
fn shapes_may_differ_from_step_to_step() {
    let mut graph = with_input();
    let results = repeat(&mut graph, "", "x", |body, _, all| {
        let (sum, end) = (body.formula("ReduceSum $0", &[all]), body.number(5.0));
        [
            body.node("Less", &[&sum, &end], &[]),
            body.node("Concat", &[all, &sum], &[integer("axis", 0)]),
            sum,
        ]
    });
    let graph = giving_all(graph, results);
    on_device(|rig| {
        let mut runner = runner(rig, &graph, &Options::default());
        assert_eq!(run(&mut runner, &[("x", &[2f32].into())]), [2.0, 2.0, 4.0, 8.0, 2.0, 4.0, 8.0]);
        assert_eq!(run(&mut runner, &[("x", &[3f32].into())]), [3.0, 3.0, 6.0, 3.0, 6.0]);
        Ok(())
    });
}

#[test]
fn an_inner_loop_may_be_counted_by_the_outer_one_or_end_by_the_data() {
    on_device(|rig| {
        for (inner_count, y) in [
            ("two", [64.0, 1.0, 4.0, 16.0]),
            ("number", [8.0, 1.0, 1.0, 2.0]),
            ("", [32.0, 1.0, 8.0, 16.0]),
        ] {
            let mut graph = with_input();
            let [two, three] = [2, 3].map(|count| graph.ids(&[], &[count]));
            let results = repeat(&mut graph, &three, "x", |body, number, x| {
                let count = match inner_count {
                    "two" => &two,
                    "number" => number,
                    _ => "",
                };
                let [last, _] = repeat(body, count, x, |body, _, x| {
                    let (next, end) = (body.formula("Add $0 $0", &[x]), body.number(5.0));
                    [
                        if count.is_empty() {
                            body.node("Less", &[&next, &end], &[])
                        } else {
                            String::new()
                        },
                        next,
                        x.into(),
                    ]
                });
                [String::new(), last, x.into()]
            });
            let mut runner = runner(rig, &giving_all(graph, results), &Options::default());
            assert_eq!(run(&mut runner, &[("x", &[1f32].into())]), y, "{inner_count}");
        }
        Ok(())
    });
}

#[test]
fn a_scan_takes_its_own_axes_and_directions() {
    let (mut graph, mut body) = (Graph::default(), Graph::default());
    body.input("total", &[2]);
    body.input("column", &[2]);
    body.named_node("", "Add", &["total", "column"], &["sum"], &[]);
    body.output("next", "sum");
    body.output("shown", "sum");
    graph.input("x", &["2", "steps"]);
    let first = graph.weight(&vkseq_tests::Array::row(&[0.0, 100.0]));
    let lists = ["scan_input_axes", "scan_input_directions", "scan_output_axes"]
        .map(|name| integers(name, &[1]));
    let attributes = [&lists[..], &[branch("body", &body), integer("num_scan_inputs", 1)]].concat();
    let results = graph.node_of("Scan", &[&first, "x"], &attributes);
    let graph = giving_all(graph, results);
    on_device(|rig| {
        let mut runner = runner(rig, &graph, &Options::default());
        let y = run(&mut runner, &[("x", &array(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]))]);
        assert_eq!(y, [6.0, 115.0, 3.0, 5.0, 6.0, 106.0, 111.0, 115.0]);
        assert_eq!(run(&mut runner, &[("x", &array(&[], &[2, 0]))]), [0.0, 100.0]);
        Ok(())
    });
}

#[test]
fn sequences_are_split_built_read_and_joined() {
    let mut graph = Graph::default();
    graph.input("x", &[5]);
    graph.typed_input("place", INT64, &[0; 0]);
    let [zero, two] = [0, 2].map(|number| graph.ids(&[], &[number]));
    let parts = graph.node("SplitToSequence", &["x", &two], &[]);
    let chosen = graph.node("SequenceAt", &[&parts, "place"], &[]);
    let built = graph.node("SequenceConstruct", &[&chosen, "x"], &[]);
    let negated = graph.formula("Neg $0", &[&chosen]);
    let built = graph.node("SequenceInsert", &[&built, &negated, &zero], &[]);
    let joined = graph.node("ConcatFromSequence", &[&built], &[integer("axis", 0)]);
    let empty = graph.node("SequenceEmpty", &[], &[]);
    let one = graph.node("SequenceInsert", &[&empty, "x"], &[]);
    let count = graph.formula("Add SequenceLength $0 SequenceLength $1", &[&parts, &one]);
    let count = graph.node("Cast", &[&count], &[integer("to", FLOAT)]);
    let graph = giving_all(graph, [count, joined]);
    on_device(|rig| {
        let (mut runner, x) =
            (runner(rig, &graph, &Options::default()), [1f32, 2.0, 3.0, 4.0, 5.0]);
        for (place, start) in [(1i64, &[4.0, -3.0, -4.0, 3.0, 4.0][..]), (-1, &[4.0, -5.0, 5.0])] {
            assert_eq!(
                run(&mut runner, &[("x", &x.into()), ("place", &place.into())]),
                [start, &x].concat()
            );
        }
        assert_fails(
            runner.run(&[("x", &x.into()), ("place", &3i64.into())]),
            &["position 3 in a sequence of 3"],
        );
        Ok(())
    });
}
