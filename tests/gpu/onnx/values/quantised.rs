//! Random nodes of the operators on quantised integers.

use vkseq_onnx::ElementType::{F32, I8, I16, I32, U8, U16};
use vkseq_tests::onnx::{Message, float, integer, integers};
use vkseq_tests::reference::onnx::{Number, Typed};

use super::draw::{Draw, Input};
use super::nodes::{Node, giving, with};

/// Powers of two near this one, so that ties are exact.
fn scales(draw: &Draw<'_>, shape: &[usize], exponent: i32) -> Input {
    let scale = |_: &[usize]| Number::Real(2f64.powi(exponent + draw.rig.number(0..=1) as i32));
    Input::Data(Typed::from_fn(draw.element_type, shape, scale))
}

pub fn node(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, shape @ &[a, b, c]) = (draw.rig, &draw.shape);
    let each = rig.pick(&[&[][..], &shape[1..2]]);
    let bytes = |shape: &[usize]| {
        Input::Data(Typed::from_fn(draw.element_type, shape, |_| {
            Number::Whole(rig.number(0..=255) as i128)
        }))
    };
    let scale = |each: &[usize], exponent| vec![scales(&draw.of(F32), each, exponent), bytes(each)];
    let input = |shape: &[usize], each: &[usize]| {
        [bytes(shape)].into_iter().chain(scale(each, -6)).collect()
    };
    let bias = |count| vec![draw.of(I32).small(&[count])];
    let of = |groups: Vec<Vec<Input>>, attributes: Vec<Message>| {
        Some(Node { inputs: groups.into_iter().flatten().collect(), attributes, outputs: 1 })
    };
    let of_one = |attributes| of(vec![input(shape, &[]), scale(&[], -6)], attributes);
    match operator.trim_start_matches("com.microsoft.") {
        "DynamicQuantizeLinear" => {
            giving(3, with([if rig.coin() { draw.any(shape) } else { draw.positive(shape) }], []))
        }
        "DequantizeLinear" => {
            with([draw.any(shape), draw.of(F32).positive(each), draw.any(each)], [])
        }
        "QuantizeLinear" => with(
            [
                draw.any(shape),
                scales(draw, each, -6),
                draw.of(rig.pick(&[I8, U8, I16, U16])).any(each),
            ],
            [],
        ),
        "QLinearMatMul" => {
            of(vec![input(&[a, c, b], &[]), input(&[b, 4], &[4]), scale(&[], -3)], vec![])
        }
        "QLinearConv" if b > 0 => of(
            vec![input(&[a, b, c + 1], &[]), input(&[4, b, 2], &[4]), scale(&[], -3), bias(4)],
            vec![],
        ),
        "QGemm" => {
            let result = if rig.coin() { scale(&[], -3) } else { Vec::new() };
            of(
                vec![input(&[a, b], &[]), input(&[4, b], &[4]), bias(4), result],
                vec![integer("transB", 1)],
            )
        }
        "QLinearAdd" | "QLinearMul" => {
            of(vec![input(shape, &[]), input(&[c], &[]), scale(&[], -4)], vec![])
        }
        "QLinearConcat" => of(
            vec![scale(&[], -5), input(shape, &[]), input(&[a, 2, c], &[])],
            vec![integer("axis", 1)],
        ),
        "QLinearSigmoid" => of_one(vec![]),
        "QLinearLeakyRelu" => of_one(vec![float("alpha", 0.375)]),
        "QLinearSoftmax" => of_one(vec![integer("axis", 1), integer("opset", 13)]),
        "QLinearAveragePool" => of(
            vec![input(&[a, b, c + 1], &[]), scale(&[], -6)],
            vec![integers("kernel_shape", &[2])],
        ),
        "QLinearGlobalAveragePool" => of(vec![input(&[a, b, 4], &[]), scale(&[], -6)], vec![]),
        _ => None,
    }
}
