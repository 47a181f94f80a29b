//! Compiles kernels without running them, so it needs only a GPU's driver.

use anyhow::{Result, ensure};
use vkseq::ops::{
    self, Activation, Cell, CellWeights, Conv, Gradient, Matmul, Precision, Recurrence, Recurrent,
    RecurrentGradients, Saved, Window,
};
use vkseq::{DType, Device, FastPath};

const HIDDEN: [usize; 8] = [32, 64, 100, 256, 333, 512, 1024, 2048];
const BATCHES: [usize; 4] = [1, 5, 64, 256];
/// The batch, the channels, and the extent of each axis.
const WINDOWS: [&[usize]; 8] = [
    &[1, 64, 100],
    &[1, 256, 1000],
    &[64, 256, 200],
    &[1, 16, 60, 60],
    &[1, 128, 14, 14],
    &[8, 24, 40, 40],
    &[16, 64, 64, 64],
    &[32, 256, 28, 28],
];
const PRODUCTS: [[usize; 3]; 4] = [[40, 200, 200], [700, 800, 200], [700, 10_000, 650], [4096; 3]];

/// Forward and backward, over sizes that take every tile. The cells take turns.
pub fn compile_sweep(device: &Device) -> Result<()> {
    let has_f16 = device.capabilities().has(FastPath::CooperativeMatrix);
    let precisions =
        [Precision::OfInputs, Precision::F16].into_iter().take(1 + usize::from(has_f16));
    for precision in precisions {
        for (row, hidden) in HIDDEN.into_iter().enumerate() {
            for (column, batch) in BATCHES.into_iter().enumerate() {
                let cell = [Cell::Lstm, Cell::GRU][(row + column) % 2];
                recurrence(device, batch, hidden, Recurrent::new(cell).precision(precision))?;
            }
        }
        for (shape, channel_axis) in WINDOWS.iter().flat_map(|shape| [(shape, 1), (shape, -1)]) {
            convolution(device, shape, channel_axis, precision)?;
        }
        PRODUCTS.iter().try_for_each(|&sizes| product(device, sizes, precision))?;
    }
    Ok(())
}

fn recurrence(device: &Device, batch: usize, hidden: usize, options: Recurrent<'_>) -> Result<()> {
    let (mut rec, mut saved) = (device.record(), Saved::default());
    let mut floats = |shape: &[usize]| rec.scratch(DType::F32, shape);
    let (matrix, sequence) = ([options.cell.gates() * hidden, hidden], [8, batch, hidden]);
    let weights = [CellWeights::new(floats(&matrix)?, floats(&matrix)?)];
    let (x, y, d_x) = (floats(&sequence)?, floats(&sequence)?, floats(&sequence)?);
    Recurrence::new(&weights[..], options)
        .input(&x)
        .output(&y)
        .saved(&mut saved)
        .record(&mut rec)?;
    let gradients = RecurrentGradients::default().x(Gradient::Set(&d_x));
    ops::recurrent_backward(&mut rec, &x, &weights, &saved, Some(&y), None, &gradients)?;
    Ok(rec.finish().map(drop)?)
}

/// `channel_axis` is where the channels lie in memory.
fn convolution(
    device: &Device,
    shape: &[usize],
    channel_axis: isize,
    precision: Precision,
) -> Result<()> {
    let (mut rec, channels) = (device.record(), shape[1]);
    let dtype = if precision == Precision::F16 { DType::F16 } else { DType::F32 };
    let filters = [&[channels; 2], &[3; 2][..shape.len() - 2]].concat();
    let mut stored = shape.to_vec();
    stored.swap(1, channel_axis.rem_euclid(shape.len() as isize) as usize);
    let [x, y, d_x] = [(); 3].map(|()| rec.scratch(dtype, &stored)?.transpose(1, channel_axis));
    let (x, y, d_x, bias) = (x?, y?, d_x?, rec.scratch(DType::F32, &[channels])?);
    let (weight, d_weight) = (rec.scratch(dtype, &filters)?, rec.scratch(DType::F32, &filters)?);
    let options = Conv::new(Window::default().padding(1)).bias(&bias).activation(Activation::Relu);
    ops::conv(&mut rec, &x, &weight, &y, &options)?;
    let (d_x, d_weight) = (Gradient::Set(&d_x), Gradient::Set(&d_weight));
    ops::conv_backward(&mut rec, &x, &weight, &y, d_x, d_weight, Gradient::Skip, &options)?;
    Ok(rec.finish().map(drop)?)
}

fn product(device: &Device, [m, n, k]: [usize; 3], precision: Precision) -> Result<()> {
    let (mut rec, options) = (device.record(), Matmul::default().precision(precision));
    let [a, b, y] = [[m, k], [k, n], [m, n]].map(|shape| rec.scratch(DType::F32, &shape));
    let (a, b, y) = (a?, b?, y?);
    ops::matmul(&mut rec, &a, &b, &y, &options)?;
    ops::matmul_backward(&mut rec, &a, &b, &y, Gradient::Set(&a), Gradient::Set(&b), &options)?;
    Ok(rec.finish().map(drop)?)
}

/// Prints a line for each pipeline, and fails if one keeps values in memory.
pub fn report(device: &Device) -> Result<()> {
    let mut spilling = 0;
    for own in device.pipelines() {
        let (Some(spills), Some(scratch)) = (own.spills(), own.scratch_bytes()) else {
            anyhow::bail!("the driver does not tell what spills");
        };
        spilling += usize::from(spills + scratch > 0);
        println!(
            "{spills:>5} spills {scratch:>6} B scratch {:>4} registers {:>5.2} s  {} {:?}",
            own.registers().unwrap_or(0),
            own.compile_time.as_secs_f64(),
            own.kernel,
            own.constants,
        );
    }
    ensure!(spilling == 0, "{spilling} pipelines spill");
    Ok(())
}
