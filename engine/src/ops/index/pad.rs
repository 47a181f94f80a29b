use vkseq_shaders::index::lookup as kernel;

use super::lookup::{Coordinate, Lookup};
use crate::kernel::operation;
use crate::{DType, Recorder, Result, Tensor, f16};

/// What [`pad`] puts around a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadKind {
    /// This value, in the type of the result.
    Constant(f64),
    /// Its mirror image, with the edge once: `c b | a b c | b a`.
    Reflect,
    /// Its edge.
    Edge,
    /// Itself again.
    Wrap,
}

/// The options of [`pad`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pad<'a> {
    /// What the padding holds.
    pub kind: PadKind,
    /// Before and after, for each of the last so many axes. It may be longer than the axis.
    pub sizes: &'a [[usize; 2]],
}

impl<'a> Pad<'a> {
    /// Axes before those of `sizes` get none.
    pub fn new(kind: PadKind, sizes: &'a [[usize; 2]]) -> Self {
        Self { kind, sizes }
    }
}

/// `x` with padding around it, in any type. To cut a tensor, take a [slice](Tensor::slice).
///
/// ```
/// # use vkseq::{*, ops::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let x = Tensor::from_slice(&device, &[1, 2, 3], &[3])?;
/// let y = Tensor::empty(&device, DType::I32, &[6])?;
/// device.run(|rec| pad(rec, &x, &y, &Pad::new(PadKind::Reflect, &[[2, 1]])))?;
/// assert_eq!(y.to_vec::<i32>()?, [3, 2, 1, 2, 3, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn pad(rec: &mut Recorder, x: &Tensor, y: &Tensor, options: &Pad<'_>) -> Result<()> {
    operation(rec, "pad", |op| {
        let (mut shape, mut coordinates) = (op.input("x", x)?.shape().to_vec(), Vec::new());
        let first = shape.len().checked_sub(options.sizes.len()).ok_or_else(|| {
            op.refuse(
                "sizes",
                format!("has {} entries, but `x` has shape {shape:?}", options.sizes.len()),
            )
        })?;
        let (outside, value) = match options.kind {
            PadKind::Constant(value) => (kernel::FILL, bits_of(value, y.dtype())),
            PadKind::Reflect => (kernel::REFLECT, 0),
            PadKind::Edge => (kernel::EDGE, 0),
            PadKind::Wrap => (kernel::WRAP, 0),
        };
        let mut strides = x.layout.strides.clone();
        for (axis, &[before, after]) in
            (first..).zip(options.sizes).filter(|(_, sizes)| **sizes != [0; 2])
        {
            if shape[axis] == 0 && outside != kernel::FILL {
                return Err(op.refuse(
                    "x",
                    format!("has shape {:?}, with nothing to repeat on axis {axis}", x.shape()),
                ));
            }
            let stride = std::mem::take(&mut strides[axis]);
            coordinates.push(Coordinate {
                extent: shape[axis],
                stride,
                padded: (axis, before as isize),
            });
            shape[axis] = shape[axis].saturating_add(before).saturating_add(after);
        }
        op.output("y", y)?.shaped(&shape)?;
        let y = &op.apart(y)?;
        Lookup { y, table: Some(x), strides, coordinates, ids: None, outside, value, fault: None }
            .record(op)
    })
}

fn bits_of(value: f64, dtype: DType) -> u64 {
    match dtype {
        DType::F32 => (value as f32).to_bits().into(),
        DType::F16 => f16::from_f64(value).to_bits().into(),
        _ => value as i64 as u64,
    }
}
