//! The constants of graphs on a device.
//!
//! Each graph folds and packs its own anew, so they are known by their contents. That shares them among
//! the preparations of a model, and also finds tied weights and those of an unrolled loop.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;

use super::Array;
use crate::{Device, Result, Tensor};

/// Staging of about this size is freed before more is made.
const BATCH_BYTES: usize = 64 << 20;

/// Each as a frozen flat list, which lasts as long as a graph holds it.
pub fn upload(device: &Device, arrays: &[&Array]) -> Result<Vec<Arc<Tensor>>> {
    let key =
        |array: &&Array| XxHash3_128::oneshot_with_seed(array.element_type() as u64, array.bytes());
    let keys = Vec::from_iter(arrays.iter().map(key));
    let mut known = device.0.constants.lock();
    known.retain(|_, tensor| tensor.strong_count() > 0);
    let on_device = |key: &u128| Some((*key, known.get(key).and_then(Weak::upgrade)?));
    let mut found = FxHashMap::from_iter(keys.iter().filter_map(on_device));

    let missing = keys.iter().zip(arrays).filter(|(key, _)| !found.contains_key(key));
    let missing = Vec::from_iter(FxHashMap::from_iter(missing));
    let mut bytes = 0;
    let same_batch = |(_, array): &(_, &&Array), _: &_| {
        bytes = if bytes > BATCH_BYTES { 0 } else { bytes } + array.bytes().len();
        bytes <= BATCH_BYTES
    };
    let staged = |array: &Array| {
        let staging = Tensor::mapped(device, array.element_type().dtype(), &[array.len()])?;
        array.write_to(&staging).map(|()| staging)
    };
    for batch in missing.chunk_by(same_batch) {
        let tensors = device.frozen(|_| batch.iter().map(|(_, array)| staged(array)).collect())?;
        for (&(&key, _), tensor) in batch.iter().zip(tensors) {
            let tensor = found.entry(key).or_insert(Arc::new(tensor.named("weight")));
            known.insert(key, Arc::downgrade(tensor));
        }
    }
    Ok(keys.iter().map(|key| found[key].clone()).collect())
}
