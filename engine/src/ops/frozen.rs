use std::sync::Arc;

use super::copy;
use crate::{Result, Tensor};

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
        let mut frozen = Self::empty(self.device(), self.dtype(), self.shape())?;
        self.device().set_up(|rec| copy(rec, self, &frozen))?;
        frozen.forms = Some(Arc::default());
        Ok(frozen)
    }
}
