//! Compiles kernels without running them, so it needs only a GPU's driver.

use anyhow::{Result, ensure};
use vkseq::ops::{
    self, Cell, CellWeights, Gradient, Precision, Recurrence, Recurrent, RecurrentGradients, Saved,
};
use vkseq::{DType, Device, FastPath};

const HIDDEN: [usize; 8] = [32, 64, 100, 256, 333, 512, 1024, 2048];
const BATCHES: [usize; 4] = [1, 5, 64, 256];

/// Forward and backward, over hidden sizes and batches. The cells and precisions take turns.
pub fn compile_sweep(device: &Device) -> Result<()> {
    let has_f16 = device.capabilities().has(FastPath::CooperativeMatrix);
    let precisions =
        [Precision::OfInputs, Precision::F16].into_iter().take(1 + usize::from(has_f16));
    for precision in precisions {
        for (row, hidden) in HIDDEN.into_iter().enumerate() {
            for (column, batch) in BATCHES.into_iter().enumerate() {
                let cell = [Cell::Lstm, Cell::GRU][(row + column) % 2];
                compile(device, batch, hidden, Recurrent::new(cell).precision(precision))?;
            }
        }
    }
    Ok(())
}

fn compile(device: &Device, batch: usize, hidden: usize, options: Recurrent<'_>) -> Result<()> {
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
