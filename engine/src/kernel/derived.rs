//! Copies of a tensor in the type or layout that a kernel wants.

use std::sync::Arc;

use crate::kernel::copy::{Write, record_copy};
use crate::layout::Axes;
use crate::tensor::Form;
use crate::{DType, Recorder, Result, Tensor};

/// A dense tensor that `fill` makes from `source` alone, in the way that `name` stands for. For a
/// frozen source that is done once, now. For any other it is scratch, made on each replay.
pub(crate) fn derived(
    rec: &mut Recorder,
    source: &Tensor,
    (name, dtype, shape): (&'static str, DType, &[usize]),
    fill: impl Fn(&mut Recorder, &Tensor) -> Result<()>,
) -> Result<Tensor> {
    if let Some(forms) = &source.forms {
        let (device, form) = (
            rec.device(),
            Form { name, source: source.layout.clone(), dtype, shape: Axes::from_slice(shape) },
        );
        let mut kept = forms.get(device, &form);
        if kept.is_none() && forms.has_room() {
            let mut tensor = Tensor::empty(device, dtype, shape)?.named(name);
            // The recording may be for another queue, which would not wait for this one.
            device.set_up(|rec| fill(rec, &tensor))?.iter().try_for_each(|ticket| ticket.wait())?;
            tensor.forms = Some(Arc::default());
            forms.keep(form, kept.insert(tensor));
        }
        if let Some(kept) = kept.filter(|kept| !device.0.uploads.are_to_fill(kept)) {
            return Ok(kept);
        }
    }
    let scratch = rec.scratch(dtype, shape)?;
    fill(rec, &scratch).map(|()| scratch)
}

/// The tensor itself if it is dense and of that type, and otherwise such a copy.
pub(crate) fn dense(rec: &mut Recorder, tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.is_dense() && tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    derived(rec, tensor, ("dense copy", dtype, tensor.shape()), |rec, copy| {
        record_copy(rec, tensor, copy, Write::Set)
    })
}

/// The tensor in another shape: a view where the strides allow, and a copy otherwise.
pub(crate) fn reshaped(rec: &mut Recorder, tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    tensor.reshape(shape).or_else(|_| dense(rec, tensor, tensor.dtype())?.reshape(shape))
}
