use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use vkseq::Device;
use vkseq::graph::import::{Carried, Compiled};

use crate::port::{Places, input_values};
use crate::prepared::Signature;
use crate::read::{File, read};
use crate::specialise::{check_doubles, specialise};
use crate::state::Part;
use crate::{Array, Error, Options, Port, Prepared, PreparedPort, Result};

/// An ONNX model on the host.
pub struct Model {
    file: File,
}

impl Model {
    /// Reads a file, and the data files that it names, which must lie in its folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = std::fs::read(path)
            .map_err(|cause| cause.to_string())
            .and_then(|bytes| read(bytes.into(), Some(path)));
        Self::new(file, &path.display())
    }

    /// From the contents of a file that names no data files.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Self::new(read(bytes.into().into(), None), &"model")
    }

    fn new(file: Result<File, String>, origin: &dyn ToString) -> Result<Self> {
        let mut file =
            file.map_err(|problem| Error::File { origin: origin.to_string(), problem })?;
        let weights = FxHashSet::from_iter(file.graph.weights.iter().map(|(name, _)| name));
        file.graph
            .inputs
            .iter_mut()
            .for_each(|port| port.has_default = weights.contains(&port.name));
        Ok(Self { file })
    }

    /// As the file declares them. Some exporters list every weight here, as an input with a default.
    pub fn inputs(&self) -> &[Port] {
        &self.file.graph.inputs
    }

    /// As the file declares them.
    pub fn outputs(&self) -> &[Port] {
        &self.file.graph.outputs
    }

    /// What its makers noted in it, such as a sample rate.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.file.metadata
    }

    /// The program that wrote it, and that one's version.
    pub fn producer(&self) -> &str {
        &self.file.producer
    }

    /// The version of ONNX's operators that it is written in.
    pub fn opset(&self) -> i64 {
        self.file.opset
    }

    /// How often it has each operator, among the nodes that an output depends on.
    pub fn operators(&self) -> BTreeMap<&str, usize> {
        self.file.operators()
    }

    /// Those of its operators that vkseq lacks.
    pub fn unsupported(&self) -> Vec<&str> {
        self.file.unsupported()
    }

    /// The files beside it that it was read from.
    pub fn data_files(&self) -> &[PathBuf] {
        &self.file.data_files
    }

    /// The stored tensors of its main graph, by name, in ONNX's layouts.
    pub fn weights(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.file
            .graph
            .weights
            .iter()
            .filter_map(|(name, stored)| Some((name.as_str(), stored.as_ref().ok()?)))
    }

    /// Works out all shapes, fuses, puts the weights on the device and compiles the pipelines. Preparations on
    /// one device share their weights. On a device adopted without a queue, encode its [`uploads`](Device::uploads) next.
    pub fn prepare(&self, device: &Device, options: &Options) -> Result<Prepared> {
        self.file.check_operators()?;
        let inputs = input_values(self.inputs(), options)?;
        let mut results = specialise(&self.file, &inputs)?;
        for (port, result) in self.outputs().iter().zip(&mut results) {
            let declared = port.element_type.unwrap_or(result.element_type());
            *result = result.cast(declared).map_err(Error::about(&port.name))?;
        }
        if !options.narrows_f64 {
            check_doubles(&results)?;
        }
        if let Some(name) = options.streams.keys().find(|name| !options.states.contains_key(*name))
        {
            return Err(Error::argument(name, "is given an axis of streams, but is no state"));
        }
        let (input_places, output_places) =
            (Places::new(self.inputs(), "input"), Places::new(self.outputs(), "output"));
        let defaults = FxHashMap::from_iter(self.weights());
        let states = options.states.iter().map(|(name, fed_by)| {
            let (input, next) = (input_places.of(name)?, &results[output_places.of(fed_by)?]);
            let (port, streams) = (&self.inputs()[input], options.streams.get(name).copied());
            let own = inputs[input].as_ref().unwrap_or(next);
            let part = Part::new(port, own, streams, defaults.get(name.as_str()).copied())?;
            let next = part.fed_by(fed_by, next)?;
            Ok((part, Carried { input, next }))
        });
        let (parts, states): (Vec<_>, Vec<_>) = states.collect::<Result<_>>()?;
        let feeding = FxHashSet::from_iter(options.states.values());
        let is_plain = |port: &Port| !feeding.contains(&port.name);
        let (outputs, values): (Vec<_>, Vec<_>) = self
            .outputs()
            .iter()
            .zip(results)
            .filter(|(port, _)| is_plain(port))
            .map(|(port, value)| (PreparedPort::new(port, &value), value))
            .unzip();
        let given =
            self.inputs().iter().zip(&inputs).enumerate().filter_map(|(number, (port, value))| {
                let is_given = !options.fixed.contains_key(&port.name)
                    && !options.states.contains_key(&port.name);
                value
                    .as_ref()
                    .filter(|_| is_given)
                    .map(|value| (number, PreparedPort::new(port, value)))
            });
        let (input_numbers, inputs) = given.unzip();
        let signature = Signature { inputs, input_numbers, outputs, states: parts };
        Prepared::new(device, signature, Compiled::new(device, &values, &states, &options.graph)?)
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({} nodes)", self.file.graph.nodes.len())
    }
}
