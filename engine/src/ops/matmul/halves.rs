//! Cuts a product that is too large for one dispatch.

use super::{Product, runs_along_k};
use crate::kernel::copy::Write;
use crate::ops::Epilogue;
use crate::record::flops_per_dispatch;
use crate::{Recorder, Result, Tensor};

/// The axis of m, n and k to cut, and where.
pub(super) type Cut = (usize, usize);

impl Product<'_> {
    /// A cut, if the whole would take too long, have too many tiles or not fit a binding.
    pub(super) fn cut(
        &self,
        rec: &Recorder,
        epilogue: &Epilogue,
        tile: [usize; 2],
    ) -> Result<Option<Cut>> {
        const MOST_TILES: usize = 65_535;
        let size @ [m, n, k] = self.sizes().mnk;
        let tiles = [0, 1].map(|axis| size[axis].div_ceil(tile[axis]));
        // An operand that does not fit a binding is cut across the axis that its memory runs along.
        let [a_cut, b_cut] = [self.a, &self.b.transpose(0, 1)?]
            .map(|operand| (!fits(rec, operand)).then(|| runs_along_k(operand)));
        let result_fits = epilogue.tensors().all(|tensor| rec.can_bind(tensor))
            && 4 * m * n <= rec.capabilities().binding_bytes;
        let must_cut = |axis: usize, operand_cut| {
            size[axis] > 1
                && (tiles[axis] > MOST_TILES || !result_fits || operand_cut == Some(true))
        };
        let takes_too_long = 2 * m * n * k > flops_per_dispatch(rec.capabilities());
        let axis = if must_cut(0, a_cut) {
            0
        } else if must_cut(1, b_cut) {
            1
        } else if a_cut.or(b_cut).is_some() && k > 1 {
            // A power of two keeps the second half as aligned as the first.
            return Ok(Some((2, k.next_power_of_two() / 2)));
        } else if takes_too_long && tiles != [1, 1] {
            usize::from(tiles[1] > tiles[0])
        } else {
            return Ok(None);
        };
        let middle = if tiles[axis] > 1 { tiles[axis] / 2 * tile[axis] } else { size[axis] / 2 };
        Ok(Some((axis, middle)))
    }

    pub(super) fn record_halves(
        &self,
        rec: &mut Recorder,
        epilogue: &Epilogue,
        (axis, middle): Cut,
    ) -> Result<()> {
        let size @ [m, n, _] = self.sizes().mnk;
        let record_each = |rec: &mut Recorder, epilogues: [&Epilogue; 2]| {
            [0..middle, middle..size[axis]].into_iter().zip(epilogues).try_for_each(
                |(half, epilogue)| {
                    let [rows, columns, inner] = [0, 1, 2]
                        .map(|other| if other == axis { half.clone() } else { 0..size[other] });
                    let product = Product {
                        a: &self.a.slice(0, rows.clone())?.slice(1, inner.clone())?,
                        b: &self.b.slice(0, inner)?.slice(1, columns.clone())?,
                        needed_rows: self
                            .needed_rows
                            .map(|(count, first)| (count, first + rows.start)),
                        ..*self
                    };
                    product.record_into(
                        rec,
                        &epilogue.map(|tensor| {
                            tensor.slice(0, rows.clone())?.slice(1, columns.clone())
                        })?,
                    )
                },
            )
        };
        match epilogue.reshaped(&[m, n]) {
            None => self.record_before(rec, epilogue),
            Some(epilogue) if axis < 2 => record_each(rec, [&epilogue; 2]),
            Some(epilogue) => epilogue.record_in_parts(rec, &[m, n], |rec, sums, first| {
                record_each(
                    rec,
                    [first, Write::Add].map(|write| Epilogue::store(sums, write)).each_ref(),
                )
            }),
        }
    }
}

/// Whether a binding holds an operand of `[m or n, k]`, and also its copy in f16 vectors.
pub(super) fn fits(rec: &Recorder, operand: &Tensor) -> bool {
    let width = operand.shape()[usize::from(runs_along_k(operand))].max(1);
    let packed_bytes = operand.len() / width * 2 * width.next_multiple_of(8);
    rec.can_bind(operand) && packed_bytes <= rec.capabilities().binding_bytes
}
