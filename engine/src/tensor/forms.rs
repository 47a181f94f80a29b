//! The copies of a frozen tensor in the layouts that kernels want.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Storage, Tensor};
use crate::layout::{Axes, Layout};
use crate::{DType, Device};

/// A model's weight has a few. A table that is read in ever other slices must not fill the device.
const MOST_FORMS: usize = 32;

/// What was made, of which view.
#[derive(PartialEq)]
pub(crate) struct Form {
    pub name: &'static str,
    pub source: Layout,
    pub dtype: DType,
    pub shape: Axes<usize>,
}

#[derive(Default)]
pub(crate) struct Forms(Mutex<Vec<(Form, Detached)>>);

impl Forms {
    pub fn get(&self, device: &Device, form: &Form) -> Option<Tensor> {
        self.0.lock().iter().find(|(kept, _)| kept == form).map(|(_, tensor)| tensor.on(device))
    }

    pub fn has_room(&self) -> bool {
        self.0.lock().len() < MOST_FORMS
    }

    pub fn keep(&self, form: Form, tensor: &Tensor) {
        self.0.lock().push((form, tensor.detached()));
    }
}

/// A tensor that does not keep its device open, so that the device can own it.
pub(crate) struct Detached {
    storage: Storage,
    dtype: DType,
    layout: Layout,
    forms: Option<Arc<Forms>>,
}

impl Tensor {
    pub(crate) fn detached(&self) -> Detached {
        let Self { storage, dtype, layout, forms, .. } = self.clone();
        Detached { storage, dtype, layout, forms }
    }
}

impl Detached {
    pub fn on(&self, device: &Device) -> Tensor {
        Tensor {
            forms: self.forms.clone(),
            ..Tensor::over(device, self.storage.clone(), self.dtype, self.layout.clone())
        }
    }

    /// Whether a tensor of it lives, which must be frozen.
    pub fn is_in_use(&self) -> bool {
        self.forms.as_ref().is_some_and(|forms| Arc::strong_count(forms) > 1)
    }
}
