use std::ops::RangeBounds;

use vkseq::kernel::operation;
use vkseq::{Device, Recorder, Result, Tensor, ops};

use crate::PreparedPort;

/// What a streaming model carries from frame to frame. It stays on the device, and a clone is the same state.
#[derive(Clone, Debug)]
pub struct State {
    parts: Vec<(Part, Tensor)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub port: PreparedPort,
    /// The axis along which the streams lie.
    pub streams: Option<usize>,
}

impl State {
    /// `orders` has the axes of each part in the order of its memory.
    pub(crate) fn zeros(device: &Device, parts: &[Part], orders: &[Vec<usize>]) -> Result<Self> {
        let parts = parts.iter().zip(orders).map(|(part @ Part { port, .. }, order)| {
            let memory = Tensor::zeros(
                device,
                port.dtype(),
                &Vec::from_iter(order.iter().map(|&axis| port.shape[axis])),
            )?;
            let mut back = Vec::from_iter(0..order.len());
            back.sort_by_key(|&axis| order[axis]);
            Ok((part.clone(), memory.named(&port.name).permute(&back)?))
        });
        Ok(Self { parts: parts.collect::<Result<_>>()? })
    }

    /// One part by the name of its input, to read or to set. It has the model's shape, but need not be dense.
    pub fn get(&self, input: &str) -> Option<&Tensor> {
        self.tensors().find(|(port, _)| port.name == input).map(|(_, tensor)| tensor)
    }

    /// All parts, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = (&PreparedPort, &Tensor)> {
        self.parts.iter().map(|(part, tensor)| (&part.port, tensor))
    }

    /// Records zeroing all of it.
    pub fn reset(&self, rec: &mut Recorder) -> Result<()> {
        operation(rec, "reset", |op| {
            self.tensors().try_for_each(|(_, tensor)| ops::fill(op, tensor, 0u8))
        })
    }

    /// Records zeroing some streams, while the others go on. Each part must have an [axis of streams](crate::Options::streams).
    pub fn reset_streams(
        &self,
        rec: &mut Recorder,
        streams: impl RangeBounds<usize> + Clone,
    ) -> Result<()> {
        operation(rec, "reset_streams", |op| {
            self.parts.iter().try_for_each(|(part, tensor)| {
                let axis = part.streams.ok_or_else(|| {
                    op.refuse(
                        &part.port.name,
                        "has no axis of streams; give it one with `Options::streams`",
                    )
                })?;
                ops::fill(op, &tensor.slice(axis as isize, streams.clone())?, 0u8)
            })
        })
    }
}
