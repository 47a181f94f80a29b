//! Operators against references, in the corners that ONNX's own tests leave out.

use vkseq::DType::{F32, I32, I64};
use vkseq::Tensor;
use vkseq::ops::{Activation, Reduction};
use vkseq_onnx::Options;
use vkseq_tests::Tolerance::{Exact, OfLargest};
use vkseq_tests::onnx::{Graph, INT64, Message, integer, word};
use vkseq_tests::reference::{self, curve};
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::{prepare, random_inputs, run_frame};

#[test]
fn einsum_sums_over_every_index_that_the_result_lacks() {
    let cases = [
        ("btgi,gih", "btgh"),
        ("ab,bc,cd", "da"),
        ("aa", ""),
        ("aab", "ba"),
        ("ab,c", "bc"),
        ("ab,ab", "a"),
        ("bij,bkj", "bik"),
    ];
    on_device(|rig| {
        rig.cases(cases, |(left, right)| {
            let length = |letter: char| 2 + letter as usize % 3;
            let mut graph = Graph::default();
            let names =
                Vec::from_iter(left.split(',').zip(["p", "q", "r"]).map(|(own, name)| {
                    graph.input(name, &Vec::from_iter(own.chars().map(length)))
                }));
            let equation = format!("{left} -> {right}").replace('t', "...");
            let y = graph.node(
                "Einsum",
                &Vec::from_iter(names.iter().map(String::as_str)),
                &[word("equation", &equation)],
            );
            graph.output("y", &y);
            let model = prepare(rig, &graph, &Options::default());
            let inputs = random_inputs(rig, &model);

            let mut letters = Vec::from_iter(right.chars());
            left.chars().for_each(|letter| {
                letters.extend((letter != ',' && !letters.contains(&letter)).then_some(letter))
            });
            let terms =
                Array::from_fn(&Vec::from_iter(letters.iter().copied().map(length)), |at| {
                    let index = |own: &str| {
                        Vec::from_iter(own.chars().map(|letter| {
                            at[letters.iter().position(|&known| known == letter).unwrap()]
                        }))
                    };
                    left.split(',')
                        .zip(&inputs)
                        .map(|(own, input)| input.host[&index(own)])
                        .product::<f64>()
                });
            let sums = reference::reduce(
                &terms.constant(),
                Reduction::Sum,
                &Vec::from_iter(right.len()..letters.len()),
            );
            assert_close(
                "y",
                &run_frame(rig, &model, &inputs, None)?[0],
                &sums.plain().reshaped(&terms.shape[..right.len()]),
                OfLargest(1e-5),
            );
            Ok(())
        })
    });
}

#[test]
fn each_direction_of_a_recurrence_has_its_own_activation_and_each_row_its_length() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (x, lengths) = (graph.input("x", &[3, 2, 1]), graph.typed_input("lengths", 6, &[2]));
        let [w, r] =
            [[2.0, -1.0], [0.5, 0.25]].map(|values| graph.weight(&Array::new(&[2, 1, 1], values)));
        let activations = Message::default()
            .with(1, "activations")
            .with(9, "Softsign")
            .with(9, "Relu")
            .with_numbers(20, [8]);
        let y = graph.node(
            "RNN",
            &[&x, &w, &r, "", &lengths],
            &[word("direction", "bidirectional"), activations],
        );
        graph.output("y", &y);
        let inputs =
            [rig.random(F32, &[3, 2, 1], -1.0..0.2), rig.input(I32, &Array::row(&[3.0, 2.0]))];
        let want = Array::from_fn(&[3, 2, 2, 1], |at| {
            let ([step, direction, row], length) = ([at[0], at[1], at[2]], 3 - at[2]);
            let (steps, w, r, activation): (Vec<_>, _, _, _) = match direction {
                0 => ((0..=step).collect(), 2.0, 0.5, Activation::Softsign),
                _ => ((step..length).rev().collect(), -1.0, 0.25, Activation::Relu),
            };
            let last = steps.into_iter().fold(0.0, |h, step| {
                curve(activation, (w * inputs[0].host[&[step, row, 0]] + r * h).into()).value
            });
            if step < length { last } else { 0.0 }
        });
        assert_close(
            "y",
            &run_frame(rig, &prepare(rig, &graph, &Options::default()), &inputs, None)?[0],
            &want,
            OfLargest(1e-6),
        );
        Ok(())
    });
}

#[test]
fn a_cumulative_sum_of_i64_is_exact() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (x, axis) = (graph.typed_input("x", INT64, &[5]), graph.ids(&[], &[0]));
        let y =
            graph.node("CumSum", &[&x, &axis], &[integer("reverse", 1), integer("exclusive", 1)]);
        graph.output("y", &y);
        let x = Tensor::from_slice(&rig.device, &[9, 1 << 60, -3, 1 << 33, 1i64], &[5])?;
        let (model, y) = (prepare(rig, &graph, &Options::default()), rig.output(I64, &[5]));
        rig.run(|rec| model.record(rec, &[("x", &x)], &[("y", &y)], None))?;
        assert_eq!(
            y.to_vec::<i64>()?,
            [(1 << 60) + (1 << 33) - 2, (1 << 33) - 2, (1 << 33) + 1, 1, 0]
        );
        Ok(())
    });
}

#[test]
fn a_function_takes_its_attributes_from_its_caller_and_its_defaults() {
    on_device(|rig| {
        let mut body = Graph::default();
        let axis = Message::default().with(1, "axis").with(21, "along");
        body.named_node("", "Concat", &["a", "b"], &["joined"], &[axis]);
        let node = &body.message.0[2..];
        let function = Message::default()
            .with(1, "Join")
            .with(10, "own")
            .with(4, "a")
            .with(4, "b")
            .with(5, "joined")
            .with(7, node)
            .with(11, integer("along", 0));
        let mut graph = Graph::default();
        graph.rest_of_model = Message::default().with(25, function);
        let (x, zero) = (graph.input("x", &[1, 1]), graph.weight(&Array::full(&[1, 1], 0.0)));
        let row = graph.node("own/Join", &[&x, &zero], &[integer("along", 1)]);
        let y = graph.node("own/Join", &[&row, &row], &[]);
        graph.output("y", &y);
        let x = rig.input(F32, &Array::full(&[1, 1], 7.0));
        assert_close(
            "y",
            &run_frame(rig, &prepare(rig, &graph, &Options::default()), &[x], None)?[0],
            &Array::new(&[2, 2], [7, 0, 7, 0]),
            Exact,
        );
        Ok(())
    });
}

#[test]
fn a_bad_index_in_the_data_is_a_fault() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (ids, table) =
            (graph.typed_input("ids", INT64, &[2]), graph.weight(&Array::row(&[1.0, 2.0])));
        let y = graph.node("Gather", &[&table, &ids], &[]);
        graph.output("y", &y);
        let ids = rig.input(I64, &Array::row(&[-1.0, 2.0]));
        assert_refused(
            run_frame(rig, &prepare(rig, &graph, &Options::default()), &[ids], None),
            &["holds 2 at position 1"],
        );
        Ok(())
    });
}

#[test]
fn a_row_with_no_steps_ends_with_zeros_also_in_work_on_weights() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let (ones, lengths) = (graph.weight(&Array::full(&[1, 2, 1], 1.0)), graph.list(&[1, 0]));
        let weight = graph.weight(&Array::full(&[1, 1, 1], 0.25));
        let [_, last] = graph.node_of("RNN", &[&ones, &weight, &weight, "", &lengths, &ones], &[]);
        graph.output("last", &last);
        let want = Array::new(&[1, 2, 1], [0.5f64.tanh(), 0.0]);
        assert_close(
            "last",
            &run_frame(rig, &prepare(rig, &graph, &Options::default()), &[], None)?[0],
            &want,
            OfLargest(1e-6),
        );
        Ok(())
    });
}

#[test]
fn a_backward_slice_may_end_at_either_extreme() {
    on_device(|rig| {
        rig.cases([i64::MIN, i32::MAX.into(), i64::MAX], |end| {
            let mut graph = Graph::default();
            let x = graph.weight(&Array::row(&[1.0, 2.0, 3.0]));
            let [start, end, step] = [-2, end, -1].map(|own| graph.list(&[own]));
            let y = graph.node("Slice", &[&x, &start, &end, "", &step], &[]);
            graph.output("y", &y);
            assert_close(
                "y",
                &run_frame(rig, &prepare(rig, &graph, &Options::default()), &[], None)?[0],
                &Array::row(&[2.0, 1.0]),
                Exact,
            );
            Ok(())
        })
    });
}
