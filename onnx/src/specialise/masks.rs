//! `y[mask] = f(x[mask])` with no shape that depends on data.
//!
//! `NonZero` names every element of the mask, so `f` runs on all rows, and the `ScatterND` at the end keeps the old values
//! where the mask is false. That is right only while each row is computed by itself, and nothing depends on how many there are. So
//! all that comes from the `NonZero` has a [`Tag`], and an operator that is not known to keep to that has the masks counted instead.

use vkseq::graph::import::{Checked, Function, Number, Primitive, Value};
use vkseq::ops::{IndexKind, Indexing, Reduction};

use super::Item;
use crate::ElementType::{Bool, I64};
use crate::operators::{self, Call, Operator};

#[derive(Clone)]
pub struct Tag {
    /// In any shape, with an element for each row.
    mask: Value,
    /// That of the rows. A count has none.
    axis: usize,
    kind: Kind,
}

#[derive(Clone, PartialEq)]
enum Kind {
    Rows,
    /// The result of `NonZero` itself, so no two rows are the same.
    Coordinates,
    /// Rows that depend on their own numbers, which are not the model's. They may only index other rows.
    Numbers,
    /// A shape, with 1 for each element that is the number of rows.
    Count(Value),
}

/// Whether an operator starts or continues work on masked rows. A size that is the sum of a mask becomes a count.
pub fn is_involved(operator: &str, inputs: &mut [Option<Item>]) -> bool {
    if let ("Expand", [_, Some(size)]) | ("ConstantOfShape", [Some(size)]) =
        (operator, &mut *inputs)
        && let Item::Tensor(sum) = size
        && let Some(count) = as_count(sum)
    {
        *size = count;
    }
    match (operator, &*inputs) {
        ("NonZero", [Some(Item::Tensor(mask))]) => {
            !mask.node.is_steady && mask.rank() > 0 && mask.len() > 0
        }
        _ => inputs.iter().flatten().any(Item::is_masked),
    }
}

fn as_count(sum: &Value) -> Option<Item> {
    let (Primitive::Reduce(Reduction::Sum, _), [ones]) =
        (&sum.node.primitive, &sum.node.inputs[..])
    else {
        return None;
    };
    let (Primitive::Map(Function::Cast), [mask]) = (&ones.node.primitive, &ones.node.inputs[..])
    else {
        return None;
    };
    let is_all_of_it =
        sum.is_whole() && sum.len() == 1 && ones.is_whole() && sum.element_type().size() >= 4;
    (is_all_of_it && mask.element_type() == Bool && !mask.node.is_steady).then_some(())?;
    let [count, marks] = [mask.len(), 1].map(|number| Value::filled(I64, number, sum.shape()).ok());
    Some(Item::Masked(count?, Tag { mask: mask.clone(), axis: 0, kind: Kind::Count(marks?) }))
}

/// One operator with tagged inputs.
struct Masked<'a> {
    build: Operator,
    call: &'a Call<'a>,
    tags: Vec<Option<&'a Tag>>,
    mask: &'a Value,
    derives: bool,
}

/// Nothing if the result might differ from the model's.
pub fn apply(
    operator: &str,
    build: Operator,
    call: &Call<'_>,
    inputs: &[Option<Item>],
    derives: bool,
) -> Option<Vec<Item>> {
    let tags = Vec::from_iter(
        inputs
            .iter()
            .map(|input| if let Some(Item::Masked(_, tag)) = input { Some(tag) } else { None }),
    );
    let Some(Tag { mask, .. }) = tags.iter().flatten().next() else {
        let x = call.x().ok()?;
        let all = operators::coordinates(&Value::counting(x.len()).ok()?, x.shape()).ok()?;
        return Some(vec![Item::Masked(
            all,
            Tag { mask: x.cast(Bool).ok()?, axis: 1, kind: Kind::Coordinates },
        )]);
    };
    let is_same = |Tag { mask: other, .. }: &&Tag| {
        (other.id(), other.result) == (mask.id(), mask.result)
            && (other == mask || other.layout.offsets().eq(mask.layout.offsets()))
    };
    tags.iter().flatten().all(is_same).then_some(())?;
    let has_count = tags.iter().flatten().any(|tag| matches!(tag.kind, Kind::Count(_)));
    let masked = Masked { build, call, tags, mask, derives };
    if has_count { masked.with_counts(operator) } else { masked.with_rows(operator) }
}

impl Masked<'_> {
    fn tag(&self, place: usize) -> Option<&Tag> {
        *self.tags.get(place)?
    }

    fn only(&self, places: &[usize]) -> bool {
        self.tags.iter().enumerate().all(|(place, tag)| tag.is_none() || places.contains(&place))
    }

    fn marks(&self, place: usize) -> Option<&Value> {
        if let Kind::Count(marks) = &self.tag(place)?.kind { Some(marks) } else { None }
    }

    /// The place of the count in a shape that has it once.
    fn marked(&self, place: usize) -> Option<usize> {
        let marks = self.marks(place)?.elements().enumerate().filter(|(_, mark)| mark.is_true());
        <[_; 1]>::try_from(Vec::from_iter(marks)).ok().map(|[(place, _)]| place)
    }

    fn run_with(&self, changed: impl Fn(usize, &Value) -> Checked<Value>) -> Option<Vec<Value>> {
        let call = self.call.with_inputs(changed).ok()?;
        (self.build)(&call).ok().filter(|_| call.finish().is_ok())
    }

    fn run(&self) -> Option<Value> {
        self.run_with(|_, input| Ok(input.clone()))?.pop()
    }

    /// The mask in a shape that broadcasts to `x`.
    fn beside(&self, x: &Value, axis: usize) -> Checked<Value> {
        self.mask.reshape(&[self.mask.len()])?.extended(x.rank() - axis)
    }

    fn rows(&self, y: Value, axis: usize, kind: Kind) -> Option<Item> {
        (y.shape().get(axis) == Some(&self.mask.len())).then_some(())?;
        // The other rows may hold NaN, which must not reach a gradient.
        let y = if self.derives { y.gated(&self.beside(&y, axis).ok()?).ok()? } else { y };
        Some(Item::Masked(y, Tag { mask: self.mask.clone(), axis, kind }))
    }

    fn count(&self, shape: Value, marks: Value) -> Option<Item> {
        let marks = marks.known().ok()??;
        let has_count = marks.elements().any(Number::is_true);
        Some(match has_count {
            true => Item::Masked(
                shape,
                Tag { mask: self.mask.clone(), axis: 0, kind: Kind::Count(marks) },
            ),
            false => Item::Tensor(shape),
        })
    }

    /// Numbers stay numbers through all that is computed from them.
    fn kind(&self) -> Kind {
        if self.tags.iter().flatten().any(|tag| tag.kind == Kind::Numbers) {
            Kind::Numbers
        } else {
            Kind::Rows
        }
    }

    /// Whether an input has the rows so many axes from its end, or is the same in all of them.
    fn lines_up(&self, place: usize, from_end: usize) -> bool {
        let Some(x) = self.call.optional(place) else { return true };
        let axis = x.rank().checked_sub(from_end);
        match self.tag(place) {
            Some(tag) => axis == Some(tag.axis) && self.marks(place).is_none(),
            None => axis.is_none_or(|axis| x.shape()[axis] == 1),
        }
    }

    fn with_counts(&self, operator: &str) -> Option<Vec<Item>> {
        let (call, y) = (self.call, self.run()?);
        let all_are_counts = (0..self.tags.len())
            .all(|place| self.tag(place).is_none() || self.marks(place).is_some());
        // An operator that only moves these inputs' elements moves their marks likewise.
        let moved = |data: &[usize]| {
            (all_are_counts && self.only(data)).then_some(())?;
            let marks = self.run_with(|place, input| match self.marks(place) {
                None if data.contains(&place) => Value::filled(I64, 0.0, input.shape()),
                marks => Ok(marks.unwrap_or(input).clone()),
            });
            self.count(y.clone(), marks?.pop()?)
        };
        let is = |place, number| call.optional(place).is_none_or(|input| input.is_all(number));
        let item = match operator {
            "Shape" => Item::Tensor(y),
            "Gather" | "Slice" | "Squeeze" | "Unsqueeze" | "Reshape" | "Identity"
                if self.only(&[0]) =>
            {
                moved(&[0])?
            }
            "Concat" => moved(&Vec::from_iter(0..self.tags.len()))?,
            "Where" => moved(&[1, 2])?,
            "Cast" if !y.element_type().is_float() && y.element_type().size() >= 4 => {
                self.count(y, self.marks(0)?.clone())?
            }
            // Exporters look for -1 in a shape.
            "Equal"
                if self.only(&[0])
                    && call.optional(1)?.integers().ok()?.iter().all(|&other| other < 0) =>
            {
                Item::Tensor(y)
            }
            "ConstantOfShape" => self.rows(y, self.marked(0)?, Kind::Rows)?,
            "Range" if self.only(&[1]) && is(0, 0.0) && is(2, 1.0) => {
                self.rows(y, 0, Kind::Numbers)?
            }
            "Expand" => {
                let from_end = call.optional(1)?.len() - self.marked(1)?;
                self.lines_up(0, from_end).then_some(())?;
                self.rows(y.clone(), y.rank() - from_end, self.kind())?
            }
            "Reshape"
                if self.marked(1)? == 0
                    && self.lines_up(0, call.x().ok()?.rank())
                    && self.tag(0).is_some() =>
            {
                self.rows(y, 0, self.kind())?
            }
            "Slice"
                if self.only(&[0, 2])
                    && self.marks(2)?.len() == 1
                    && is(1, 0.0)
                    && is(3, 0.0)
                    && is(4, 1.0) =>
            {
                (self.tag(0)?.axis == 0 && self.marks(0).is_none()).then_some(())?;
                self.rows(y, 0, self.kind())?
            }
            _ => return None,
        };
        Some(vec![item])
    }

    fn with_rows(&self, operator: &str) -> Option<Vec<Item>> {
        let (call, x) = (self.call, self.call.x().ok()?);
        let item = match operator {
            "Shape" => {
                let (shape, start) = (self.run()?, call.integer("start", 0).ok()?);
                let start = if start < 0 { start + x.rank() as i64 } else { start }.max(0) as usize;
                let axis = self.tag(0)?.axis;
                let marks =
                    Value::list(I64, shape.len(), |place| (start + place == axis).into()).ok()?;
                self.count(shape, marks)?
            }
            "Transpose" => {
                let Tag { axis, kind, .. } = self.tag(0)?;
                let order = call.integers("perm").ok()?;
                let moved = order.map_or(Some(x.rank() - 1 - axis), |order| {
                    order.iter().position(|&old| old == *axis as i64)
                });
                self.rows(self.run()?, moved?, kind.clone())?
            }
            "ScatterND" => self.scatter()?,
            "Reshape" if self.tag(0)?.axis == 0 && self.only(&[0]) => {
                let (y, first) = (self.run()?, *call.optional(1)?.integers().ok()?.first()?);
                (first <= 0 && y.shape()[0].is_multiple_of(self.mask.len())).then_some(())?;
                // A row becomes several, and the mask repeats.
                let (each, rank) = (y.shape()[0] / self.mask.len(), self.mask.rank());
                let mask = self
                    .mask
                    .extended(rank + 1)
                    .ok()?
                    .broadcast(&[self.mask.shape(), &[each]].concat())
                    .ok()?;
                let mask = if each == 1 { self.mask.clone() } else { mask };
                Item::Masked(y, Tag { mask, axis: 0, kind: self.kind() })
            }
            _ if operators::is_elementwise(operator) => {
                let place = self.tags.iter().position(Option::is_some)?;
                let from_end = call.optional(place)?.rank() - self.tag(place)?.axis;
                (0..self.tags.len()).all(|place| self.lines_up(place, from_end)).then_some(())?;
                let y = self.run_with(|place, input| match self.tag(place) {
                    None if self.derives && !input.node.is_steady => {
                        let mask = self.mask.reshape(&[self.mask.len()])?.extended(from_end)?;
                        Value::map(Function::Select, &[&mask, input, &input.detached()?])
                    }
                    _ => Ok(input.clone()),
                });
                let y = y?.into_iter().next()?;
                self.rows(y.clone(), y.rank().checked_sub(from_end)?, self.kind())?
            }
            _ => return self.within_rows(operator),
        };
        Some(vec![item])
    }

    /// Operators that work along other axes than the first, which has the rows.
    fn within_rows(&self, operator: &str) -> Option<Vec<Item>> {
        let (call, x) = (self.call, self.call.x().ok()?);
        self.tags.iter().flatten().all(|tag| tag.axis == 0).then_some(())?;
        let axis = |default| call.integer("axis", default).ok().map(|axis| vec![axis]);
        let list = |input| call.list("axes", input).ok()?.filter(|axes| !axes.is_empty());
        let all_are_tagged = self.tags.iter().all(Option::is_some);
        let only_x = self.only(&[0]);
        let (axes, rank) = match operator {
            "GatherND"
                if self.only(&[1])
                    && call.integer("batch_dims", 0).ok()? == 0
                    && call.optional(1)?.rank() > 1 =>
            {
                (Vec::new(), 1)
            }
            "Gather" if self.only(&[1]) && call.axis(0).ok()? == 0 => (Vec::new(), 1),
            "Concat" | "GatherElements" if all_are_tagged => (axis(0)?, x.rank()),
            "Gather" | "Split" | "ArgMax" | "ArgMin" if only_x => (axis(0)?, x.rank()),
            "Softmax" | "LogSoftmax" | "TopK" | "LayerNormalization" | "RMSNormalization"
                if only_x =>
            {
                (axis(-1)?, x.rank())
            }
            "CumSum" if only_x => (call.optional(1)?.integers().ok()?, x.rank()),
            "Slice" if only_x => (list(3)?, x.rank()),
            "Unsqueeze" if only_x => (list(1)?, x.rank() + list(1)?.len()),
            _ if only_x && (operator == "Squeeze" || operator.starts_with("Reduce")) => {
                (list(1)?, x.rank())
            }
            "Pad" if only_x && call.optional(3).is_none() => {
                let pads = call.needed_list("pads", 1).ok()?;
                (pads.first() == Some(&0) && pads.get(x.rank()) == Some(&0))
                    .then_some((Vec::new(), 1))?
            }
            "MatMul" | "Gemm"
                if only_x
                    && call.optional(1)?.rank() <= 2
                    && !call.flag("transA", false).ok()?
                    && self.lines_up(2, 2) =>
            {
                (vec![-1], x.rank())
            }
            _ => return None,
        };
        axes.iter().all(|axis| axis.rem_euclid(rank.max(1) as i64) != 0).then_some(())?;
        // The other rows may hold indices that are out of range, or NaN that would reach the gradient of a weight.
        let is_zeroed = |place, input: &Value| match input.element_type().is_float() {
            true => self.derives,
            false => place == 1 && operator.starts_with("Gather"),
        };
        let outputs = self.run_with(|place, input| match self.tag(place) {
            Some(_) if !input.node.is_steady && is_zeroed(place, input) => {
                self.beside(input, 0)?.select(input, 0.0)
            }
            _ => Ok(input.clone()),
        });
        outputs?.into_iter().map(|y| self.rows(y, 0, self.kind())).collect()
    }

    fn scatter(&self) -> Option<Item> {
        let [table, ids, updates] = [0, 1, 2].map(|place| self.call.optional(place));
        let (table, ids, updates) = (table?, ids?, updates?);
        self.tags.iter().flatten().all(|tag| tag.axis == 0).then_some(())?;
        (self.tag(2)?.kind != Kind::Numbers).then_some(())?;
        match (self.tag(0).map(|tag| &tag.kind), &self.tag(1)?.kind) {
            (None, Kind::Coordinates) => {
                let adds = self.call.choice("reduction", &[("none", false), ("add", true)]).ok()?;
                let old = table.gather(ids, Indexing::new(IndexKind::Coordinates(0))).ok()?;
                let idle = if adds {
                    Value::filled(old.element_type(), 0.0, &[]).ok()?
                } else {
                    old.clone()
                };
                let chosen = self
                    .beside(&old, 0)
                    .ok()?
                    .select(&updates.reshape(old.shape()).ok()?, &idle)
                    .ok()?;
                let mut y = self.run_with(|place, input| {
                    Ok(if place == 2 { &chosen } else { input }.clone())
                })?;
                y.pop().map(Item::Tensor)
            }
            // `rows[:, column] = ..`, in which each row names itself and the same places.
            (Some(Kind::Rows), Kind::Numbers) => {
                let (all, width) =
                    (ids.integers().ok()?, *ids.shape().last().filter(|_| ids.rank() > 1)?);
                let mut rows = all.chunks((all.len() / self.mask.len()).max(1)).zip(0..);
                let is_right = |(row, number): (&[i64], i64)| {
                    row.iter()
                        .enumerate()
                        .all(|(at, &id)| id == if at % width == 0 { number } else { all[at] })
                };
                rows.all(is_right).then_some(())?;
                self.rows(self.run()?, 0, Kind::Rows)
            }
            _ => None,
        }
    }
}
