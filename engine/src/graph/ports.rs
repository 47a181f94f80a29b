//! The tensors that a graph reads and writes.

use rustc_hash::FxHashMap;

use super::ir::{Checked, Value};
use crate::layout::in_memory_order;
use crate::tensor::StorageId;
use crate::{Result, Tensor};

/// Tensors, each with a value of its shape. One that is dense in another order of its axes is listed in that order.
#[derive(Default)]
pub struct Ports {
    pub list: Vec<(Tensor, Value)>,
    by_buffer: FxHashMap<StorageId, Vec<usize>>,
}

/// The order of a tensor's axes in which it is dense, or else their own.
pub fn dense_order(tensor: &Tensor) -> Vec<usize> {
    let order = in_memory_order(tensor.strides());
    let helps = !tensor.is_dense() && tensor.with_axes(&order).is_dense();
    if helps { order.to_vec() } else { (0..order.len()).collect() }
}

pub fn as_listed(tensor: &Tensor) -> Result<Tensor> {
    tensor.permute(&dense_order(tensor))
}

impl Ports {
    pub fn add(&mut self, tensor: &Tensor, value: &Value) -> Checked<()> {
        self.by_buffer.entry(tensor.storage.id()).or_default().push(self.list.len());
        self.list.push((as_listed(tensor)?, value.permute(&dense_order(tensor))));
        Ok(())
    }

    /// The places of those that have an element in common with a tensor.
    pub fn sharing(&self, tensor: &Tensor) -> impl Iterator<Item = usize> {
        let beside = self.by_buffer.get(&tensor.storage.id()).into_iter().flatten().copied();
        beside.filter(|&place| tensor.is_empty() || self.list[place].0.shares_bytes(tensor))
    }

    /// The place of the one with the same elements in the same order of memory.
    pub fn place_of(&self, tensor: &Tensor) -> Option<usize> {
        let listed = as_listed(tensor).ok()?;
        self.sharing(tensor).find(|&place| self.list[place].0.is_same_view(&listed))
    }

    /// The value of a tensor, in its shape, if it is listed.
    pub fn get(&self, tensor: &Tensor) -> Checked<Option<Value>> {
        let Some(place) = self.place_of(tensor) else { return Ok(None) };
        let order = dense_order(tensor);
        let mut back = Vec::from_iter(0..order.len());
        back.sort_by_key(|&axis| order[axis]);
        Ok(Some(self.list[place].1.reshape(as_listed(tensor)?.shape())?.permute(&back)))
    }
}
