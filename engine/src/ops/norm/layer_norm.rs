use vkseq_shaders::norm::{layer_norm as forward, layer_norm_backward as backward};

use crate::kernel::copy::Write;
use crate::kernel::operation::is_wide;
use crate::kernel::rows::{MOST_QUADS, RowPass, RowPlan};
use crate::kernel::{Operation, operation};
use crate::ops::elementwise::epilogue::{Linked, Quads};
use crate::ops::reduce::record_sum;
use crate::ops::{Activation, Epilogue, Gradient, Output};
use crate::{Capabilities, DType, Recorder, Result, Tensor};

/// The options of [`layer_norm`] and [`rms_norm`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LayerNorm<'a> {
    /// The first axis that is normalised, with all after it. The last by default.
    pub axis: isize,
    /// Added to the variance; by default PyTorch's 1e-5 for a layer norm, and its [`f32::EPSILON`] for an RMS norm.
    pub eps: Option<f32>,
    /// The scale, in the shape of the normalised axes.
    pub weight: Option<&'a Tensor>,
    /// The shift, in the shape of the normalised axes.
    pub bias: Option<&'a Tensor>,
    /// Applied last.
    pub activation: Activation,
}

setters!(LayerNorm<'a> { axis: isize, activation: Activation; eps: Option<f32>, weight: Option<&'a Tensor>, bias: Option<&'a Tensor> });

impl Default for LayerNorm<'_> {
    fn default() -> Self {
        Self { axis: -1, eps: None, weight: None, bias: None, activation: Activation::None }
    }
}

impl LayerNorm<'_> {
    fn eps_or_default(&self, centres: bool) -> f32 {
        self.eps.unwrap_or(if centres { 1e-5 } else { f32::EPSILON })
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
    norm_into(rec, x, Output::Tensor(y), options, true)
}

/// Like [`layer_norm`], but divides each row by the root of its mean square, and leaves its mean in it.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 7.0], &[2])?;
/// device.run(|rec| rms_norm(rec, &x, &x, &LayerNorm::default()))?;
/// assert!((x.to_vec::<f32>()?[1] - 1.4).abs() < 1e-4);
/// # Ok::<(), Error>(())
/// ```
pub fn rms_norm(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &LayerNorm<'_>) -> Result<()> {
    norm_into(rec, x, Output::Tensor(y), options, false)
}

/// A layer norm if it `centres`, and else an RMS norm.
pub(crate) fn norm_into(
    rec: &mut Recorder,
    x: &Tensor,
    y: Output<'_>,
    options: &LayerNorm<'_>,
    centres: bool,
) -> Result<()> {
    operation(rec, if centres { "layer_norm" } else { "rms_norm" }, |op| {
        let inputs = Inputs::read(op, x, options)?;
        let y = y.declare(op, ("y", x.shape()), &[&inputs.x])?.after_activation(options.activation);
        if x.is_empty() {
            return Ok(());
        }
        normalise(op, &inputs, &y, options.eps_or_default(centres), centres)
    })
}

fn normalise(
    rec: &mut Recorder,
    inputs: &Inputs,
    y: &Epilogue,
    eps: f32,
    centres: bool,
) -> Result<()> {
    let (size, wide) = ([inputs.rows, inputs.width], inputs.is_wide([]));
    let plan = RowPlan::new(rec.capabilities(), inputs.rows, inputs.width, MOST_QUADS);
    let passes = plan.passes(rec, statistics(centres))?;
    let quads = if wide { Quads::ALONG_COLUMNS } else { Quads::Scattered };
    let link = |pass: &RowPass| {
        let part = y.map(|tensor| pass.of(tensor)).ok()?;
        let rows = pass.rows().len();
        let part = part.as_matrix([rows, part.first().len() / rows])?;
        part.tensors().all(|tensor| rec.can_bind(tensor)).then_some(())?;
        Linked::of_matrices(rec, None, (&part, quads))
    };
    let Some(all_linked) = passes.iter().map(link).collect::<Option<Vec<_>>>() else {
        return y.record_after(rec, &size, |rec, normal| {
            normalise(rec, inputs, &Epilogue::store(normal, Write::Set), eps, centres)
        });
    };
    passes.iter().zip(&all_linked).try_for_each(|(pass, linked)| {
        let Window { x, heads, weight, bias } = &inputs.window(pass)?;
        let kernel = forward::Kernel {
            row: pass.arguments(wide),
            x,
            heads,
            weight: weight.as_ref(),
            bias: bias.as_ref(),
            centres,
            eps,
            epilogue: linked.arguments(),
            halves: linked.has_halves(),
        };
        rec.launch_linked(kernel, &linked.code, pass.grid())
    })
}

/// The reductions of `norm/normalise.wgsl`.
fn statistics(centres: bool) -> usize {
    1 + usize::from(centres)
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
        gradients(op, x, d_y, [d_x, d_weight, d_bias], options, true)
    })
}

/// The gradients of [`rms_norm`], as [`layer_norm_backward`] gives those of a layer norm.
pub fn rms_norm_backward(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    d_weight: Gradient<'_>,
    d_bias: Gradient<'_>,
    options: &LayerNorm<'_>,
) -> Result<()> {
    operation(rec, "rms_norm_backward", |op| {
        gradients(op, x, d_y, [d_x, d_weight, d_bias], options, false)
    })
}

fn gradients(
    op: &mut Operation<'_>,
    x: &Tensor,
    d_y: &Tensor,
    [d_x, d_weight, d_bias]: [Gradient<'_>; 3],
    options: &LayerNorm<'_>,
    centres: bool,
) -> Result<()> {
    let inputs = Inputs::read(op, x, options)?;
    let d_y = &op.read("d_y", d_y, x.shape())?;
    let d_x = op.write_gradient("d_x", d_x, x.shape())?;
    let sums = [
        op.accumulate_gradient("d_weight", d_weight, &inputs.row_shape)?,
        op.accumulate_gradient("d_bias", d_bias, &inputs.row_shape)?,
    ];

    if x.is_empty() {
        let mut set = sums.iter().flatten().filter(|(_, write)| *write == Write::Set);
        return set.try_for_each(|(sum, _)| crate::ops::fill(op, sum, 0u8));
    }

    let (eps, activation) = (options.eps_or_default(centres), options.activation);
    let (width, wide) = (inputs.width, inputs.is_wide([Some(d_y), d_x.as_ref()]));
    // The kernel holds four values for each element, so a thread takes half as many.
    let plan = RowPlan::new(op.capabilities(), inputs.rows, width, MOST_QUADS / 2);
    for (block, passes) in plan.blocks(op, statistics(centres) + 1)?.iter().enumerate() {
        let bands = bands(op.capabilities(), &plan, passes[0].rows().len());
        let mut by_band = [None, None];
        for (partial, _) in by_band.iter_mut().zip(&sums).filter(|(_, sum)| sum.is_some()) {
            *partial = Some(op.scratch(DType::F32, &[bands, width])?);
        }
        for pass in passes {
            let Window { x, heads, weight, bias } = &inputs.window(pass)?;
            let (d_y, d_x) = (&pass.of(d_y)?, pass.of_optional(d_x.as_ref())?);
            let d_weight = pass.of_columns(by_band[0].as_ref())?;
            let d_bias = pass.of_columns(by_band[1].as_ref())?;
            let kernel = backward::Kernel {
                row: pass.arguments(wide),
                x,
                heads,
                weight: weight.as_ref(),
                bias: bias.as_ref(),
                d_y,
                d_x: d_x.as_ref(),
                d_weight: d_weight.as_ref(),
                d_bias: d_bias.as_ref(),
                bands,
                centres,
                eps,
                activation: activation.arguments(),
            };
            op.launch(kernel, pass.grid_of(bands))?;
        }
        for (partial, (sum, write)) in by_band.iter().flatten().zip(sums.iter().flatten()) {
            let write = if block == 0 { *write } else { Write::Add };
            record_sum(op, partial, sum, [1, bands, width], write)?;
        }
    }
    Ok(())
}

/// Enough lane groups to fill the device, with few enough rows each to keep their loops short.
fn bands(device: &Capabilities, plan: &RowPlan, rows: usize) -> usize {
    const MOST_ROWS_A_LANE_GROUP: usize = 256;
    (device.threads_to_fill() / (plan.lane_group * plan.pieces))
        .clamp(rows.div_ceil(MOST_ROWS_A_LANE_GROUP), rows)
}

/// What one dispatch binds of the inputs.
struct Window {
    x: Tensor,
    /// The first element of each row.
    heads: Tensor,
    weight: Option<Tensor>,
    bias: Option<Tensor>,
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
        options.eps.map_or(Ok(()), |eps| op.check_not_negative("eps", eps))?;
        Ok(Self {
            x: op.read("x", x, x.shape())?,
            weight: op.read_optional("weight", options.weight, row_shape)?,
            bias: op.read_optional("bias", options.bias, row_shape)?,
            row_shape: row_shape.to_vec(),
            rows: leading.iter().product(),
            width: row_shape.iter().product(),
        })
    }

    fn is_wide<const N: usize>(&self, others: [Option<&Tensor>; N]) -> bool {
        let own = [Some(&self.x), self.weight.as_ref(), self.bias.as_ref()];
        is_wide(self.width, own.into_iter().chain(others))
    }

    fn window(&self, pass: &RowPass) -> Result<Window> {
        Ok(Window {
            x: pass.of(&self.x)?,
            heads: self.x.reshape(&[self.rows, self.width])?.select(1, 0)?.slice(0, pass.rows())?,
            weight: pass.of_columns(self.weight.as_ref())?,
            bias: pass.of_columns(self.bias.as_ref())?,
        })
    }
}
