//! The transpose of taking views: each element of a tensor gets the sum of what its views hold for it.
//!
//! Repeats are summed, and a permutation is undone by another. A slice is a range of columns in some matrix that the
//! tensor can be seen as, so slices come to a concatenation. Only what is left, such as overlapping frames, is a scatter.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Checked, Layout, Primitive, Value};
use crate::graph::ElementType;
use crate::layout::{Axis, in_memory_order};
use crate::ops::{IndexKind, Indexing, Reduction};

/// Values for these columns of a tensor that is seen as rows of `pitch`.
struct Columns {
    pitch: usize,
    range: Range<usize>,
    values: Value,
}

impl Value {
    /// A tensor of this shape, from some views of it and values for each. It is zero where no view reaches.
    pub fn summed_into(shape: &[usize], views: Vec<(Layout, Self)>) -> Checked<Self> {
        let count = shape.iter().product();
        let mut terms = Vec::new();
        let mut by_pitch = BTreeMap::<usize, Vec<Columns>>::new();
        for (view, values) in views.into_iter().filter(|(view, _)| view.len() > 0) {
            let (view, values) = ascending(&view, &values)?;
            match as_columns(&view, &values, count)? {
                Some(all) if all.range.len() == count => terms.push(all.values.reshape(shape)?),
                Some(some) => by_pitch.entry(some.pitch).or_default().push(some),
                None => {
                    let places = Self::places(&view)?;
                    let flat = Indexing::new(IndexKind::Slices(0));
                    terms.push(
                        Self::zeros(&[count])?
                            .scatter(&places, &values, flat, true)?
                            .reshape(shape)?,
                    );
                }
            }
        }
        for (pitch, parts) in by_pitch {
            terms.push(side_by_side(&parts, [count / pitch, pitch])?.reshape(shape)?);
        }
        sum(terms, shape)
    }

    /// The offset of each element of a view, as i32.
    pub fn places(view: &Layout) -> Checked<Self> {
        let rank = view.shape.len();
        (0..rank).try_fold(Self::filled(ElementType::I32, view.offset, &[])?, |places, axis| {
            let steps = Self::counting(view.shape[axis])?.mul(view.strides[axis] as f64)?;
            places.add(&steps.extended(rank - axis)?)
        })
    }
}

/// Both without repeats, and in the order of the view's memory.
fn ascending(view: &Layout, values: &Value) -> Checked<(Layout, Value)> {
    let axes = 0..view.shape.len();
    let repeating = Vec::from_iter(axes.clone().filter(|&axis| view.strides[axis] == 0));
    let sums = values.reduce(Reduction::Sum, &repeating)?;
    let [ordered_view, ordered_sums] = [&view.compact(), &sums.layout].map(|layout| {
        let backward = axes.clone().filter(|&axis| view.strides[axis] < 0);
        backward
            .fold(layout.clone(), |layout, axis| layout.flipped(axis))
            .permuted(&in_memory_order(&view.strides))
    });
    Ok((ordered_view, sums.with_layout(ordered_sums)))
}

/// Of an ascending view of so many elements. Where it cuts several axes, all but the outermost are padded.
fn as_columns(view: &Layout, values: &Value, count: usize) -> Checked<Option<Columns>> {
    let mut runs = view.merged();
    if runs[0].strides != [1] {
        runs.insert(0, Axis { extent: 1, strides: [1] });
    }
    let width = runs[0].extent;
    let (rows, pitch) = runs.get(1).map_or((1, count), |run| (run.extent, run.strides[0] as usize));
    let first = view.offset % pitch;
    if !count.is_multiple_of(pitch) || first + width > pitch {
        return Ok(None);
    }
    let columns = Columns { pitch, range: first..first + width, values: values.clone() };
    if runs.len() <= 2 && rows * pitch == count {
        return Ok(Some(columns));
    }
    runs[0].extent = pitch;
    let (shape, strides): (Vec<_>, Vec<_>) =
        runs.iter().rev().map(|run| (run.extent, run.strides[0])).unzip();
    let padded = side_by_side(&[columns], [values.len() / width, pitch])?;
    as_columns(&Layout::new(&shape, &strides, (view.offset - first) as isize), &padded, count)
}

/// A matrix that is cut wherever one of the parts starts or ends.
fn side_by_side(parts: &[Columns], [rows, pitch]: [usize; 2]) -> Checked<Value> {
    let ends = parts.iter().flat_map(|part| [part.range.start, part.range.end]);
    let mut cuts = Vec::from_iter(ends.chain([0, pitch]));
    cuts.sort_unstable();
    cuts.dedup();
    let mut stretches = vec![Vec::new(); cuts.len() - 1];
    for Columns { range, values, .. } in parts {
        let matrix = values.reshape(&[rows, range.len()])?;
        let [first, end] =
            [range.start, range.end].map(|end| cuts.partition_point(|&cut| cut < end));
        for at in first..end {
            stretches[at].push(matrix.slice(1, cuts[at] - range.start..cuts[at + 1] - range.start));
        }
    }
    let sums = stretches.into_iter().zip(cuts.windows(2));
    let sums = sums.map(|(terms, ends)| sum(terms, &[rows, ends[1] - ends[0]]));
    Value::concat(&sums.collect::<Checked<Vec<_>>>()?, 1)
}

/// A scatter into zeros goes into the sum of the others, which saves a pass over a tied table.
fn sum(mut terms: Vec<Value>, shape: &[usize]) -> Checked<Value> {
    let sparse = |term: &Value| match (&term.node.primitive, &term.node.inputs[..]) {
        (&Primitive::Scatter { indexing, adds: true }, [table, ids, updates])
            if term.is_whole() && table.is_all(0.0) =>
        {
            Some((indexing, ids.clone(), updates.clone()))
        }
        _ => None,
    };
    terms.sort_by_key(|term| sparse(term).is_some());
    let Some((first, others)) = terms.split_first() else { return Value::zeros(shape) };
    others.iter().try_fold(first.clone(), |total, term| match sparse(term) {
        Some((indexing, ids, updates)) => total
            .reshape(term.whole_shape())?
            .scatter(&ids, &updates, indexing, true)?
            .reshape(shape),
        None => total.add(term),
    })
}
