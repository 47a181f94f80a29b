//! Cuts a product that is too large for one dispatch.

use std::ops::Range;

use super::{Product, runs_along_k};
use crate::kernel::copy::Write;
use crate::record::flops_per_dispatch;
use crate::{DType, Recorder, Result, Tensor};

pub(super) struct Half {
    a: Tensor,
    b: Tensor,
    bias: Option<Tensor>,
    first_row: usize,
    pub c: Tensor,
    pub write: Write,
}

impl Half {
    pub fn product<'a>(&'a self, whole: &Product<'a>) -> Product<'a> {
        let needed_rows = whole.needed_rows.map(|(count, first)| (count, first + self.first_row));
        Product { a: &self.a, b: &self.b, bias: self.bias.as_ref(), needed_rows, ..*whole }
    }
}

impl Product<'_> {
    /// Two halves, if the whole would take too long, have too many tiles or not fit a binding.
    pub(super) fn halve(
        &self,
        rec: &Recorder,
        c: &Tensor,
        write: Write,
        tile: [usize; 2],
    ) -> Result<Option<[Half; 2]>> {
        const MOST_TILES: usize = 65_535;
        let size = [c.shape()[0], c.shape()[1]];
        let tiles = [0, 1].map(|axis| size[axis].div_ceil(tile[axis]));
        // An operand that does not fit a binding is cut across the axis that its memory runs along.
        let [a_cut, b_cut] = [self.a, &self.b.transpose(0, 1)?]
            .map(|operand| (!fits(rec, operand)).then(|| runs_along_k(operand)));
        let result_fits = rec.can_bind(c) && 4 * c.len() <= rec.capabilities().binding_bytes;
        let must_cut = |axis: usize, operand_cut| {
            size[axis] > 1
                && (tiles[axis] > MOST_TILES || !result_fits || operand_cut == Some(true))
        };
        let takes_too_long =
            2 * c.len() * self.a.shape()[1] > flops_per_dispatch(rec.capabilities());
        let axis = if must_cut(0, a_cut) {
            0
        } else if must_cut(1, b_cut) {
            1
        } else if a_cut.or(b_cut).is_some() && self.a.shape()[1] > 1 && c.dtype() == DType::F32 {
            return self.halve_inner_axis(c, write).map(Some);
        } else if takes_too_long && tiles != [1, 1] {
            usize::from(tiles[1] > tiles[0])
        } else {
            return Ok(None);
        };
        let middle = if tiles[axis] > 1 { tiles[axis] / 2 * tile[axis] } else { size[axis] / 2 };
        let half = |range: Range<usize>| -> Result<Half> {
            let [rows, columns] =
                [0, 1].map(|other| if other == axis { range.clone() } else { 0..size[other] });
            Ok(Half {
                a: self.a.slice(0, rows.clone())?,
                b: self.b.slice(1, columns.clone())?,
                bias: self.bias.map(|bias| bias.slice(0, columns.clone())).transpose()?,
                first_row: rows.start,
                c: c.slice(0, rows)?.slice(1, columns)?,
                write,
            })
        };
        Ok(Some([half(0..middle)?, half(middle..size[axis])?]))
    }

    /// The second half is added to the first.
    fn halve_inner_axis(&self, c: &Tensor, write: Write) -> Result<[Half; 2]> {
        let k = self.a.shape()[1];
        // A power of two keeps the second half as aligned as the first.
        let middle = k.next_power_of_two() / 2;
        let half = |inner: Range<usize>, bias, write| -> Result<Half> {
            let (a, b) = (self.a.slice(1, inner.clone())?, self.b.slice(0, inner)?);
            Ok(Half { a, b, bias, first_row: 0, c: c.clone(), write })
        };
        Ok([half(0..middle, self.bias.cloned(), write)?, half(middle..k, None, Write::Add)?])
    }
}

/// Whether a binding holds an operand of `[m or n, k]`, and also its copy in f16 vectors.
pub(super) fn fits(rec: &Recorder, operand: &Tensor) -> bool {
    let width = operand.shape()[usize::from(runs_along_k(operand))].max(1);
    let packed_bytes = operand.len() / width * 2 * width.next_multiple_of(8);
    rec.can_bind(operand) && packed_bytes <= rec.capabilities().binding_bytes
}
