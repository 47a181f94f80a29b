//! The gradients of models, fine-tuning, and writing a model back.

use std::fs;

use vkseq::DType::F32;
use vkseq::nn::{Optimiser, OptimiserOptions, Rule};
use vkseq_onnx::{ElementType, Model, Options};
use vkseq_tests::Tolerance::{Exact, OfLargest, OfTerms};
use vkseq_tests::onnx::{FLOAT, Graph, Message, integer, tensor};
use vkseq_tests::reference::finite_differences;
use vkseq_tests::reference::onnx::{Typed, evaluate};
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::branches::choose;
use super::random_graphs::Builder;
use super::{OPSET, assert_fails, open, prepare, random_inputs, run_frame};

fn floats(array: &vkseq_onnx::Array) -> Array {
    Typed::read(array.element_type(), array.shape(), array.bytes()).reals()
}

#[test]
fn random_models_have_the_gradients_of_their_definitions() {
    on_device(|rig| {
        let count = std::env::var("VKSEQ_TEST_GRAPHS").map_or(20, |count| count.parse().unwrap());
        rig.cases(0..count, |_| {
            let graph = Builder::random(rig, rig.number(1..=10)).graph;
            let model = open(&graph);
            let weights =
                Vec::from_iter(model.trainable_weights().filter(|_| rig.number(0..=3) > 0));
            let names = [&["s", "t", "x"], &weights[..]].concat();
            let from = ["y", "next_s"];
            let options = Options::default().gradients(&from, &names);
            let fused = prepare(rig, &graph, &options);
            let inputs = random_inputs(rig, &fused);
            let stored = weights
                .iter()
                .map(|&name| floats(model.weights().find(|weight| weight.0 == name).unwrap().1));
            let leaves =
                Vec::from_iter(inputs[..3].iter().map(|input| input.host.clone()).chain(stored));
            let want = finite_differences(&leaves, |leaves| {
                let given = names
                    .iter()
                    .zip(leaves)
                    .map(|(&name, leaf)| (name.into(), Typed::floats(ElementType::F32, leaf)));
                let values = evaluate(&graph, given);
                let terms = from.iter().zip(&inputs[3..]).flat_map(|(&name, seed)| {
                    values[name].reals().zip(&seed.host, |y, seed| y * seed).values
                });
                terms.sum()
            });
            for prepared in [fused, prepare(rig, &graph, &options.fusion(false))] {
                let got = run_frame(rig, &prepared, &inputs, None)?;
                for ((name, got), want) in names.iter().zip(&got[4..]).zip(&want) {
                    assert_close(name, got, want, OfTerms(1e-4, 1.0));
                }
            }
            Ok(())
        })
    });
}

#[test]
fn the_branch_that_is_not_taken_passes_back_no_nan() {
    on_device(|rig| {
        let mut graph = Graph::default();
        let x = graph.input("x", &[1]);
        let zero = graph.number(0.0);
        let test = graph.node("Less", &[&zero, &x], &[]);
        let y = choose(
            &mut graph,
            &test,
            [&|then| then.formula("Sqrt x", &[]), &|otherwise| otherwise.formula("Mul x x", &[])],
        );
        graph.output("y", &y);
        let model = prepare(rig, &graph, &Options::default().gradients(&["y"], &["x"]));
        for (x, slope) in [(4.0, 0.25), (-3.0, -6.0)] {
            let inputs = [x, 1.0].map(|value| rig.input(F32, &Array::row(&[value])));
            assert_close(
                "d_x",
                &run_frame(rig, &model, &inputs, None)?[1],
                &Array::row(&[slope]),
                OfLargest(1e-6),
            );
        }
        Ok(())
    });
}

/// `inner = x * weight + constant + outside` and `y = -inner`. The first is f16, the second a node's, and the third in a data file.
fn with_weights_of_each_kind(folder: &std::path::Path) -> Model {
    let mut graph = Graph::default();
    graph.input("x", &["n"]);
    graph.named_constant("weight", &Typed::floats(ElementType::F16, &Array::row(&[1.0, 2.0])));
    let stored = tensor("", FLOAT, &[2]).with(9, Array::row(&[3.0, 4.0]).bytes(F32));
    graph.named_node(
        "",
        "Constant",
        &[],
        &["constant"],
        &[Message::default().with(1, "value").with(5, stored)],
    );
    let location = Message::default().with(1, "location").with(2, "data");
    graph.add(5, tensor("outside", FLOAT, &[2]).with(13, location).with_numbers(14, [1]));
    let weight = graph.node("Cast", &["weight"], &[integer("to", FLOAT)]);
    let sum = graph.formula("Add Mul x $0 constant", &[&weight]);
    graph.named_node("", "Add", &[&sum, "outside"], &["inner"], &[]);
    let y = graph.formula("Neg inner", &[]);
    graph.output("y", &y);
    graph.rest_of_model = Message::default().with(6, "a field that vkseq does not read");
    fs::write(folder.join("data"), Array::row(&[10.0, 20.0]).bytes(F32)).unwrap();
    fs::write(folder.join("model.onnx"), graph.model(OPSET)).unwrap();
    Model::open(folder.join("model.onnx")).unwrap()
}

#[test]
fn a_model_trains_from_an_inner_value_and_is_written_back_whole() {
    on_device(|rig| {
        let folder = tempfile::tempdir().unwrap();
        let model = with_weights_of_each_kind(folder.path());
        assert_eq!(Vec::from_iter(model.trainable_weights()), ["weight", "outside", "constant"]);
        let layer = model.trainable(&rig.device, ["weight", "constant"]).unwrap();
        let sgd = Optimiser::new(
            &rig.device,
            &layer.parameters(),
            &OptimiserOptions::new(Rule::Sgd, 0.5),
        )?;
        let x = rig.input(F32, &Array::row(&[2.0, 1.0]));
        let step = vkseq::Graph::build(&rig.device, |g| {
            let [inner] = layer.apply(g, &[("x", g.input(&x))], ["inner"]);
            sgd.minimise(inner.sum(0));
        })?;
        step.run()?;

        let path = folder.path().join("model.onnx");
        layer.save(&path).unwrap();
        let bytes = fs::read(path).unwrap();
        assert!(bytes.ends_with(b"a field that vkseq does not read"));
        let written = Model::from_bytes(bytes).unwrap();
        assert_eq!(written.weights().next().unwrap().1.element_type(), ElementType::F16);
        let prepared = written.prepare(&rig.device, &Options::default().axis("n", 2)).unwrap();
        assert_close(
            "y",
            &run_frame(rig, &prepared, &[x], None)?[0],
            &Array::row(&[-12.5, -25.0]),
            Exact,
        );
        Ok(())
    });
}

#[test]
fn a_name_that_the_model_lacks_is_refused() {
    on_device(|rig| {
        let folder = tempfile::tempdir().unwrap();
        let model = with_weights_of_each_kind(folder.path());
        assert_fails(model.trainable(&rig.device, ["wait"]), &["`wait` is no weight"]);
        let options = Options::default().axis("n", 2);
        assert_fails(
            model.prepare(&rig.device, &options.clone().gradients(&["z"], &["x"])),
            &["`z` is no output"],
        );
        assert_fails(
            model.prepare(&rig.device, &options.fixed("x", [1f32, 2.0]).gradients(&["y"], &["x"])),
            &["`x` is fixed"],
        );
        let layer = model.trainable(&rig.device, ["weight"]).unwrap();
        for (input, shape, output, words) in [
            ("z", &[2][..], "y", "`z` is no input"),
            ("x", &[2, 2], "y", "`x` has shape [2, 2]"),
            ("x", &[2], "z", "`z` is no value"),
            ("x", &[3], "y", "(Mul)"),
        ] {
            let graph = vkseq::Graph::build(&rig.device, |g| {
                _ = layer.apply(g, &[(input, g.full(shape, 2.0))], [output])
            });
            assert_refused(graph, &["training.rs:", words]);
        }
        Ok(())
    });
}
