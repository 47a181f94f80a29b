use std::sync::Arc;

use crate::ops::copy;
use crate::{Device, Recorder, Result, Tensor};

impl Tensor {
    /// A dense copy that nothing can write, for weights that are only inferred with. It is the tensor
    /// itself if that is frozen already.
    ///
    /// Where a kernel wants a frozen tensor in another type or layout, the first recording to need
    /// that makes it and waits for it, and it is kept with the tensor. Any other tensor is repacked on
    /// every replay, since it may have changed.
    ///
    /// ```
    /// # use vkseq::*;
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let weight = Tensor::from_slice(&device, &[1.0f32, 2.0], &[2])?.frozen()?;
    /// assert!(weight.write(&[0.0f32, 0.0]).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn frozen(&self) -> Result<Self> {
        if self.is_frozen() {
            return Ok(self.clone());
        }
        Ok(self.device().frozen(|_| Ok(vec![self.clone()]))?.remove(0))
    }
}

impl Device {
    /// [Frozen](Tensor::frozen) copies of the tensors that `compute` gives, which may be its scratch. Its work
    /// runs once: now, or on a device adopted without a queue among the [`uploads`](Self::uploads).
    ///
    /// ```
    /// # use vkseq::{*, ops::*};
    /// # let device = Device::new(&DeviceOptions::default())?;
    /// let scores = Tensor::zeros(&device, DType::F32, &[4])?;
    /// let shares = device.frozen(|rec| {
    ///     let y = rec.scratch(DType::F32, &[4])?;
    ///     softmax(rec, &scores, &y, &Softmax::default()).map(|()| vec![y])
    /// })?;
    /// assert_eq!(shares[0].to_vec::<f32>()?, [0.25; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn frozen(
        &self,
        compute: impl FnOnce(&mut Recorder) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        let mut all = Vec::new();
        self.set_up(|rec| {
            compute(rec)?.iter().try_for_each(|source| {
                let mut frozen = Tensor::empty(self, source.dtype(), source.shape())?;
                copy(rec, source, &frozen)?;
                frozen.forms = Some(Arc::default());
                all.push(frozen);
                Ok(())
            })
        })?;
        Ok(all)
    }
}
