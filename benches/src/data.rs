//! Seeded random values, and their way to the device and back.

use anyhow::{Result, ensure};
use ndarray::{Array, ArrayView, Dimension, IntoDimension};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use vkseq::{DType, Device, Tensor, f16, ops};

pub struct Data {
    pub device: Device,
    pub random: Pcg64Mcg,
    /// Of the tensors that it makes.
    pub dtype: DType,
}

impl Data {
    pub fn new(device: &Device, dtype: DType) -> Self {
        Self { device: device.clone(), random: Pcg64Mcg::seed_from_u64(1), dtype }
    }

    /// Between `-bound` and `bound`, and exact in the type.
    pub fn uniform<S: IntoDimension>(&mut self, shape: S, bound: f64) -> Array<f64, S::Dim> {
        Array::from_shape_simple_fn(shape, || {
            let value = bound as f32 * self.random.random_range(-1.0..1.0f32);
            if self.dtype == DType::F16 { f16::from_f32(value).into() } else { value.into() }
        })
    }

    pub fn ids(&mut self, count: usize, limit: usize) -> Vec<usize> {
        (0..count).map(|_| self.random.random_range(0..limit)).collect()
    }

    pub fn upload(&self, values: &Array<f64, impl Dimension>) -> vkseq::Result<Tensor> {
        if self.dtype == DType::F16 {
            Tensor::from_slice(
                &self.device,
                &Vec::from_iter(values.iter().map(|&x| f16::from_f64(x))),
                values.shape(),
            )
        } else {
            Tensor::from_slice(
                &self.device,
                &Vec::from_iter(values.iter().map(|&x| x as f32)),
                values.shape(),
            )
        }
    }

    pub fn upload_ids(&self, ids: &[usize]) -> vkseq::Result<Tensor> {
        Tensor::from_slice(
            &self.device,
            &Vec::from_iter(ids.iter().map(|&id| id as i64)),
            &[ids.len()],
        )
    }

    pub fn output(&self, shape: &[usize]) -> vkseq::Result<Tensor> {
        poisoned(&self.device, self.dtype, shape)
    }

    /// The error that a result may have, as a share of its largest value.
    pub fn tolerance(&self) -> f64 {
        if self.dtype == DType::F16 { 2e-3 } else { 1e-5 }
    }

    pub fn gradient_tolerance(&self) -> f64 {
        10.0 * self.tolerance()
    }
}

pub fn poisoned(device: &Device, dtype: DType, shape: &[usize]) -> vkseq::Result<Tensor> {
    let tensor = Tensor::empty(device, dtype, shape)?;
    device.run(|rec| ops::fill(rec, &tensor, f32::NAN))?;
    Ok(tensor)
}

pub fn read(tensor: &Tensor) -> vkseq::Result<Vec<f32>> {
    match tensor.dtype() {
        DType::F16 => Ok(tensor.to_vec()?.into_iter().map(f16::to_f32).collect()),
        _ => tensor.to_vec(),
    }
}

/// A result, and the values that it must have.
pub struct Expected {
    name: String,
    pub tensor: Tensor,
    values: Vec<f64>,
    tolerance: f64,
    is_by_norm: bool,
}

impl Expected {
    pub fn new(
        name: &str,
        tensor: &Tensor,
        values: ArrayView<f64, impl Dimension>,
        tolerance: f64,
    ) -> Self {
        Self {
            name: name.into(),
            tensor: tensor.clone(),
            values: values.iter().copied().collect(),
            tolerance,
            is_by_norm: false,
        }
    }

    /// The error is then the norm of the difference, as a share of the values' own.
    pub fn by_norm(self) -> Self {
        Self { is_by_norm: true, ..self }
    }

    /// Gives the error, as a share of the largest value.
    pub fn check(&self) -> Result<f64> {
        let got = read(&self.tensor)?;
        ensure!(got.len() == self.values.len(), "`{}` has the wrong size", self.name);
        let largest =
            self.values.iter().fold(f64::MIN_POSITIVE, |largest, value| value.abs().max(largest));
        let errors = got.iter().zip(&self.values).map(|(&got, want)| (f64::from(got) - want).abs());
        let (error, measure) = if self.is_by_norm {
            let squares = self.values.iter().map(|value| value * value).sum::<f64>();
            ((errors.map(|error| error * error).sum::<f64>() / squares).sqrt(), "norm")
        } else {
            // In this order NaN is the largest.
            (errors.max_by(f64::total_cmp).unwrap_or(0.0) / largest, "largest value")
        };
        ensure!(error <= self.tolerance, "`{}` is off by {error:.1e} of its {measure}", self.name);
        Ok(error)
    }
}
