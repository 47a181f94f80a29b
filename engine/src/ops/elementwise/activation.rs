use vkseq_shaders::common::activation as kernel;

/// A function applied to each element of a result, in the same pass. NaN stays NaN in all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `x`.
    #[default]
    None,
    /// `max(x, 0)`.
    Relu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// `tanh(x)`.
    Tanh,
    /// `x Φ(x)`, PyTorch's default GELU.
    Gelu,
    /// GELU in its tanh approximation.
    GeluTanh,
    /// `x sigmoid(x)`, also called SiLU.
    Swish,
    /// `x tanh(softplus(x))`.
    Mish,
    /// `x` above zero, and `x` times this slope otherwise.
    LeakyRelu(f32),
    /// `slope x + offset`, kept between 0 and 1. PyTorch's has 1/6 and 0.5; that of ONNX and of older
    /// Keras has 0.2 and 0.5.
    HardSigmoid {
        /// Of the line.
        slope: f32,
        /// Its value at zero.
        offset: f32,
    },
    /// `slope x + offset`.
    Affine {
        /// Of the line.
        slope: f32,
        /// Its value at zero.
        offset: f32,
    },
    /// `outer tanh(inner x)`.
    ScaledTanh {
        /// The factor of the result.
        outer: f32,
        /// The factor of `x`.
        inner: f32,
    },
    /// `x` above this threshold, and zero otherwise.
    ThresholdedRelu(f32),
    /// `x` above zero, and `e^x - 1` times this factor otherwise.
    Elu(f32),
    /// `x / (1 + |x|)`.
    Softsign,
    /// `log(1 + e^x)`.
    Softplus,
    /// `x` times PyTorch's hard sigmoid of it.
    HardSwish,
    /// `min(max(x, min), max)`. With 0 and 6 it is ReLU6.
    Clamp {
        /// The lower bound.
        min: f32,
        /// The upper bound.
        max: f32,
    },
    /// `e^x`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The square root.
    Sqrt,
    /// `|x|`.
    Abs,
    /// The sine, of an argument of any size.
    Sin,
}

impl Activation {
    /// As `common/curves.wgsl` knows it.
    pub(in crate::ops) fn arguments(self) -> kernel::Arguments {
        let (activation, alpha, beta) = match self {
            Self::None => (kernel::IDENTITY, 0.0, 0.0),
            Self::Relu => (kernel::RELU, 0.0, 0.0),
            Self::Sigmoid => (kernel::SIGMOID, 0.0, 0.0),
            Self::Tanh => (kernel::TANH, 0.0, 0.0),
            Self::Gelu => (kernel::GELU, 0.0, 0.0),
            Self::GeluTanh => (kernel::GELU_TANH, 0.0, 0.0),
            Self::Swish => (kernel::SWISH, 0.0, 0.0),
            Self::Mish => (kernel::MISH, 0.0, 0.0),
            Self::LeakyRelu(slope) => (kernel::LEAKY_RELU, slope, 0.0),
            Self::HardSigmoid { slope, offset } => (kernel::HARD_SIGMOID, slope, offset),
            Self::Affine { slope, offset } => (kernel::AFFINE, slope, offset),
            Self::ScaledTanh { outer, inner } => (kernel::SCALED_TANH, outer, inner),
            Self::ThresholdedRelu(threshold) => (kernel::THRESHOLDED_RELU, threshold, 0.0),
            Self::Elu(factor) => (kernel::ELU, factor, 0.0),
            Self::Softsign => (kernel::SOFTSIGN, 0.0, 0.0),
            Self::Softplus => (kernel::SOFTPLUS, 0.0, 0.0),
            Self::HardSwish => (kernel::HARD_SWISH, 0.0, 0.0),
            Self::Clamp { min, max } => (kernel::CLAMP, min, max),
            Self::Exp => (kernel::EXP, 0.0, 0.0),
            Self::Log => (kernel::LOG, 0.0, 0.0),
            Self::Sqrt => (kernel::SQRT, 0.0, 0.0),
            Self::Abs => (kernel::ABS, 0.0, 0.0),
            Self::Sin => (kernel::SIN, 0.0, 0.0),
        };
        kernel::Arguments { activation, alpha, beta }
    }
}
