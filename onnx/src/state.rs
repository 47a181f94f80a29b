use std::ops::RangeBounds;

use vkseq::graph::import::{Layout, Value};
use vkseq::kernel::operation;
use vkseq::{Device, Recorder, Result, Tensor, ops};

use crate::{Array, Error, Port, PreparedPort};

/// What a streaming model carries from frame to frame. It stays on the device, and a clone is the same state.
#[derive(Clone, Debug)]
pub struct State {
    /// In the order of their names.
    parts: Vec<Held>,
}

#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub port: PreparedPort,
    /// The axis along which the streams lie.
    streams: Option<usize>,
    /// The input's default, in its shape.
    default: Option<Array>,
}

#[derive(Clone, Debug)]
struct Held {
    part: Part,
    tensor: Tensor,
    default: Option<Tensor>,
}

impl Part {
    /// `value` is the input's.
    pub fn new(
        port: &Port,
        value: &Value,
        streams: Option<usize>,
        default: Option<&Array>,
    ) -> crate::Result<Self> {
        let (own, refuse) =
            (PreparedPort::new(port, value), |problem| Error::argument(&port.name, problem));
        let lone_open_axis = <[usize; 1]>::try_from(port.open_axes()).ok().map(|[axis]| axis);
        let streams = streams.or(lone_open_axis);
        if let Some(axis) = streams.filter(|&axis| axis >= own.shape.len()) {
            return Err(refuse(format!(
                "has shape {:?}, with no axis {axis} for its streams",
                own.shape
            )));
        }
        let default =
            default.filter(|array| array.numbers().any(|number| number.is_true())).map(|array| {
                let repeated =
                    Layout::row_major(array.shape()).broadcast(&own.shape).map_err(|_| {
                        refuse(format!(
                            "is state of shape {:?}, but its default has {:?}",
                            own.shape,
                            array.shape()
                        ))
                    });
                repeated.map(|view| array.viewed(&view).cast(own.element_type))
            });
        Ok(Self { default: default.transpose()?, port: own, streams })
    }

    /// Its value after a frame, from that of the output with this name.
    pub fn fed_by(&self, output: &str, next: &Value) -> crate::Result<Value> {
        let PreparedPort { name, element_type, shape } = &self.port;
        if (&shape[..], element_type.is_float()) != (next.shape(), next.element_type().is_float()) {
            let problem = format!(
                "is state of {element_type} {shape:?}, but `{output}` gives {} {:?}",
                next.element_type(),
                next.shape()
            );
            return Err(Error::argument(name, problem));
        }
        let is_narrower = !element_type.is_float() && {
            let (own, theirs) = (element_type.range(), next.element_type().range());
            !own.contains(theirs.start()) || !own.contains(theirs.end())
        };
        if is_narrower {
            let problem = format!(
                "is state of {element_type}, which cannot hold the {} of `{output}`",
                next.element_type()
            );
            return Err(Error::argument(name, problem));
        }
        next.cast(*element_type).map_err(Error::about(output))
    }
}

impl Held {
    /// Records that a view of it is as before the first frame.
    fn reset(&self, rec: &mut Recorder, view: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
        match &self.default {
            Some(default) => ops::copy(rec, &view(default)?, &view(&self.tensor)?),
            None => ops::fill(rec, &view(&self.tensor)?, 0u8),
        }
    }
}

impl State {
    /// `orders` has the axes of each part in the order of its memory.
    pub(crate) fn first(device: &Device, parts: &[Part], orders: &[Vec<usize>]) -> Result<Self> {
        let parts = parts.iter().zip(orders).map(|(part @ Part { port, default, .. }, order)| {
            let in_memory = Layout::row_major(&port.shape).permuted(order);
            let memory = match default {
                Some(default) => default.viewed(&in_memory).to_tensor(device)?,
                None => Tensor::zeros(device, port.dtype(), &in_memory.shape)?,
            };
            let mut back = Vec::from_iter(0..order.len());
            back.sort_by_key(|&axis| order[axis]);
            Ok(Held {
                part: part.clone(),
                tensor: memory.named(&port.name).permute(&back)?,
                default: default.as_ref().map(|default| default.to_tensor(device)).transpose()?,
            })
        });
        Ok(Self { parts: parts.collect::<Result<_>>()? })
    }

    /// One part by the name of its input, to read or to set. It has the model's shape, but need not be dense.
    pub fn get(&self, input: &str) -> Option<&Tensor> {
        let place = self.parts.binary_search_by_key(&input, |held| &held.part.port.name).ok()?;
        Some(&self.parts[place].tensor)
    }

    /// All parts, in the order of their names.
    pub fn tensors(&self) -> impl Iterator<Item = (&PreparedPort, &Tensor)> {
        self.parts.iter().map(|held| (&held.part.port, &held.tensor))
    }

    /// Records that all of it is as [before the first frame](crate::Prepared::zero_state).
    pub fn reset(&self, rec: &mut Recorder) -> Result<()> {
        operation(rec, "reset", |op| {
            self.parts.iter().try_for_each(|held| held.reset(op, |all| Ok(all.clone())))
        })
    }

    /// Records that for some streams, while the others go on. Each part must have an [axis of streams](crate::Options::streams).
    pub fn reset_streams(
        &self,
        rec: &mut Recorder,
        streams: impl RangeBounds<usize> + Clone,
    ) -> Result<()> {
        operation(rec, "reset_streams", |op| {
            self.parts.iter().try_for_each(|held @ Held { part, .. }| {
                let axis = part.streams.ok_or_else(|| {
                    op.refuse(
                        &part.port.name,
                        "has no axis of streams; give it one with `Options::streams`",
                    )
                })?;
                held.reset(op, |all| all.slice(axis as isize, streams.clone()))
            })
        })
    }
}
