use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use vkseq::Device;
use vkseq::graph::import::{Carried, Compiled, Value};

use crate::port::{Places, input_values};
use crate::prepared::{Signature, Source};
use crate::read::{File, read};
use crate::specialise::{Bindings, check_doubles, specialise};
use crate::state::Part;
use crate::{Array, Error, Options, Port, Prepared, PreparedPort, Result};

/// An ONNX model on the host.
pub struct Model {
    pub(crate) file: File,
    data_files: Vec<PathBuf>,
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
        Ok(Self { data_files: file.data_files.keys().cloned().collect(), file })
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
        &self.data_files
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
        let mut bindings =
            Bindings { inputs: input_values(self.inputs(), options)?, ..Bindings::default() };
        let mut signature = Signature::default();
        for (port, value) in self.inputs().iter().zip(&bindings.inputs) {
            let is_given =
                !options.fixed.contains_key(&port.name) && !options.states.contains_key(&port.name);
            let given = value.as_ref().filter(|_| is_given);
            signature
                .sources
                .push(given.map_or(Source::Elsewhere, |_| Source::Port(signature.inputs.len())));
            signature.inputs.extend(given.map(|value| PreparedPort::new(port, value)));
        }
        let leaves =
            self.differentiated(device, &options.gradients[1], &mut bindings, &mut signature)?;
        let results = specialise(&self.file, &bindings)?;
        if !options.narrows_f64 {
            check_doubles(&results)?;
        }

        let states;
        (signature.states, states) = self.states(options, &bindings.inputs, &results)?;
        let feeding = FxHashSet::from_iter(options.states.values());
        let plain =
            self.outputs().iter().zip(&results).filter(|(port, _)| !feeding.contains(&port.name));
        let mut outputs: Vec<_>;
        (signature.outputs, outputs) =
            plain.map(|(port, value)| (PreparedPort::new(port, value), value.clone())).unzip();
        outputs.extend(self.backward(&options.gradients, &results, &leaves, &mut signature)?);
        Prepared::new(device, signature, Compiled::new(device, &outputs, &states, &options.graph)?)
    }

    fn states(
        &self,
        options: &Options,
        inputs: &[Option<Value>],
        results: &[Value],
    ) -> Result<(Vec<Part>, Vec<Carried>)> {
        if let Some(name) = options.streams.keys().find(|name| !options.states.contains_key(*name))
        {
            return Err(Error::argument(name, "is given an axis of streams, but is no state"));
        }
        let input_places = Places::new(self.inputs(), "input");
        let output_places = Places::new(self.outputs(), "output");
        let defaults = FxHashMap::from_iter(self.weights());
        let states = options.states.iter().map(|(name, fed_by)| {
            let input = input_places.of(name)?;
            let next = &results[output_places.of(fed_by)?];
            let value = inputs[input].as_ref().unwrap_or(next);
            let streams = options.streams.get(name).copied();
            let part = Part::new(
                &self.inputs()[input],
                value,
                streams,
                defaults.get(name.as_str()).copied(),
            )?;
            let next = part.fed_by(fed_by, next)?;
            Ok((part, Carried { input, next, may_reorder: true }))
        });
        states.collect()
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({} nodes)", self.file.graph.nodes.len())
    }
}
