use vkseq_shaders::fused::forward as kernel;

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
}

impl Activation {
    /// The number by which kernels know it.
    pub(super) fn code(self) -> usize {
        match self {
            Self::None => kernel::IDENTITY,
            Self::Relu => kernel::RELU,
            Self::Sigmoid => kernel::SIGMOID,
            Self::Tanh => kernel::TANH,
            Self::Gelu => kernel::GELU,
            Self::GeluTanh => kernel::GELU_TANH,
            Self::Swish => kernel::SWISH,
            Self::Mish => kernel::MISH,
            Self::LeakyRelu(_) => kernel::LEAKY_RELU,
        }
    }

    pub(super) fn slope(self) -> f32 {
        if let Self::LeakyRelu(slope) = self { slope } else { 0.0 }
    }
}
