//! Weights on devices, which a model's preparations share.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use twox_hash::XxHash3_128;
use vkseq::{Device, Result, Tensor};

use crate::{Array, ElementType};

/// Staging of about this size is freed before more is made.
const BATCH_BYTES: usize = 64 << 20;

/// Each preparation folds and packs its weights anew, so they are known by their contents. That also finds
/// tied weights, and those of an unrolled loop. They last as long as a preparation holds them.
#[derive(Default)]
pub struct Shared(Mutex<FxHashMap<Key, Vec<Weak<Tensor>>>>);

/// The tensor is a flat list.
type Key = (ElementType, u128);

impl Shared {
    pub fn tensors(&self, device: &Device, arrays: &[&Array]) -> Result<Vec<Arc<Tensor>>> {
        let keys = Vec::from_iter(
            arrays.iter().map(|array| (array.element_type(), XxHash3_128::oneshot(array.bytes()))),
        );
        let mut known = self.0.lock();
        known.retain(|_, tensors| {
            tensors.retain(|tensor| tensor.strong_count() > 0);
            !tensors.is_empty()
        });
        let on_device = |key: &Key| {
            Some((
                *key,
                known
                    .get(key)?
                    .iter()
                    .filter_map(Weak::upgrade)
                    .find(|own| own.device() == device)?,
            ))
        };
        let mut found = FxHashMap::from_iter(keys.iter().filter_map(on_device));
        let missing = FxHashMap::from_iter(
            keys.iter().zip(arrays).filter(|(key, _)| !found.contains_key(key)),
        );
        let (missing, mut bytes) = (Vec::from_iter(missing), 0);
        let same_batch = |(_, array): &(_, &&Array), _: &_| {
            bytes = if bytes > BATCH_BYTES { 0 } else { bytes } + array.bytes().len();
            bytes <= BATCH_BYTES
        };
        for batch in missing.chunk_by(same_batch) {
            let staged = |array: &Array| {
                let staging = Tensor::mapped(device, array.element_type().dtype(), &[array.len()])?;
                array.write_to(&staging).map(|()| staging)
            };
            for ((key, _), tensor) in batch
                .iter()
                .zip(device.frozen(|_| batch.iter().map(|(_, array)| staged(array)).collect())?)
            {
                let tensor = found.entry(**key).or_insert(Arc::new(tensor.named("weight")));
                known.entry(**key).or_default().push(Arc::downgrade(tensor));
            }
        }
        Ok(keys.iter().map(|key| found[key].clone()).collect())
    }
}
