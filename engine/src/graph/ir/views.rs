//! Values that are views of others, and concatenation, which is their opposite.

use std::ops::Range;

use super::{Checked, Function, Layout, Primitive, Value, bail, checked_len, ensure};

/// Past so many parts, those that splicing brought are put into groups.
const MOST_SPLICED: usize = 16;
const BRANCHES: usize = 4;

impl Value {
    /// Another view of the same result. One that stays within a part of a concatenation becomes a view of that part.
    pub fn with_layout(&self, layout: Layout) -> Self {
        let mut value = Self { node: self.node.clone(), result: self.result, layout };
        while let Some(inner) = value.within_a_part() {
            value = inner;
        }
        value
    }

    fn within_a_part(&self) -> Option<Self> {
        let (axis, mut parts) = self.parts_of_whole()?;
        let reach = self.layout.reach(self.whole_shape(), axis);
        let (range, part) = parts
            .find(|(range, _)| range.contains(reach.start()))
            .filter(|(range, _)| range.contains(reach.end()))?;
        // Where the whole would lie if all of it lay as this part does.
        let offset = part.layout.start() - range.start as isize * part.layout.strides[axis];
        let place = Layout::new(self.whole_shape(), &part.layout.strides, offset);
        Some(Self { layout: self.layout.through(&place)?, ..part.clone() })
    }

    /// If it is a view of a concatenation: that one's axis, and each part with its range.
    pub fn parts_of_whole(&self) -> Option<(usize, impl Iterator<Item = (Range<usize>, &Self)>)> {
        let Primitive::Concat(axis) = self.node.primitive else { return None };
        Some((
            axis,
            self.node.inputs.iter().scan(0, move |end, part| {
                *end += part.shape()[axis];
                Some((*end - part.shape()[axis]..*end, part))
            }),
        ))
    }

    /// What a view of a dense tensor sees if this value stands for that tensor.
    pub fn seen_as(&self, view: &Layout) -> Option<Self> {
        view.through(&self.layout).map(|layout| self.with_layout(layout))
    }

    /// Likewise, by way of a copy if there is no other.
    pub fn copied_as(&self, view: &Layout) -> Checked<Self> {
        let copy = || {
            Self::new(
                Primitive::Map(Function::Cast),
                vec![self.clone()],
                self.element_type(),
                self.shape(),
            )
        };
        self.seen_as(view).map_or_else(|| Ok(copy()?.with_layout(view.clone())), Ok)
    }

    pub fn reshape(&self, shape: &[usize]) -> Checked<Self> {
        ensure!(
            checked_len(shape)? == self.len(),
            "cannot give shape {:?} the shape {shape:?}",
            self.shape()
        );
        if self.shape() == shape {
            Ok(self.clone())
        } else {
            self.copied_as(&Layout::row_major(shape))
        }
    }

    /// With `sizes` in place of a range of its axes.
    pub fn with_axes(&self, axes: Range<usize>, sizes: &[usize]) -> Checked<Self> {
        self.reshape(&[&self.shape()[..axes.start], sizes, &self.shape()[axes.end..]].concat())
    }

    /// With axes of 1 at its end, up to this rank.
    pub fn extended(&self, rank: usize) -> Checked<Self> {
        self.with_axes(self.rank()..self.rank(), &vec![1; rank.saturating_sub(self.rank())])
    }

    pub fn broadcast(&self, shape: &[usize]) -> Checked<Self> {
        if self.shape() == shape {
            return Ok(self.clone());
        }
        checked_len(shape)?;
        let Ok(layout) = self.layout.broadcast(shape) else {
            bail!("shape {:?} does not broadcast to {shape:?}", self.shape())
        };
        Ok(self.with_layout(layout))
    }

    /// `axes` has each of its axes once.
    pub fn permute(&self, axes: &[usize]) -> Self {
        self.with_layout(self.layout.permuted(axes))
    }

    pub fn moved(&self, from: usize, to: usize) -> Self {
        let mut axes = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        axes.insert(to, from);
        self.permute(&axes)
    }

    /// The range is inside the axis.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        self.with_layout(self.layout.along(axis, range.start, range.len(), 1))
    }

    pub fn concat(parts: &[Self], axis: usize) -> Checked<Self> {
        let (mut shape, element_type) = (parts[0].shape().to_vec(), parts[0].element_type());
        shape[axis] = 0;
        for part in parts {
            let fits = part.rank() == shape.len()
                && (0..shape.len()).all(|own| own == axis || part.shape()[own] == shape[own]);
            // PyTorch lets an empty list stand among parts of any shape.
            ensure!(
                fits || part.shape() == [0],
                "cannot join shapes {:?} and {:?} along axis {axis}",
                parts[0].shape(),
                part.shape()
            );
            shape[axis] += if fits { part.shape()[axis] } else { 0 };
        }
        let mut joined = Vec::new();
        for part in parts.iter().filter(|part| part.len() > 0) {
            let part = part.cast(element_type)?;
            let is_edited = part.whole_shape() == shape;
            joined.extend(if is_edited { part.taken_apart(axis) } else { part.whole_parts(axis) });
        }
        joined.dedup_by(|next, last| {
            last.continued_by(next, axis).map(|both| *last = both).is_some()
        });
        // A list that grows a part at a time becomes a tree, so that no step takes longer than the last.
        if joined.len() > parts.len().max(MOST_SPLICED) {
            joined = joined
                .chunks(BRANCHES)
                .map(|few| Self::joining(few, axis))
                .collect::<Checked<_>>()?;
        }
        if let [only] = &joined[..] {
            return Ok(only.clone());
        }
        Self::new(Primitive::Concat(axis), joined, element_type, &shape)
    }

    /// Both as one view, if the next starts where this ends. Gates that were reordered and put back are their weight again.
    fn continued_by(&self, next: &Self, axis: usize) -> Option<Self> {
        let [length, more] = [self, next].map(|part| part.shape()[axis]);
        let mut both = self.layout.clone();
        both.shape[axis] += more;
        let is_same_result = (self.id(), self.result) == (next.id(), next.result);
        (is_same_result && length > 1 && both.along(axis, length, more, 1) == next.layout)
            .then(|| self.with_layout(both))
    }

    /// Of parts that fit, as they are.
    fn joining(parts: &[Self], axis: usize) -> Checked<Self> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        Self::new(Primitive::Concat(axis), parts.to_vec(), parts[0].element_type(), &shape)
    }

    /// The few whole parts of a concatenation that it consists of, or else itself.
    fn whole_parts(self, axis: usize) -> Vec<Self> {
        let pieces = (self.node.inputs.len() <= MOST_SPLICED).then(|| self.pieces(axis)).flatten();
        match pieces.filter(|pieces| pieces.iter().all(|&(_, is_cut)| !is_cut)) {
            Some(pieces) => pieces.into_iter().map(|(part, _)| part).collect(),
            None => vec![self],
        }
    }

    /// Cuts through the parts too, since only a whole result can be written in its place. An edit of a
    /// tensor then needs no copy of that.
    fn taken_apart(self, axis: usize) -> Vec<Self> {
        let (mut waiting, mut parts) = (vec![(self, true)], Vec::new());
        while let Some((value, is_cut)) = waiting.pop() {
            match is_cut.then(|| value.pieces(axis)).flatten() {
                Some(pieces) => waiting.extend(pieces.into_iter().rev()),
                None => parts.push(value),
            }
        }
        parts
    }

    /// If it is a slice of a concatenation along this axis: what it has of each part, and whether that is less than all.
    fn pieces(&self, axis: usize) -> Option<Vec<(Self, bool)>> {
        let (_, parts) = self.parts_of_whole().filter(|(own, _)| *own == axis)?;
        let reach = self.layout.reach(self.whole_shape(), axis);
        let (start, end) = (*reach.start(), reach.end() + 1);
        let slice = Layout::row_major(self.whole_shape()).along(axis, start, end - start, 1);
        let inside = parts.filter(|(range, _)| range.start < end && start < range.end);
        let pieces = inside.map(|(range, part)| {
            let own = start.max(range.start) - range.start..end.min(range.end) - range.start;
            (part.slice(axis, own.clone()), own.len() < range.len())
        });
        (self.layout == slice).then(|| pieces.collect())
    }

    /// With `new` in place of the block of its shape that starts at `corner`.
    pub fn with_block(&self, corner: &[usize], new: &Self) -> Checked<Self> {
        let Some(axis) = (0..self.rank()).find(|&axis| new.shape()[axis] < self.shape()[axis])
        else {
            return new.cast(self.element_type());
        };
        let range = corner[axis]..corner[axis] + new.shape()[axis];
        let middle = self.slice(axis, range.clone()).with_block(corner, new)?;
        Self::concat(
            &[
                self.slice(axis, 0..range.start),
                middle,
                self.slice(axis, range.end..self.shape()[axis]),
            ],
            axis,
        )
    }
}
