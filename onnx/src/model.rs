use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;
use vkseq::Device;

use crate::read::{File, read};
use crate::stage::{NoiseSource, Stages};
use crate::{Array, Error, Options, Port, Prepared, Result};

/// An ONNX model on the host. A clone shares its memory.
#[derive(Clone)]
pub struct Model {
    pub(crate) file: Arc<File>,
    data_files: Arc<[PathBuf]>,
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
        Ok(Self { data_files: file.data_files.keys().cloned().collect(), file: file.into() })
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
            .filter_map(|(name, stored)| Some((name.as_str(), stored.as_ref().ok()?.array()?)))
    }

    /// Works out all shapes, fuses, puts the weights on the device and compiles the pipelines. The weights stay on
    /// the device for later preparations, until the model is dropped or the device is [trimmed](Device::trim).
    /// On a device adopted without a queue, encode its [`uploads`](Device::uploads) next.
    pub fn prepare(&self, device: &Device, options: &Options) -> Result<Prepared> {
        let noise = NoiseSource::new(self, device, options)?;
        Stages::first(self, device, options.clone(), noise.as_ref())?.rehearsed()
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({} nodes)", self.file.graph.nodes.len())
    }
}
