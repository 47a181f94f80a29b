//! State, shared weights, and what a frame is given.

use vkseq::DType::{F16, F32, I32};
use vkseq::Tensor;
use vkseq_onnx::{ElementType, Options};
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::onnx::{Graph, INT64, integer};
use vkseq_tests::reference::onnx::Typed;
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::{assert_fails, open, prepare, run_frame};

/// `total` adds up `x` of `[batch, 3]`. `y` is the total before the frame, and `z` is `x` times a large matrix.
fn adder() -> Graph {
    let mut graph = Graph::default();
    graph.input("x", &["batch", "3"]);
    graph.input("total", &["batch", "3"]);
    let weight = graph.weight(&Array::from_fn(&[3, 10_000], |at| (at[0] + at[1]) as f64));
    for (name, formula) in [("next", "Add total x"), ("y", "Neg Neg total"), ("z", "MatMul x $0")] {
        let value = graph.formula(formula, &[&weight]);
        graph.output(name, &value);
    }
    graph
}

fn adding(batch: usize) -> Options {
    Options::default().axis("batch", batch).state("total", "next")
}

#[test]
fn state_is_set_carried_read_and_reset_by_streams() {
    on_device(|rig| {
        let model = prepare(rig, &adder(), &adding(3));
        let (state, x) = (model.zero_state()?, [rig.input(F32, &Array::full(&[3, 3], 1.0))]);
        let (total, rows) = (state.get("total").unwrap(), |rows: [i32; 3]| {
            Array::from_fn(&[3, 3], |at| f64::from(rows[at[0]]))
        });
        total.select(0, 2)?.write(&[10f32; 3])?;
        run_frame(rig, &model, &x, Some(&state))?;
        rig.run(|rec| state.reset_streams(rec, 1..2))?;
        assert_close("y", &run_frame(rig, &model, &x, Some(&state))?[0], &rows([1, 0, 11]), Exact);
        assert_close("total", total, &rows([2, 1, 12]), Exact);
        assert_refused(rig.run(|rec| state.reset_streams(rec, 3..4)), &["3..4"]);
        rig.run(|rec| state.reset(rec))?;
        assert_close("total", total, &rows([0; 3]), Exact);
        Ok(())
    });
}

#[test]
fn a_cache_is_updated_in_place_and_two_states_may_swap() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (cache, row, at) = (
            graph.input("cache", &[1000, 2]),
            graph.input("row", &[1, 2]),
            graph.typed_input("at", INT64, &[1, 1]),
        );
        let next = graph.node("ScatterND", &[&cache, &at, &row], &[]);
        graph.output("next", &next);
        let costs = [Options::default(), Options::default().fixed("at", 7)].map(|options| {
            [options.clone().state("cache", "next"), options]
                .map(|options| prepare(rig, &graph, &options).costs().dispatches)
        });
        assert_eq!((costs[0][0] + 1, costs[1]), (costs[0][1], [1, 3]));

        let mut graph = Graph::default();
        let (a, b) = (graph.input("a", &[2]), graph.input("b", &[2]));
        graph.output("next_a", &b);
        graph.output("next_b", &a);
        let model =
            prepare(rig, &graph, &Options::default().state("a", "next_a").state("b", "next_b"));
        let state = model.zero_state()?;
        state.get("a").unwrap().write(&[1f32, 2.0])?;
        state.get("b").unwrap().write(&[3f32, 4.0])?;
        run_frame(rig, &model, &[], Some(&state))?;
        assert_eq!(
            state.tensors().map(|(_, own)| own.to_vec()).collect::<Result<Vec<Vec<f32>>, _>>()?,
            [[3.0, 4.0], [1.0, 2.0]]
        );
        assert_refused(
            rig.run(|rec| state.reset_streams(rec, ..1)),
            &["`a` has no axis of streams"],
        );
        Ok(())
    });
}

#[test]
fn an_output_that_is_left_out_is_not_computed_and_one_may_replace_an_input() {
    on_device(|rig| {
        let model = prepare(rig, &adder(), &adding(2));
        let (state, x) = (model.zero_state()?, rig.variable(F16, &Array::full(&[2, 3], 2.0)));
        let mut rec = rig.device.record();
        model.record(&mut rec, &[("x", &rig.random(F32, &[2, 3], 0.0..1.0))], &[], &state)?;
        assert_eq!(rec.dispatches(), 1);
        state.get("total").unwrap().write(&[5f32; 6])?;
        rig.run(|rec| model.record(rec, &[("x", &x)], &[("y", &x)], &state))?;
        assert_close("y", &x, &Array::full(&[2, 3], 5.0), Exact);
        assert_close("total", state.get("total").unwrap(), &Array::full(&[2, 3], 7.0), Exact);
        Ok(())
    });
}

#[test]
fn preparations_share_their_weights_and_replays_take_no_memory() {
    on_device(|rig| {
        let (model, bytes) =
            (open(&adder()), || rig.device.wait_idle().map(|()| rig.device.usage().bytes));
        let first = model.prepare(&rig.device, &adding(1)).unwrap();
        let before = bytes()?;
        let second = model.prepare(&rig.device, &adding(2)).unwrap();
        assert_eq!((bytes()?, first.costs().weight_bytes), (before, 120_000));
        drop((first, model));

        let (x, z, state) = (
            rig.input(F32, &Array::full(&[2, 3], 1.0)),
            rig.output(F32, &[2, 10_000]),
            second.zero_state()?,
        );
        let program = rig.program(|rec| second.record(rec, &[("x", &x)], &[("z", &z)], &state))?;
        let before = bytes()?;
        (0..50).try_for_each(|_| program.submit()?.wait())?;
        assert_eq!(bytes()?, before);
        assert_close(
            "z",
            &z,
            &Array::from_fn(&[2, 10_000], |at| (3 * at[1] + 3) as f64),
            OfLargest(1e-6),
        );
        Ok(())
    });
}

#[test]
fn shapes_come_from_named_axes_and_a_states_from_its_streams() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (x, state) = (graph.input("x", &["", "2"]), graph.input("state", &["1", "", "2"]));
        let next = graph.formula("Add $0 $1", &[&state, &x]);
        graph.output("next", &next);
        let streaming = Options::default().state("state", "next");
        let model = prepare(rig, &graph, &streaming.clone().shape("x", &[5, 2]));
        assert_eq!(model.zero_state()?.get("state").map(Tensor::shape), Some(&[1, 5, 2][..]));
        assert_eq!(
            prepare(rig, &adder(), &Options::default().shape("total", &[4, 3])).inputs()[0].shape,
            [4, 3]
        );

        let with = |options: Options| open(&graph).prepare(&rig.device, &options);
        let shaped = || streaming.clone().shape("x", &[5, 2]);
        assert_fails(with(streaming.clone()), &["`x` is f32 [?, 2]; give its shape"]);
        assert_fails(with(shaped().shape("x", &[5, 3])), &["`x` has shape [5, 3]", "[?, 2]"]);
        assert_fails(
            with(shaped().shape("state", &[1, 1, 2])),
            &["`state` is state of f32 [1, 1, 2]", "`next` gives f32 [1, 5, 2]"],
        );
        assert_fails(with(shaped().state("state", "nxt")), &["`nxt` is no output", "next"]);
        assert_fails(
            with(shaped().state("stat", "next").shape("state", &[1, 5, 2])),
            &["`stat` is no input"],
        );
        assert_fails(with(shaped().axis("batch", 1)), &["`batch` is the name of no axis"]);
        assert_fails(with(shaped().streams("state", 3)), &["no axis 3"]);
        assert_fails(with(shaped().shape("x", &[usize::MAX, 2])), &["`x`", "limit"]);
        Ok(())
    });
}

#[test]
fn a_frame_with_the_wrong_tensors_is_refused_and_records_nothing() {
    on_device(|rig| {
        let (model, other) =
            (prepare(rig, &adder(), &adding(2)), prepare(rig, &adder(), &adding(1)));
        let (state, [x, ids]) = (
            model.zero_state()?,
            &[F32, I32].map(|dtype| rig.random(dtype, &[2, 3], 0.0..1.0).tensor),
        );
        let rec = &mut rig.device.record();
        assert_refused(
            model.record(rec, &[], &[], &state),
            &["model: `x` is an input that is not given"],
        );
        assert_refused(model.record(rec, &[("x", ids)], &[], &state), &["`x` is i32"]);
        assert_refused(
            model.record(rec, &[("x", x), ("x", x)], &[], &state),
            &["`x` is given twice"],
        );
        assert_refused(model.record(rec, &[("x", x)], &[("z", x)], &state), &["`z`", "[2, 10000]"]);
        assert_refused(
            model.record(rec, &[("x", x)], &[("next", x)], &state),
            &["`next` is no output", "\"y\""],
        );
        assert_refused(model.record(rec, &[("x", x)], &[], None), &["`total` is state"]);
        assert_refused(
            model.record(rec, &[("x", x)], &[], &other.zero_state()?),
            &["`total` has shape [1, 3]"],
        );
        assert_eq!(rec.dispatches(), 0);
        Ok(())
    });
}

#[test]
fn a_state_serves_preparations_for_other_lengths() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (past, x) = (graph.input("past", &[2, 3]), graph.input("x", &["2", "steps"]));
        let joined = graph.node("Concat", &[&past, &x], &[integer("axis", 1)]);
        let [start, end, axis] = [-3, i64::MAX, 1].map(|own| graph.list(&[own]));
        let next = graph.node("Slice", &[&joined, &start, &end, &axis], &[]);
        graph.output("next", &next);
        let models = [2, 1].map(|steps| {
            prepare(rig, &graph, &Options::default().axis("steps", steps).state("past", "next"))
        });
        let state = models[0].zero_state()?;
        for (model, values) in [(0, &[1, 2, 5, 6][..]), (1, &[3, 7]), (1, &[4, 8])] {
            run_frame(
                rig,
                &models[model],
                &[rig.input(F32, &Array::new(&[2, values.len() / 2], values.iter().copied()))],
                Some(&state),
            )?;
        }
        assert_close(
            "past",
            state.get("past").unwrap(),
            &Array::new(&[2, 3], [2, 3, 4, 6, 7, 8]),
            Exact,
        );
        Ok(())
    });
}

#[test]
fn a_state_starts_at_its_default() {
    let mut graph = adder();
    graph.named_constant("total", &Typed::floats(ElementType::F32, &Array::full(&[1, 3], 7.0)));
    on_device(|rig| {
        let model = prepare(rig, &graph, &adding(2));
        let (state, x) = (model.zero_state()?, [rig.input(F32, &Array::full(&[2, 3], 1.0))]);
        let rows = |rows: [f64; 2]| Array::from_fn(&[2, 3], |at| rows[at[0]]);
        assert_close("y", &run_frame(rig, &model, &x, Some(&state))?[0], &rows([7.0; 2]), Exact);
        rig.run(|rec| state.reset_streams(rec, 1..2))?;
        assert_close("total", state.get("total").unwrap(), &rows([8.0, 7.0]), Exact);
        Ok(())
    });
}
