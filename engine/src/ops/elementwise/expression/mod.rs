//! Arithmetic on elements, as a formula that one kernel evaluates.
//!
//! An [`Expression`] is a list of steps that knows no tensor. With the types of its inputs it is
//! lowered to the kernel's steps (`lower`), which are dispatched (`dispatch`). Its gradient is another
//! expression (`gradient`).

mod dispatch;
mod formulas;
mod functions;
mod gradient;
mod lower;
mod section;
mod sequences;

pub(crate) use formulas::Formulas;
pub(crate) use section::{OutputPart, Section, Source, Target};
pub(in crate::ops) use sequences::Sequences;

use crate::kernel::copy::{Write, record_copy};
use crate::kernel::{Operation, operation};
use crate::ops::reduce::record_sum_to_shape;
use crate::ops::{Activation, Gradient};
use crate::{DType, Recorder, Result, Tensor};

/// A formula over numbered inputs, for [`evaluate`]. Operators and methods build it, and take
/// expressions, references to them, and numbers.
///
/// A value is an f32 or a 64-bit integer, as the input that it comes from. Where the two meet, the
/// result is a float. Integers wrap, their quotient is cut toward zero, and a divisor of zero gives
/// zero. A comparison gives the integer 1 or 0, and `!`, `&`, `|` and [`select`](Self::select) take
/// anything but zero for true.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Expression {
    /// Each after its operands, and no two the same.
    steps: Vec<Step>,
    result: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Input(usize),
    Position(isize),
    /// The bits, so that NaN equals itself and the two zeros differ.
    Float(u32),
    Integer(i64),
    Truth(bool),
    /// A function with fewer than three operands has its last one repeated.
    Apply(Function, [usize; 3]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    /// One of `elementwise/functions.wgsl`.
    Plain(usize),
    Curve(Activation),
    /// Of the activation's input and the gradient of its result.
    CurveGradient(Activation),
    Cast(DType),
}

impl Expression {
    /// The element of `inputs[number]`.
    pub fn input(number: usize) -> Self {
        Self::leaf(Step::Input(number))
    }

    /// Inputs 0 to `N - 1`.
    pub fn inputs<const N: usize>() -> [Self; N] {
        std::array::from_fn(Self::input)
    }

    /// The element's index along an axis of the result, as an integer.
    pub fn position(axis: isize) -> Self {
        Self::leaf(Step::Position(axis))
    }

    fn leaf(step: Step) -> Self {
        Self { steps: vec![step], result: 0 }
    }

    fn apply<const N: usize>(mut self, function: Function, others: [Self; N]) -> Self {
        let (first, others) = (self.result, others.map(|other| self.absorb(&other)));
        let last = others.last().copied().unwrap_or(first);
        let second = others.first().copied().unwrap_or(last);
        self.result = self.place_of(Step::Apply(function, [first, second, last]), self.steps.len());
        self
    }

    /// Takes in the steps of another, and gives the place of its result.
    fn absorb(&mut self, other: &Self) -> usize {
        let mut places = Vec::with_capacity(other.result + 1);
        for (was, &step) in other.steps[..=other.result].iter().enumerate() {
            let moved = match step {
                Step::Apply(function, operands) => {
                    Step::Apply(function, operands.map(|at| places[at]))
                }
                leaf => leaf,
            };
            places.push(self.place_of(moved, was));
        }
        places[other.result]
    }

    /// Adds a step unless it is there. Two expressions often start alike, so `guess` is tried first.
    fn place_of(&mut self, step: Step, guess: usize) -> usize {
        if self.steps.get(guess) == Some(&step) {
            return guess;
        }
        self.steps.iter().rposition(|known| *known == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        })
    }

    /// With another expression for each input that its result depends on.
    pub(crate) fn substituted(&self, mut input: impl FnMut(usize) -> Self) -> Self {
        let mut is_used = vec![false; self.result + 1];
        is_used[self.result] = true;
        for at in (0..=self.result).rev() {
            if let (true, Step::Apply(_, operands)) = (is_used[at], self.steps[at]) {
                operands.into_iter().for_each(|operand| is_used[operand] = true);
            }
        }
        let mut new = Self { steps: Vec::new(), result: 0 };
        let mut places = vec![0; is_used.len()];
        for at in (0..=self.result).filter(|&at| is_used[at]) {
            places[at] = match self.steps[at] {
                Step::Input(number) => new.absorb(&input(number)),
                Step::Apply(function, operands) => {
                    new.place_of(Step::Apply(function, operands.map(|at| places[at])), at)
                }
                leaf => new.place_of(leaf, at),
            };
        }
        Self { result: places[self.result], ..new }
    }

    fn check(&self, op: &mut Operation<'_>, inputs: &[&Tensor], result: &Tensor) -> Result<()> {
        for (number, input) in inputs.iter().enumerate() {
            let mut check = |name: &str| op.input(name, input)?.fitting(result.shape()).map(drop);
            // The full name is spelled only for an error.
            check("inputs").or_else(|_| check(&format!("inputs[{number}]")))?;
        }
        self.steps.iter().try_for_each(|step| match *step {
            Step::Input(number) if number >= inputs.len() => {
                let count = inputs.len();
                Err(op.refuse(
                    "inputs",
                    format!("has {count} entries; the expression reads input {number}"),
                ))
            }
            Step::Position(axis) => result.layout.axis(op.operation_name(), axis).map(drop),
            _ => Ok(()),
        })
    }

    /// For checked inputs that broadcast to `y`, which may overlap them.
    pub(in crate::ops) fn record(
        &self,
        rec: &mut Recorder,
        inputs: &[&Tensor],
        y: &Tensor,
    ) -> Result<()> {
        if y.is_empty() {
            return Ok(());
        }
        let inputs = inputs.iter().map(|input| input.broadcast(y.shape()));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        if inputs.iter().any(|input| input.may_overlap(y) && !input.is_same_view(y)) {
            let apart = rec.scratch(y.dtype(), y.shape())?;
            lower::lower(self, inputs, &apart).record(rec, &apart)?;
            return record_copy(rec, &apart, y, Write::Set);
        }
        lower::lower(self, inputs, y).record(rec, y)
    }

    /// [`record`](Self::record) into new scratch.
    pub(in crate::ops) fn computed(
        &self,
        rec: &mut Recorder,
        inputs: &[&Tensor],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let y = rec.scratch(dtype, shape)?;
        self.record(rec, inputs, &y).map(|()| y)
    }

    /// Declares a gradient, and fills it with this expression over `shape`, summed to the shape `own`.
    pub(in crate::ops) fn record_as_gradient(
        &self,
        op: &mut Operation<'_>,
        inputs: &[&Tensor],
        shape: &[usize],
        (name, gradient, own): (&str, Gradient<'_>, &[usize]),
    ) -> Result<()> {
        if let Gradient::Set(target) = gradient
            && own == shape
            && !op.overlaps_input(target)
        {
            op.gradient(name, gradient, own)?;
            return self.record(op, inputs, target);
        }
        let Some((target, write)) = op.accumulate_gradient(name, gradient, own)? else {
            return Ok(());
        };
        if write == Write::Set && own == shape {
            return self.record(op, inputs, &target);
        }
        let unsummed = match self.steps[self.result] {
            Step::Input(number) if inputs[number].shape() == shape => inputs[number].clone(),
            _ => self.computed(op, inputs, DType::F32, shape)?,
        };
        record_sum_to_shape(op, &unsummed, &target, write)
    }

    /// With a named gradient for each of the checked inputs.
    pub(in crate::ops) fn record_backward<'g>(
        &self,
        op: &mut Operation<'_>,
        inputs: &[&Tensor],
        d_y: &Tensor,
        gradients: impl Iterator<Item = (&'g str, Gradient<'g>)>,
    ) -> Result<()> {
        let (all, seed) = ([inputs, &[d_y]].concat(), Self::input(inputs.len()));
        let mut wanted = gradients.enumerate().filter(|(_, (_, own))| own.tensor().is_some());
        wanted.try_for_each(|(number, (name, gradient))| {
            if !inputs[number].dtype().is_float() {
                return Err(op.refuse(name, "is asked of an input that holds integers"));
            }
            let target = (name, gradient, inputs[number].shape());
            self.gradient(number, &seed).record_as_gradient(op, &all, d_y.shape(), target)
        })
    }
}

/// Computes an expression for each element of `y`. The inputs have any types, and broadcast to `y`.
/// The result is cast to its type as by [`copy`](crate::ops::copy()).
///
/// Up to 8 inputs and 32 steps are one dispatch. A longer expression takes several, through scratch.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let real = Tensor::from_slice(&device, &[3.0f32, 0.0], &[2])?;
/// let imaginary = Tensor::from_slice(&device, &[4.0f32, 0.0], &[2])?;
/// let [a, b] = Expression::inputs();
/// let size = (&a * &a + &b * &b).sqrt().max(0.5);
/// device.run(|rec| evaluate(rec, &size, &[&real, &imaginary], &real))?;
/// assert_eq!(real.to_vec::<f32>()?, [5.0, 0.5]);
/// # Ok::<(), Error>(())
/// ```
pub fn evaluate(
    rec: &mut Recorder,
    expression: &Expression,
    inputs: &[&Tensor],
    y: &Tensor,
) -> Result<()> {
    operation(rec, "evaluate", |op| {
        op.output("y", y)?;
        expression.check(op, inputs, y)?;
        expression.record(op, inputs, y)
    })
}

/// The gradients of [`evaluate`], one for each input. That of a broadcast input is summed to its shape.
/// Where `min` or `max` meets equals, each gets half.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[2.0f32, -3.0], &[2])?;
/// let d = Tensor::from_slice(&device, &[1.0f32, 1.0], &[2])?;
/// let cube = Expression::input(0).pow(3);
/// device.run(|rec| evaluate_backward(rec, &cube, &[&x], &d, &[Gradient::Set(&d)]))?;
/// assert_eq!(d.to_vec::<f32>()?, [12.0, 27.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn evaluate_backward(
    rec: &mut Recorder,
    expression: &Expression,
    inputs: &[&Tensor],
    d_y: &Tensor,
    d_inputs: &[Gradient<'_>],
) -> Result<()> {
    operation(rec, "evaluate_backward", |op| {
        op.input("d_y", d_y)?.floats()?;
        expression.check(op, inputs, d_y)?;
        if d_inputs.len() != inputs.len() {
            let problem = format!("has {} entries; expected {}", d_inputs.len(), inputs.len());
            return Err(op.refuse("d_inputs", problem));
        }
        let names = Vec::from_iter((0..inputs.len()).map(|number| format!("d_inputs[{number}]")));
        let named = names.iter().map(String::as_str).zip(d_inputs.iter().copied());
        expression.record_backward(op, inputs, d_y, named)
    })
}
