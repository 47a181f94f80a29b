//! Files that cannot run, and data files.

use std::fs;

use vkseq::DType::F32;
use vkseq_onnx::{Model, Options, limits};
use vkseq_tests::Tolerance::OfLargest;
use vkseq_tests::onnx::{BOOL, FLOAT, Graph, INT64, Message, integer, tensor};
use vkseq_tests::{Array, assert_close, on_device};

use super::{OPSET, assert_fails, open, prepare, run_frame};

/// `y` is `x` plus the weight `w`.
fn with_weight(weight: Message) -> Vec<u8> {
    let mut graph = Graph::default();
    graph.input("x", &[2]);
    graph.add(5, weight);
    let y = graph.formula("Add x w", &[]);
    graph.output("y", &y);
    graph.model(OPSET)
}

fn in_data_file(location: &str, offset: &str) -> Vec<u8> {
    let entry = |key: &str, value: &str| Message::default().with(1, key).with(2, value);
    let entries = [("location", location), ("offset", offset), ("length", "8")];
    with_weight(
        entries.iter().fold(tensor("w", FLOAT, &[2]).with_numbers(14, [1]), |own, (key, value)| {
            own.with(13, entry(key, value))
        }),
    )
}

#[test]
fn a_data_file_must_be_whole_and_in_the_models_folder() {
    let outer = tempfile::tempdir().unwrap();
    let (folder, data) = (outer.path().join("model"), Array::row(&[1.0, 2.0, 3.0]).bytes(F32));
    fs::create_dir_all(folder.join("sub")).unwrap();
    for path in [outer.path().join("secret.bin"), folder.join("sub/w.bin")] {
        fs::write(path, &data).unwrap();
    }
    let open = |location: &str, offset: &str| {
        fs::write(folder.join("m.onnx"), in_data_file(location, offset)).unwrap();
        Model::open(folder.join("m.onnx"))
    };
    for location in ["sub/w.bin", "./sub\\w.bin"] {
        assert_eq!(open(location, "4").unwrap().weights().next().unwrap().1.bytes(), &data[4..]);
    }
    assert_fails(open("gone.bin", "0"), &["m.onnx", "`w`", "gone.bin", "cannot be read"]);
    assert_fails(open("sub", "0"), &["is no file"]);
    assert_fails(open("sub/w.bin", "8"), &["ends at byte 16", "has 12"]);
    assert_fails(open("sub/w.bin", "-1"), &["offset"]);
    assert_fails(open("../secret.bin", "0"), &["outside the model's folder"]);
    assert_fails(
        open(outer.path().join("secret.bin").to_str().unwrap(), "0"),
        &["outside the model's folder"],
    );
    assert_fails(Model::from_bytes(in_data_file("sub/w.bin", "0")), &["open it by its path"]);
    #[cfg(unix)]
    {
        use std::os::unix::fs::symlink;
        symlink("../secret.bin", folder.join("link.bin")).unwrap();
        assert_fails(open("link.bin", "0"), &["outside the model's folder"]);
        // As in a hub's cache, where both are links into one store.
        fs::rename(folder.join("m.onnx"), outer.path().join("blob")).unwrap();
        symlink("../blob", folder.join("m.onnx")).unwrap();
        assert_eq!(Model::open(folder.join("m.onnx")).unwrap().data_files().len(), 1);
    }
}

#[test]
fn what_is_no_model_or_not_whole_is_named_as_such() {
    let whole = with_weight(tensor("w", FLOAT, &[2]).with(9, [0; 8]));
    for length in 0..whole.len() {
        assert_fails(Model::from_bytes(&whole[..length]), &["model: "]);
    }
    assert_fails(
        Model::from_bytes("version https://git-lfs.github.com/spec/v1"),
        &["git lfs pull"],
    );
    assert_fails(Model::open("no such.onnx"), &["no such.onnx"]);
    assert_fails(
        Model::from_bytes(with_weight(tensor("w", FLOAT, &[1 << 30]).with(9, [0; 8]))),
        &["`w` has 8 bytes", "4294967296"],
    );
    assert_fails(
        Model::from_bytes(with_weight(tensor("w", FLOAT, &[1 << 40, 1 << 40]))),
        &["`w`", "limit"],
    );

    let mut graph = Graph::default();
    graph.named_node("", "Relu", &["b"], &["a"], &[]);
    graph.named_node("", "Relu", &["a"], &["b"], &[]);
    graph.output("y", "a");
    assert_fails(Model::from_bytes(graph.model(OPSET)), &["circle", "`a`, `b`"]);
}

fn branch(name: &str, graph: &Graph) -> Message {
    Message::default().with(1, name).with(6, &graph.message).with_numbers(20, [5])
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
fn a_node_that_cannot_run_is_named() {
    on_device(|rig| {
        let with = |operator, inputs: &[&str], attributes: &[Message]| {
            let mut graph = Graph::default();
            graph.input("x", &[1, 5000, 1]);
            graph.typed_input("ids", INT64, &[1, 2]);
            graph.named_node("odd one", operator, inputs, &["v"], attributes);
            graph.output("y", "v");
            open(&graph).prepare(&rig.device, &Options::default())
        };
        assert_fails(
            with("Add", &["x", "x"], &[integer("axis", 1)]),
            &["node `odd one` (Add)", "`axis` is not supported"],
        );
        assert_fails(with("MatMul", &["x", "x"], &[]), &["odd one", "[1, 5000, 1]"]);
        assert_fails(with("Add", &["x", "nothing"], &[]), &["odd one", "`nothing`"]);
        assert_fails(with("Add", &["x"], &[]), &["odd one", "lacks input 1"]);
        assert_fails(with("DFT", &["x"], &[]), &["odd one", "5000", "2048"]);
        assert_fails(with("Softmax", &["ids"], &[]), &["odd one", "i64"]);
        Ok(())
    });
}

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
        graph.rest_of_model = Message::default().with(
            25,
            Message::default()
                .with(1, "Again")
                .with(10, "own")
                .with(5, "v")
                .with(7, &body.message.0[2..]),
        );
        let y = graph.node("own/Again", &[], &[]);
        graph.output("y", &y);
        assert_fails(refusal(&graph), &["levels of branches and functions"]);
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
        assert_eq!(prepare(rig, &graph, &Options::default()).costs().dispatches, 1000);
        Ok(())
    });
}
