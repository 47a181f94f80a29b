//! An activation, alone or after a broadcast add or multiply.

use vkseq_shaders::fused::{backward, forward, operands};

use super::operation::is_wide;
use super::pieces::{Piece, pieces};
use super::strided::Write;
use super::sum::record_sum_to_shape;
use super::{Activation, Gradient, Operation, operation};
use crate::layout::{Axes, Axis, broadcast_shapes, merge_axes};
use crate::record::Grid;
use crate::{DType, Recorder, Result, Tensor};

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
    operation(rec, "activate", |op| {
        Operands::check(op, ("x", x), None, false)?.forward(op, y, activation)
    })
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
    operation(rec, "add", |op| {
        Operands::check(op, ("a", a), Some(b), false)?.forward(op, y, activation)
    })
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
    operation(rec, "mul", |op| {
        Operands::check(op, ("a", a), Some(b), true)?.forward(op, y, activation)
    })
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
        Operands::check(op, ("x", x), None, false)?.backward(
            op,
            d_y,
            [("d_x", d_x), ("", Gradient::Skip)],
            activation,
        )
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
        Operands::check(op, ("a", a), Some(b), false)?.backward(
            op,
            d_y,
            [("d_a", d_a), ("d_b", d_b)],
            activation,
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
        Operands::check(op, ("a", a), Some(b), true)?.backward(
            op,
            d_y,
            [("d_a", d_a), ("d_b", d_b)],
            activation,
        )
    })
}

/// The operands as f32 views in the result's shape.
struct Operands {
    a: Tensor,
    b: Option<Tensor>,
    /// Their shapes before broadcasting.
    own_shapes: [Vec<usize>; 2],
    multiply: bool,
}

impl Operands {
    fn check(
        op: &mut Operation<'_>,
        (name, a): (&str, &Tensor),
        b: Option<&Tensor>,
        multiply: bool,
    ) -> Result<Self> {
        op.input(name, a)?.floats()?;
        let b_shape =
            b.map_or(Ok(Vec::new()), |b| op.input("b", b)?.floats().map(|b| b.shape().to_vec()))?;
        let shape = broadcast_shapes(a.shape(), &b_shape).ok_or_else(|| {
            op.refuse(
                "b",
                format!(
                    "has shape {b_shape:?}, which does not broadcast with the {:?} of `a`",
                    a.shape()
                ),
            )
        })?;
        let mut view = |x: &Tensor| {
            // Pieces of the result would each span most of a large view.
            if x.dtype() == DType::F32 && op.can_bind(x) {
                x.broadcast(&shape)
            } else {
                op.dense(x, DType::F32)?.broadcast(&shape)
            }
        };
        let mut operands = Self {
            a: view(a)?,
            b: b.map(view).transpose()?,
            own_shapes: [a.shape().to_vec(), b_shape],
            multiply,
        };
        if operands.axes().len() > operands::MOST_AXES {
            operands.a = op.dense(&operands.a, DType::F32)?;
            operands.b = operands.b.map(|b| op.dense(&b, DType::F32)).transpose()?;
        }
        Ok(operands)
    }

    fn part(&self, piece: &Piece) -> Result<Self> {
        let (a, b) = (piece.of(&self.a)?, piece.of_optional(self.b.as_ref())?);
        Ok(Self { a, b, own_shapes: self.own_shapes.clone(), ..*self })
    }

    fn axes(&self) -> Axes<Axis<2>> {
        merge_axes(self.a.shape(), [self.a.strides(), self.b.as_ref().unwrap_or(&self.a).strides()])
    }

    /// Each operand must be constant along a quad, or lie in aligned quads.
    fn is_wide(&self, axes: &[Axis<2>]) -> bool {
        let in_quads = |(side, operand): (usize, &Tensor)| match axes[0].strides[side] {
            0 => true,
            1 => {
                operand.layout.offset.is_multiple_of(4)
                    && axes[1..].iter().all(|axis| axis.strides[side] % 4 == 0)
            }
            _ => false,
        };
        axes[0].extent.is_multiple_of(4)
            && [&self.a].into_iter().chain(&self.b).enumerate().all(in_quads)
    }

    /// `dense` are the kernel's other tensors.
    fn arguments<const N: usize>(
        &self,
        dense: [Option<&Tensor>; N],
    ) -> (operands::Arguments<&Tensor>, Grid) {
        let (axes, count) = (self.axes(), self.a.len());
        let wide = self.is_wide(&axes) && is_wide(count, dense);
        let strides = |side: usize| {
            std::array::from_fn(|index| axes.get(index).map_or(0, |axis| axis.strides[side]))
        };
        let arguments = operands::Arguments {
            a: &self.a,
            b: self.b.as_ref(),
            shape: std::array::from_fn(|index| axes.get(index).map_or(1, |axis| axis.extent)),
            a_strides: strides(0),
            b_strides: strides(1),
            rank: axes.len(),
            multiply: self.multiply,
            count,
            wide,
        };
        (arguments, Grid::items(count, operands::THREADS * if wide { 4 } else { 1 }))
    }

    fn forward(&self, op: &mut Operation<'_>, y: &Tensor, activation: Activation) -> Result<()> {
        op.output("y", y)?.floats()?.shaped(self.a.shape())?;
        let y = &op.target_in_place(
            y,
            DType::F32,
            &Vec::from_iter([&self.a].into_iter().chain(&self.b)),
        )?;
        pieces(op, y.shape(), 4).iter().try_for_each(|piece| {
            let (part, y) = (self.part(piece)?, &piece.of(y)?);
            let (operands, grid) = part.arguments([Some(y)]);
            op.launch(forward::Kernel { operands, activation: activation.arguments(), y }, grid)
        })
    }

    fn backward(
        &self,
        op: &mut Operation<'_>,
        d_y: &Tensor,
        gradients: [(&str, Gradient<'_>); 2],
        activation: Activation,
    ) -> Result<()> {
        let d_y = &op.read("d_y", d_y, self.a.shape())?;
        let mut full = [None, None];
        let mut sums = Vec::new();
        for (((name, gradient), shape), full) in
            gradients.into_iter().zip(&self.own_shapes).zip(&mut full)
        {
            *full = match op.accumulate_gradient(name, gradient, shape)? {
                Some((own, Write::Set)) if own.shape() == d_y.shape() => Some(own),
                Some((own, write)) => {
                    let unsummed = op.scratch(DType::F32, d_y.shape())?;
                    sums.push((unsummed.clone(), own, write));
                    Some(unsummed)
                }
                None => None,
            };
        }
        for piece in pieces(op, d_y.shape(), 4) {
            let (part, d_y) = (self.part(&piece)?, &piece.of(d_y)?);
            let parts =
                [piece.of_optional(full[0].as_ref())?, piece.of_optional(full[1].as_ref())?];
            let [d_a, d_b] = parts.each_ref().map(Option::as_ref);
            let (operands, grid) = part.arguments([Some(d_y), d_a, d_b]);
            op.launch(
                backward::Kernel { operands, activation: activation.arguments(), d_y, d_a, d_b },
                grid,
            )?;
        }
        sums.iter()
            .try_for_each(|(unsummed, own, write)| record_sum_to_shape(op, unsummed, own, *write))
    }
}
