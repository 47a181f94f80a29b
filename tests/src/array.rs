//! Tensors on the host, in f64.

use std::ops::Index;

use vkseq::{DType, Element, Result, Tensor, f16};

/// Values in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// One for each element.
    pub values: Vec<f64>,
}

impl Array {
    /// Panics unless the values fill the shape.
    pub fn new(shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        let values: Vec<f64> = values.into_iter().map(Into::into).collect();
        assert_eq!(values.len(), shape.iter().product(), "values for shape {shape:?}");
        Self { shape: shape.to_vec(), values }
    }

    /// One axis.
    pub fn row(values: &[f64]) -> Self {
        Self::new(&[values.len()], values.iter().copied())
    }

    /// The same value everywhere.
    pub fn full(shape: &[usize], value: f64) -> Self {
        Self::new(shape, vec![value; shape.iter().product()])
    }

    /// Calls `value` with each index, in row-major order.
    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let mut values = Vec::new();
        for_each_index(shape, |index| values.push(value(index)));
        Self { shape: shape.to_vec(), values }
    }

    /// The elements of a tensor of any type.
    pub fn read(tensor: &Tensor) -> Result<Self> {
        fn read<T: Element>(tensor: &Tensor, widen: impl Fn(T) -> f64) -> Result<Array> {
            Ok(Array::new(tensor.shape(), tensor.to_vec()?.into_iter().map(widen)))
        }
        match tensor.dtype() {
            DType::F32 => read::<f32>(tensor, f64::from),
            DType::F16 => read::<f16>(tensor, f64::from),
            DType::U8 => read::<u8>(tensor, f64::from),
            DType::U32 => read::<u32>(tensor, f64::from),
            DType::I32 => read::<i32>(tensor, f64::from),
            _ => read(tensor, |value: i64| value as f64),
        }
    }

    /// A function of each element.
    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(&self.shape, self.values.iter().map(|&value| function(value)))
    }

    /// A function of each pair of elements.
    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        assert_eq!(self.shape, other.shape);
        Self::new(&self.shape, self.values.iter().zip(&other.values).map(|(&a, &b)| function(a, b)))
    }

    /// The same values in another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        Self::new(shape, self.values.iter().copied())
    }

    /// The nearest values that a tensor of this type holds.
    pub fn rounded(&self, dtype: DType) -> Self {
        self.map(|value| match dtype {
            DType::F32 => f64::from(value as f32),
            DType::F16 => f16::from_f32(value as f32).into(),
            _ => value.floor(),
        })
    }

    /// The elements as a tensor of this type holds them. Integers wrap.
    pub fn bytes(&self, dtype: DType) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.values.len() * dtype.size());
        for &value in &self.values {
            match dtype {
                DType::F32 => bytes.extend((value as f32).to_le_bytes()),
                DType::F16 => bytes.extend(f16::from_f32(value as f32).to_le_bytes()),
                _ => bytes.extend(&(value as i64).to_le_bytes()[..dtype.size()]),
            }
        }
        bytes
    }

    /// The place in `values` of an index of any shape that this one broadcasts to.
    pub fn position(&self, index: &[usize]) -> usize {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        own.fold(0, |place, (&at, &extent)| place * extent + if extent == 1 { 0 } else { at })
    }
}

/// Broadcasts, as [`Array::position`] does.
impl Index<&[usize]> for Array {
    type Output = f64;

    fn index(&self, index: &[usize]) -> &f64 {
        &self.values[self.position(index)]
    }
}

pub(crate) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for (at, &extent) in index.iter_mut().zip(shape).rev() {
            *at += 1;
            if *at < extent {
                break;
            }
            *at = 0;
        }
    }
}
