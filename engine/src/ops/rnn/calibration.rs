//! The sweeps that `tuning/calibration` times.

use serde::{Deserialize, Serialize};

use super::tiling::{FOUND, Path, Tiling, Work};
use super::{
    Cell, CellWeights, Recurrence, Recurrent, RecurrentGradients, RecurrentPath, RecurrentPlan,
    RecurrentShape, Saved, recurrent_backward,
};
use crate::architecture::CostModel;
use crate::kernel::memo::worth_timing;
use crate::ops::{Gradient, Precision};
use crate::{Capabilities, DType, Recorder, Result};

/// Batch and hidden size.
const F32_SIZES: [[usize; 2]; 13] = [
    [1, 32],
    [128, 32],
    [1, 64],
    [128, 64],
    [1, 96],
    [1, 128],
    [20, 200],
    [1, 256],
    [1, 512],
    [64, 512],
    [20, 650],
    [1, 1024],
    [1, 1280],
];
const F16_SIZES: [[usize; 2]; 8] =
    [[8, 128], [64, 256], [16, 512], [64, 512], [20, 650], [3, 1024], [64, 1024], [256, 1024]];

/// Those of GRUs, whose three gates divide tiles differently, and whether in f16.
const GRU_SIZES: [([usize; 2], bool); 4] =
    [([128, 32], false), ([1, 96], false), ([64, 512], false), ([64, 512], true)];

/// One pass of a layer, with a tiling.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sweep {
    is_gru: bool,
    is_backward: bool,
    work: Work,
    tiling: Tiling,
}

impl Sweep {
    pub fn all(device: &Capabilities) -> Result<Vec<Self>> {
        let in_f32 = F32_SIZES.iter().map(|&size| Self::of(device, Cell::Lstm, size, false));
        let in_f16 = F16_SIZES.iter().map(|&size| Self::of(device, Cell::Lstm, size, true));
        let of_grus =
            GRU_SIZES.iter().map(|&(size, in_f16)| Self::of(device, Cell::GRU, size, in_f16));
        Ok(in_f32.chain(in_f16).chain(of_grus).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Both passes, on every path that fits.
    pub fn of(
        device: &Capabilities,
        cell: Cell,
        [batch, hidden]: [usize; 2],
        in_f16: bool,
    ) -> Result<Vec<Self>> {
        let (shape, mut all) = (RecurrentShape::new(2, batch, hidden, hidden), Vec::new());
        for path in [Path::Stepwise, Path::OneWorkgroup, Path::Resident] {
            let plan = RecurrentPlan::new(device, &shape, &options(cell, path, in_f16))?;
            for (is_backward, pass) in [(false, plan.forward), (true, plan.backward)] {
                let Some((work, _)) = pass.tilings[0].filter(|(_, best)| best.path == path) else {
                    continue;
                };
                let tilings =
                    worth_timing(work.candidates(&device.into(), path, 1), |own| own.cycles);
                all.extend(tilings.into_iter().map(|tiling| Self {
                    is_gru: cell == Cell::GRU,
                    is_backward,
                    work,
                    tiling,
                }));
            }
        }
        Ok(all)
    }

    pub fn record(&self, rec: &mut Recorder, steps: usize) -> Result<()> {
        let (Self { is_gru, is_backward, work, tiling }, hidden) = (*self, self.work.units);
        let cell = if is_gru { Cell::GRU } else { Cell::Lstm };
        let [weight, x, y] = [
            &[cell.gates() * hidden, hidden][..],
            &[steps, work.batch, hidden],
            &[steps, work.batch, hidden],
        ]
        .map(|shape| rec.scratch(DType::F32, shape));
        let (weight, x, y) = (weight?, x?, y?);
        let (weights, mut saved) = ([CellWeights::new(weight.clone(), weight)], Saved::default());
        let layer = Recurrence::new(&weights[..], options(cell, tiling.path, work.side.is_some()));
        let layer = layer.input(&x).output(&y);
        FOUND.forcing((rec.capabilities().into(), work, tiling.path, 1), Some(tiling), || {
            if !is_backward {
                return layer.record(rec);
            }
            layer.saved(&mut saved).record(rec)?;
            let gradients = RecurrentGradients::default().x(Gradient::Set(&x));
            recurrent_backward(rec, &x, &weights, &saved, Some(&y), None, &gradients)
        })?;
        // Fills leave the sentinels that resident groups wait on.
        let pass = if is_backward { "rnn/backward" } else { "rnn/forward" };
        rec.keep_only(&[pass, "copy/copy"]);
        Ok(())
    }

    pub fn cycles(&self, device: &Capabilities, model: &CostModel) -> usize {
        self.work.cycles(&device.into(), model, &self.tiling, 1)
    }
}

fn options(cell: Cell, path: Path, in_f16: bool) -> Recurrent<'static> {
    let path = match path {
        Path::OneWorkgroup => RecurrentPath::OneWorkgroup,
        Path::Resident => RecurrentPath::Resident,
        Path::Stepwise | Path::Rescue | Path::Product => RecurrentPath::Stepwise,
    };
    let precision = if in_f16 { Precision::F16 } else { Precision::OfInputs };
    Recurrent::new(cell).path(path).precision(precision)
}
