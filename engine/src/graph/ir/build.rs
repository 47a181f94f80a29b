//! The primitives as methods of their inputs, each with the rule for its shape.

use std::borrow::Cow;

use crate::ops::{self, Activation, IndexKind, Indexing, Reduction, broadcast_shapes};

use super::{Checked, Function, Layout, Primitive, Value, bail, checked_len, ensure, fold};
use crate::graph::ElementType;
use crate::graph::element::Number;
use crate::layout::Axes;

/// A value, or a number that takes the type of the value beside it.
pub trait Operand {
    fn beside(self, other: &Value) -> Checked<Value>;
}

impl Operand for &Value {
    fn beside(self, _: &Value) -> Checked<Value> {
        Ok(self.clone())
    }
}

impl Operand for f64 {
    fn beside(self, other: &Value) -> Checked<Value> {
        Value::filled(
            if other.element_type().is_float() { ElementType::F32 } else { other.element_type() },
            self,
            &[],
        )
    }
}

macro_rules! of_two {
    ($($method:ident $function:ident),*) => {$(
        pub fn $method(&self, other: impl Operand) -> Checked<Self> {
            Self::map(Function::$function, &[self, &other.beside(self)?])
        }
    )*};
}

impl Value {
    of_two!(add Add, sub Sub, mul Mul, div Div, min Min, max Max, equal Equal, less Less, less_or_equal LessOrEqual);

    /// The operands broadcast. The result has the type of the first, or of the first choice.
    pub fn map(function: Function, operands: &[&Self]) -> Checked<Self> {
        let first = Cow::Borrowed(operands[0].shape());
        let joint = operands[1..].iter().try_fold(first, |shape, operand| match operand.shape() {
            own if own.is_empty() || *own == *shape => Some(shape),
            own => broadcast_shapes(&shape, own).map(Cow::Owned),
        });
        let Some(shape) = joint else {
            bail!(
                "shapes {:?} do not broadcast",
                Vec::from_iter(operands.iter().map(|own| own.shape()))
            )
        };
        let mut inputs = Vec::with_capacity(operands.len());
        for operand in operands {
            inputs.push(operand.broadcast(&shape)?);
        }
        match (function, &inputs[..]) {
            (Function::Mul | Function::Div, [x, one]) if one.is_all(1.0) => return Ok(x.clone()),
            (Function::Add | Function::Sub, [x, zero]) if zero.is_all(0.0) => return Ok(x.clone()),
            (Function::Mul, [one, x])
                if one.is_all(1.0) && one.element_type() == x.element_type() =>
            {
                return Ok(x.clone());
            }
            (Function::Add, [zero, x])
                if zero.is_all(0.0) && zero.element_type() == x.element_type() =>
            {
                return Ok(x.clone());
            }
            _ => {}
        }
        let own_type = inputs[usize::from(function == Function::Select)].element_type();
        Self::repeating(
            Primitive::Map(function),
            inputs,
            if function.gives_truth() { ElementType::Bool } else { own_type },
        )
    }

    /// Along an axis on which all inputs only repeat, so does the result.
    pub(crate) fn repeating(
        primitive: Primitive,
        inputs: Vec<Self>,
        element_type: ElementType,
    ) -> Checked<Self> {
        let shape = Axes::from_slice(inputs[0].shape());
        let moves = |axis: usize| inputs.iter().any(|input| input.layout.strides[axis] != 0);
        let least = Axes::from_iter(
            shape
                .iter()
                .enumerate()
                .map(|(axis, &extent)| if moves(axis) { extent } else { extent.min(1) }),
        );
        if least == shape {
            return Self::new(primitive, inputs, element_type, &shape);
        }
        let cut = inputs.iter().map(|input| {
            input.with_layout(Layout { shape: least.clone(), ..input.layout.clone() })
        });
        Self::new(primitive, cut.collect(), element_type, &least)?.broadcast(&shape)
    }

    pub fn apply(&self, function: Function) -> Checked<Self> {
        Self::map(function, &[self])
    }

    pub fn activate(&self, activation: Activation) -> Checked<Self> {
        match activation {
            Activation::None => Ok(self.clone()),
            Activation::Relu if !self.element_type().is_float() => self.max(0.0),
            _ => self.apply(Function::Activate(activation)),
        }
    }

    pub fn select(&self, then: &Self, otherwise: impl Operand) -> Checked<Self> {
        Self::map(Function::Select, &[self, then, &otherwise.beside(then)?])
    }

    pub fn cast(&self, to: ElementType) -> Checked<Self> {
        if self.element_type() == to {
            Ok(self.clone())
        } else {
            Self::repeating(Primitive::Map(Function::Cast), vec![self.clone()], to)
        }
    }

    /// As a model's `Cast` has it, which also rounds to 16-bit floats.
    pub fn converted(&self, to: ElementType) -> Checked<Self> {
        if !to.is_half() || self.element_type() == to {
            return self.cast(to);
        }
        let float = if self.element_type().is_float() {
            self.clone()
        } else {
            self.cast(ElementType::F32)?
        };
        Self::repeating(Primitive::Map(Function::Narrow), vec![float], to)
    }

    /// A formula that needs floats, with its result in this value's type.
    pub fn in_floats(&self, formula: impl FnOnce(&Self) -> Checked<Self>) -> Checked<Self> {
        if self.element_type().is_float() {
            return formula(self);
        }
        formula(&self.cast(ElementType::F32)?)?.cast(self.element_type())
    }

    /// Turns u64 into i64 in the same order, and those back. The device compares only signed integers.
    fn sign_flipped(&self, to: ElementType) -> Checked<Self> {
        self.cast(to)?.add(&Self::filled(to, Number::Integer(1 << 63), &[])?)
    }

    /// A primitive of this value and some more, in its type.
    pub fn through(&self, primitive: Primitive, more: &[&Self], shape: &[usize]) -> Checked<Self> {
        use ElementType::{Bool, I8, I16, I32, U16};
        let own = self.element_type();
        let may_overflow =
            matches!(primitive, Primitive::Reduce(..) | Primitive::Scatter { adds: true, .. });
        // The device holds these in wider types, and only a cast wraps them.
        if may_overflow && [Bool, I8, I16, U16].contains(&own) {
            return self.cast(I32)?.through(primitive, more, shape)?.cast(own);
        }
        Self::new(
            primitive,
            [&[self], more].concat().into_iter().cloned().collect(),
            self.element_type(),
            shape,
        )
    }

    /// The axes stay, as 1.
    pub fn reduce(&self, kind: Reduction, axes: &[usize]) -> Checked<Self> {
        let shape = Vec::from_iter(
            (0..self.rank()).map(|axis| if axes.contains(&axis) { 1 } else { self.shape()[axis] }),
        );
        let own = self.element_type();
        match kind {
            _ if shape == self.shape() => Ok(self.clone()),
            _ if self.len() == 0 => Self::filled(own, of_nothing(kind, own), &shape),
            Reduction::Max | Reduction::Min if own == ElementType::U64 => {
                self.sign_flipped(ElementType::I64)?.reduce(kind, axes)?.sign_flipped(own)
            }
            Reduction::Mean if own == ElementType::U64 => {
                let sum = self.reduce(Reduction::Sum, axes)?;
                sum.div((self.len() / sum.len()) as f64)
            }
            _ => {
                let longer = (0..self.rank()).filter(|&axis| shape[axis] != self.shape()[axis]);
                let axes = longer.map(|axis| axis as isize).collect();
                self.through(Primitive::Reduce(kind, axes), &[], &shape)
            }
        }
    }

    /// As NumPy's.
    pub fn matmul(&self, b: &Self) -> Checked<Self> {
        let (a_rank, b_rank) = (self.rank(), b.rank());
        let inner = b.shape().get(b_rank.saturating_sub(2));
        ensure!(
            a_rank > 0 && self.shape().last() == inner,
            "cannot multiply shapes {:?} and {:?}",
            self.shape(),
            b.shape()
        );
        if b_rank == 1 {
            return self.matmul(&b.extended(2)?)?.with_axes(a_rank - 1..a_rank, &[]);
        } else if a_rank == 1 {
            return self.with_axes(0..0, &[1])?.matmul(b)?.with_axes(b_rank - 2..b_rank - 1, &[]);
        }
        let Some(batch) = broadcast_shapes(&self.shape()[..a_rank - 2], &b.shape()[..b_rank - 2])
        else {
            bail!(
                "the leading axes of shapes {:?} and {:?} do not broadcast",
                self.shape(),
                b.shape()
            )
        };
        let (k, n) = (self.shape()[a_rank - 1], b.shape()[b_rank - 1]);
        let shape = [&batch[..], &[self.shape()[a_rank - 2], n]].concat();
        if !self.element_type().is_float() {
            let terms =
                self.extended(a_rank + 1)?.mul(&b.with_axes(b_rank - 2..b_rank - 2, &[1])?)?;
            terms.reduce(Reduction::Sum, &[terms.rank() - 2])?.reshape(&shape)
        } else if b.shape()[..b_rank - 2].iter().all(|&extent| extent == 1) {
            let x = self.with_axes(0..0, &vec![1; shape.len() - a_rank])?;
            let weight = b.reshape(&[k, n])?.permute(&[1, 0]);
            let bias = Self::filled(ElementType::F32, 0.0, &[n])?;
            x.through(Primitive::Linear(ops::Linear::default()), &[&weight, &bias], &shape)
        } else {
            self.through(Primitive::Matmul, &[b], &shape)
        }
    }

    pub fn conv(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: ops::Conv<'static>,
    ) -> Checked<Self> {
        let shape = options.output_shape(self.shape(), weight.shape())?;
        let bias =
            bias.cloned().map_or_else(|| Self::filled(ElementType::F32, 0.0, &shape[1..2]), Ok)?;
        ensure!(
            bias.shape() == &shape[1..2],
            "has a bias of shape {:?} for {} channels",
            bias.shape(),
            shape[1]
        );
        self.through(Primitive::Conv(options), &[weight, &bias], &shape)
    }

    /// The places of the best `k` along an axis that is not negative.
    pub fn ranked(&self, k: usize, options: ops::Extreme) -> Checked<Self> {
        let mut shape = self.shape().to_vec();
        let length = std::mem::replace(&mut shape[options.axis as usize], k);
        ensure!(k <= length, "takes the best {k} of {length}");
        let is_u64 = self.element_type() == ElementType::U64;
        let keys = if is_u64 { self.sign_flipped(ElementType::I64)? } else { self.clone() };
        Self::new(Primitive::Rank(options), vec![keys], ElementType::I64, &shape)
    }

    /// Known ids that move in even steps give a view.
    pub fn gather(&self, ids: &Self, indexing: Indexing) -> Checked<Self> {
        let shape = indexing.output_shape(self.shape(), ids.shape())?;
        match self.named_by(ids, indexing, &shape)? {
            Some(view) => self.copied_as(&view),
            None => self.through(Primitive::Gather(indexing), &[ids], &shape),
        }
    }

    /// Known ids that name a block give a concatenation around it.
    pub fn scatter(
        &self,
        ids: &Self,
        updates: &Self,
        indexing: Indexing,
        adds: bool,
    ) -> Checked<Self> {
        let shape = indexing.output_shape(self.shape(), ids.shape())?;
        ensure!(
            updates.len() == checked_len(&shape)?,
            "has updates of shape {:?}; expected {shape:?}",
            updates.shape()
        );
        if updates.len() == 0 {
            return Ok(self.clone());
        }
        if let Some(view) = self.named_by(ids, indexing, &shape)? {
            let (corner, sizes): (Vec<_>, Vec<_>) = (0..self.rank())
                .map(|axis| view.reach(self.shape(), axis))
                .map(|own| (*own.start(), own.end() + 1 - own.start()))
                .unzip();
            let block = (0..self.rank()).fold(Layout::row_major(self.shape()), |block, axis| {
                block.along(axis, corner[axis], sizes[axis], 1)
            });
            if block.len() == view.len() && block.reshaped(&shape) == Some(view) {
                let new = updates.reshape(&sizes)?;
                return self.with_block(
                    &corner,
                    &if adds { self.copied_as(&block)?.add(&new)? } else { new },
                );
            }
        }
        self.through(
            Primitive::Scatter { indexing, adds },
            &[ids, &updates.reshape(&shape)?],
            self.shape(),
        )
    }

    /// What known ids name, as a view of this value made dense, if they move in even steps. Bad ones are refused.
    fn named_by(&self, ids: &Self, indexing: Indexing, shape: &[usize]) -> Checked<Option<Layout>> {
        const MOST_SAMPLED: usize = 1 << 20;
        ensure!(!ids.element_type().is_float(), "has indices of {}", ids.element_type());
        if checked_len(shape)? == 0 || ids.array().is_none() {
            return Ok(None);
        }
        // Shape arithmetic is full of these.
        if let (IndexKind::Slices(0), &[length], Some(id)) =
            (indexing.kind, self.shape(), ids.uniform())
            && (0..length as i64).contains(&id.integer())
        {
            return Ok(Some(Layout::new(
                shape,
                &Axes::from_elem(0, shape.len()),
                id.integer() as isize,
            )));
        }
        // Only the axes of the ids need a look. Along the others, two elements tell the stride.
        let of_ids = match indexing.kind {
            IndexKind::Slices(axis) => axis as usize..axis as usize + ids.rank(),
            IndexKind::Coordinates(_) => 0..ids.rank() - 1,
            _ => 0..ids.rank(),
        };
        let sample = Vec::from_iter(
            (0..shape.len())
                .map(|axis| if of_ids.contains(&axis) { shape[axis] } else { shape[axis].min(2) }),
        );
        if checked_len(&sample)? > MOST_SAMPLED {
            return Ok(None);
        }
        let (dense, places) = (
            Layout::row_major(&sample),
            Vec::from_iter(fold::places(&Layout::row_major(self.shape()), ids, indexing, &sample)?),
        );
        let strides = Vec::from_iter(
            dense.strides.iter().map(|&next| places[next as usize] as isize - places[0] as isize),
        );
        let is_even =
            Layout::new(&sample, &strides, places[0] as isize).offsets().eq(places.iter().copied());
        Ok(is_even.then(|| Layout::new(shape, &strides, places[0] as isize)))
    }
}

/// The reduction of no elements.
fn of_nothing(kind: Reduction, element_type: ElementType) -> Number {
    match (kind, element_type.is_float()) {
        (Reduction::Max, true) => f64::NEG_INFINITY.into(),
        (Reduction::Min, true) => f64::INFINITY.into(),
        (Reduction::Mean, true) => f64::NAN.into(),
        (Reduction::Max, false) => Number::Integer(*element_type.range().start()),
        (Reduction::Min, false) => Number::Integer(*element_type.range().end()),
        _ => (kind == Reduction::Product).into(),
    }
}
