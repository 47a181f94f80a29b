//! The checked integer arguments that every embedding operation has.

use vkseq_shaders::index::mark_padding;

use super::{Bags, Embedding};
use crate::kernel::Operation;
use crate::ops::{Scan, scan};
use crate::record::Grid;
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
    pub skip_padding: bool,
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
        let bags = bags.map(|Bags { offsets, mean, scales, skip_padding }| {
            op.argument("ids", ids)?.axes(["ids"])?;
            op.argument("offsets", offsets)?.axes(["bags"])?;
            if mean && scales.is_some() {
                return Err(op.refuse("scales", "cannot be used with the mode mean; sum instead"));
            }
            let scales = op.read_optional("scales", scales, ids.shape())?;
            Ok(DenseBags {
                offsets: op.read_integers("offsets", offsets)?,
                scales,
                mean,
                skip_padding: skip_padding && padding_id.is_some(),
            })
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

    /// The id that bags leave out, or else one that is in no table.
    pub fn skipped_id(&self) -> usize {
        let skips = self.bags.as_ref().is_some_and(|bags| bags.skip_padding);
        self.padding_id.filter(|_| skips).unwrap_or(self.table_rows)
    }

    /// For means that leave padding out: how much of it lies before each position, and before the end.
    pub fn padding_before(&self, rec: &mut Recorder) -> Result<Option<Tensor>> {
        if !self.bags.as_ref().is_some_and(|bags| bags.mean && bags.skip_padding) {
            return Ok(None);
        }
        let positions = self.ids.len();
        let mut counts = || rec.scratch(DType::U32, &[positions + 1]);
        let (marks, before) = (counts()?, counts()?);
        let kernel = mark_padding::Kernel {
            marks: &marks,
            ids: &self.ids,
            id_type: self.ids.dtype().code(),
            count: self.count.as_ref(),
            count_type: self.count_type(),
            fault: None,
            count_fault: None,
            positions,
            table_rows: self.table_rows,
            padding_id: self.skipped_id(),
        };
        rec.launch(kernel, Grid::items(positions + 1, mark_padding::THREADS))?;
        scan(rec, &marks, &before, &Scan::sum(0).exclusive(true))?;
        Ok(Some(before))
    }

    pub fn count_type(&self) -> usize {
        self.count.as_ref().map_or(DType::U32, Tensor::dtype).code()
    }
}
