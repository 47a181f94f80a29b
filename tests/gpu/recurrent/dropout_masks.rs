//! Reads the masks between layers off a stack that does nothing else.

use vkseq::DType::F32;
use vkseq::Result;
use vkseq::ops::{self, Cell, CellWeights, Recurrent, RecurrentShape};
use vkseq_tests::{Array, Rig};

/// The factors, time first, that dropout puts on the output of each layer but the last.
pub fn masks(rig: &Rig, shape: &RecurrentShape, options: &Recurrent<'_>) -> Result<Vec<Array>> {
    let masked_layers = if options.dropout.is_some() { shape.layers - 1 } else { 0 };
    (0..masked_layers).map(|layer| mask_after(rig, layer, shape, options)).collect()
}

/// The layers up to `layer` give ones, and one more passes on what it gets.
fn mask_after(
    rig: &Rig,
    layer: usize,
    shape: &RecurrentShape,
    options: &Recurrent<'_>,
) -> Result<Array> {
    let (directions, width) = (1 + usize::from(options.bidirectional), shape.output());
    let weights = (0..(layer + 2) * directions).map(|sweep| {
        let passes_on = sweep / directions > layer;
        let is_own = |index: &[usize]| index[1] == sweep % directions * width + index[0];
        let identity =
            Array::from_fn(&[width, directions * width], |at| (passes_on && is_own(at)).into());
        let forgetful = Array::full(&[width, width], 0.0);
        let mut own =
            CellWeights::new(rig.input(F32, &identity).tensor, rig.input(F32, &forgetful).tensor);
        own.bias_ih = (!passes_on).then(|| rig.input(F32, &Array::full(&[width], 1.0)).tensor);
        own
    });
    let weights = Vec::from_iter(weights);
    let x = rig.input(F32, &Array::full(&[shape.steps, shape.batch, directions * width], 0.0));
    let y = rig.output(F32, x.shape());
    let probe =
        Recurrent::new(Cell::Relu).bidirectional(options.bidirectional).dropout(options.dropout);
    rig.run(|rec| ops::Recurrence::new(&weights, probe).input(&x).output(&y).record(rec))?;
    Array::read(&y)
}
