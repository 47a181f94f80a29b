use std::ops::RangeBounds;

use vkseq::graph::import::{Layout, Value};
use vkseq::kernel::operation;
use vkseq::{Device, Recorder, Result, Tensor, ops};

use crate::{Array, Error, Options, Port, PreparedPort};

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
    /// The axis along which `port` has room to grow.
    pub growth: Option<usize>,
    /// What a frame leaves filled.
    pub next_shape: Vec<usize>,
}

#[derive(Clone, Debug)]
struct Held {
    part: Part,
    tensor: Tensor,
    default: Option<Tensor>,
}

impl Part {
    /// From the values of its input and of the output that feeds that.
    pub fn new(
        port: &Port,
        old: &Value,
        next: &Value,
        options: &Options,
        default: Option<&Array>,
    ) -> crate::Result<Self> {
        let own = PreparedPort::new(&port.name, &Value::whole(&old.node, 0));
        let refuse = |problem| Error::argument(&port.name, problem);
        let growth = options.capacities.get(&port.name).map(|&(axis, _)| axis);
        let streams = options.streams.get(&port.name).copied();
        let lone_open_axis = <[usize; 1]>::try_from(port.open_axes()).ok().map(|[axis]| axis);
        let streams = streams.or(lone_open_axis.filter(|_| growth.is_none()));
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
        Ok(Self {
            default: default.transpose()?,
            port: own,
            streams,
            growth,
            next_shape: next.shape().to_vec(),
        })
    }

    /// The one axis along which a frame changes its length.
    fn changed_axis(&self) -> Option<usize> {
        let (old, next) = (&self.port.shape, &self.next_shape);
        let changed =
            Vec::from_iter((0..old.len()).filter(|&axis| next.get(axis) != Some(&old[axis])));
        <[usize; 1]>::try_from(changed).ok().filter(|_| old.len() == next.len()).map(|[axis]| axis)
    }

    /// Its name, an axis and the room that it needs there, if it lacks that.
    pub fn outgrowth(&self, port: &Port) -> Option<(String, usize, usize)> {
        let axis = self
            .changed_axis()
            .filter(|axis| port.shape.is_none() || port.open_axes().contains(axis))?;
        let [room, needed] = [self.port.shape[axis], self.next_shape[axis]];
        let lacks_room = self.growth.is_none_or(|growth| growth == axis && needed > room);
        lacks_room.then(|| (self.port.name.clone(), axis, needed.max(room)))
    }

    /// The part of all its memory that a frame leaves filled.
    pub fn filled(&self, whole: &Value) -> Value {
        self.growth.map_or(whole.clone(), |axis| whole.slice(axis, 0..self.next_shape[axis]))
    }

    pub fn mismatch(&self, output: &str, old: &Value, next: &Value) -> Error {
        let [old, next] =
            [old, next].map(|own| format!("{} {:?}", own.element_type(), own.shape()));
        Error::argument(&self.port.name, format!("is state of {old}, but `{output}` gives {next}"))
    }

    /// All its memory after a frame, from the output with this name.
    pub fn fed_by(&self, output: &str, old: &Value, next: &Value) -> crate::Result<Value> {
        let PreparedPort { name, element_type, shape: room } = &self.port;
        let grows_along = self
            .changed_axis()
            .filter(|&axis| self.growth == Some(axis) && next.shape()[axis] < room[axis]);
        if (room != next.shape() && grows_along.is_none())
            || element_type.is_float() != next.element_type().is_float()
        {
            return Err(self.mismatch(output, old, next));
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
        let whole = next.cast(*element_type).and_then(|next| {
            let Some(axis) = grows_along else { return Ok(next) };
            let rest = Value::whole(&old.node, 0).slice(axis, next.shape()[axis]..room[axis]);
            Value::concat(&[next, rest], axis)
        });
        whole.map_err(Error::about(output))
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
