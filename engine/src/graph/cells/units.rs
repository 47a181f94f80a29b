//! How the values of a step are dealt out to the units of a cell, and its matrices to their sums.
//!
//! A term is `[rows, heads, width]`. Heads that never read one another's units are sweeps of their own. Otherwise their units are one sweep's.

use std::ops::Range;

use super::exchanges::Exchange;
use super::step::Step;
use super::terms::at_most_of_a_kind;
use super::{Found, Obstacle};
use crate::graph::ElementType::F32;
use crate::graph::ir::{Checked, Layout, Primitive, Value};

/// A matrix that is zero but for its diagonal takes so many times as much memory.
const MOST_CROSSED_HEADS: usize = 16;

pub struct Units {
    pub rows: usize,
    pub heads: usize,
    /// The number of heads, or else 1.
    pub sweeps: usize,
    /// Those of the states' terms, from the largest.
    widths: Vec<usize>,
}

/// Each with its columns of the value.
pub type Components = Vec<(Range<usize>, Value)>;

impl Units {
    pub fn new(step: &Step<'_>, rows: usize, heads: usize, are_apart: bool) -> Found<Self> {
        let mut units =
            Self { rows, heads, sweeps: if are_apart { heads } else { 1 }, widths: Vec::new() };
        let states = step
            .live_states()
            .filter(|state| units.fits(&state.next))
            .map(|state| units.components(&state.next));
        units.widths = states
            .collect::<Found<Vec<_>>>()?
            .concat()
            .into_iter()
            .map(|(columns, _)| columns.len())
            .collect();
        units.widths.sort_by(|a, b| b.cmp(a));
        let has_all_lines = |exchange: &Exchange| match exchange.product() {
            Some(product) => {
                let blocks = product.blocks.as_ref().map_or(1, |blocks| blocks.shape()[0]);
                exchange.x.shape()[0] == rows
                    && if are_apart { blocks == heads } else { blocks <= MOST_CROSSED_HEADS }
            }
            None => exchange.x.shape()[0] == rows * units.sweeps,
        };
        let is_sound = !units.widths.is_empty() && step.exchanges.iter().all(has_all_lines);
        is_sound
            .then_some(units)
            .ok_or(Obstacle("its products and norms do not have the rows of its state".into()))
    }

    pub fn fits(&self, value: &Value) -> bool {
        value.len() > 0 && value.len().is_multiple_of(self.rows * self.heads)
    }

    /// The units of a sweep that have a term of this width.
    pub fn of_width(&self, width: usize) -> usize {
        width * self.heads / self.sweeps
    }

    pub fn by_head(&self, value: &Value) -> Found<Value> {
        if !self.fits(value) {
            return Err(Obstacle::at(&value.node, "does not have the rows of the state"));
        }
        Ok(value.reshape(&[self.rows, self.heads, value.len() / (self.rows * self.heads)])?)
    }

    /// Terms as wide as a state's where that fits, and none across the parts of a concatenation.
    pub fn components(&self, value: &Value) -> Found<Components> {
        let (all, mut components) = (self.by_head(value)?, Components::new());
        let total = all.shape()[2];
        let fitting = self.widths.iter().find(|&&width| total.is_multiple_of(width));
        let widest = fitting.or(self.widths.first()).copied().unwrap_or(total);
        while let start = components.last().map_or(0, |(columns, _)| columns.end)
            && start < total
        {
            let ends = (start + 1..=total.min(start + widest)).rev();
            let mut terms = ends.map(|end| (start..end, all.slice(2, start..end)));
            let term = terms.find(|(_, term)| {
                term.node.is_steady || !matches!(term.node.primitive, Primitive::Concat(_))
            });
            components.push(
                term.ok_or_else(|| Obstacle::at(&all.node, "joins units of different kinds"))?,
            );
            at_most_of_a_kind(components.len(), "parts of one value")?;
        }
        Ok(components)
    }

    /// For a term of an exchange's result, the column of each unit: `[sweeps, its units]`, perhaps with more axes.
    pub fn columns(&self, term: &Value, exchange: &Exchange) -> Found<Layout> {
        let Layout { shape, strides, offset } = &term.layout;
        let of_row = exchange.x.shape()[0] / self.rows * exchange.outputs();
        let of_sweep = of_row / self.sweeps;
        let within = if self.sweeps > 1 { 2 } else { 1 };
        let columns = Layout::new(&shape[within..], &strides[within..], *offset as isize);
        let expected = Layout::new(&shape[..within], &[of_row as isize, of_sweep as isize], 0);
        let stays = strides[..within] == expected.strides[..] && columns.span().end <= of_sweep;
        stays.then_some(columns).ok_or_else(|| Obstacle::at(&term.node, "is read across its rows"))
    }

    /// `[sweeps, a term's units, messages]`, where the messages are so many components of the product's input.
    pub fn weights(&self, term: &Value, exchange: &Exchange, components: usize) -> Found<Value> {
        let product = exchange.product().expect("a sum is of a product");
        let matrices =
            product.blocks.as_ref().filter(|_| self.sweeps > 1).unwrap_or(&product.weight);
        let (columns, width) = (self.columns(term, exchange)?, exchange.x.shape()[1] / self.sweeps);
        let of_units = columns.strides.iter().map(|stride| stride * width as isize);
        let strides = Vec::from_iter(
            [(matrices.len() / self.sweeps) as isize].into_iter().chain(of_units).chain([1]),
        );
        let view = Layout::new(
            &[&[self.sweeps], &columns.shape[..], &[width]].concat(),
            &strides,
            (columns.offset * width) as isize,
        );
        let mut rows = matrices.copied_as(&view)?;
        if self.heads > self.sweeps {
            // A message has one component of all heads.
            rows = rows
                .reshape(&[columns.len(), self.heads, components, width / self.heads / components])?
                .moved(2, 1);
        }
        Ok(rows.reshape(&[self.sweeps, columns.len(), width])?)
    }

    /// `[terms, rows, sweeps, units]`, with one row if all are alike and `may_share` it. Absent if there are none.
    pub fn packed(&self, terms: &[Value], units: usize, may_share: bool) -> Checked<Value> {
        let are_alike = terms.iter().all(|term| term.layout.strides[0] == 0);
        let rows = if may_share && are_alike { 1 } else { self.rows };
        let padded = terms.iter().map(|term| {
            let own = self.of_width(term.shape()[2]);
            let term = term.slice(0, 0..rows).cast(F32)?.reshape(&[rows * self.sweeps, own])?;
            let padded = term.surrounded(&[[0; 2], [0, units - own]], &Value::zeros(&[])?)?;
            // The parts of one tensor then join to that tensor again.
            padded.reshape(&[padded.len()])
        });
        match &padded.collect::<Checked<Vec<_>>>()?[..] {
            [] => Ok(Value::absent()),
            all => Value::concat(all, 0)?.reshape(&[terms.len(), rows, self.sweeps, units]),
        }
    }

    /// One of those again.
    pub fn unpacked(&self, packed: &Value, place: usize, width: usize) -> Checked<Value> {
        packed
            .slice(0, place..place + 1)
            .slice(3, 0..self.of_width(width))
            .reshape(&[self.rows, self.heads, width])
    }
}
