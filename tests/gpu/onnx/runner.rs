//! The easy call: any shapes, state, caches, and what it keeps.

use vkseq_onnx::{Array, Options, limits};
use vkseq_tests::on_device;
use vkseq_tests::onnx::{Graph, INT64, integer, integers};

use super::{array, assert_fails, open, run, runner};

fn counting(count: usize) -> Vec<f32> {
    (0..count).map(|number| number as f32).collect()
}

/// Each row of `x` becomes its sum in all 64 columns, plus `shift`.
fn row_sums() -> Graph {
    let mut graph = Graph::default();
    graph.input("x", &["rows", "64"]);
    graph.input("shift", &[1]);
    let ones = graph.weight(&vkseq_tests::Array::full(&[64, 64], 1.0));
    let y = graph.formula("Add MatMul x $0 shift", &[&ones]);
    graph.output("y", &y);
    graph
}

#[test]
fn each_length_gives_its_own_values_and_memory_stays_flat() {
    on_device(|rig| {
        let mut runner = runner(rig, &row_sums(), &Options::default());
        runner.set("shift", &[0.5f32].into()).unwrap();
        let mut call = |rows: usize| {
            let x = Vec::from_iter((0..rows * 64).map(|at| (at / 64) as f32));
            let y = run(&mut runner, &[("x", &array(&x, &[rows, 64]))]);
            assert_eq!(y, Vec::from_iter(x.iter().map(|x| 64.0 * x + 0.5)), "{rows} rows");
        };
        (0..=5 * limits::KEPT_STAGES).step_by(2).for_each(&mut call);
        let before = rig.device.usage();
        (0..3 * limits::KEPT_STAGES).for_each(|_| call(rig.number(0..=5 * limits::KEPT_STAGES)));
        let after = rig.device.usage();
        assert!(after.bytes <= before.bytes + (1 << 16), "{before:?} {after:?}");
        Ok(())
    });
}

#[test]
fn preparations_share_the_work_on_weights() {
    on_device(|rig| {
        let model = open(&row_sums());
        let prepare =
            |rows| model.prepare(&rig.device, &Options::default().axis("rows", rows)).unwrap();
        drop(prepare(20));
        let before = rig.device.usage().bytes;
        let _both = [21, 22].map(prepare);
        assert_eq!(rig.device.usage().bytes, before);
        Ok(())
    });
}

#[test]
fn a_bad_call_names_its_cause_and_the_next_one_runs() {
    on_device(|rig| {
        let mut runner = runner(rig, &row_sums(), &Options::default());
        let (x, shift) = (array(&[1.0; 64], &[1, 64]), Array::from([1f32]));
        assert_fails(runner.run(&[("x", &x)]), &["`shift`", "not given"]);
        assert_fails(runner.run(&[("x", &x), ("x", &x)]), &["`x` is given twice"]);
        assert_fails(runner.run(&[("X", &x)]), &["`X`", "\"x\""]);
        assert_fails(
            runner.run(&[("x", &array(&[0.0; 4], &[2, 2])), ("shift", &shift)]),
            &["`x`", "[2, 2]"],
        );
        assert_eq!(run(&mut runner, &[("x", &x), ("shift", &shift)]), [65.0; 64]);
        Ok(())
    });
}

#[test]
fn state_goes_on_across_lengths_until_it_is_set_or_reset() {
    let mut graph = Graph::default();
    graph.input("x", &["streams", "steps"]);
    graph.input("total", &["streams", "1"]);
    let axes = graph.list(&[1]);
    let sum = graph.node("ReduceSum", &["x", &axes], &[]);
    let total = graph.node("Add", &["total", &sum], &[]);
    graph.output("y", &total);
    graph.output("next", &total);
    on_device(|rig| {
        let mut runner = runner(rig, &graph, &Options::default().state("total", "next"));
        let ones = |shape: [usize; 2]| array(&vec![1.0; shape[0] * shape[1]], &shape);
        assert_eq!(run(&mut runner, &[("x", &ones([2, 3]))]), [3.0; 2]);
        assert_eq!(run(&mut runner, &[("x", &ones([2, 5]))]), [8.0; 2]);
        assert_eq!(runner.state("total").unwrap().to_vec::<f32>(), [8.0; 2]);
        assert_fails(runner.run(&[("x", &ones([3, 5]))]), &["streams"]);
        runner.set("total", &array(&[10.0, 20.0], &[2, 1])).unwrap();
        assert_eq!(run(&mut runner, &[("x", &ones([2, 3]))]), [13.0, 23.0]);
        runner.reset();
        assert_eq!(run(&mut runner, &[("x", &ones([2, 1]))]), [1.0; 2]);
        runner.reset();
        assert_eq!(run(&mut runner, &[("x", &ones([3, 2]))]), [2.0; 3]);
        Ok(())
    });
}

/// `y` has the sums over all steps so far, of two heads.
fn cached() -> Graph {
    let mut graph = Graph::default();
    graph.input("x", &["2", "steps"]);
    graph.input("past", &["2", "before"]);
    let all = graph.node("Concat", &["past", "x"], &[integer("axis", 1)]);
    let axes = graph.list(&[1]);
    let y = graph.node("ReduceSum", &[&all, &axes], &[]);
    graph.output("y", &y);
    graph.output("present", &all);
    graph
}

#[test]
fn a_cache_grows_on_the_device() {
    on_device(|rig| {
        let mut runner = runner(rig, &cached(), &Options::default().state("past", "present"));
        for _ in 0..2 {
            let mut heads = [Vec::new(), Vec::new()];
            for steps in [5, 1, 1, 57, 1, 0, 200, 1] {
                let x = counting(2 * steps);
                (0..2).for_each(|head| heads[head].extend(&x[head * steps..][..steps]));
                let sums = heads.each_ref().map(|head: &Vec<f32>| head.iter().sum::<f32>());
                assert_eq!(run(&mut runner, &[("x", &array(&x, &[2, steps]))]), sums);
            }
            assert_eq!(runner.state("past").unwrap().to_vec::<f32>(), heads.concat());
            runner.reset();
        }
        Ok(())
    });
}

#[test]
fn a_frame_writes_only_the_new_part_of_a_cache() {
    on_device(|rig| {
        let options = Options::default()
            .state("past", "present")
            .shape("x", &[2, 1])
            .shape("past", &[2, 5000]);
        let with = |options| open(&cached()).prepare(&rig.device, &options);
        assert_fails(with(options.clone()), &["`past`", "axis 1", "5001", "capacity"]);
        assert_fails(with(options.clone().capacity("past", 1, 5000)), &["5001"]);
        let model = with(options.capacity("past", 1, 8192)).unwrap();
        assert_eq!(Vec::from_iter(model.state_shapes()), [("past", &[2, 5001][..])]);
        let costs = model.costs();
        assert!(costs.working_bytes < costs.state_bytes + 2 * 5000 * size_of::<f32>(), "{costs:?}");
        Ok(())
    });
}

#[test]
fn a_small_input_that_a_shape_depends_on_may_change_between_calls() {
    let mut graph = Graph::default();
    graph.input("x", &[6]);
    graph.typed_input("shape", INT64, &[2]);
    let matrix = graph.node("Reshape", &["x", "shape"], &[]);
    let y = graph.node("Transpose", &[&matrix], &[integers("perm", &[1, 0])]);
    graph.output("y", &y);
    on_device(|rig| {
        let (mut runner, x) = (runner(rig, &graph, &Options::default()), array(&counting(6), &[6]));
        for (shape, y) in
            [([2i64, 3], [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]), ([3, 2], [0.0, 2.0, 4.0, 1.0, 3.0, 5.0])]
        {
            assert_eq!(run(&mut runner, &[("x", &x), ("shape", &shape.into())]), y);
            assert_eq!(runner.dispatches(), 1);
        }
        Ok(())
    });
}
