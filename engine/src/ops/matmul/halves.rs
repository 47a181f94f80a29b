//! Cuts a product that is too large for one dispatch.

use super::Product;
use crate::record::flops_per_dispatch;
use crate::{Recorder, Result, Tensor};

pub(super) struct Half {
    a: Tensor,
    b: Tensor,
    bias: Option<Tensor>,
    pub c: Tensor,
}

impl Half {
    pub fn product(&self, whole: &Product<'_>) -> Product<'_> {
        Product::new(&self.a, &self.b, whole.precision).plus(self.bias.as_ref())
    }
}

impl Product<'_> {
    /// Two halves of `c`, if the whole would take too long, have too many tiles or not fit a binding.
    pub(super) fn halve(
        &self,
        rec: &Recorder,
        c: &Tensor,
        tile: [usize; 2],
    ) -> Result<Option<[Half; 2]>> {
        const MOST_TILES: usize = 65_535;
        let size = [c.shape()[0], c.shape()[1]];
        let tiles = [0, 1].map(|axis| size[axis].div_ceil(tile[axis]));
        let has_long_rows =
            |matrix: &Tensor| matrix.strides()[0].abs() >= matrix.strides()[1].abs();
        let axis = if tiles[0] > MOST_TILES
            || !rec.can_bind(c)
            || (!rec.can_bind(self.a) && has_long_rows(self.a))
        {
            0
        } else if tiles[1] > MOST_TILES || (!rec.can_bind(self.b) && !has_long_rows(self.b)) {
            1
        } else if 2 * c.len() * self.a.shape()[1] > flops_per_dispatch(rec.capabilities()) {
            usize::from(tiles[1] > tiles[0])
        } else {
            return Ok(None);
        };
        if tiles[axis] < 2 {
            return Ok(None);
        }
        let middle = tiles[axis] / 2 * tile[axis];
        let half = |range: std::ops::Range<usize>| -> Result<Half> {
            let [rows, columns] =
                [0, 1].map(|other| if other == axis { range.clone() } else { 0..size[other] });
            Ok(Half {
                a: self.a.slice(0, rows.clone())?,
                b: self.b.slice(1, columns.clone())?,
                bias: self.bias.map(|bias| bias.slice(0, columns.clone())).transpose()?,
                c: c.slice(0, rows)?.slice(1, columns)?,
            })
        };
        Ok(Some([half(0..middle)?, half(middle..size[axis])?]))
    }
}
