//! The constants of graphs on a device. Each is made once, and is found again by its [`Origin`].

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ir::{Origin, Value};
use crate::tensor::Detached;
use crate::{DType, Device, Result, Tensor};

/// Staging of about this size is freed before more is made.
const BATCH_BYTES: usize = 64 << 20;

/// What a plan reads: a view of a steady value, made dense in a type.
#[derive(Clone)]
pub struct Wanted {
    pub value: Value,
    pub dtype: DType,
}

/// A frozen tensor. It lasts while a graph holds it or its source lives, but never keeps its device open.
pub struct Constant(Mutex<Option<Detached>>);

/// A constant in use.
#[derive(Clone)]
pub struct Held {
    pub tensor: Tensor,
    pub constant: Arc<Constant>,
}

/// Those of one device.
#[derive(Default)]
pub(crate) struct Constants(Mutex<FxHashMap<u128, Weak<Constant>>>);

impl Constants {
    fn find(&self, device: &Device, origin: &Origin) -> Option<Held> {
        let constant = self.0.lock().get(&origin.digest)?.upgrade()?;
        let tensor = constant.0.lock().as_ref()?.on(device);
        Some(Held { tensor, constant })
    }

    fn add(&self, origin: &Origin, tensor: Tensor) -> Held {
        let constant = Arc::new(Constant(Mutex::new(Some(tensor.detached()))));
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, constant| constant.strong_count() > 0);
        }
        all.insert(origin.digest, Arc::downgrade(&constant));
        Held { tensor, constant }
    }

    /// Frees those that only their sources keep.
    pub fn trim(&self) {
        let all = Vec::from_iter(self.0.lock().values().filter_map(Weak::upgrade));
        for constant in all {
            constant.0.lock().take_if(|detached| !detached.is_in_use());
        }
    }
}

impl Drop for Constants {
    fn drop(&mut self) {
        let all = self.0.get_mut().values().filter_map(Weak::upgrade);
        all.for_each(|constant| *constant.0.lock() = None);
    }
}

/// `compute` makes those that are missing and are no arrays. `settings` are all else that its results depend on.
pub fn find_or_make(
    device: &Device,
    wanted: &[Wanted],
    settings: usize,
    compute: impl FnOnce(&[Wanted]) -> Result<Vec<Tensor>>,
) -> Result<Vec<Held>> {
    let origins = Vec::from_iter(wanted.iter().map(|Wanted { value, dtype }| {
        let settings = if value.array().is_some() { 0 } else { settings };
        value.origin().seen_as(&value.layout, &[value.result, *dtype as usize, settings])
    }));
    let constants = &device.0.constants;
    let on_device = |origin: &Origin| Some((origin.digest, constants.find(device, origin)?));
    let mut found = FxHashMap::from_iter(origins.iter().filter_map(on_device));

    let mut seen = FxHashSet::default();
    let missing = origins.iter().zip(wanted);
    let (arrays, computed): (Vec<_>, Vec<_>) = missing
        .filter(|(origin, _)| !found.contains_key(&origin.digest) && seen.insert(origin.digest))
        .partition(|(_, wanted)| wanted.value.array().is_some());
    let mut tensors = upload(device, &Vec::from_iter(arrays.iter().map(|(_, wanted)| *wanted)))?;
    if !computed.is_empty() {
        tensors
            .extend(compute(&Vec::from_iter(computed.iter().map(|&(_, wanted)| wanted.clone())))?);
    }
    for ((origin, _), tensor) in arrays.into_iter().chain(computed).zip(tensors) {
        found.insert(origin.digest, constants.add(origin, tensor.named("weight")));
    }
    Ok(Vec::from_iter(origins.iter().map(|origin| {
        let held = found[&origin.digest].clone();
        origin.keep(held.constant.clone(), held.tensor.len() * held.tensor.dtype().size());
        held
    })))
}

/// Views of arrays, of which nothing is kept.
pub fn for_one_use(device: &Device, arrays: &[Wanted]) -> Result<Vec<Held>> {
    let held = |tensor| Held { tensor, constant: Arc::new(Constant(Mutex::default())) };
    Ok(upload(device, &Vec::from_iter(arrays))?.into_iter().map(held).collect())
}

/// Views of arrays. The host copies memory as it lies, and the device transposes.
fn upload(device: &Device, arrays: &[&Wanted]) -> Result<Vec<Tensor>> {
    let staged = |Wanted { value, dtype }: &&Wanted| {
        let (view, span) = (&value.layout, value.layout.span());
        let array = value.array().expect("it is a view of an array");
        // A thin slice of a wide matrix is picked out here.
        let is_sparse = span.len() > 16 * view.len();
        let staging =
            Tensor::mapped(device, *dtype, &[if is_sparse { view.len() } else { span.len() }])?;
        if is_sparse {
            array.viewed(view).write_to(&staging)?;
            return staging.reshape(&view.shape);
        }
        array.flat(span.clone()).write_to(&staging)?;
        staging.view(&view.shape, &view.strides, view.offset - span.start)
    };
    let mut bytes = 0;
    let same_batch = |Wanted { value, dtype }: &&Wanted, _: &_| {
        bytes =
            if bytes > BATCH_BYTES { 0 } else { bytes } + value.layout.span().len() * dtype.size();
        bytes <= BATCH_BYTES
    };
    let mut tensors = Vec::with_capacity(arrays.len());
    for batch in arrays.chunk_by(same_batch) {
        tensors.extend(device.frozen(|_| batch.iter().map(staged).collect())?);
    }
    Ok(tensors)
}
