//! `Einsum`, as batched products of two operands at a time.

use vkseq::graph::import::{Checked, Layout, Value, ensure};
use vkseq::ops::Reduction;

use super::Call;

/// A letter, or for an axis under the dots its distance from their end.
type Index = Result<char, usize>;

/// A value with a distinct index for each axis.
struct Term {
    value: Value,
    indices: Vec<Index>,
}

pub fn einsum(call: &Call<'_>) -> Checked<Value> {
    let (operands, equation) =
        (call.all()?, call.texts("equation")?.unwrap_or_default().concat().replace(' ', ""));
    let (left, right) = equation
        .split_once("->")
        .map_or((&equation[..], None), |(left, right)| (left, Some(right)));
    ensure!(
        left.split(',').count() == operands.len() && operands.len() <= 32,
        "has {} operands for {equation:?}",
        operands.len()
    );
    let spelled = left
        .split(',')
        .zip(&operands)
        .map(|(text, operand)| indices(text, operand.rank()))
        .collect::<Checked<Vec<_>>>()?;
    let dots = spelled
        .iter()
        .flatten()
        .filter_map(|index| index.err())
        .map(|from_end| from_end + 1)
        .max()
        .unwrap_or(0);
    let mut once = Vec::from_iter(
        left.chars().filter(|&letter| letter.is_alphabetic() && left.matches(letter).count() == 1),
    );
    once.sort_unstable();
    let right = right.map_or_else(|| format!("...{}", String::from_iter(once)), String::from);
    let wanted = indices(
        &right,
        right.replace("...", "").chars().count() + if right.contains("...") { dots } else { 0 },
    )?;

    let still_needed =
        |after: usize| Vec::from_iter(spelled[after..].iter().flatten().chain(&wanted).copied());
    let mut total = Term::new(&operands[0], &spelled[0])?;
    for next in 1..operands.len() {
        total =
            total.times(Term::new(&operands[next], &spelled[next])?, &still_needed(next + 1))?;
    }
    let total = total.summed_to(&wanted)?;
    let is_order = total.indices.len() == wanted.len()
        && wanted.iter().all(|index| total.indices.contains(index));
    ensure!(is_order, "the result of {equation:?} has an index twice, or one that no operand has");
    Ok(total.value.permute(&total.axes_of(&wanted)))
}

fn indices(text: &str, rank: usize) -> Checked<Vec<Index>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let under_dots = if text.contains("...") {
        rank.saturating_sub(before.chars().count() + after.chars().count())
    } else {
        0
    };
    let all = Vec::from_iter(
        before.chars().map(Ok).chain((0..under_dots).rev().map(Err)).chain(after.chars().map(Ok)),
    );
    ensure!(
        all.len() == rank
            && rank <= vkseq::limits::RANK
            && all.iter().flatten().all(|letter| letter.is_alphabetic()),
        "has the indices {text:?} for {rank} axes"
    );
    Ok(all)
}

impl Term {
    /// An index that comes twice takes the diagonal.
    fn new(value: &Value, all: &[Index]) -> Checked<Self> {
        let (mut indices, mut shape, mut strides) = (Vec::new(), Vec::new(), Vec::new());
        for ((index, &extent), &stride) in all.iter().zip(value.shape()).zip(&value.layout.strides)
        {
            if let Some(first) = indices.iter().position(|own| own == index) {
                ensure!(
                    shape[first] == extent,
                    "takes the diagonal of axes of {} and {extent}",
                    shape[first]
                );
                strides[first] += stride;
            } else {
                indices.push(*index);
                shape.push(extent);
                strides.push(stride);
            }
        }
        Ok(Self {
            value: value.with_layout(Layout::new(&shape, &strides, value.layout.start())),
            indices,
        })
    }

    fn axes_of(&self, indices: &[Index]) -> Vec<usize> {
        indices
            .iter()
            .filter_map(|index| self.indices.iter().position(|own| own == index))
            .collect()
    }

    fn sizes_of(&self, indices: &[Index]) -> Vec<usize> {
        self.axes_of(indices).into_iter().map(|axis| self.value.shape()[axis]).collect()
    }

    fn summed_to(self, kept: &[Index]) -> Checked<Self> {
        let (indices, gone): (Vec<_>, Vec<_>) =
            self.indices.iter().partition(|index| kept.contains(index));
        Ok(Self {
            value: self
                .value
                .reduce(Reduction::Sum, &self.axes_of(&gone))?
                .reshape(&self.sizes_of(&indices))?,
            indices,
        })
    }

    /// With an axis of 1 broadcast where the other has more.
    fn stretched(&self, other: &Self) -> Checked<Self> {
        let extents = self.indices.iter().zip(self.value.shape());
        let shape =
            extents.map(
                |(index, &own)| {
                    if own == 1 { other.sizes_of(&[*index]).pop().unwrap_or(1) } else { own }
                },
            );
        Ok(Self {
            value: self.value.broadcast(&Vec::from_iter(shape))?,
            indices: self.indices.clone(),
        })
    }

    /// With one axis for each of three lists of indices.
    fn stacked(&self, lists: [&[Index]; 3]) -> Checked<Value> {
        self.value
            .permute(&self.axes_of(&lists.concat()))
            .reshape(&lists.map(|list| self.sizes_of(list).iter().product()))
    }

    fn times(self, other: Self, kept: &[Index]) -> Checked<Self> {
        let a = self.summed_to(&[kept, &other.indices].concat())?;
        let b = other.summed_to(&[kept, &a.indices].concat())?;
        let (a, b) = (a.stretched(&b)?, b.stretched(&a)?);
        let (shared, rows): (Vec<_>, Vec<_>) =
            a.indices.iter().partition(|index| b.indices.contains(index));
        ensure!(
            a.sizes_of(&shared) == b.sizes_of(&shared),
            "has shapes {:?} and {:?} that differ at an index",
            a.value.shape(),
            b.value.shape()
        );
        let (batch, inner): (Vec<_>, Vec<_>) =
            shared.iter().partition(|index| kept.contains(index));
        let columns =
            Vec::from_iter(b.indices.iter().copied().filter(|index| !shared.contains(index)));
        let product =
            a.stacked([&batch, &rows, &inner])?.matmul(&b.stacked([&batch, &inner, &columns])?)?;
        let shape = [a.sizes_of(&batch), a.sizes_of(&rows), b.sizes_of(&columns)].concat();
        Ok(Self { value: product.reshape(&shape)?, indices: [batch, rows, columns].concat() })
    }
}
