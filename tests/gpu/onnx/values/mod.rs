//! Every operator against the reference: in each of its types, with axes of length 0 and 1, on the device
//! and folded on the host.

mod draw;
mod nodes;
mod quantised;

use vkseq::Result;
use vkseq_onnx::Options;
use vkseq_tests::{Rig, on_device};

use super::checked::Checked;
use draw::{Draw, Input};

/// Its middle axis is the one that most operators work along.
const SHAPES: [[usize; 3]; 4] = [[2, 5, 3], [3, 1, 1], [0, 2, 3], [2, 0, 3]];

fn check_node(rig: &Rig, operator: &str, draw: &Draw<'_>, folds: bool) -> Result<bool> {
    let Some(node) = nodes::node(operator, draw) else { return Ok(false) };
    let mut model = Checked::default();
    model.opset = if operator == "Upsample" { 9 } else { 26 };
    let inputs = Vec::from_iter(node.inputs.iter().map(|input| match input {
        Input::Data(values) if !folds => model.input(values),
        Input::Data(values) | Input::Constant(values) => model.graph.constant(&values.rounded()),
        Input::Absent => String::new(),
    }));
    let (inputs, outputs) =
        (Vec::from_iter(inputs.iter().map(String::as_str)), &["a", "b", "c"][..node.outputs]);
    let operator = operator.replace("microsoft.", "microsoft/");
    model.graph.named_node("", &operator, &inputs, outputs, &node.attributes);
    outputs.iter().for_each(|name| model.graph.output(&format!("{name}_out"), name));
    if ["NonZero", "Compress"].contains(&&*operator) {
        model.check_in_runner(rig, &Options::default());
        return Ok(true);
    }
    model.check_with(rig, &Options::default()).map(|()| true)
}

fn check_families(families: &[&str]) {
    let operators = vkseq_onnx::operators().iter().filter(|(family, _)| families.contains(family));
    on_device(|rig| {
        rig.cases(operators.flat_map(|(_, names)| *names), |operator| {
            for &element_type in nodes::types(operator) {
                for (shape, folds) in
                    SHAPES.map(|shape| (shape, false)).into_iter().chain([(SHAPES[0], true)])
                {
                    println!("  {element_type} {shape:?}, folded: {folds}");
                    let has_run =
                        check_node(rig, operator, &Draw { rig, element_type, shape }, folds)?;
                    assert!(has_run || shape[1] == 0, "only an empty middle axis may be undefined");
                }
            }
            Ok(())
        })
    });
}

const GROUPS: [&[&str]; 5] = [
    &["Recurrent", "Products", "Spectra", "Pooling"],
    &["Norms", "Activations", "Reductions"],
    &["Arithmetic", "Tests"],
    &["Shapes", "Indices", "Constants and types"],
    &["Attention", "Quantisation", "ONNX Runtime's fusions", "ONNX Runtime's quantisation"],
];

#[test]
fn recurrences_products_and_pools() {
    check_families(GROUPS[0]);
}

#[test]
fn norms_activations_and_reductions() {
    check_families(GROUPS[1]);
}

#[test]
fn arithmetic_and_tests() {
    check_families(GROUPS[2]);
}

#[test]
fn shapes_indices_and_constants() {
    check_families(GROUPS[3]);
}

#[test]
fn attention_quantisation_and_fusions() {
    check_families(GROUPS[4]);
}

/// The others are tested in `noise`, `loops` and `branches`.
#[test]
fn no_family_is_left_out() {
    let left =
        vkseq_onnx::operators().iter().filter(|(family, _)| !GROUPS.concat().contains(family));
    assert_eq!(Vec::from_iter(left.map(|(family, _)| *family)), ["Noise", "Sequences", "Control"]);
}
