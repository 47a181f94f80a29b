//! What a loop keeps for its gradient: the results of products, which are slow to compute again, and the states, unless those are large.

use rustc_hash::FxHashMap;

use super::{Loop, LoopRole, Tracer};
use crate::graph::ir::{Checked, Function, Primitive, Value, in_order};

/// The states of so many elements in all are kept. They and their gradients then stay in a large cache.
const MOST_KEPT: usize = 1 << 21;

impl Loop {
    /// With more outputs: the results of its products and norms, with whatever is added to them, and the inputs of its norms.
    pub fn keeping_sums(mut self) -> Self {
        let nodes = in_order(&self.ends, |node| !node.is_steady);
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        for node in &nodes {
            node.inputs
                .iter()
                .for_each(|input| readers.entry(input.id()).or_default().push((*node, input)));
        }
        let mut kept = Vec::new();
        for node in nodes.iter().filter(|node| node.element_type.is_float() && self.kept == 0) {
            match node.primitive {
                Primitive::Linear(_) | Primitive::Matmul => {}
                Primitive::Norm { .. } => {
                    kept.push(Value::whole(&node.inputs[0].node, node.inputs[0].result))
                }
                _ => continue,
            }
            let mut sum = Value::whole(node, 0);
            while let Some([(reader, seen)]) = readers.get(&sum.id()).map(Vec::as_slice)
                && matches!(reader.primitive, Primitive::Map(Function::Add))
                && seen.len() == sum.len()
            {
                sum = Value::whole(reader, 0);
            }
            kept.push(sum);
        }
        for value in kept {
            let is_new = !self.ends[self.ends.len() - self.kept..].contains(&value);
            if is_new && !value.node.inputs.is_empty() && value.node.shapes.len() == 1 {
                self.ends.push(value);
                self.kept += 1;
            }
        }
        self
    }

    /// The steps of a chunk, if its states are far larger than what a step reads and writes, and quick to compute again.
    fn chunk_steps(&self) -> Option<usize> {
        let nodes = in_order(&self.ends, |node| !node.is_steady);
        let is_quick = nodes.iter().all(|node| {
            node.primitive.is_elementwise()
                || matches!(
                    node.primitive,
                    Primitive::Input(_) | Primitive::Reduce(..) | Primitive::Concat(_)
                )
        });
        let sliced = self.inputs.iter().zip(&self.is_sliced).filter(|(_, is_sliced)| **is_sliced);
        let moved =
            sliced.map(|(input, _)| input).chain(&self.ends[self.states..]).map(Value::len).max();
        let state: usize = self.inputs[..self.states].iter().map(Value::len).sum();
        let steps = (MOST_KEPT / state.max(1)).max(self.steps.isqrt());
        (is_quick && state > 2 * moved.unwrap_or(0) && self.steps >= 4 * steps.max(2))
            .then_some(steps)
    }

    /// Its last states and outputs from a loop over chunks, whose gradient keeps the state before each and runs that chunk again.
    pub fn in_chunks(&self, inputs: &[Value]) -> Checked<Option<Vec<Value>>> {
        let Some(steps) = self.chunk_steps() else { return Ok(None) };
        let (chunks, rest) = (self.steps / steps, self.steps % steps);
        let [whole_chunks, last_chunk] = match self.reverse {
            true => [rest..self.steps, 0..rest],
            false => [0..self.steps - rest, self.steps - rest..self.steps],
        };
        let mut tracer =
            Tracer { reverse: self.reverse, role: LoopRole::Chunks, ..Tracer::default() };
        let stand_ins =
            inputs.iter().enumerate().map(|(place, input)| match self.is_sliced[place] {
                _ if place < self.states => Ok(tracer.state(input)),
                true => Ok(tracer.slice(
                    &input.slice(0, whole_chunks.clone()).with_axes(0..1, &[chunks, steps])?,
                )),
                false => Ok(input.clone()),
            });
        let of_chunk =
            Self { steps, ..self.clone() }.applied_to(stand_ins.collect::<Checked<_>>()?);
        let mut results = tracer.close(
            chunks,
            &of_chunk[..self.states],
            &of_chunk[self.states..self.ends.len()],
        )?;
        for output in &mut results[self.states..] {
            *output = output.with_axes(0..2, &[whole_chunks.len()])?;
        }
        if rest == 0 {
            return Ok(Some(results));
        }
        let others = inputs.iter().zip(&self.is_sliced).skip(self.states);
        let others =
            others.map(
                |(input, &is_sliced)| {
                    if is_sliced { input.slice(0, last_chunk.clone()) } else { input.clone() }
                },
            );
        let of_rest = Self { steps: rest, ..self.clone() }
            .applied_to(results[..self.states].iter().cloned().chain(others).collect());
        let joined =
            results.into_iter().zip(of_rest).enumerate().map(|(place, (before, after))| match self
                .reverse
            {
                _ if place < self.states => Ok(after),
                true => Value::concat(&[after, before], 0),
                false => Value::concat(&[before, after], 0),
            });
        joined.collect::<Checked<_>>().map(Some)
    }
}
