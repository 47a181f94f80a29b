//! Files that cannot run, and data files.

use std::fs;

use vkseq::DType::F32;
use vkseq_onnx::{Model, Options, limits};
use vkseq_tests::onnx::{FLOAT, Graph, INT64, Message, integer, tensor};
use vkseq_tests::{Array, on_device};

use super::{OPSET, assert_fails, open};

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
    let entry = Message::default().with(1, "location").with(2, "sub/w.bin");
    let no_length = tensor("w", FLOAT, &[2]).with_numbers(14, [1]).with(13, entry);
    fs::write(folder.join("no length.onnx"), with_weight(no_length)).unwrap();
    let model = Model::open(folder.join("no length.onnx")).unwrap();
    assert_eq!(model.weights().next().unwrap().1.bytes(), &data[..8]);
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
    assert_fails(Model::from_bytes(*b"\x14\0\0\0ORTM\0\0\0\0"), &[".ort"]);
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
        assert_fails(with("Add", &["x"; 3], &[]), &["odd one", "has 3 inputs", "at most 2"]);
        assert_fails(with("Relu", &["x"; 2], &[]), &["odd one", "has 2 inputs", "at most 1"]);
        assert_fails(with("DFT", &["x"], &[]), &["odd one", "5000", "2048"]);
        assert_fails(with("Softmax", &["ids"], &[]), &["odd one", "i64"]);
        Ok(())
    });
}

#[test]
fn the_highest_opset_counts_and_an_unknown_one_is_refused() {
    let mut graph = Graph::default();
    graph.input("x", &[2]);
    graph.output("y", "x");
    let newer = limits::OPSET + 1;
    assert_fails(Model::from_bytes(graph.model(newer)), &[&format!("opset {newer}")]);
    graph.rest_of_model = Message::default().with(8, Message::default().with_numbers(2, [13]));
    let opsets = [11, 18].map(|first| Model::from_bytes(graph.model(first)).unwrap().opset());
    assert_eq!(opsets, [13, 18]);
}
