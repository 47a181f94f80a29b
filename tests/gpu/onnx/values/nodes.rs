//! The types of each operator, and a random node of it.

use vkseq_onnx::ElementType::{self, *};
use vkseq_tests::onnx::{Message, float, integer, integers, word};
use vkseq_tests::reference::onnx::{Number, Typed, number_of};

use super::draw::Input::{self, Absent, Constant, Data};
use super::draw::{Draw, list, one};

pub struct Node {
    pub inputs: Vec<Input>,
    pub attributes: Vec<Message>,
    pub outputs: usize,
}

const ALL: [ElementType; 12] = [F32, F16, BF16, I32, I64, U32, U64, I8, U8, I16, U16, Bool];

/// Those of its first input that ONNX allows, but for f64.
pub fn types(operator: &str) -> &'static [ElementType] {
    match operator {
        "And" | "Or" | "Xor" | "Not" => &[Bool],
        "HannWindow" | "HammingWindow" | "BlackmanWindow" | "MelWeightMatrix" => &[I32, I64],
        "QuantizeLinear" => &[F32, F16],
        "ReduceLogSum" => &ALL[..3],
        "TensorScatter" => &ALL,
        "Constant" | "ConstantOfShape" => &[I64],
        "DynamicQuantizeLinear" | "com.microsoft.DynamicQuantizeLSTM" => &[F32],
        "MatMulInteger" | "ConvInteger" | "com.microsoft.QGemm" => &[I8, U8],
        _ if operator.contains("QLinear") => &[I8, U8],
        "DequantizeLinear" => &[I8, U8, I16, U16, I32],
        "MaxPool" => &[F32, F16, I8, U8],
        "Range" => &[F32, I16, I32, I64],
        "Relu" | "Neg" => &[F32, F16, BF16, I8, I16, I32, I64],
        "Pow" => &ALL[..5],
        "MatMul" | "Gemm" | "Einsum" | "PRelu" | "CumSum" | "CumProd" => &ALL[..7],
        "ReduceMax" | "ReduceMin" => &ALL,
        _ if operator.starts_with("Reduce") => &ALL[..7],
        "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Min" | "Max" | "Clip" | "Abs" | "Sign"
        | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "ArgMax" | "ArgMin" | "TopK" => {
            &ALL[..11]
        }
        "Equal" | "Where" | "Resize" | "Upsample" | "Shape" | "Size" | "Cast" | "CastLike"
        | "Identity" => &ALL,
        _ if is_in(operator, "Shapes") || is_in(operator, "Indices") => &ALL,
        _ => &ALL[..3],
    }
}

fn is_in(operator: &str, family: &str) -> bool {
    vkseq_onnx::operators().iter().any(|(own, names)| *own == family && names.contains(&operator))
}

pub fn with<const I: usize, const A: usize>(
    inputs: [Input; I],
    attributes: [Message; A],
) -> Option<Node> {
    Some(Node { inputs: inputs.into(), attributes: attributes.into(), outputs: 1 })
}

pub fn giving(outputs: usize, node: Option<Node>) -> Option<Node> {
    Some(Node { outputs, ..node? })
}

/// Nothing where ONNX does not define the operator for an empty middle axis.
pub fn node(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let families = [
        of_elements,
        along_axes,
        of_moves,
        of_products,
        of_images,
        of_attention,
        of_fusions,
        super::quantised::node,
    ];
    families.iter().find_map(|family| family(operator, draw))
}

pub fn flag(draw: &Draw<'_>, name: &str) -> Message {
    integer(name, draw.rig.coin().into())
}

fn of_elements(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, shape, last) = (draw.rig, &draw.shape, &draw.shape[2..]);
    let other = draw.of(rig.pick(&ALL));
    match operator {
        "Relu" | "Neg" | "Abs" | "Sign" | "Sigmoid" | "Tanh" | "Exp" | "Log" | "Sqrt"
        | "Reciprocal" | "Sin" | "Cos" | "Atan" | "Erf" | "Floor" | "Ceil" | "Round" | "Not"
        | "IsNaN" | "Identity" | "Size" => with([draw.special(shape)], []),
        "HardSwish" | "Mish" | "Softplus" | "Softsign" | "com.microsoft.Gelu" => {
            with([draw.any(shape)], [])
        }
        "Sinh" | "Cosh" | "Expm1" | "Log1p" => with([draw.special(shape)], []),
        // Near a pole, the last digit of the input decides.
        "Tan" => with([Data(Typed::floats(draw.element_type, &rig.uniform(shape, -1.4..1.4)))], []),
        "SwiGLU" | "GeGLU" => with([draw.any(shape), draw.any(shape)], []),
        "Celu"
        | "ThresholdedRelu"
        | "com.microsoft.QuickGelu"
        | "LeakyRelu"
        | "Elu"
        | "Selu"
        | "HardSigmoid"
        | "Swish" => with([draw.any(shape)], [float("alpha", 0.375)]),
        "Gelu" => with([draw.any(shape)], [word("approximate", rig.pick(&["none", "tanh"]))]),
        "IsInf" => with(
            [draw.special(shape)],
            [flag(draw, "detect_negative"), flag(draw, "detect_positive")],
        ),
        "Dropout" => giving(2, with([draw.any(shape)], [])),
        "Add" | "Sub" | "Mul" | "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual"
        | "And" | "Or" | "Xor" => with([draw.special(shape), draw.special(last)], []),
        "PRelu" => with([draw.any(shape), draw.any(last)], []),
        "Min" | "Max" | "Sum" | "Mean" => {
            with([draw.special(last), draw.special(shape), draw.any(&[])], [])
        }
        "Div" => with([draw.any(shape), draw.divisors(last)], []),
        "Mod" => with(
            [draw.any(shape), draw.divisors(last)],
            [integer("fmod", (draw.is_float() || rig.coin()).into())],
        ),
        "Pow" if draw.is_float() && rig.coin() => with([draw.positive(shape), draw.any(last)], []),
        "Pow" => {
            let exponents = Typed::from_fn(rig.pick(&[F32, I32, I64, U8]), last, |_| {
                Number::Whole(rig.number(0..=3) as i128)
            });
            with([draw.any(shape), Data(exponents)], [])
        }
        "Clip" => with(
            [draw.special(shape), draw.any(&[]), if rig.coin() { draw.any(&[]) } else { Absent }],
            [],
        ),
        "Where" => with([draw.of(Bool).any(&shape[1..]), draw.special(shape), draw.any(last)], []),
        "Cast" | "CastLike" => {
            // A float outside an integer type has no defined cast.
            let x = if draw.is_float() && !other.is_float() {
                draw.positive(shape)
            } else {
                draw.any(shape)
            };
            match operator {
                "Cast" => with([x], [integer("to", number_of(other.element_type))]),
                _ => with([x, other.any(&[])], []),
            }
        }
        _ => None,
    }
}

fn along_axes(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, shape, channels) = (draw.rig, &draw.shape, &draw.shape[1..2]);
    let (axis, is_empty) = (|| integer("axis", draw.rig.pick(&[1, -2])), shape[1] == 0);
    let reduced = |x| {
        let axes = list(rig.pick(&[&[1][..], &[-1, 1], &[]]));
        with([x, axes], [flag(draw, "keepdims")])
    };
    match operator {
        "ReduceMax" | "ReduceMin" => reduced(draw.special(shape)),
        "ReduceSum" | "ReduceProd" | "ReduceSumSquare" => reduced(draw.any(shape)),
        "ReduceMean" | "ReduceL1" | "ReduceL2" | "ReduceLogSumExp" => reduced(draw.small(shape)),
        "ReduceLogSum" => reduced(draw.positive(shape)),
        "GlobalMaxPool" | "GlobalAveragePool" => with([draw.any(shape)], []),
        "ArgMax" | "ArgMin" if !is_empty => with(
            [draw.any(shape)],
            [axis(), flag(draw, "keepdims"), flag(draw, "select_last_index")],
        ),
        "TopK" => giving(
            2,
            with(
                [draw.any(shape), list(&[shape[1].min(3) as i64])],
                [axis(), flag(draw, "largest")],
            ),
        ),
        "CumSum" | "CumProd" => {
            with([draw.any(shape), one(1)], [flag(draw, "exclusive"), flag(draw, "reverse")])
        }
        "Softmax" | "LogSoftmax" => with([draw.any(shape)], [axis()]),
        "LpNormalization" => with([draw.any(shape)], [axis(), integer("p", rig.pick(&[1, 2]))]),
        "RMSNormalization" => {
            with([draw.any(shape), draw.of(rig.pick(&[F32, F16])).any(&shape[2..])], [axis()])
        }
        "LayerNormalization" => {
            let inputs = [draw.any(shape), draw.any(&shape[1..]), draw.any(&shape[2..])];
            giving(3, with(inputs, [axis(), float("epsilon", 0.25)]))
        }
        "InstanceNormalization" => with(
            [draw.any(shape), draw.any(channels), draw.any(channels)],
            [float("epsilon", 0.25)],
        ),
        "GroupNormalization" => {
            let (shape, channels) = ([shape[0], 2 * shape[1], shape[2]], &[2 * shape[1]]);
            let attributes = [integer("num_groups", 2), float("epsilon", 0.25)];
            with([draw.any(&shape), draw.any(channels), draw.any(channels)], attributes)
        }
        "BatchNormalization" => {
            let [scale, shift, mean] = [(); 3].map(|()| draw.any(channels));
            let (inputs, trains) =
                ([draw.any(shape), scale, shift, mean, draw.positive(channels)], rig.coin());
            giving(
                if trains { 3 } else { 1 },
                with(inputs, [integer("training_mode", trains.into())]),
            )
        }
        _ => None,
    }
}

fn of_moves(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, shape, x) = (draw.rig, &draw.shape, draw.special(&draw.shape));
    let ([a, b, c], axis) =
        (shape.map(|extent| extent as i64), || integer("axis", draw.rig.pick(&[1, -2])));
    let reduction = word("reduction", rig.pick(&["none", "add"]));
    // An empty axis takes no ids.
    let count = shape[1].min(4);
    match operator {
        "Reshape" if a * b > 0 => with([x, list(&[0, -1, b])], []),
        "Reshape" => with([x, list(&[c, b, a])], [integer("allowzero", 1)]),
        "Flatten" => with([x], [integer("axis", rig.pick(&[0, 1, -1, 3]))]),
        "Squeeze" => with(
            [draw.any(&[1, shape[0], shape[1]]), if rig.coin() { list(&[-3]) } else { Absent }],
            [],
        ),
        "Unsqueeze" => with([x, list(&[-1, 1])], []),
        "Transpose" => with([x], [integers("perm", &[1, 2, 0])]),
        "Slice" => {
            with([x, list(&[-1, 1]), list(&[i64::MIN, 9]), list(&[1, -1]), list(&[-2, 1])], [])
        }
        "Split" => giving(2, with([x, list(&[b / 3, b - b / 3])], [axis()])),
        "Concat" => with([x, draw.any(&[shape[0], 2, shape[2]]), draw.any(shape)], [axis()]),
        "Expand" => with([draw.any(&[shape[1], 1]), list(&[a, 1, c])], []),
        "Tile" => with([x, list(&[2, 3, 1])], []),
        "Pad" => {
            let mode = rig.pick(if b > 2 {
                &["reflect", "edge", "wrap", "constant"][..]
            } else {
                &["constant"]
            });
            with([x, list(&[0, 2, 0, 0, 1, 0]), draw.any(&[])], [word("mode", mode)])
        }
        "Gather" => with([x, draw.ids(&[count, 2], shape[1])], [axis()]),
        "GatherElements" => with([x, draw.ids(&[shape[0], count, shape[2]], shape[1])], [axis()]),
        "GatherND" => {
            with([x, draw.ids(&[shape[0], count, 1], shape[1])], [integer("batch_dims", 1)])
        }
        "ScatterElements" => {
            let updates = &[shape[0], count, shape[2]];
            with(
                [draw.any(shape), draw.ids(updates, shape[1]), draw.any(updates)],
                [axis(), reduction],
            )
        }
        "ScatterND" => {
            let (table, updates) = (&[shape[1], shape[0], shape[2]], &[count, shape[0], shape[2]]);
            with([draw.any(table), draw.ids(&[count, 1], shape[1]), draw.any(updates)], [reduction])
        }
        "OneHot" => with([draw.ids(shape, 6), one(4), draw.any(&[2])], [axis()]),
        "Trilu" => {
            let diagonal = Typed::integers(I64, &[], &[rig.pick(&[0, 1, -2, i64::MAX, i64::MIN])]);
            with([x, Data(diagonal)], [flag(draw, "upper")])
        }
        "Resize" => {
            let mode = if draw.is_float() && rig.coin() { "linear" } else { "nearest" };
            with(
                [draw.any(shape), Absent, Absent, list(&[a, 2 * b, (c + 1) / 2 + 3])],
                [word("mode", mode)],
            )
        }
        "Upsample" => with([x, Constant(Typed::integers(F32, &[3], &[1, 2, 3]))], []),
        "EyeLike" => with([draw.any(&shape[1..])], [integer("k", rig.pick(&[0, 1, -2, 9]))]),
        "ReverseSequence" => with(
            [x, draw.counts(&shape[..1], shape[1])],
            [integer("time_axis", 1), integer("batch_axis", 0)],
        ),
        "NonZero" => with([x], []),
        "Compress" => with([x, draw.of(Bool).any(&[count])], [axis()]),
        "Constant" => with([], [integers("value_ints", &vec![i64::MIN + 1; shape[1]])]),
        "ConstantOfShape" => with([list(&[a, b, c])], []),
        "Shape" => with([x], [integer("start", -2)]),
        "Range" => {
            let (start, step) =
                (if draw.element_type == I64 { (1 << 53) + 1 } else { 3 }, rig.pick(&[2, -3]));
            with(
                [start, start + b * step, step]
                    .map(|own| Constant(Typed::integers(draw.element_type, &[], &[own]))),
                [],
            )
        }
        _ => None,
    }
}

fn of_products(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, shape @ &[a, b, c]) = (draw.rig, &draw.shape);
    let windows = |groups| {
        [
            integers("strides", &[rig.pick(&[1, 2])]),
            integers("dilations", &[2]),
            integers("pads", &[1, 1]),
            groups,
        ]
    };
    let grouped = || windows(integer("group", 2));
    match operator {
        "MatMul" => {
            let pairs = [
                (&[a, c, b][..], &[b, 4][..]),
                (&[c, b], &[1, b, 2]),
                (&[b], &[a, b, c]),
                (&[a, 1, c, b], &[2, b, c]),
            ];
            let (left, right) = rig.pick(&pairs);
            with([draw.any(left), draw.any(right)], [])
        }
        "Gemm" => {
            let alpha = float("alpha", if draw.element_type.size() == 8 { 3.0 } else { 0.5 });
            with(
                [draw.small(&[b, a]), draw.small(&[c, b]), draw.small(&[c])],
                [integer("transA", 1), integer("transB", 1), alpha],
            )
        }
        "Einsum" => with(
            [draw.any(shape), draw.any(&[c, b])],
            [word("equation", rig.pick(&["abc,cb->ca", "abc,db->adc"]))],
        ),
        // Their sums are too long for the digits of f32.
        "MatMulInteger" => with(
            [draw.any(&[a, c, 900 * b]), draw.any(&[900 * b, 2]), draw.any(&[]), draw.any(&[2])],
            [],
        ),
        "ConvInteger" if b > 0 => with(
            [
                draw.any(&[a, 400 * b, c + 2]),
                draw.any(&[2, 200 * b, 3]),
                draw.any(&[]),
                draw.any(&[]),
            ],
            grouped(),
        ),
        "Conv" if b > 0 => {
            with([draw.any(&[a, 2 * b, c]), draw.any(&[4, b, 2]), draw.any(&[4])], grouped())
        }
        "ConvTranspose" if b > 0 => {
            with([draw.any(&[a, 2 * b, c]), draw.any(&[2 * b, 3, 2]), draw.any(&[6])], grouped())
        }
        "MaxPool" => with([draw.any(&[a, b, c + 1])], windows(integers("kernel_shape", &[2]))),
        "AveragePool" => {
            let attributes = [
                integers("kernel_shape", &[3]),
                integers("pads", &[1, 2]),
                flag(draw, "count_include_pad"),
            ];
            with([draw.any(shape)], attributes)
        }
        "DFT" => with([draw.any(&[a, b, rig.pick(&[1, 2])]), one(6)], [flag(draw, "inverse")]),
        "STFT" => with(
            [draw.any(&[a, b + 4, 1]), one(2), draw.any(&[4]), one(4)],
            [flag(draw, "onesided")],
        ),
        "HannWindow" | "HammingWindow" | "BlackmanWindow" => with(
            [Constant(Typed::integers(draw.element_type, &[], &[3 * b as i64]))],
            [flag(draw, "periodic")],
        ),
        "MelWeightMatrix" => {
            let given = |own, number: usize| Constant(Typed::integers(own, &[], &[number as i64]));
            let own = draw.element_type;
            with(
                [
                    given(own, 3 * b),
                    given(own, 30 * c),
                    given(own, 8000),
                    given(F32, 70 * a),
                    given(F32, 3900),
                ],
                [],
            )
        }
        "LSTM" | "GRU" | "RNN" | "com.microsoft.DynamicQuantizeLSTM" => recurrence(operator, draw),
        _ => None,
    }
}

fn of_images(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, [a, b, c]) = (draw.rig, draw.shape);
    let blocks = integer("blocksize", 2);
    match operator {
        "DepthToSpace" => {
            with([draw.any(&[a, 8, b, c])], [blocks, word("mode", rig.pick(&["DCR", "CRD"]))])
        }
        "SpaceToDepth" => with([draw.any(&[a, 3, 2 * b, 2 * c])], [blocks]),
        "Col2Im" if b > 0 => with(
            [
                draw.any(&[a, 2 * 6, b * (c + 1)]),
                list(&[2 * b as i64, c as i64 + 2]),
                list(&[3, 2]),
            ],
            [
                integers("strides", &[2, 1]),
                integers("dilations", &[1, 2]),
                integers("pads", &[1, 1, 1, 0]),
            ],
        ),
        "AffineGrid" => with(
            [draw.any(&[a, 2, 3]), list(&[a as i64, 1, 2 * b as i64, c as i64 + 1])],
            [flag(draw, "align_corners")],
        ),
        "GridSample" => {
            let (mode, outside) =
                (rig.pick(&["linear", "nearest"]), rig.pick(&["zeros", "border", "reflection"]));
            let grid = Data(Typed::floats(F32, &rig.uniform(&[a, b, 4, 2], -2.0..2.0)));
            with(
                [draw.any(&[a, 2, 4, c]), grid],
                [word("mode", mode), word("padding_mode", outside), flag(draw, "align_corners")],
            )
        }
        _ => None,
    }
}

fn of_attention(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, [batch, steps, width]) = (draw.rig, draw.shape);
    let heads = |count, steps, width| draw.any(&[batch, count, steps, width]);
    match operator {
        "Attention" => {
            let mask = Data(Typed::from_fn(Bool, &[steps, steps + 2], |_| {
                Number::Whole(rig.coin().into())
            }));
            let inputs = [
                heads(4, steps, width),
                heads(2, steps, width),
                heads(2, steps, 2),
                mask,
                heads(2, 2, width),
                heads(2, 2, 2),
            ];
            giving(
                3,
                with(inputs, [flag(draw, "is_causal"), float("softcap", rig.pick(&[0.0, 1.5]))]),
            )
        }
        "LinearAttention" => {
            let packed = |width| draw.small(&[batch, steps, width]);
            let (rule, decay, beta) = match rig.number(0..=2) {
                0 => ("linear", Absent, Absent),
                1 => ("gated", packed(2 * width), Absent),
                _ => ("delta", Absent, packed(2)),
            };
            let inputs = [packed(width), packed(width), packed(6), heads(2, width, 3), decay, beta];
            let counts = [("q_num_heads", 1), ("kv_num_heads", 1), ("v_num_heads", 2)];
            let [queries, keys, values] = counts.map(|(name, count)| integer(name, count));
            giving(3, with(inputs, [queries, keys, values, word("update_rule", rule)]))
        }
        "CausalConvWithState" => {
            let (taps, dilation) = (rig.number(1..=3), rig.number(1..=2));
            let past = rig.coin().then(|| draw.any(&[batch, width, (taps - 1) * dilation]));
            let inputs = [
                draw.any(&[batch, width, steps]),
                draw.any(&[width, 1, taps]),
                draw.any(&[width]),
                past.unwrap_or(Absent),
            ];
            let activation = word("activation", rig.pick(&["none", "silu"]));
            giving(2, with(inputs, [integer("dilation", dilation as i64), activation]))
        }
        "RotaryEmbedding" => with(
            [
                heads(2, steps, 4 + width),
                draw.any(&[7, 2]),
                draw.any(&[7, 2]),
                draw.counts(&[batch, steps], 6),
            ],
            [flag(draw, "interleaved"), integer("rotary_embedding_dim", 4)],
        ),
        "TensorScatter" => {
            let (mode, latest) = rig.pick(&[("linear", 3), ("circular", 20)]);
            with(
                [heads(2, steps + 3, width), heads(2, steps, width), draw.counts(&[batch], latest)],
                [word("mode", mode)],
            )
        }
        _ => None,
    }
}

fn of_fusions(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, shape @ &[a, b, c]) = (draw.rig, &draw.shape);
    let (activation, row) =
        (word("activation", rig.pick(&["Relu", "LeakyRelu", "Softplus"])), || draw.any(&[c]));
    match operator.strip_prefix("com.microsoft.")? {
        "FusedConv" if b > 0 => with(
            [draw.any(&[a, b, c + 1]), draw.any(&[4, b, 2]), draw.any(&[4]), draw.any(&[a, 4, c])],
            [activation],
        ),
        "FusedGemm" => {
            with([draw.any(&[a, b]), draw.any(&[c, b]), row()], [activation, integer("transB", 1)])
        }
        "FusedMatMul" => with(
            [draw.any(shape), draw.any(&[a, 2, b])],
            [integer("transA", 1), integer("transB", 1), float("alpha", 0.75)],
        ),
        "BiasGelu" | "FastGelu" => with([draw.any(shape), row()], []),
        "SkipLayerNormalization" => {
            with([draw.any(shape), draw.any(shape), row(), row(), row()], [float("epsilon", 0.25)])
        }
        _ => None,
    }
}

fn recurrence(operator: &str, draw: &Draw<'_>) -> Option<Node> {
    let (rig, [batch, steps, hidden]) = (draw.rig, draw.shape);
    let (direction, count) = rig.pick(&[("forward", 1), ("reverse", 1), ("bidirectional", 2)]);
    let rows = hidden * if operator == "RNN" { 1 } else { 3 + usize::from(operator != "GRU") };
    let weights =
        |shape: &[usize]| Data(Typed::floats(draw.element_type, &rig.uniform(shape, -0.5..0.5)));
    let lengths = Typed::from_fn(I32, &[batch], |_| Number::Whole(rig.number(0..=steps) as i128));
    let mut inputs = vec![
        draw.any(&[steps, batch, 2]),
        weights(&[count, rows, 2]),
        weights(&[count, rows, hidden]),
        weights(&[count, 2 * rows]),
        Data(lengths),
        weights(&[count, batch, hidden]),
    ];
    let mut attributes = vec![word("direction", direction), integer("hidden_size", hidden as i64)];
    let is_lstm = operator.ends_with("LSTM");
    inputs.extend(
        is_lstm
            .then(|| [weights(&[count, batch, hidden]), weights(&[count, 3 * hidden])])
            .into_iter()
            .flatten(),
    );
    attributes.extend((operator == "GRU").then(|| flag(draw, "linear_before_reset")));
    if operator.contains("Quantize") {
        let bytes = draw.of(I8);
        (inputs[1], inputs[2]) = (bytes.any(&[count, 2, rows]), bytes.any(&[count, hidden, rows]));
        for _ in 0..2 {
            inputs.extend([
                Data(Typed::floats(F32, &rig.uniform(&[count], 2e-3..4e-3))),
                bytes.small(&[count]),
            ]);
        }
    }
    Some(Node { inputs, attributes, outputs: 2 + usize::from(is_lstm) })
}
