//! What ids address in a table, and reading that.

use vkseq_shaders::index::lookup as kernel;

use super::lookup::{Coordinate, Lookup};
use crate::kernel::{Operation, operation};
use crate::layout::Axes;
use crate::{Error, Recorder, Result, Tensor};

/// What an id names in a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IndexKind {
    /// A slice across this axis. The axes of the ids take its place, as in NumPy's `take`.
    Slices(isize),
    /// An element along this axis, at the id's own place on the others, as in PyTorch's `gather`.
    Elements(isize),
    /// The last axis of the ids holds coordinates, which name a slice. The ids and the table share so
    /// many leading axes, as in ONNX's `GatherND`.
    Coordinates(usize),
}

/// The options of [`gather`] and [`scatter`](super::scatter()).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Indexing {
    /// What an id names.
    pub kind: IndexKind,
    /// Lets a negative id count from the end. Otherwise it is a fault.
    pub from_end: bool,
    /// Has a fault call the ids lengths.
    pub(crate) by_lengths: bool,
}

setters!(Indexing { from_end: bool });

impl Indexing {
    /// With no negative ids.
    pub fn new(kind: IndexKind) -> Self {
        Self { kind, from_end: false, by_lengths: false }
    }

    /// The shape of what ids of one shape name in a table of another: of `y`, or of the updates.
    pub fn output_shape(&self, table: &[usize], ids: &[usize]) -> Result<Vec<usize>> {
        self.addressing("gather", table, ids).map(|addressing| addressing.shape())
    }

    fn addressing(
        &self,
        operation: &'static str,
        table: &[usize],
        ids: &[usize],
    ) -> Result<Addressing> {
        let refuse = |expected: String| {
            Err(Error::argument(
                operation,
                "ids",
                format!("has shape {ids:?}; expected {expected}"),
            ))
        };
        let of_table =
            |axis: usize| ResultAxis { extent: table[axis], table: Some(axis), ids: None };
        let of_ids = |axis: usize, table| ResultAxis { extent: ids[axis], table, ids: Some(axis) };
        let (axes, indexed): (Vec<_>, _) = match self.kind {
            IndexKind::Slices(axis) => {
                let axis = crate::layout::axis_of(operation, table, axis)?;
                let before =
                    (0..axis).map(of_table).chain((0..ids.len()).map(|own| of_ids(own, None)));
                (before.chain((axis + 1..table.len()).map(of_table)).collect(), axis..axis + 1)
            }
            IndexKind::Elements(axis) => {
                let axis = crate::layout::axis_of(operation, table, axis)?;
                if ids.len() != table.len()
                    || (0..ids.len()).any(|own| own != axis && ids[own] > table[own])
                {
                    return refuse(format!(
                        "one within the table's {table:?}, but for axis {axis}"
                    ));
                }
                (
                    (0..ids.len()).map(|own| of_ids(own, (own != axis).then_some(own))).collect(),
                    axis..axis + 1,
                )
            }
            IndexKind::Coordinates(shared) => {
                let fits = |&(&count, leading): &(&usize, &[usize])| {
                    (1..=table.len().saturating_sub(shared)).contains(&count)
                        && leading.starts_with(&table[..shared])
                };
                let Some((count, leading)) = ids.split_last().filter(fits) else {
                    return refuse(format!(
                        "the first {shared} axes of the table's {table:?}, and last up to as many coordinates as that has more"
                    ));
                };
                let entries =
                    (0..leading.len()).map(|own| of_ids(own, (own < shared).then_some(own)));
                (
                    entries.chain((shared + count..table.len()).map(of_table)).collect(),
                    shared..shared + count,
                )
            }
        };
        Ok(Addressing {
            axes,
            indexed: indexed.collect(),
            table: table.to_vec(),
            from_end: self.from_end,
            by_lengths: self.by_lengths,
        })
    }

    /// Declares the ids, and gives them dense.
    pub(super) fn read(
        &self,
        op: &mut Operation<'_>,
        table: &Tensor,
        ids: &Tensor,
    ) -> Result<(Addressing, Tensor)> {
        let addressing = self.addressing(op.operation_name(), table.shape(), ids.shape())?;
        Ok((addressing, op.read_integers("ids", ids)?))
    }
}

/// An axis of what is gathered, with those of the table and of the ids that it runs along.
#[derive(Clone, Copy)]
pub(super) struct ResultAxis {
    pub extent: usize,
    pub table: Option<usize>,
    pub ids: Option<usize>,
}

#[derive(Clone)]
pub(super) struct Addressing {
    pub axes: Vec<ResultAxis>,
    /// The axes of the table that ids give the indices of.
    pub indexed: Vec<usize>,
    pub table: Vec<usize>,
    from_end: bool,
    by_lengths: bool,
}

impl Addressing {
    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    pub fn fault_slot(&self, rec: &mut Recorder) -> Result<Tensor> {
        if self.by_lengths {
            return rec.fault_slot("lengths", format!("a length below {}", self.table[0]));
        }
        let bound = match self.indexed[..] {
            [axis] => format!("an id below {}", self.table[axis]),
            _ => format!(
                "coordinates below {:?}",
                Vec::from_iter(self.indexed.iter().map(|&axis| self.table[axis]))
            ),
        };
        rec.fault_slot(
            "ids",
            if self.from_end { bound + ", or as far from the end" } else { bound },
        )
    }

    /// Of a table with these strides, and with no memory or fault slot yet.
    pub fn lookup<'a>(&self, strides: &[isize], ids: &'a Tensor, y: &'a Tensor) -> Lookup<'a> {
        let along = |strides: &[isize], own: fn(&ResultAxis) -> Option<usize>| {
            Axes::from_iter(self.axes.iter().map(|axis| own(axis).map_or(0, |axis| strides[axis])))
        };
        let coordinate = |&axis: &usize| Coordinate {
            extent: self.table[axis],
            stride: strides[axis],
            padded: (0, 0),
        };
        Lookup {
            y,
            table: None,
            strides: along(strides, |axis| axis.table),
            coordinates: self.indexed.iter().map(coordinate).collect(),
            ids: Some((ids, along(ids.strides(), |axis| axis.ids))),
            outside: if self.from_end { kernel::FROM_END } else { kernel::FILL },
            value: 0,
            fault: None,
        }
    }
}

/// A gather of checked tensors, with dense ids that are known to be good.
pub(super) fn record_gather(
    rec: &mut Recorder,
    [x, ids, y]: [&Tensor; 3],
    kind: IndexKind,
) -> Result<()> {
    let addressing =
        Indexing::new(kind).addressing(rec.operation_name(), x.shape(), ids.shape())?;
    Lookup { table: Some(x), ..addressing.lookup(x.strides(), ids, y) }.record(rec)
}

/// Reads what `ids` name in `x`, which has any type and is cast as by [`copy`](crate::ops::copy()). An id
/// outside it gives zeros and a fault.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1, 2, 3, 4, 5, 6], &[2, 3])?;
/// let ids = Tensor::from_slice(&device, &[-1, 0], &[2])?;
/// let y = Tensor::empty(&device, DType::I32, &[2, 2])?;
/// device.run(|rec| gather(rec, &x, &ids, &y, &Indexing::new(IndexKind::Slices(1)).from_end(true)))?;
/// assert_eq!(y.to_vec::<i32>()?, [3, 1, 6, 4]);
/// # Ok::<(), Error>(())
/// ```
pub fn gather(
    rec: &mut Recorder,
    x: &Tensor,
    ids: &Tensor,
    y: &Tensor,
    options: &Indexing,
) -> Result<()> {
    operation(rec, "gather", |op| {
        op.input("x", x)?;
        let (addressing, ids) = &options.read(op, x, ids)?;
        op.output("y", y)?.shaped(&addressing.shape())?;
        let (y, fault) = (&op.apart(y)?, &addressing.fault_slot(op)?);
        Lookup { table: Some(x), fault: Some(fault), ..addressing.lookup(x.strides(), ids, y) }
            .record(op)
    })
}
