//! A runner's state, whose shapes may change from call to call.

use std::collections::BTreeMap;

use vkseq::{Tensor, ops};

use super::Memory;
use crate::{Array, Error, Prepared, PreparedPort, Result, State};

/// A cache starts with room for so many steps, and doubles.
pub const LEAST_CAPACITY: usize = 64;

#[derive(Default)]
pub struct KeptState {
    on_device: Option<State>,
    /// Of the parts that hold something. A cache fills only a corner of its tensor.
    shapes: BTreeMap<String, Vec<usize>>,
    /// Parts that have been set since the last call.
    waiting: BTreeMap<String, Array>,
    needs_reset: bool,
}

fn corner(tensor: &Tensor, shape: &[usize]) -> vkseq::Result<Tensor> {
    (0..).zip(shape).try_fold(tensor.clone(), |part, (axis, &length)| part.slice(axis, ..length))
}

impl KeptState {
    pub fn on_device(&self) -> Option<&State> {
        self.on_device.as_ref()
    }

    pub fn shapes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.shapes.iter().map(|(name, shape)| (name.as_str(), &shape[..]))
    }

    pub fn set(&mut self, name: &str, array: Array) {
        self.shapes.insert(name.into(), array.shape().to_vec());
        self.waiting.insert(name.into(), array);
    }

    pub fn get(&self, name: &str) -> Result<Array> {
        let part =
            self.on_device.iter().flat_map(State::tensors).find(|(port, _)| port.name == name);
        match (self.waiting.get(name), self.shapes.get(name), part) {
            (Some(array), ..) => Ok(array.clone()),
            (_, Some(shape), Some((port, tensor))) => {
                Ok(Array::from_tensor(&corner(tensor, shape)?, port.element_type)?)
            }
            _ => Err(Error::argument(name, "is no state, or has had no call yet")),
        }
    }

    pub fn reset(&mut self) {
        *self = Self { on_device: self.on_device.take(), needs_reset: true, ..Self::default() };
    }

    /// Gives it the tensors that a preparation takes, with all that it holds.
    pub fn house(&mut self, prepared: &Prepared, memory: &mut Memory) -> Result<()> {
        let fits =
            |state: &State| state.tensors().map(|(port, _)| port).eq(prepared.state_memory());
        if !self.on_device.as_ref().is_some_and(fits) {
            let new = prepared.zero_state()?;
            let old = self.on_device.iter().flat_map(State::tensors).zip(new.tensors());
            for ((PreparedPort { name, .. }, old), (_, new)) in old {
                if let Some(shape) =
                    self.shapes.get(name).filter(|_| !self.waiting.contains_key(name))
                {
                    new.device()
                        .run(|rec| ops::copy(rec, &corner(old, shape)?, &corner(new, shape)?))?;
                }
            }
            (self.on_device, self.needs_reset, memory.has_moved) = (Some(new), false, true);
        }
        let state = self.on_device.as_ref().expect("it has been made");
        if std::mem::take(&mut self.needs_reset) {
            prepared.device().run(|rec| state.reset(rec))?;
        }
        for (name, array) in std::mem::take(&mut self.waiting) {
            array.write_to(&corner(
                state.get(&name).expect("only a state is set"),
                array.shape(),
            )?)?;
        }
        Ok(())
    }

    /// After a stage has been submitted.
    pub fn move_on(&mut self, stage: &Prepared) {
        for (name, shape) in stage.state_shapes().filter(|_| stage.sizes().is_empty()) {
            if self.shapes.get(name).is_none_or(|old| old != shape) {
                self.shapes.insert(name.into(), shape.into());
            }
        }
    }
}
