//! Records copies and fills between checked views, for all operations.

use vkseq_shaders::common::views;
use vkseq_shaders::copy::{convert, copy, transpose};

use crate::kernel::pieces::bindable;
use crate::kernel::walk::Walk;
use crate::layout::{Axes, Axis, in_memory_order};
use crate::record::Grid;
use crate::{DType, Element, Recorder, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Write {
    Set,
    /// Only into f32.
    Add,
}

/// Copies between checked views of one shape that do not overlap.
pub(crate) fn record_copy(
    rec: &mut Recorder,
    source: &Tensor,
    target: &Tensor,
    write: Write,
) -> Result<()> {
    if rec.can_bind(source) && rec.can_bind(target) {
        return Transfer { source: Source::View(source), target, write, moved: None }.record(rec);
    }
    bindable(rec, &[target, source])?
        .iter()
        .try_for_each(|piece| record_copy(rec, &piece.of(source)?, &piece.of(target)?, write))
}

/// Sets each element of a checked view.
pub(crate) fn record_fill<T: Element>(rec: &mut Recorder, target: &Tensor, value: T) -> Result<()> {
    let bytes = bytemuck::bytes_of(&value);
    let words: [u32; 2] =
        bytemuck::cast(std::array::from_fn::<u8, 8, _>(|at| bytes[at % bytes.len()]));
    // Zero is the same in every type, and so never needs the slower cast.
    let dtype = if words == [0, 0] { target.dtype() } else { T::DTYPE };
    Transfer { source: Source::Value(dtype, words), target, write: Write::Set, moved: None }
        .record(rec)
}

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    View(&'a Tensor),
    /// One element, repeated to fill two words.
    Value(DType, [u32; 2]),
}

/// A view that is a slice of `whole`, at a start that only the GPU knows.
pub(crate) struct Moved<'a> {
    pub whole: &'a Tensor,
    pub is_source: bool,
    pub start: &'a Tensor,
    pub starts: usize,
    pub stride: isize,
    pub fault: &'a Tensor,
}

pub(crate) struct Transfer<'a> {
    pub source: Source<'a>,
    pub target: &'a Tensor,
    pub write: Write,
    pub moved: Option<Moved<'a>>,
}

fn views(axes: &[Axis<2>]) -> views::Arguments {
    Walk::along(axes).arguments([])
}

impl Transfer<'_> {
    pub fn record(&self, rec: &mut Recorder) -> Result<()> {
        let target = self.target;
        if target.is_empty() {
            return Ok(());
        }
        if matches!(self.source, Source::Value(..)) && !rec.can_bind(target) {
            return bindable(rec, &[target])?.iter().try_for_each(|piece| {
                Transfer { target: &piece.of(target)?, moved: None, ..*self }.record(rec)
            });
        }
        let (source, dtype, value) = match self.source {
            Source::View(view) => (Some(view), view.dtype(), [0; 2]),
            Source::Value(dtype, words) => (None, dtype, words.map(|word| word as usize)),
        };
        let axes = walk_order(source, target);
        let is_plain = dtype == target.dtype() && self.write == Write::Set && self.moved.is_none();
        if let Some(source) = source.filter(|_| self.write == Write::Set && self.moved.is_none())
            && let Some(across) = turned_axis(&axes, source, target)
        {
            return record_transpose(rec, axes, across, source, target);
        }
        let Some((bytes, axes)) = in_widest_items(&axes, source, target).filter(|_| is_plain)
        else {
            return self.convert(rec, &axes, source, dtype, value);
        };
        let kernel = copy::Kernel {
            views: views(&axes),
            source,
            destination: target,
            value,
            words: bytes / 4,
            elements_per_item: bytes / dtype.size(),
        };
        rec.launch(kernel, Grid::items(count(&axes), copy::THREADS))
    }

    fn convert(
        &self,
        rec: &mut Recorder,
        axes: &[Axis<2>],
        source: Option<&Tensor>,
        dtype: DType,
        value: [usize; 2],
    ) -> Result<()> {
        let (target, moved) = (self.target, self.moved.as_ref());
        let gathers = target.is_dense() && moved.is_none();
        let gathered = if gathers { (4 / target.dtype().size()).max(1) } else { 1 };
        // A slice that moves can reach all of the tensor that it is cut from.
        let whole = |is_source: bool| {
            moved.filter(|moved| moved.is_source == is_source).map(|moved| moved.whole)
        };
        let kernel = convert::Kernel {
            views: views(axes),
            source: whole(true).or(source),
            destination: whole(false).unwrap_or(target),
            value: moved.map_or(value, |moved| [moved.starts, moved.stride as usize]),
            source_type: dtype.code(),
            destination_type: target.dtype().code(),
            accumulate: self.write == Write::Add,
            gathered,
            start: moved.map(|moved| moved.start),
            start_type: moved.map_or(DType::U32, |moved| moved.start.dtype()).code(),
            moves_source: whole(true).is_some(),
            fault: moved.map(|moved| moved.fault),
        };
        let threads = (target.layout.offset % gathered + target.len()).div_ceil(gathered);
        rec.launch(kernel, Grid::items(threads, convert::THREADS))
    }
}

/// The axis along which the source is contiguous, if the target is so along the first and a workgroup can turn tiles of both.
fn turned_axis(axes: &[Axis<2>], source: &Tensor, target: &Tensor) -> Option<usize> {
    const SHORTEST: usize = 16;
    let are_floats = source.dtype().is_float() && target.dtype().is_float();
    let has_words = match target.dtype() {
        DType::F16 => {
            let strides = axes[1..].iter().map(|axis| axis.strides[1].unsigned_abs());
            are_floats
                && strides
                    .chain([target.layout.offset, axes[0].extent])
                    .all(|distance| distance.is_multiple_of(2))
        }
        dtype => dtype.size() == 4 && (are_floats || dtype == source.dtype()),
    };
    let across = axes.iter().position(|axis| axis.strides[0] == 1 && axis.extent >= SHORTEST)?;
    (has_words && across > 0 && axes[0].extent >= SHORTEST && axes[0].strides[1] == 1)
        .then_some(across)
}

fn record_transpose(
    rec: &mut Recorder,
    mut axes: Axes<Axis<2>>,
    across: usize,
    source: &Tensor,
    target: &Tensor,
) -> Result<()> {
    axes.swap(1, across);
    let size = [axes[0].extent, axes[1].extent];
    // A line of a tile should be 128 bytes or more.
    let has_halves = [source, target].iter().any(|tensor| tensor.dtype() == DType::F16);
    let is_large = size[0].min(size[1]) >= if has_halves { 64 } else { 256 }
        && rec.capabilities().shared_bytes >= 32 << 10;
    let tile = if is_large { 64 } else { 32 };
    let kernel = transpose::Kernel {
        views: views(&axes),
        source,
        source_type: source.dtype().code(),
        destination: target,
        destination_type: target.dtype().code(),
        per_word: 4 / target.dtype().size(),
        size,
        tile,
    };
    let tiles = size[0].div_ceil(tile) * size[1].div_ceil(tile) * count(&axes[2..]);
    rec.launch(kernel, Grid::groups(tiles))
}

fn count(axes: &[Axis<2>]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}

/// The merged axes of both views, in the order of the target's memory.
fn walk_order(source: Option<&Tensor>, target: &Tensor) -> Axes<Axis<2>> {
    let order = in_memory_order(target.strides()).into_iter();
    Axis::merged(target.shape(), order, [source.unwrap_or(target).strides(), target.strides()])
}

/// The largest item of whole words that both views are made of, in bytes, and the walk in such items.
fn in_widest_items(
    axes: &[Axis<2>],
    source: Option<&Tensor>,
    target: &Tensor,
) -> Option<(usize, Axes<Axis<2>>)> {
    let size = target.dtype().size();
    let fits = |&bytes: &usize| {
        let elements = bytes / size;
        let aligned = |distance: usize| distance.is_multiple_of(elements);
        elements == 1
            || (axes[0].strides == [1, 1]
                && aligned(axes[0].extent)
                && axes[1..]
                    .iter()
                    .flat_map(|axis| axis.strides)
                    .all(|stride| aligned(stride.unsigned_abs()))
                && source.into_iter().chain([target]).all(|view| aligned(view.layout.offset)))
    };
    let bytes = [16, 8, 4].into_iter().filter(|&bytes| bytes >= size).find(fits)?;
    let mut axes = Axes::from_slice(axes);
    axes[0].extent /= bytes / size;
    for axis in &mut axes[1..] {
        axis.strides = axis.strides.map(|stride| stride / (bytes / size) as isize);
    }
    Some((bytes, axes))
}
