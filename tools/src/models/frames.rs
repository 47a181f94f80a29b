//! Runs a model over arrays on the host, a frame at a time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use vkseq::{Device, Program, Tensor};
use vkseq_onnx::{Array, ElementType, Error, Model, Options, Port, Prepared, PreparedPort, State};

use super::Roles;
use super::files::Arrays;
use crate::session::Session;

/// An input with more elements is data, whatever depends on it.
const MOST_FIXED: usize = 64;
/// Kernels read and write a tensor of up to this size where the host does, which saves two submissions.
const MOST_MAPPED_BYTES: usize = 1 << 16;

/// A prepared model with its inputs.
pub struct Job {
    pub prepared: Prepared,
    /// Absent if no input has an axis of frames.
    pub frames: Option<usize>,
    program: Program,
    state: State,
    /// Those that change from frame to frame.
    inputs: Vec<(Tensor, Array)>,
    outputs: Vec<Tensor>,
    /// The output that feeds each input of the state.
    feeds: BTreeMap<String, String>,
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

/// In the input's type, which must hold its values. Programs save one number with an axis or without.
fn as_declared(array: &Array, port: &Port) -> Result<Array> {
    let is_float = |own: ElementType| own.dtype().is_float();
    let element_type = port.element_type.unwrap_or(array.element_type());
    if is_float(array.element_type()) && !is_float(element_type) {
        bail!("`{}` holds {}; the model takes {port}", port.name, array.element_type());
    }
    let array = array.checked_cast(element_type, &port.name)?;
    let shape: &[usize] = match (port.shape.as_deref(), array.shape()) {
        (Some([]), [1]) => &[],
        (Some([_]), []) => &[1],
        _ => return Ok(array),
    };
    Ok(Array::new(element_type, shape, array.bytes().to_vec())?)
}

impl Job {
    pub fn new(session: &Session, model: &Model, roles: &Roles, mut given: Arrays) -> Result<Self> {
        let (device, mut options) = (&session.device, roles.options(session)?);
        let feeds = BTreeMap::from_iter(roles.state.iter().cloned());
        let (is_state, with_roles) = (|name: &str| feeds.contains_key(name), roles.inputs()?);
        let ports = BTreeMap::from_iter(model.inputs().iter().map(|port| (&port.name, port)));
        let (mut sequences, mut frames) = (Arrays::new(), None);
        let outputs = model.outputs().iter().map(|port| port.name.as_str());
        let has_gradient =
            |name: &&str| !roles.gradients.is_empty() && given.contains_key(&format!("d_{name}"));
        let from = Vec::from_iter(outputs.filter(has_gradient));
        options =
            options.gradients(&from, &Vec::from_iter(roles.gradients.iter().map(String::as_str)));
        let is_gradient =
            |name: &str| name.strip_prefix("d_").is_some_and(|output| from.contains(&output));
        for (name, array) in given.iter_mut().filter(|(name, _)| !is_gradient(name)) {
            ensure!(
                is_state(name) || !with_roles.contains(&**name),
                "`{name}` is given twice: by --fix, and in a file"
            );
            let port = ports.get(name);
            if let Some(port) = port {
                *array = as_declared(array, port)?;
            }
            let rank = port.and_then(|port| port.shape.as_ref()).map(Vec::len);
            if rank.is_some_and(|rank| rank + 1 == array.shape().len()) && !is_state(name) {
                // One with a single frame is the same in all.
                let (count, most) = (array.shape()[0], frames.unwrap_or(1));
                ensure!(count > 0, "`{name}` has no frames");
                ensure!(
                    count == most || count.min(most) == 1,
                    "`{name}` has {count} frames, but another input has {most}"
                );
                frames = Some(count.max(most));
                let all = std::mem::replace(array, frame_of(array, 0)?);
                sequences.extend((count > 1).then(|| (name.clone(), all)));
            }
            options = options.shape(name, array.shape());
        }
        let is_missing = |name: &str| !given.contains_key(name) && !with_roles.contains(name);
        if let Some(port) = model
            .inputs()
            .iter()
            .find(|port| !port.has_default && is_missing(&port.name))
            .filter(|_| model.unsupported().is_empty())
        {
            bail!("the input `{}`, of {port}, is not given", port.name);
        }
        let is_steady = |name: &str| {
            sequences.get(name).is_none_or(|all| {
                all.bytes()
                    .chunks(given[name].bytes().len().max(1))
                    .all(|own| own == given[name].bytes())
            })
        };
        let fixable = |name: &str| {
            given.get(name).filter(|own| {
                own.shape().iter().product::<usize>() <= MOST_FIXED
                    && !is_state(name)
                    && is_steady(name)
            })
        };
        let prepared = prepare_fixing(device, model, options, fixable)?;

        let state = prepared.zero_state()?;
        state.tensors().try_for_each(|(port, tensor)| {
            given.get(&port.name).map_or(Ok(()), |first| first.write_to(tensor))
        })?;
        let [inputs, outputs] = [prepared.inputs(), prepared.outputs()].map(|ports| {
            ports.iter().map(|port| tensor_for(device, port)).collect::<Result<Vec<_>>>()
        });
        let (inputs, outputs, mut rec) = (inputs?, outputs?, device.record());
        prepared.record(
            &mut rec,
            &by_name(prepared.inputs(), &inputs),
            &by_name(prepared.outputs(), &outputs),
            &state,
        )?;
        let mut changing = Vec::new();
        for (port, tensor) in prepared.inputs().iter().zip(inputs) {
            given
                .get(&port.name)
                .with_context(|| format!("the input `{}` is not given", port.name))?
                .write_to(&tensor)?;
            changing.extend(sequences.remove(&port.name).map(|all| (tensor, all)));
        }
        Ok(Self {
            prepared,
            frames,
            program: rec.finish()?,
            state,
            inputs: changing,
            outputs,
            feeds,
        })
    }

    /// Gives the outputs, with the state after them. `observe` gets each frame's time from its inputs to its outputs.
    pub fn run(&self, mut observe: impl FnMut(Duration)) -> Result<Vec<(String, Array)>> {
        let (ports, mut stacked) = (self.prepared.outputs(), vec![Vec::new(); self.outputs.len()]);
        for number in 0..self.frames.unwrap_or(1) {
            let start = Instant::now();
            self.inputs.iter().try_for_each(|(tensor, all)| {
                anyhow::Ok(frame_of(all, number)?.write_to(tensor)?)
            })?;
            self.program.submit()?.wait().with_context(|| format!("frame {number}"))?;
            for ((port, tensor), bytes) in ports.iter().zip(&self.outputs).zip(&mut stacked) {
                bytes.extend_from_slice(Array::from_tensor(tensor, port.element_type)?.bytes());
            }
            observe(start.elapsed());
        }
        let outputs = ports.iter().zip(stacked).map(|(port, bytes)| {
            Ok((
                port.name.clone(),
                Array::new(
                    port.element_type,
                    &[self.frames.as_slice(), &port.shape].concat(),
                    bytes,
                )?,
            ))
        });
        // One output may feed several inputs.
        let fed =
            self.state.tensors().map(|(port, tensor)| (&self.feeds[&port.name], (port, tensor)));
        let state = BTreeMap::from_iter(fed).into_iter().map(|(output, (port, tensor))| {
            Ok((output.clone(), Array::from_tensor(tensor, port.element_type)?))
        });
        outputs.chain(state).collect()
    }
}

/// Fixes the inputs that shapes, axes or branches turn out to depend on, if `fixable` gives their values.
fn prepare_fixing<'a>(
    device: &Device,
    model: &Model,
    mut options: Options,
    fixable: impl Fn(&str) -> Option<&'a Array>,
) -> Result<Prepared> {
    loop {
        let outcome = model.prepare(device, &options);
        let Err(Error::DependsOnData { inputs, .. }) = &outcome else { return Ok(outcome?) };
        for name in &inputs.clone() {
            let Some(value) = fixable(name) else {
                return outcome.with_context(|| format!("`{name}` is state, changes from frame to frame or has over {MOST_FIXED} elements"));
            };
            options = options.fixed(name, value.clone());
        }
    }
}

fn tensor_for(device: &Device, port: &PreparedPort) -> Result<Tensor> {
    let is_small = port.shape.iter().product::<usize>() * port.dtype().size() <= MOST_MAPPED_BYTES;
    Ok(if is_small { Tensor::mapped } else { Tensor::empty }(device, port.dtype(), &port.shape)?
        .named(&port.name))
}

fn by_name<'a>(ports: &'a [PreparedPort], tensors: &'a [Tensor]) -> Vec<(&'a str, &'a Tensor)> {
    ports.iter().map(|port| port.name.as_str()).zip(tensors).collect()
}
