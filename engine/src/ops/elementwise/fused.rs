//! An activation, alone or after a broadcast add or multiply.

use std::ops::{Add, Mul};

use crate::kernel::{Operation, operation};
use crate::ops::{Activation, Expression, Gradient};
use crate::{Recorder, Result, Tensor};

/// `y = activation(x)`.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[-2.0f32, 3.0], &[2])?;
/// device.run(|rec| activate(rec, &x, &x, Activation::LeakyRelu(0.5)))?;
/// assert_eq!(x.to_vec::<f32>()?, [-1.0, 3.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn activate(rec: &mut Recorder, x: &Tensor, y: &Tensor, activation: Activation) -> Result<()> {
    operation(rec, "activate", |op| Fused::of_one(op, x, activation)?.forward(op, y))
}

/// `y = activation(a + b)`, with NumPy's broadcasting on both sides.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let row = Tensor::from_slice(&device, &[1.0f32, 2.0], &[2])?;
/// let column = Tensor::from_slice(&device, &[-1.5f32, 10.0], &[2, 1])?;
/// let y = Tensor::empty(&device, DType::F32, &[2, 2])?;
/// device.run(|rec| add(rec, &row, &column, &y, Activation::Relu))?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 0.5, 11.0, 12.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn add(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    y: &Tensor,
    activation: Activation,
) -> Result<()> {
    operation(rec, "add", |op| Fused::of_two(op, [a, b], Add::add, activation)?.forward(op, y))
}

/// `y = activation(a * b)`, with NumPy's broadcasting on both sides.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let state = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
/// let keep = Tensor::from_slice(&device, &[0.0f32, 1.0], &[2, 1])?;
/// device.run(|rec| mul(rec, &state, &keep, &state, Activation::None))?;
/// assert_eq!(state.to_vec::<f32>()?, [0.0, 0.0, 3.0, 4.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn mul(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    y: &Tensor,
    activation: Activation,
) -> Result<()> {
    operation(rec, "mul", |op| Fused::of_two(op, [a, b], Mul::mul, activation)?.forward(op, y))
}

/// The gradient of [`activate`], from its input.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[-2.0f32, 3.0], &[2])?;
/// let d = Tensor::from_slice(&device, &[5.0f32, 7.0], &[2])?;
/// device.run(|rec| activate_backward(rec, &x, &d, Gradient::Set(&d), Activation::Relu))?;
/// assert_eq!(d.to_vec::<f32>()?, [0.0, 7.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn activate_backward(
    rec: &mut Recorder,
    x: &Tensor,
    d_y: &Tensor,
    d_x: Gradient<'_>,
    activation: Activation,
) -> Result<()> {
    operation(rec, "activate_backward", |op| {
        Fused::of_one(op, x, activation)?.backward(op, d_y, &[("d_x", d_x)])
    })
}

/// The gradients of [`add`]. That of a broadcast operand is summed to its shape.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let a = Tensor::from_slice(&device, &[1.0f32, 2.0, 3.0], &[3])?;
/// let [b, d_b] = [(); 2].map(|()| Tensor::zeros(&device, DType::F32, &[]).unwrap());
/// device.run(|rec| add_backward(rec, &a, &b, &a, Gradient::Skip, Gradient::Set(&d_b), Activation::None))?;
/// assert_eq!(d_b.to_vec::<f32>()?, [6.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn add_backward(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    d_y: &Tensor,
    d_a: Gradient<'_>,
    d_b: Gradient<'_>,
    activation: Activation,
) -> Result<()> {
    operation(rec, "add_backward", |op| {
        Fused::of_two(op, [a, b], Add::add, activation)?.backward(
            op,
            d_y,
            &[("d_a", d_a), ("d_b", d_b)],
        )
    })
}

/// The gradients of [`mul`], as [`add_backward`] gives those of a sum.
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[3.0f32], &[1])?;
/// let d_y = Tensor::from_slice(&device, &[1.0f32], &[1])?;
/// let d_x = Tensor::zeros(&device, DType::F32, &[1])?;
/// let both = Gradient::Add(&d_x); // The gradient of x * x.
/// device.run(|rec| mul_backward(rec, &x, &x, &d_y, both, both, Activation::None))?;
/// assert_eq!(d_x.to_vec::<f32>()?, [6.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn mul_backward(
    rec: &mut Recorder,
    a: &Tensor,
    b: &Tensor,
    d_y: &Tensor,
    d_a: Gradient<'_>,
    d_b: Gradient<'_>,
    activation: Activation,
) -> Result<()> {
    operation(rec, "mul_backward", |op| {
        Fused::of_two(op, [a, b], Mul::mul, activation)?.backward(
            op,
            d_y,
            &[("d_a", d_a), ("d_b", d_b)],
        )
    })
}

/// Float operands, and what is made of them.
struct Fused<'a> {
    operands: Vec<&'a Tensor>,
    shape: Vec<usize>,
    expression: Expression,
}

impl<'a> Fused<'a> {
    fn of_one(op: &mut Operation<'_>, x: &'a Tensor, activation: Activation) -> Result<Self> {
        let shape = op.input("x", x)?.floats()?.shape().to_vec();
        Ok(Self { operands: vec![x], shape, expression: Expression::input(0).activate(activation) })
    }

    fn of_two(
        op: &mut Operation<'_>,
        [a, b]: [&'a Tensor; 2],
        join: fn(Expression, Expression) -> Expression,
        activation: Activation,
    ) -> Result<Self> {
        op.input("a", a)?.floats()?;
        let shape = op.input("b", b)?.floats()?.broadcast_with("a", a.shape())?;
        let [left, right] = Expression::inputs();
        Ok(Self { operands: vec![a, b], shape, expression: join(left, right).activate(activation) })
    }

    fn forward(&self, op: &mut Operation<'_>, y: &Tensor) -> Result<()> {
        op.output("y", y)?.floats()?.shaped(&self.shape)?;
        self.expression.record(op, &self.operands, y)
    }

    fn backward(
        &self,
        op: &mut Operation<'_>,
        d_y: &Tensor,
        gradients: &[(&str, Gradient<'_>)],
    ) -> Result<()> {
        op.input("d_y", d_y)?.floats()?.shaped(&self.shape)?;
        self.expression.record_backward(op, &self.operands, d_y, gradients.iter().copied())
    }
}
