//! Runs a model over arrays on the host, a frame at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use vkseq_onnx::{Array, Model, Runner};

use super::Roles;
use super::files::Arrays;
use crate::session::Session;

/// A model with its inputs.
pub struct Job {
    pub runner: Runner,
    /// Absent if no input has an axis of frames.
    pub frames: Option<usize>,
    /// Those that change from frame to frame.
    sequences: Arrays,
    /// The input of the state that each output feeds.
    fed: BTreeMap<String, String>,
}

/// The frame `number` of an array that has an axis of frames.
fn frame_of(array: &Array, number: usize) -> Result<Array> {
    let bytes = array.bytes().len() / array.shape()[0];
    Ok(Array::new(
        array.element_type(),
        &array.shape()[1..],
        array.bytes()[number * bytes..][..bytes].to_vec(),
    )?)
}

impl Job {
    pub fn new(session: &Session, model: &Model, roles: &Roles, given: Arrays) -> Result<Self> {
        let outputs = model.outputs().iter().map(|port| port.name.as_str());
        let has_gradient =
            |name: &&str| !roles.gradients.is_empty() && given.contains_key(&format!("d_{name}"));
        let from = Vec::from_iter(outputs.filter(has_gradient));
        let to = Vec::from_iter(roles.gradients.iter().map(String::as_str));
        let mut runner =
            model.runner(&session.device, &roles.options(session)?.gradients(&from, &to))?;

        let feeds =
            BTreeMap::from_iter(roles.state.iter().map(|(input, output)| (input.as_str(), output)));
        let with_roles = roles.inputs()?;
        let ports = BTreeMap::from_iter(model.inputs().iter().map(|port| (&port.name, port)));
        let (mut sequences, mut frames) = (Arrays::new(), None);
        for (name, array) in given {
            let is_state = feeds.contains_key(&*name);
            ensure!(
                is_state || !with_roles.contains(&*name),
                "`{name}` is given twice: by --fix, and in a file"
            );
            let port = ports.get(&name);
            let array = port.map_or(Ok(array.clone()), |port| port.declared(&array))?;
            let rank = port.and_then(|port| port.shape.as_ref()).map(Vec::len);
            if is_state || rank.is_none_or(|rank| rank + 1 != array.shape().len()) {
                runner.set(&name, &array)?;
                continue;
            }
            // One with a single frame is the same in all.
            let (count, most) = (array.shape()[0], frames.unwrap_or(1));
            ensure!(count > 0, "`{name}` has no frames");
            ensure!(
                count == most || count.min(most) == 1,
                "`{name}` has {count} frames, but another input has {most}"
            );
            frames = Some(count.max(most));
            match count {
                1 => runner.set(&name, &frame_of(&array, 0)?)?,
                _ => _ = sequences.insert(name, array),
            }
        }
        // One output may feed several inputs.
        let fed = feeds.into_iter().map(|(input, output)| (output.clone(), input.into())).collect();
        Ok(Self { runner, frames, sequences, fed })
    }

    /// Gives the outputs, with the state after them. `observe` gets each frame's time from its inputs to its outputs.
    pub fn run(&mut self, mut observe: impl FnMut(Duration)) -> Result<Vec<(String, Array)>> {
        // Each with its first frame, and the bytes of all.
        let mut stacked = BTreeMap::<String, (Array, Vec<u8>)>::new();
        for number in 0..self.frames.unwrap_or(1) {
            let frames = self
                .sequences
                .values()
                .map(|all| frame_of(all, number))
                .collect::<Result<Vec<_>>>()?;
            let inputs = Vec::from_iter(self.sequences.keys().map(String::as_str).zip(&frames));
            let start = Instant::now();
            let outputs = self.runner.run(&inputs);
            let outputs = if self.frames.is_some() {
                outputs.with_context(|| format!("frame {number}"))?
            } else {
                outputs?
            };
            observe(start.elapsed());
            for (name, array) in outputs {
                let (first, bytes) =
                    stacked.entry(name.clone()).or_insert_with(|| (array.clone(), Vec::new()));
                ensure!(
                    first.shape() == array.shape(),
                    "`{name}` has shape {:?} in frame {number} and {:?} in the first, so its frames cannot be stacked; run them one by one",
                    array.shape(),
                    first.shape()
                );
                bytes.extend_from_slice(array.bytes());
            }
        }
        let outputs = stacked.into_iter().map(|(name, (first, bytes))| {
            Ok((
                name,
                Array::new(
                    first.element_type(),
                    &[self.frames.as_slice(), first.shape()].concat(),
                    bytes,
                )?,
            ))
        });
        let state =
            self.fed.iter().map(|(output, input)| Ok((output.clone(), self.runner.state(input)?)));
        outputs.chain(state).collect()
    }
}
