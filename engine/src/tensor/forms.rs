//! The copies of a frozen tensor in the layouts that kernels want.

use parking_lot::Mutex;

use super::Tensor;
use crate::DType;
use crate::layout::{Axes, Layout};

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
pub(crate) struct Forms(Mutex<Vec<(Form, Tensor)>>);

impl Forms {
    pub fn get(&self, form: &Form) -> Option<Tensor> {
        self.0.lock().iter().find(|(kept, _)| kept == form).map(|(_, tensor)| tensor.clone())
    }

    pub fn has_room(&self) -> bool {
        self.0.lock().len() < MOST_FORMS
    }

    pub fn keep(&self, form: Form, tensor: &Tensor) {
        self.0.lock().push((form, tensor.clone()));
    }
}
