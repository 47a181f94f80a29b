//! Compares the outputs of a run with those that its case expects.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::pod_read_unaligned as read;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use vkseq::f16;

use super::case::Case;

#[derive(Clone, Copy)]
pub struct Tolerance {
    relative: f64,
    absolute: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Value {
    Float(f64),
    Integer(i64),
}

impl Tolerance {
    pub fn of(case: &Case) -> Result<Self> {
        let read = |key| case.json(key)?.with_context(|| format!("its metadata has no `{key}`"));
        Ok(Self { relative: read("rtol")?, absolute: read("atol")? })
    }

    fn needs_every_bit(self) -> bool {
        self.relative == 0.0 && self.absolute == 0.0
    }

    fn allows(self, got: Value, want: Value) -> bool {
        match (got, want) {
            (Value::Float(got), Value::Float(want)) if want.is_nan() => got.is_nan(),
            (Value::Float(got), Value::Float(want)) if want.is_finite() => {
                (got - want).abs() <= self.absolute + self.relative * want.abs()
            }
            _ => got == want,
        }
    }
}

/// `got` is the bytes of a safetensors file.
pub fn outputs(got: &[u8], expected: Vec<(&str, TensorView)>, tolerance: Tolerance) -> Result<()> {
    let got = SafeTensors::deserialize(got)?;
    ensure!(!expected.is_empty(), "has no `out.` tensors, so there is nothing to check");
    expected.iter().try_for_each(|(name, want)| {
        let got = got.tensor(name).ok().with_context(|| format!("the run gave no `{name}`"))?;
        tensors(name, &got, want, tolerance)
    })
}

fn tensors(name: &str, got: &TensorView, want: &TensorView, tolerance: Tolerance) -> Result<()> {
    let shape = want.shape();
    ensure!(got.shape() == shape, "{name} has shape {:?}; expected {shape:?}", got.shape());
    let by_bits = tolerance.needs_every_bit() && got.dtype() == want.dtype();
    let pairs = elements(got)?.into_iter().zip(elements(want)?).enumerate();
    let mut wrong =
        pairs.filter(
            |&(_, ((got, got_bits), (want, want_bits)))| {
                if by_bits { got_bits != want_bits } else { !tolerance.allows(got, want) }
            },
        );
    if let Some((place, ((got, _), (want, _)))) = wrong.next() {
        let index = (0..shape.len())
            .map(|axis| place / shape[axis + 1..].iter().product::<usize>() % shape[axis]);
        let (index, count) = (Vec::from_iter(index), 1 + wrong.count());
        bail!("{name}{index:?} is {got}; expected {want} ({count} wrong in {shape:?})");
    }
    Ok(())
}

/// Each with its bytes.
fn elements<'a>(tensor: &TensorView<'a>) -> Result<Vec<(Value, &'a [u8])>> {
    let decode: fn(&[u8]) -> Value = match tensor.dtype() {
        Dtype::F16 => |bytes| Value::Float(read::<f16>(bytes).into()),
        Dtype::F32 => |bytes| Value::Float(read::<f32>(bytes).into()),
        Dtype::F64 => |bytes| Value::Float(read(bytes)),
        Dtype::BF16 => {
            |bytes| Value::Float(f32::from_bits(u32::from(read::<u16>(bytes)) << 16).into())
        }
        Dtype::U8 | Dtype::BOOL => |bytes| Value::Integer(bytes[0].into()),
        Dtype::I8 => |bytes| Value::Integer(read::<i8>(bytes).into()),
        Dtype::U16 => |bytes| Value::Integer(read::<u16>(bytes).into()),
        Dtype::I16 => |bytes| Value::Integer(read::<i16>(bytes).into()),
        Dtype::U32 => |bytes| Value::Integer(read::<u32>(bytes).into()),
        Dtype::I32 => |bytes| Value::Integer(read::<i32>(bytes).into()),
        Dtype::I64 | Dtype::U64 => |bytes| Value::Integer(read(bytes)),
        other => bail!("an expected output is {other}, which no operation gives"),
    };
    let elements = tensor.data().chunks_exact(tensor.dtype().bitsize() / 8);
    Ok(elements.map(|bytes| (decode(bytes), bytes)).collect())
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Float(value) => write!(f, "{:?}", value as f32),
            Self::Integer(value) => write!(f, "{value}"),
        }
    }
}
