//! Binds what the steps of a loop read and write, as `elementwise/registers.wgsl` takes it. Parts of one tensor share a
//! binding, and stay where they lie.

use std::cmp::Reverse;
use std::ops::Range;

use vkseq_shaders::elementwise::registers as kernel;

use super::OutputPart;
use crate::kernel::Operation;
use crate::kernel::copy::{Write, record_copy};
use crate::layout::Layout;
use crate::vulkan::{Code, Line};
use crate::{Capabilities, DType, Result, Tensor};

const INPUT_BINDINGS: usize = 7;

pub struct Sequences {
    inputs: Bound,
    outputs: Bound,
    steps: usize,
    /// The extent of the last axis. A narrower view has only the first indices.
    width: usize,
}

struct Bound {
    /// Each `[steps, all that lies between its views]`.
    tensors: Vec<Tensor>,
    /// Each with the place of its tensor.
    views: Vec<(usize, Tensor)>,
}

/// Those of a chunk of steps.
pub struct Chunk {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    input_times: [isize; 2],
}

/// Of the first step.
fn span(view: &Tensor) -> Range<usize> {
    view.layout.along(0, 0, 1, 1).span()
}

/// The elements from one step to the next, or of one step if that is more.
fn pitch(view: &Tensor) -> usize {
    span(view).len().max(view.strides()[0].unsigned_abs())
}

impl Bound {
    /// The place of a tensor that now spans a view, unless that would take the last binding.
    fn add(&mut self, view: &Tensor) -> Option<usize> {
        let (stride, own) = (view.strides()[0], span(view));
        let spanning = |range: Range<usize>| {
            view.with_layout(Layout::new(
                &[view.shape()[0], range.len()],
                &[stride, 1],
                range.start as isize,
            ))
        };
        let joined = self.tensors.iter().enumerate().find_map(|(place, other)| {
            let both = own.start.min(span(other).start)..own.end.max(span(other).end);
            let is_beside = other.storage.id() == view.storage.id() && other.strides()[0] == stride;
            (is_beside && both.len() <= pitch(view) + pitch(other)).then(|| (place, spanning(both)))
        });
        let (place, tensor) = joined.unwrap_or_else(|| (self.tensors.len(), spanning(own)));
        (place + 1 < INPUT_BINDINGS).then(|| {
            self.tensors.splice(place..self.tensors.len().min(place + 1), [tensor]);
            place
        })
    }

    /// Those that are not f32 and step after step are copied, and so are the smallest of too many.
    fn of_inputs(op: &mut Operation<'_>, views: &[Tensor]) -> Result<Self> {
        let most_bytes = op.capabilities().binding_bytes / 8;
        let lies_well = |view: &Tensor| {
            let is_apart = span(view).len()
                <= view.strides()[0].unsigned_abs().max(view.len() / view.shape()[0]);
            view.dtype() == DType::F32 && is_apart && size_of::<f32>() * pitch(view) <= most_bytes
        };
        let compact = |view: &Tensor| {
            let mut layout = view.layout.compact();
            layout.shape[0] = view.shape()[0];
            view.with_layout(layout)
        };
        let mut bound = Self {
            tensors: Vec::new(),
            views: views.iter().map(|view| (0, view.clone())).collect(),
        };
        let (mut by_size, mut copied) = (Vec::from_iter(views.iter().enumerate()), Vec::new());
        by_size.sort_by_key(|(_, view)| Reverse(compact(view).len()));
        for (number, view) in by_size {
            match lies_well(view).then(|| bound.add(view)).flatten() {
                Some(place) => bound.views[number].0 = place,
                None => copied.push((number, compact(view))),
            }
        }
        let Some(steps) = copied.first().map(|(_, view)| view.shape()[0]) else { return Ok(bound) };
        let all = op.scratch(
            DType::F32,
            &[steps, copied.iter().map(|(_, view)| view.len() / steps).sum()],
        )?;
        let mut start = 0;
        for (number, view) in copied {
            let copy = all.slice(1, start..start + view.len() / steps)?.reshape(view.shape())?;
            record_copy(op, &view, &copy, Write::Set)?;
            bound.views[number] = (bound.tensors.len(), copy.broadcast(views[number].shape())?);
            start += view.len() / steps;
        }
        bound.tensors.push(all);
        Ok(bound)
    }

    /// The binding of a view, its port and its strides.
    fn port(
        &self,
        code: &mut Code,
        number: usize,
        width: usize,
        shift: isize,
    ) -> (usize, [Line; 2]) {
        let (binding, view) = &self.views[number];
        let offset = view.layout.offset - self.tensors[*binding].layout.offset;
        let own_width = view.shape()[1..].last().copied().unwrap_or(1);
        let last = if own_width == width { u32::MAX } else { own_width as u32 - 1 };
        let port = code.vector([offset as u32, view.strides()[0] as u32, last, shift as u32]);
        let mut strides = [0; 4];
        strides
            .iter_mut()
            .rev()
            .zip(view.strides()[1..].iter().rev())
            .for_each(|(to, &from)| *to = from as u32);
        (*binding, [port, code.vector(strides)])
    }
}

impl Sequences {
    pub const MOST_RESULTS: usize = 4;
    /// Those of the kernel's own come on top.
    pub const BINDINGS: usize = INPUT_BINDINGS + Self::MOST_RESULTS;

    /// Declares the inputs, so the caller's others come first. The results are those that `parts` are views of.
    pub fn new(
        op: &mut Operation<'_>,
        [steps, width]: [usize; 2],
        inputs: &[Tensor],
        results: &[Tensor],
        parts: &[OutputPart],
    ) -> Result<Self> {
        inputs.iter().try_for_each(|input| op.input("inputs", input).map(drop))?;
        let results = results
            .iter()
            .map(|result| op.target(result, DType::F32))
            .collect::<Result<Vec<_>>>()?;
        let by_step = results.iter().map(|result| result.reshape(&[steps, result.len() / steps]));
        let views = parts.iter().map(|OutputPart { result, view }| {
            Ok((*result, results[*result].view(&view.shape, &view.strides, view.offset)?))
        });
        let outputs = Bound {
            tensors: by_step.collect::<Result<_>>()?,
            views: views.collect::<Result<_>>()?,
        };
        Ok(Self { inputs: Bound::of_inputs(op, inputs)?, outputs, steps, width })
    }

    pub(super) fn load(&self, code: &mut Code, number: usize, shift: isize) -> Line {
        let (binding, port) = self.inputs.port(code, number, self.width, shift);
        code.call("linked_input", binding, &port)
    }

    pub(super) fn store(&self, code: &mut Code, part: usize, value: Line) -> Line {
        let (binding, [port, strides]) = self.outputs.port(code, part, self.width, 0);
        code.call("linked_output", binding, &[port, strides, value])
    }

    /// Of equal length and in the order in which they run. None has over `longest` steps, or more than a binding holds of
    /// these or of another tensor with so many floats for a step.
    pub fn chunks(
        &self,
        device: &Capabilities,
        longest: usize,
        other: usize,
        reverse: bool,
    ) -> Vec<Range<usize>> {
        let widest = self
            .inputs
            .tensors
            .iter()
            .chain(&self.outputs.tensors)
            .map(pitch)
            .fold(other.max(1), usize::max);
        let bindable =
            (device.binding_bytes - device.binding_alignment) / (size_of::<f32>() * widest);
        let length = self
            .steps
            .div_ceil(self.steps.div_ceil(longest.min(bindable.saturating_sub(2)).max(1)));
        let mut chunks = Vec::from_iter(
            (0..self.steps).step_by(length).map(|start| start..self.steps.min(start + length)),
        );
        if reverse {
            chunks.reverse();
        }
        chunks
    }

    pub fn chunk(&self, times: &Range<usize>) -> Result<Chunk> {
        let around = times.start.saturating_sub(1)..self.steps.min(times.end + 1);
        let cut = |all: &Bound, times: &Range<usize>| {
            all.tensors.iter().map(|all| all.slice(0, times.clone())).collect::<Result<_>>()
        };
        let input_times = [times.start - around.start, around.len() - 1].map(|time| time as isize);
        Ok(Chunk {
            inputs: cut(&self.inputs, &around)?,
            outputs: cut(&self.outputs, times)?,
            input_times,
        })
    }

    /// For a section that stores nothing, and reads the inputs of this time alone, or none.
    pub fn only_at(&self, time: Option<usize>) -> Result<Chunk> {
        let inputs = self.inputs.tensors.iter().filter_map(|all| Some(all.select(0, time?)));
        Ok(Chunk {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: Vec::new(),
            input_times: [0; 2],
        })
    }
}

impl Chunk {
    pub fn arguments(&self) -> kernel::Arguments<&Tensor> {
        kernel::Arguments {
            x: std::array::from_fn(|binding| self.inputs.get(binding)),
            y: std::array::from_fn(|binding| self.outputs.get(binding)),
            input_times: self.input_times,
        }
    }
}
