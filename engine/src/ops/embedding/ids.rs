//! The checked integer arguments that every embedding operation has.

use super::{Bags, Embedding};
use crate::ops::Operation;
use crate::{DType, Recorder, Result, Tensor};

pub(super) struct Ids {
    pub ids: Tensor,
    pub count: Option<Tensor>,
    pub bags: Option<DenseBags>,
    pub table_rows: usize,
    pub padding_id: Option<usize>,
}

pub(super) struct DenseBags {
    pub offsets: Tensor,
    pub scales: Option<Tensor>,
    pub mean: bool,
}

/// The slots in which one dispatch reports bad values.
pub(super) struct Faults {
    pub id: Option<Tensor>,
    pub count: Option<Tensor>,
    pub offset: Option<Tensor>,
}

impl Ids {
    pub fn read(
        op: &mut Operation<'_>,
        ids: &Tensor,
        table_rows: usize,
        options: &Embedding<'_>,
    ) -> Result<Self> {
        let Embedding { count, bags, padding_id } = *options;
        if let Some(id) = padding_id.filter(|&id| id >= table_rows) {
            return Err(
                op.refuse("padding_id", format!("is {id}; expected an id below {table_rows}"))
            );
        }
        if let Some(count) = count {
            op.input("count", count)?.integers()?.single()?;
        }
        let bags = bags.map(|Bags { offsets, mean, scales }| {
            op.argument("ids", ids)?.axes(["ids"])?;
            op.argument("offsets", offsets)?.axes(["bags"])?;
            if mean && scales.is_some() {
                return Err(op.refuse("scales", "cannot be used with the mode mean; sum instead"));
            }
            let scales = op.read_optional("scales", scales, ids.shape())?;
            Ok(DenseBags { offsets: op.read_integers("offsets", offsets)?, scales, mean })
        });
        let bags = bags.transpose()?;
        Ok(Self {
            ids: op.read_integers("ids", ids)?,
            count: count.cloned(),
            bags,
            table_rows,
            padding_id,
        })
    }

    pub fn result_shape(&self, width: usize) -> Vec<usize> {
        [self.bags.as_ref().map_or(&self.ids, |bags| &bags.offsets).shape(), &[width]].concat()
    }

    pub fn faults(&self, rec: &mut Recorder) -> Result<Faults> {
        let (rows, positions) = (self.table_rows, self.ids.len());
        let offsets = format!("offsets that never fall, up to {positions}");
        Ok(Faults {
            offset: self.bags.as_ref().map(|_| rec.fault_slot("offsets", offsets)).transpose()?,
            count: self
                .count
                .as_ref()
                .map(|_| rec.fault_slot("count", format!("0 to {positions}")))
                .transpose()?,
            id: Some(rec.fault_slot("ids", format!("an id below {rows}"))?),
        })
    }

    pub fn count_type(&self) -> usize {
        self.count.as_ref().map_or(DType::U32, Tensor::dtype).code()
    }
}
