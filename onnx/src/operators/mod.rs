//! Each of ONNX's operators as a few lines that build primitives. Differences between opsets end here.

mod arithmetic;
mod attention;
mod call;
mod einsum;
mod fused;
mod images;
mod indexed;
mod mixers;
mod noise;
mod norms;
mod products;
mod quantised;
mod recurrent;
mod reductions;
mod resize;
mod shapes;
mod sources;
mod spectral;
mod support;
mod windows;

use vkseq::graph::import::{Checked, Function, Value, axis_among, bail, ensure};
use vkseq::ops::{Activation, Cell, IndexKind, PoolKind, Reduction};

use crate::ElementType;
use crate::read::element_type_numbered;
use arithmetic::{activate, folded, of_two, swapped};
pub use call::{Call, Noise};
pub use indexed::coordinates;

pub type Operator = fn(&Call<'_>) -> Checked<Vec<Value>>;

/// An operator's outputs.
trait Outputs {
    fn listed(self) -> Vec<Value>;
}

impl Outputs for Value {
    fn listed(self) -> Vec<Value> {
        vec![self]
    }
}

impl Outputs for Vec<Value> {
    fn listed(self) -> Vec<Value> {
        self
    }
}

pub const SEQUENCE_OPERATORS: &[&str] = &[
    "SequenceEmpty",
    "SequenceConstruct",
    "SequenceInsert",
    "SequenceAt",
    "SequenceLength",
    "SplitToSequence",
    "ConcatFromSequence",
];

/// Makes `named` and `FAMILIES` of one table.
macro_rules! table {
    (|$call:ident| $($family:literal { $($name:literal => $build:expr,)* })*) => {
        pub const FAMILIES: &[(&str, &[&str])] = &[$(($family, &[$($name),*]),)* ("Sequences", SEQUENCE_OPERATORS), ("Control", &["If", "Loop", "Scan"])];

        pub fn named(name: &str) -> Option<Operator> {
            Some(match name {
                $($($name => |$call| Checked::map($build, Outputs::listed),)*)*
                _ => return None,
            })
        }
    };
}

table! { |call|
    "Recurrent" {
        "LSTM" => recurrent::layer(call, Cell::Lstm),
        "GRU" => recurrent::gru(call),
        "RNN" => recurrent::layer(call, Cell::Tanh),
    }
    "Products" {
        "Conv" => windows::conv(call, false),
        "ConvTranspose" => windows::conv(call, true),
        "MatMul" => call.x()?.matmul(call.input(1)?),
        "Gemm" => products::gemm(call),
        "Einsum" => einsum::einsum(call),
    }
    "Attention" {
        "Attention" => attention::attention(call),
        "LinearAttention" => mixers::linear_attention(call),
        "CausalConvWithState" => mixers::causal_conv(call),
        "RotaryEmbedding" => attention::rotary(call),
        "TensorScatter" => attention::write_cache(call),
    }
    "Spectra" {
        "STFT" => spectral::stft(call),
        "DFT" => spectral::dft(call),
        "HannWindow" => spectral::window(call, [0.5, 0.5, 0.0]),
        "HammingWindow" => spectral::hamming(call),
        "BlackmanWindow" => spectral::window(call, [0.42, 0.5, 0.08]),
        "MelWeightMatrix" => spectral::mel_weights(call),
    }
    "Pooling" {
        "MaxPool" => windows::pool(call, PoolKind::Max),
        "AveragePool" => windows::pool(call, PoolKind::Average),
        "GlobalMaxPool" => windows::global_pool(call, Reduction::Max),
        "GlobalAveragePool" => windows::global_pool(call, Reduction::Mean),
        "Resize" => resize::resize(call),
        "Upsample" => resize::resize(call),
        "Col2Im" => images::fold(call),
        "GridSample" => images::sample_grid(call),
        "AffineGrid" => images::affine_grid(call),
    }
    "Norms" {
        "BatchNormalization" => norms::batch(call),
        "InstanceNormalization" => norms::group(call, None),
        "GroupNormalization" => norms::group(call, Some(call.integer("num_groups", None)?)),
        "LayerNormalization" => norms::layer(call, true),
        "RMSNormalization" => norms::layer(call, false),
        "LpNormalization" => norms::lp(call),
    }
    "Activations" {
        "Relu" => activate(call, Activation::Relu),
        "LeakyRelu" => activate(call, Activation::LeakyRelu(call.float("alpha", 0.01)?)),
        "PRelu" => arithmetic::prelu(call),
        "Elu" => activate(call, Activation::Elu(call.float("alpha", 1.0)?)),
        "Selu" => activate(call, Activation::Elu(call.float("alpha", 1.673_263_2)?))?.mul(f64::from(call.float("gamma", 1.050_701)?)),
        "Celu" => arithmetic::celu(call),
        "ThresholdedRelu" => activate(call, Activation::ThresholdedRelu(call.float("alpha", 1.0)?)),
        "Sigmoid" => activate(call, Activation::Sigmoid),
        "HardSigmoid" => activate(call, Activation::HardSigmoid { slope: call.float("alpha", 0.2)?, offset: call.float("beta", 0.5)? }),
        "HardSwish" => activate(call, Activation::HardSwish),
        "Swish" => arithmetic::swish(call, 1.0),
        "SwiGLU" => arithmetic::swish(call, 1.0)?.mul(call.input(1)?),
        "Tanh" => activate(call, Activation::Tanh),
        "Gelu" => arithmetic::gelu(call),
        "GeGLU" => arithmetic::gelu(call)?.mul(call.input(1)?),
        "Mish" => activate(call, Activation::Mish),
        "Softplus" => activate(call, Activation::Softplus),
        "Softsign" => activate(call, Activation::Softsign),
        "Softmax" => norms::softmax(call, false),
        "LogSoftmax" => norms::softmax(call, true),
    }
    "Arithmetic" {
        "Add" => of_two(call, Function::Add),
        "Sub" => of_two(call, Function::Sub),
        "Mul" => of_two(call, Function::Mul),
        "Div" => of_two(call, Function::Div),
        "Pow" => arithmetic::power(call.x()?, call.input(1)?),
        "Mod" => of_two(call, if call.flag("fmod", false)? { Function::Remainder } else { Function::Modulo }),
        "Min" => folded(call, Function::Min),
        "Max" => folded(call, Function::Max),
        "Sum" => folded(call, Function::Add),
        "Mean" => folded(call, Function::Add)?.div(call.all()?.len() as f64),
        "Clip" => arithmetic::clip(call),
        "Where" => call.x()?.select(call.input(1)?, call.input(2)?),
        "Neg" => call.x()?.apply(Function::Neg),
        "Abs" => activate(call, Activation::Abs),
        "Sign" => call.x()?.apply(Function::Sign),
        "Sqrt" => activate(call, Activation::Sqrt),
        "Reciprocal" => Value::filled(call.x()?.element_type(), 1.0, &[])?.div(call.x()?),
        "Exp" => activate(call, Activation::Exp),
        "Log" => activate(call, Activation::Log),
        "Expm1" => arithmetic::exp_minus_one(call.x()?),
        "Log1p" => arithmetic::log_of_one_plus(call.x()?),
        "Sin" => activate(call, Activation::Sin),
        "Cos" => call.x()?.apply(Function::Cos),
        "Tan" => activate(call, Activation::Sin)?.div(&call.x()?.apply(Function::Cos)?),
        "Sinh" => activate(call, Activation::Tanh)?.mul(&arithmetic::cosh(call.x()?)?),
        "Cosh" => arithmetic::cosh(call.x()?),
        "Atan" => call.x()?.apply(Function::Atan),
        "Erf" => call.x()?.apply(Function::Erf),
        "Floor" => call.x()?.apply(Function::Floor),
        "Ceil" => call.x()?.apply(Function::Ceil),
        "Round" => call.x()?.apply(Function::Round),
    }
    "Tests" {
        "Equal" => of_two(call, Function::Equal),
        "Less" => of_two(call, Function::Less),
        "LessOrEqual" => of_two(call, Function::LessOrEqual),
        "Greater" => swapped(call, Function::Less),
        "GreaterOrEqual" => swapped(call, Function::LessOrEqual),
        "And" => of_two(call, Function::And),
        "Or" => of_two(call, Function::Or),
        "Xor" => of_two(call, Function::Equal)?.apply(Function::Not),
        "Not" => call.x()?.apply(Function::Not),
        "IsNaN" => call.x()?.apply(Function::IsNan),
        "IsInf" => arithmetic::is_infinite(call),
    }
    "Reductions" {
        "ReduceSum" => reductions::plain(call, Reduction::Sum),
        "ReduceMean" => reductions::plain(call, Reduction::Mean),
        "ReduceMax" => reductions::plain(call, Reduction::Max),
        "ReduceMin" => reductions::plain(call, Reduction::Min),
        "ReduceProd" => reductions::plain(call, Reduction::Product),
        "ReduceL1" => reductions::over_axes(call, reductions::l1),
        "ReduceL2" => reductions::over_axes(call, reductions::l2),
        "ReduceSumSquare" => reductions::over_axes(call, reductions::squares),
        "ReduceLogSum" => reductions::plain(call, Reduction::Sum)?.in_floats(|sum| sum.activate(Activation::Log)),
        "ReduceLogSumExp" => reductions::over_axes(call, reductions::log_sum_exp),
        "ArgMax" => reductions::extreme(call, false),
        "ArgMin" => reductions::extreme(call, true),
        "TopK" => reductions::top_k(call),
        "CumSum" => reductions::cumulative(call, Function::Add),
        "CumProd" => reductions::cumulative(call, Function::Mul),
    }
    "Shapes" {
        "Reshape" => shapes::reshape(call),
        "Flatten" => shapes::flatten(call),
        "Squeeze" => shapes::squeeze(call),
        "Unsqueeze" => shapes::unsqueeze(call),
        "Transpose" => shapes::transpose(call),
        "Slice" => shapes::slice(call),
        "Split" => shapes::split(call),
        "Concat" => shapes::concat(call),
        "Expand" => shapes::expand(call),
        "Tile" => shapes::tile(call),
        "Pad" => shapes::pad(call),
        "DepthToSpace" => images::depth_to_space(call),
        "SpaceToDepth" => images::space_to_depth(call),
    }
    "Indices" {
        "Gather" => indexed::gather(call, IndexKind::Slices(call.axis(0)? as isize)),
        "GatherElements" => indexed::gather(call, IndexKind::Elements(call.axis(0)? as isize)),
        "GatherND" => indexed::gather(call, IndexKind::Coordinates(size(call.integer("batch_dims", 0)?)?)),
        "ScatterElements" => indexed::scatter(call, IndexKind::Elements(call.axis(0)? as isize)),
        "ScatterND" => indexed::scatter(call, IndexKind::Coordinates(0)),
        "OneHot" => indexed::one_hot(call),
        "Trilu" => indexed::triangle(call),
        "EyeLike" => indexed::identity(call),
        "ReverseSequence" => indexed::reverse_rows(call),
        "NonZero" => indexed::nonzero(call),
        "Compress" => indexed::compress(call),
    }
    "Constants and types" {
        "Constant" => sources::constant(call),
        "ConstantOfShape" => sources::of_shape(call),
        "Range" => sources::range(call),
        "Shape" => sources::shape(call),
        "Size" => Ok(Value::from(crate::Array::from(call.x()?.len() as i64))),
        "Cast" => arithmetic::cast(call),
        "CastLike" => call.x()?.converted(call.input(1)?.element_type()),
        "Identity" => call.x().cloned(),
        "Dropout" => arithmetic::dropout(call),
    }
    "Noise" {
        "RandomUniform" => noise::uniform(call, None),
        "RandomUniformLike" => noise::uniform(call, Some(call.x()?)),
        "RandomNormal" => noise::normal(call, None),
        "RandomNormalLike" => noise::normal(call, Some(call.x()?)),
        "Bernoulli" => noise::bernoulli(call),
        "Multinomial" => noise::multinomial(call),
    }
    "Quantisation" {
        "QuantizeLinear" => quantised::quantise(call),
        "DynamicQuantizeLinear" => quantised::quantise_dynamically(call),
        "DequantizeLinear" => quantised::dequantise(call),
        "MatMulInteger" => quantised::matmul(call),
        "ConvInteger" => quantised::conv(call),
        "QLinearMatMul" => quantised::scaled_matmul(call),
        "QLinearConv" => quantised::scaled_conv(call),
    }
    "ONNX Runtime's fusions" {
        "com.microsoft.FusedConv" => fused::conv(call),
        "com.microsoft.FusedGemm" => fused::gemm(call),
        "com.microsoft.FusedMatMul" => fused::matmul(call),
        "com.microsoft.Gelu" => activate(call, Activation::Gelu),
        "com.microsoft.BiasGelu" => of_two(call, Function::Add)?.activate(Activation::Gelu),
        "com.microsoft.FastGelu" => fused::plus(call.x()?, call.optional(1))?.activate(Activation::GeluTanh),
        "com.microsoft.QuickGelu" => arithmetic::swish(call, 1.702),
        "com.microsoft.SkipLayerNormalization" => fused::skip_layer_norm(call),
    }
    "ONNX Runtime's quantisation" {
        "com.microsoft.DynamicQuantizeLSTM" => recurrent::quantised_lstm(call),
        "com.microsoft.QGemm" => quantised::gemm(call),
        "com.microsoft.QLinearAdd" => quantised::of_two(call, Function::Add),
        "com.microsoft.QLinearMul" => quantised::of_two(call, Function::Mul),
        "com.microsoft.QLinearSigmoid" => quantised::of_one(call, |call| activate(call, Activation::Sigmoid)),
        "com.microsoft.QLinearLeakyRelu" => quantised::of_one(call, |call| activate(call, Activation::LeakyRelu(call.float("alpha", 0.01)?))),
        "com.microsoft.QLinearSoftmax" => quantised::of_one(call, |call| norms::softmax_of(call, call.integer("opset", 13)?, -1, false)),
        "com.microsoft.QLinearAveragePool" => quantised::of_one(call, |call| windows::pool(call, PoolKind::Average)),
        "com.microsoft.QLinearGlobalAveragePool" => quantised::of_one(call, |call| windows::global_pool(call, Reduction::Mean)),
        "com.microsoft.QLinearConcat" => quantised::concat(call),
    }
}

fn is_in(family: &str, operator: &str) -> bool {
    FAMILIES.iter().any(|(name, members)| *name == family && members.contains(&operator))
}

/// Whether each element of its result comes from the same place in its inputs.
pub fn is_elementwise(operator: &str) -> bool {
    let is_listed =
        ["Activations", "Arithmetic", "Tests"].iter().any(|family| is_in(family, operator));
    (is_listed && !operator.ends_with("Softmax")) || ["Cast", "Identity"].contains(&operator)
}

/// The type that an attribute names, or else this one.
fn element_type(call: &Call<'_>, name: &str, default: ElementType) -> Checked<ElementType> {
    match call.integer(name, 0)? {
        0 => Ok(default),
        number => Ok(element_type_numbered(number).map_err(|unknown| format!("gives {unknown}"))?),
    }
}

/// A length or a count from a model.
pub fn size(number: i64) -> Checked<usize> {
    const MOST: usize = vkseq::limits::ELEMENTS;
    usize::try_from(number)
        .ok()
        .filter(|&size| size <= MOST)
        .map_or_else(|| bail!("has the size {number}; expected 0 to the limit of {MOST}"), Ok)
}

fn sizes(numbers: &[i64]) -> Checked<Vec<usize>> {
    ensure!(
        numbers.len() <= vkseq::limits::RANK,
        "has {} axes, over the limit of {}",
        numbers.len(),
        vkseq::limits::RANK
    );
    numbers.iter().map(|&number| size(number)).collect()
}

/// Distinct axes among so many.
fn axes(numbers: &[i64], rank: usize) -> Checked<Vec<usize>> {
    ensure!(
        numbers.len() <= rank.min(vkseq::limits::RANK),
        "names {} axes of a tensor with {rank}",
        numbers.len()
    );
    let axes = numbers.iter().map(|&axis| axis_among(axis, rank)).collect::<Checked<Vec<_>>>()?;
    ensure!(
        (1..axes.len()).all(|at| !axes[..at].contains(&axes[at])),
        "names an axis twice in {numbers:?}"
    );
    Ok(axes)
}

/// Those of a list, or else all.
fn axes_or_all(numbers: Option<&[i64]>, rank: usize) -> Checked<Vec<usize>> {
    numbers.map_or(Ok((0..rank).collect()), |numbers| axes(numbers, rank))
}
