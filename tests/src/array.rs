//! Tensors on the host, in f64.

use std::ops::Index;

use vkseq::{DType, Element, Result, Tensor, f16};

/// Values in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Array<T = f64> {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// One for each element.
    pub values: Vec<T>,
}

impl<T: Copy> Array<T> {
    /// Calls `value` with each index, in row-major order.
    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> T) -> Self {
        let mut values = Vec::new();
        for_each_index(shape, |index| values.push(value(index)));
        Self { shape: shape.to_vec(), values }
    }

    /// A function of each element.
    pub fn map<U>(&self, function: impl Fn(T) -> U) -> Array<U> {
        let values = self.values.iter().map(|&value| function(value)).collect();
        Array { shape: self.shape.clone(), values }
    }

    /// The same values in another shape.
    pub fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(
            self.values.len(),
            shape.iter().product::<usize>(),
            "values for shape {shape:?}"
        );
        Self { shape: shape.to_vec(), values: self.values.clone() }
    }

    /// Two axes swapped.
    pub fn transposed(&self, first: usize, second: usize) -> Self {
        let swapped = |index: &[usize]| {
            let mut index = index.to_vec();
            index.swap(first, second);
            index
        };
        Self::from_fn(&swapped(&self.shape), |index| self[&swapped(index)])
    }

    /// The values at one index of the leading axes.
    pub fn at(&self, leading: &[usize]) -> &[T] {
        let (outer, inner) = self.shape.split_at(leading.len());
        let place = leading.iter().zip(outer).fold(0, |place, (at, extent)| place * extent + at);
        let len: usize = inner.iter().product();
        &self.values[place * len..][..len]
    }

    /// The place in `values` of an index of any shape that this one broadcasts to.
    pub fn position(&self, index: &[usize]) -> usize {
        let own = index[index.len() - self.shape.len()..].iter().zip(&self.shape);
        own.fold(0, |place, (&at, &extent)| place * extent + if extent == 1 { 0 } else { at })
    }
}

impl Array {
    /// Panics unless the values fill the shape.
    pub fn new(shape: &[usize], values: impl IntoIterator<Item = impl Into<f64>>) -> Self {
        let values: Vec<f64> = values.into_iter().map(Into::into).collect();
        assert_eq!(values.len(), shape.iter().product::<usize>(), "values for shape {shape:?}");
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

    /// A function of each pair of elements.
    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        assert_eq!(self.shape, other.shape);
        Self::new(&self.shape, self.values.iter().zip(&other.values).map(|(&a, &b)| function(a, b)))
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
}

/// Broadcasts, as [`Array::position`] does.
impl<T: Copy> Index<&[usize]> for Array<T> {
    type Output = T;

    fn index(&self, index: &[usize]) -> &T {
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
