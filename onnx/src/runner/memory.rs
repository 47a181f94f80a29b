//! The buffers that all programs of a runner share. Each grows to the largest size that it has needed.

use rustc_hash::FxHashMap;
use vkseq::{DType, Device, Program, ProgramOptions, Tensor};

use super::Inputs;
use crate::{Array, Prepared, PreparedPort, Result, State};

/// A long loop leaves a few buffers for each of its stages.
const MOST_BUFFERS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    Given,
    Held,
    Read,
    /// From one stage to later ones.
    Passed,
}

pub struct Memory {
    device: Device,
    /// Each is flat.
    buffers: FxHashMap<(Use, String), Tensor>,
    scratch: Option<Tensor>,
    /// Whether programs that were recorded before are of no more use.
    pub has_moved: bool,
}

impl Memory {
    pub fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            buffers: FxHashMap::default(),
            scratch: None,
            has_moved: false,
        }
    }

    /// Less than twice as many, if the device can hold that.
    fn with_room(&self, count: usize, dtype: DType) -> usize {
        let most =
            (self.device.capabilities().buffer_bytes / dtype.size()).min(vkseq::limits::ELEMENTS);
        count.next_power_of_two().max(64).min(most).max(count)
    }

    fn tensor(&mut self, role: Use, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let (key, count) = ((role, name.to_owned()), shape.iter().product());
        if !self.buffers.get(&key).is_some_and(|flat| flat.dtype() == dtype && flat.len() >= count)
        {
            self.has_moved |= self.buffers.remove(&key).is_some();
            let allocate =
                if matches!(role, Use::Given | Use::Read) { Tensor::mapped } else { Tensor::empty };
            self.buffers.insert(
                key.clone(),
                allocate(&self.device, dtype, &[self.with_room(count, dtype)])?.named(name),
            );
        }
        Ok(self.buffers[&key].slice(0, ..count)?.reshape(shape)?)
    }

    pub fn hold(&mut self, name: &str, array: &Array) -> Result<()> {
        Ok(array.write_to(&self.tensor(
            Use::Held,
            name,
            array.element_type().dtype(),
            array.shape(),
        )?)?)
    }

    /// Starts a call.
    pub fn write_inputs(&mut self, first: &Prepared, given: &Inputs<'_>) -> Result<()> {
        if self.buffers.len() > MOST_BUFFERS + 2 * first.inputs().len() {
            self.buffers.retain(|(role, _), _| matches!(role, Use::Given | Use::Held));
            self.has_moved = true;
        }
        for port in first.inputs() {
            if let Some(array) = given.get(port.name.as_str()) {
                array.write_to(&self.tensor(
                    Use::Given,
                    &port.name,
                    port.dtype(),
                    array.shape(),
                )?)?;
            }
        }
        Ok(())
    }

    pub fn read(&mut self, port: &PreparedPort) -> Result<Array> {
        Ok(Array::from_tensor(
            &self.tensor(Use::Read, &port.name, port.dtype(), &port.shape)?,
            port.element_type,
        )?)
    }

    /// With its dispatches.
    pub fn record(
        &mut self,
        stage: &Prepared,
        given: &Inputs<'_>,
        state: Option<&State>,
    ) -> Result<(Program, usize)> {
        let mut rec = self.device.record();
        let mut inputs = Vec::new();
        for port in stage.inputs() {
            let has = |role| self.buffers.contains_key(&(role, port.name.clone()));
            let (role, shape) = match given.get(port.name.as_str()) {
                Some(array) => (Use::Given, array.shape()),
                None if has(Use::Held) => (Use::Held, &port.shape[..]),
                None if has(Use::Passed) => (Use::Passed, &port.shape[..]),
                None => continue,
            };
            inputs.push((port.name.as_str(), self.tensor(role, &port.name, port.dtype(), shape)?));
        }
        let mut outputs = Vec::new();
        for (place, port) in stage.outputs().iter().enumerate() {
            let role = if stage.sizes().is_empty() || place < stage.sizes().len() {
                Use::Read
            } else {
                Use::Passed
            };
            outputs.push((
                port.name.as_str(),
                self.tensor(role, &port.name, port.dtype(), &port.shape)?,
            ));
        }
        let [inputs, outputs] = [&inputs, &outputs]
            .map(|all| Vec::from_iter(all.iter().map(|(name, tensor)| (*name, tensor))));
        stage.record(&mut rec, &inputs, &outputs, state)?;

        // With room for what finishing adds.
        let words = (rec.scratch_bytes() + (1 << 12)).div_ceil(size_of::<i64>());
        if self.scratch.as_ref().is_none_or(|scratch| scratch.len() < words) {
            self.has_moved |= self.scratch.take().is_some();
            let room = self.with_room(words, DType::I64).min(words + words / 2);
            self.scratch = Some(Tensor::empty(&self.device, DType::I64, &[room])?.named("scratch"));
        }
        let dispatches = rec.dispatches();
        Ok((rec.finish_with(&ProgramOptions::default().scratch(self.scratch.clone()))?, dispatches))
    }
}
