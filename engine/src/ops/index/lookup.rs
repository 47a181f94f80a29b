//! Records `index/lookup.wgsl`, for gathers, scatters and padding.

use vkseq_shaders::index::lookup as kernel;

use crate::kernel::pieces::bindable;
use crate::kernel::walk::Walk;
use crate::layout::{Axes, Layout};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

/// An axis of the table whose index is computed.
#[derive(Clone, Copy)]
pub(super) struct Coordinate {
    pub extent: usize,
    pub stride: isize,
    /// Without ids: the axis of `y` whose position it follows, and the padding before the table there.
    pub padded: (usize, isize),
}

/// `y[i] = table[offset + strides i + coordinates]`.
pub(super) struct Lookup<'a> {
    pub y: &'a Tensor,
    /// Without one, `y` gets the offsets.
    pub table: Option<&'a Tensor>,
    /// In the table, along each axis of `y`.
    pub strides: Axes<isize>,
    pub coordinates: Vec<Coordinate>,
    /// Dense, with their strides along the axes of `y`. The ids of one element are neighbours.
    pub ids: Option<(&'a Tensor, Axes<isize>)>,
    /// The kernel's number for what becomes of a coordinate outside the table.
    pub outside: usize,
    /// The bits of what `y` gets then.
    pub value: u64,
    pub fault: Option<&'a Tensor>,
}

impl Lookup<'_> {
    pub fn record(&self, rec: &mut Recorder) -> Result<()> {
        let (y, rank, count) = (self.y, self.y.shape().len(), self.coordinates.len());
        if y.is_empty() {
            return Ok(());
        }
        // All three become views of one shape: that of `y`, the table's coordinates, and the ids of an element.
        let extents = self.coordinates.iter().map(|own| own.extent.max(1));
        let shape = Axes::from_iter(y.shape().iter().copied().chain(extents).chain([count.max(1)]));
        let view = |of: &Tensor, offset, own: &[isize], [by_coordinate, by_id]: [isize; 2]| {
            let by_coordinates = self.coordinates.iter().map(|own| own.stride * by_coordinate);
            let strides = own.iter().copied().chain(by_coordinates).chain([by_id]).collect();
            of.with_layout(Layout { shape: shape.clone(), strides, offset })
        };
        let memory = self.table.filter(|table| !table.is_empty());
        let table = view(
            memory.unwrap_or(y),
            memory.map_or(0, |table| table.layout.offset),
            &self.strides,
            [1, 0],
        );
        let y = view(y, y.layout.offset, y.strides(), [0, 0]);
        let ids =
            self.ids.as_ref().map(|(ids, strides)| view(ids, ids.layout.offset, strides, [0, 1]));
        let bound = [Some(&y), memory.map(|_| &table), ids.as_ref()];

        for piece in bindable(rec, &Vec::from_iter(bound.into_iter().flatten()))? {
            let (y, part, ids_part) =
                (&piece.of(&y)?, &piece.of(&table)?, piece.of_optional(ids.as_ref())?);
            let positions =
                Vec::from_iter(self.coordinates.iter().filter(|_| ids.is_none()).map(|own| {
                    Axes::from_iter((0..rank).map(|axis| isize::from(axis == own.padded.0)))
                }));
            let views = [y, part].into_iter().chain(&ids_part).map(Tensor::strides);
            let walk = Walk::new(
                &y.shape()[..rank],
                &Vec::from_iter(views.chain(positions.iter().map(Axes::as_slice))),
            );

            let first_id = ids
                .iter()
                .zip(&ids_part)
                .map(|(all, own)| own.layout.offset - all.layout.offset)
                .sum();
            let words = [
                self.value as u32 as usize,
                (self.value >> 32) as usize,
                part.layout.offset,
                first_id,
            ];
            let of_coordinates = self.coordinates.iter().enumerate().flat_map(|(number, own)| {
                let (window, (axis, before)) = (piece.range(rank + number), own.padded);
                let shift = if ids.is_some() {
                    number
                } else {
                    piece.range(axis).start.wrapping_sub(before as usize)
                };
                [shift, own.extent, own.stride as usize, window.start, window.len()]
            });
            let kernel = kernel::Kernel {
                views: walk.arguments(words.into_iter().chain(of_coordinates)),
                y,
                y_type: y.dtype().code(),
                table: memory.map(|_| part),
                table_type: part.dtype().code(),
                ids: ids_part.as_ref(),
                has_ids: ids.is_some(),
                id_type: ids.as_ref().map_or(DType::U32, Tensor::dtype).code(),
                coordinates: count,
                outside: self.outside,
                fault: self.fault,
            };
            rec.launch(kernel, Grid::items(walk.count(), kernel::THREADS))?;
        }
        Ok(())
    }
}
