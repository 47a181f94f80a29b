//! ONNX Runtime's fusions, as the operators that they were made from.

use super::elements::gelu_by_tanh;
use super::{Call, Typed};

pub(super) fn apply(call: &Call<'_>) -> Option<Vec<Typed>> {
    let plus = |x: &Typed, input| call.then("Add", &[Some(x), call.optional(input)]);
    let activated = |x: &Typed| call.then(call.word("activation"), &[Some(x)]);
    let y = match call.operator.strip_prefix("com.microsoft.")? {
        "FusedConv" => activated(&plus(&call.then("Conv", &call.inputs[..3]), 3)),
        "FusedGemm" => activated(&call.then("Gemm", &call.inputs)),
        "FusedMatMul" => {
            let [a, b] = [(0, "transA"), (1, "transB")].map(|(input, name)| {
                let own = call.input(input);
                let last = own.shape().len() - 1;
                Typed {
                    array: own.array.transposed(last - usize::from(call.flag(name)), last),
                    ..*own
                }
            });
            let product = call.then("MatMul", &[Some(&a), Some(&b)]).reals();
            Typed::floats(a.element_type, &product.map(|sum| sum * call.float("alpha", 1.0)))
        }
        "BiasGelu" => call.then("Gelu", &[Some(&plus(call.input(0), 1))]),
        "FastGelu" => Typed::floats(
            call.input(0).element_type,
            &plus(call.input(0), 1).reals().map(gelu_by_tanh),
        ),
        "SkipLayerNormalization" => {
            let sum = plus(&plus(call.input(0), 1), 4);
            call.then("LayerNormalization", &[Some(&sum), call.optional(2), call.optional(3)])
        }
        _ => return None,
    };
    Some(vec![y])
}
