use vkseq_shaders::rows::{layer_norm as forward, layer_norm_backward as backward};

use super::operation::is_wide;
use super::rows::{MOST_QUADS, RowPlan, dispatch_rows};
use super::sum::record_sum;
use super::{Activation, Gradient, Operation, operation};
use crate::{DType, Recorder, Result, Tensor};

/// The options of [`layer_norm`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LayerNorm<'a> {
    /// The first axis that is normalised, with all after it. The last by default.
    pub axis: isize,
    /// Added to the variance; 1e-5 by default.
    pub eps: f32,
    /// The scale, in the shape of the normalised axes.
    pub weight: Option<&'a Tensor>,
    /// The shift, in the shape of the normalised axes.
    pub bias: Option<&'a Tensor>,
    /// Applied last.
    pub activation: Activation,
}

setters!(LayerNorm<'a> { axis: isize, eps: f32, activation: Activation; weight: Option<&'a Tensor>, bias: Option<&'a Tensor> });

impl Default for LayerNorm<'_> {
    fn default() -> Self {
        Self { axis: -1, eps: 1e-5, weight: None, bias: None, activation: Activation::None }
    }
}

/// Brings each row to mean 0 and variance 1, then scales, shifts and activates it. `y` may be `x`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0], &[3])?;
/// device.run(|rec| layer_norm(rec, &x, &x, &LayerNorm::default().activation(Activation::Relu)))?;
/// assert!((x.to_vec::<f32>()?[2] - 1.2247).abs() < 1e-4);
/// # Ok::<(), Error>(())
/// ```
pub fn layer_norm(
    rec: &mut Recorder,
    x: &Tensor,
    y: &Tensor,
    options: &LayerNorm<'_>,
) -> Result<()> {
    operation(rec, "layer_norm", |op| {
        let inputs = Inputs::read(op, x, options)?;
        op.output("y", y)?.floats()?.shaped(x.shape())?;
        let y = &op.target_in_place(y, DType::F32, &[&inputs.x])?;
        let (x, weight, bias) = (&inputs.x, inputs.weight.as_ref(), inputs.bias.as_ref());
        let plan = RowPlan::new(op.capabilities(), inputs.rows, inputs.width, MOST_QUADS);
        let LayerNorm { eps, activation, .. } = *options;
        dispatch_rows!(
            op,
            plan,
            if x.is_empty() { 0 } else { plan.rows },
            forward {
                x,
                weight,
                bias,
                y,
                eps,
                activation: activation.code(),
                slope: activation.slope(),
                wide: is_wide(plan.width, [Some(x), Some(y), weight, bias]),
            }
        )
    })
}

/// The gradients of [`layer_norm`]. It needs the input, so keep that by not normalising in place.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 2.0, 4.0, 8.0], &[2, 2])?;
/// let d_bias = Tensor::empty(&device, DType::F32, &[2])?;
/// let (skip, set) = (Gradient::Skip, Gradient::Set(&d_bias));
/// device.run(|rec| layer_norm_backward(rec, &x, &x, skip, skip, set, &LayerNorm::default()))?;
/// assert_eq!(d_bias.to_vec::<f32>()?, [5.0, 10.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn layer_norm_backward(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    d_weight: Gradient<'_>,
    d_bias: Gradient<'_>,
    options: &LayerNorm<'_>,
) -> Result<()> {
    operation(rec, "layer_norm_backward", |op| {
        let inputs = Inputs::read(op, x, options)?;
        let d_y = &op.read("d_y", d_y, x.shape())?;
        let d_x = op.write_gradient("d_x", d_x, x.shape())?;
        let sums = [
            op.accumulate_gradient("d_weight", d_weight, &inputs.row_shape)?,
            op.accumulate_gradient("d_bias", d_bias, &inputs.row_shape)?,
        ];

        // The kernel holds four values for each element, so a thread takes half as many.
        let plan = RowPlan::new(op.capabilities(), inputs.rows, inputs.width, MOST_QUADS / 2);
        let bands = if x.is_empty() { 0 } else { bands(&plan) };
        let mut by_band = [None, None];
        for (partial, _) in by_band.iter_mut().zip(&sums).filter(|(_, sum)| sum.is_some()) {
            *partial = Some(op.scratch(DType::F32, &[bands, plan.width])?);
        }
        let (x, weight, bias, d_x) =
            (&inputs.x, inputs.weight.as_ref(), inputs.bias.as_ref(), d_x.as_ref());
        let LayerNorm { eps, activation, .. } = *options;
        dispatch_rows!(
            op,
            plan,
            bands,
            backward {
                x,
                weight,
                bias,
                d_y,
                d_x,
                bands,
                eps,
                d_weight: by_band[0].as_ref(),
                d_bias: by_band[1].as_ref(),
                activation: activation.code(),
                slope: activation.slope(),
                wide: is_wide(plan.width, [Some(x), Some(d_y), d_x, weight, bias]),
            }
        )?;
        let mut sums = by_band.iter().flatten().zip(sums.iter().flatten());
        sums.try_for_each(|(partial, (sum, write))| {
            record_sum(op, partial, sum, [1, bands, plan.width], *write)
        })
    })
}

/// Enough teams to fill a large GPU, with few enough rows each to keep their loops short.
fn bands(plan: &RowPlan) -> usize {
    const THREADS_TO_FILL: usize = 1 << 17;
    const MOST_ROWS_A_TEAM: usize = 256;
    (THREADS_TO_FILL / (plan.team * plan.pieces))
        .clamp(plan.rows.div_ceil(MOST_ROWS_A_TEAM), plan.rows)
}

struct Inputs {
    x: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
    row_shape: Vec<usize>,
    rows: usize,
    width: usize,
}

impl Inputs {
    fn read(op: &mut Operation<'_>, x: &Tensor, options: &LayerNorm<'_>) -> Result<Self> {
        let (leading, row_shape) =
            x.shape().split_at(x.layout.axis(op.operation_name(), options.axis)?);
        op.check_not_negative("eps", options.eps)?;
        Ok(Self {
            x: op.read("x", x, x.shape())?,
            weight: op.read_optional("weight", options.weight, row_shape)?,
            bias: op.read_optional("bias", options.bias, row_shape)?,
            row_shape: row_shape.to_vec(),
            rows: leading.iter().product(),
            width: row_shape.iter().product(),
        })
    }
}
