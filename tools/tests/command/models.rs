//! `inspect` and `infer`.

use serde_json::{Value, json};
use vkseq_onnx::ElementType::{self, Bool, F32, I32, U8};
use vkseq_tests::Array;
use vkseq_tests::onnx::{FLOAT, Graph, INT64, Message, integer};
use vkseq_tests::reference::onnx::{Typed, number_of};

use crate::desk::Desk;

const ODD_NAME: &str = "a \"b\"\\\n\u{1b}[2J</script>\0é";

/// `next` is `total + x`, and `y` is twice that, reshaped to `shape`.
fn desk_with_a_model() -> Desk {
    let (desk, mut graph) = (Desk::new(), Graph::default());
    graph.input("x", &["batch", "2"]);
    graph.input("total", &["batch", "2"]);
    graph.typed_input("shape", INT64, &[1]);
    graph.named_node(ODD_NAME, "Add", &["total", "x"], &["sum"], &[]);
    let doubled = graph.formula("Mul sum 2", &[]);
    let y = graph.node("Reshape", &[&doubled, "shape"], &[]);
    graph.output("y", &y);
    graph.output("next", "sum");
    graph.rest_of_model =
        Message::default().with(14, Message::default().with(1, "note").with(2, ODD_NAME));
    desk.write("m.onnx", graph.model(17));
    desk
}

/// As NumPy writes one.
fn npy(kind: &str, by_columns: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if by_columns { "True" } else { "False" };
    let header = format!(
        "{:<117}\n",
        format!("{{'descr': '{kind}', 'fortran_order': {order}, 'shape': ({shape}), }}")
    );
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

fn floats(values: &[f64]) -> Vec<u8> {
    Array::row(values).bytes(vkseq::DType::F32)
}

#[test]
fn inspect_lists_a_model_and_its_names_stay_text() {
    let desk = desk_with_a_model();
    let listing =
        desk.run("inspect m.onnx --axis batch=3 --fix shape=-1 --state total=next").succeeded().out;
    for part in ["f32 [batch, 2]", "Reshape", "f32 [6]", "dispatches", "\\u{1b}[2J"] {
        assert!(listing.contains(part), "{part:?} is missing from: {listing}");
    }
    assert!(!listing.contains(['\u{1b}', '\0']));
    let listing = desk.run("inspect m.onnx --json --shape x=4,2 --fix shape=8").json();
    assert_eq!(
        (&listing["metadata"]["note"], &listing["inputs"][0]["shape"]),
        (&json!(ODD_NAME), &json!(["batch", 2]))
    );
    assert_eq!(
        (&listing["frame"]["outputs"]["y"], &listing["frame"]["dispatches"]),
        (&json!([8]), &json!(1))
    );
    let unfixed = desk.run("inspect m.onnx --shape x=4,2").failed(&["Reshape", "`shape`", "--fix"]);
    assert!(unfixed.out.contains("Operators"));
}

#[test]
fn infer_streams_frames_from_numpy_files_of_any_order_and_type() {
    let desk = desk_with_a_model();
    let by_columns = [1.0f64, 3.0, 5.0, 2.0, 4.0, 6.0].map(f64::to_be_bytes).concat();
    desk.write("x.npy", npy("<f4", false, "3, 1, 2", &floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])));
    desk.write("other_name.NPY", npy(">f8", true, "3, 1, 2", &by_columns));
    desk.write("shape.npy", npy("<i4", false, "1,", &2i32.to_le_bytes()));
    for inputs in ["x.npy", "other_name.NPY"] {
        let outcome = desk.run(&format!("infer m.onnx {inputs} shape.npy --state total=next --out o.safetensors --profile p.json")).succeeded();
        assert!(outcome.err.contains("3 frame(s)"), "{}", outcome.err);
        let outputs = desk.weights("o.safetensors");
        assert_eq!(
            (outputs.shape("y").unwrap(), outputs.floats("next").unwrap()),
            (&[3, 2][..], vec![9.0, 12.0])
        );
        assert_eq!(outputs.floats("y").unwrap(), [2.0, 4.0, 8.0, 12.0, 18.0, 24.0]);
    }
    let trace: Value = serde_json::from_slice(&desk.read("p.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == ODD_NAME));

    desk.run("infer m.onnx x.npy --fix shape=2 --state total=next --out y.npy").succeeded();
    assert!(desk.read("y.npy").ends_with(&floats(&[18.0, 24.0])));
    let mut graph = Graph::default();
    let (y, next) = (graph.input("y", &[3, 2]), graph.input("next", &[1, 2]));
    let rest = graph.formula("Sub $0 $1", &[&y, &next]);
    graph.output("rest", &rest);
    desk.write("rest.onnx", graph.model(17));
    desk.run("infer m.onnx x.npy --fix shape=2 --state total=next --out o.npz").succeeded();
    desk.run("infer rest.onnx o.npz --out rest.safetensors").succeeded();
    assert_eq!(
        desk.weights("rest.safetensors").floats("rest").unwrap(),
        [-7.0, -8.0, -1.0, 0.0, 9.0, 12.0]
    );
}

#[test]
fn infer_refuses_what_does_not_fit_and_leaves_its_files_alone() {
    let desk = desk_with_a_model();
    let whole = npy("<f4", false, "2, 1, 2", &floats(&[0.0; 4]));
    desk.write("x.npy", &whole);
    desk.write("short.npy", &whole[..whole.len() - 1]);
    desk.write("huge.npy", npy("<f4", false, "4000000000, 4000000000, 4000000000", &[]));
    desk.write("shape.npy", npy("<i8", false, "2, 1", &[2i64, 3].map(i64::to_le_bytes).concat()));
    desk.write("o.npz", "kept");
    let infer = |arguments: &str| desk.run(&format!("infer m.onnx {arguments}"));
    infer("x.npy --out m.onnx").refused(&["m.onnx", "something else"]);
    infer("short.npy --out o.npz").refused(&["short.npy", "cut short"]);
    infer("huge.npy --out o.npz").refused(&["huge.npy"]);
    let nested = format!("{}1{},", "{".repeat(40), "}".repeat(40));
    desk.write("nested.npy", npy("<f4", false, &nested, &[]));
    infer("nested.npy --out o.npz").refused(&["nested.npy", "not numbers"]);
    infer("x.npy x.npy --out o.npz").refused(&["`x` is given a second time"]);
    infer("x.npy --out o.npy").refused(&["2 outputs", ".npz"]);
    infer("x.npy --fix shape=2 --out o.npz").failed(&["`total`", "not given"]);
    infer("x.npy shape.npy --state total=next --out o.npz").failed(&["frame 1", "Reshape"]);
    assert_eq!(desk.read("o.npz"), b"kept");
}

/// `y` is `x + k` in floats, and `next` is `k`.
fn desk_with_k(element_type: ElementType, axes: &[usize]) -> Desk {
    let (desk, mut graph) = (Desk::new(), Graph::default());
    graph.input("x", &[0; 0]);
    graph.typed_input("k", number_of(element_type), axes);
    let k = graph.node("Cast", &["k"], &[integer("to", FLOAT)]);
    let y = graph.formula("Add x $0", &[&k]);
    graph.output("y", &y);
    graph.output("next", "k");
    desk.write("m.onnx", graph.model(17));
    desk.write("x.npy", npy("<f4", false, "", &floats(&[0.5])));
    desk
}

fn write_k(desk: &Desk, value: i64) {
    desk.write("k.npy", npy("<i8", false, "1,", &value.to_le_bytes()));
}

/// The shape and the values of `y`.
fn inferred(desk: &Desk, arguments: &str) -> (Vec<usize>, Vec<f32>) {
    desk.run(&format!("infer m.onnx {arguments} --out o.safetensors")).succeeded();
    let outputs = desk.weights("o.safetensors");
    (outputs.shape("y").unwrap().to_vec(), outputs.floats("y").unwrap())
}

#[test]
fn a_value_that_an_input_cannot_hold_is_refused_and_any_number_is_a_truth() {
    for (element_type, value) in [(U8, 300), (U8, -1), (I32, (1 << 32) + 5)] {
        let desk = desk_with_k(element_type, &[1]);
        write_k(&desk, value);
        for k in ["k.npy".into(), "k.npy --state k=next".into(), format!("--fix k={value}")] {
            let parts = ["`k`", &value.to_string(), &element_type.to_string()];
            desk.run(&format!("infer m.onnx x.npy {k} --out o.npz")).failed(&parts);
        }
    }
    let desk = desk_with_k(Bool, &[1]);
    write_k(&desk, 2);
    assert_eq!(inferred(&desk, "x.npy k.npy --state k=next").1, [1.5]);
}

#[test]
fn a_fixed_input_has_its_declared_type_and_shape_and_is_given_once() {
    let desk = desk_with_k(I32, &[1, 2]);
    assert_eq!(inferred(&desk, "x.npy --fix k=1,2"), (vec![1, 2], vec![1.5, 2.5]));
    desk.write("k.npy", npy("<i4", false, "1, 2", &[0; 8]));
    let infer = |arguments: &str| desk.run(&format!("infer m.onnx x.npy {arguments} --out o.npz"));
    infer("--fix k=1,1.7").failed(&["`k`", "1.7", "i32"]);
    infer("--fix k=1,2 k.npy").failed(&["`k` is given twice"]);
    infer("--fix k=1,2 --fix k=3,4").refused(&["`k` is named twice"]);
}

#[test]
fn one_number_is_a_scalar_however_it_was_saved_and_an_output_is_no_input() {
    let desk = desk_with_k(I32, &[]);
    write_k(&desk, 2);
    assert_eq!(inferred(&desk, "x.npy k.npy"), (vec![], vec![2.5]));
    desk.write("y.npy", desk.read("x.npy"));
    desk.run("infer m.onnx y.npy k.npy --out o.npz")
        .refused(&["`y` is an output", "`x` is not given"]);
}

#[test]
fn states_start_at_their_defaults_and_one_output_may_feed_many() {
    let (desk, mut graph) = (Desk::new(), Graph::default());
    let names = Vec::from_iter((0..300).map(|number| graph.input(&format!("s{number}"), &[1])));
    graph.named_constant("s7", &Typed::floats(F32, &Array::row(&[7.0])));
    let x = graph.input("x", &[1]);
    let sum = graph.node("Sum", &Vec::from_iter(names.iter().chain([&x]).map(String::as_str)), &[]);
    graph.output("y", &sum);
    graph.output("next", &sum);
    desk.write("m.onnx", graph.model(17));
    desk.write("x.npy", npy("<f4", false, "2, 1", &floats(&[1.0, 2.0])));
    let states = String::from_iter(names.iter().map(|name| format!(" --state {name}=next")));
    assert_eq!(inferred(&desk, &format!("x.npy{states}")).1, [8.0, 300.0 * 8.0 + 2.0]);
}

/// The limit is on the memory that it may ask for.
#[cfg(target_os = "linux")]
#[test]
fn folding_past_its_limit_is_refused_in_little_memory() {
    let (desk, mut graph) = (Desk::new(), Graph::default());
    let first = graph.constant(&Typed::integers(U8, &[2], &[1, 2]));
    let doubled =
        (0..29).fold(first, |own, _| graph.node("Concat", &[&own, &own], &[integer("axis", 0)]));
    let sum = graph.formula("Add $0 $0", &[&doubled]);
    graph.input("x", &[1]);
    graph.output("y", &sum);
    desk.write("m.onnx", graph.model(17));
    let mut limited = std::process::Command::new("prlimit");
    limited.args(["--data=1500000000", env!("CARGO_BIN_EXE_vkseq"), "inspect", "--shape=x=1"]);
    crate::desk::Outcome::of(limited.arg(desk.path("m.onnx")))
        .failed(&["folded constants, over the limit"]);
}

#[test]
fn infer_takes_a_shape_from_each_frame_and_noise_from_a_seed() {
    let (desk, mut graph) = (Desk::new(), Graph::default());
    graph.typed_input("shape", number_of(ElementType::I64), &[1]);
    let y = graph.formula("ReduceMax RandomUniformLike ConstantOfShape shape", &[]);
    graph.output("y", &y);
    desk.write("m.onnx", graph.model(17));
    desk.write(
        "shape.npy",
        npy("<i8", false, "2, 1", &[1i64, 5000].map(i64::to_le_bytes).concat()),
    );
    let [first, again, other] =
        [1, 1, 2].map(|seed| inferred(&desk, &format!("shape.npy --seed {seed}")).1);
    assert!(first == again && first != other && first[0] < 0.99 && first[1] > 0.99, "{first:?}");
}
