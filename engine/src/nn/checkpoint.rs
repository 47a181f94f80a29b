//! Saves a model with all that its training needs to go on.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::{Optimiser, Parameter, Weights, prefixed, serialize};
use crate::{Error, Result, Tensor};

/// The key of the file's metadata that holds the version of its format.
const FORMAT_KEY: &str = "vkseq.training";
const FORMAT: &str = "1";

/// Named tensors on the device, to save to one safetensors file and to restore in place.
///
/// ```no_run
/// # use vkseq::{*, nn::*};
/// # let device = Device::new(&DeviceOptions::default())?;
/// let parameters = Linear::random(&mut Initialiser::new(&device, 0), 4, 2)?.parameters("head");
/// let optimiser = Optimiser::new(&device, &parameters, &OptimiserOptions::new(Rule::AdamW, 1e-3))?;
/// let checkpoint = Checkpoint::new(&parameters).optimiser(&optimiser);
/// checkpoint.save("run.safetensors")?;
/// checkpoint.restore("run.safetensors")?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoint {
    tensors: Vec<(String, Tensor)>,
}

impl Checkpoint {
    /// Parameters go by their own names, so PyTorch and the layers' `load` read the file too.
    pub fn new(parameters: &[(String, Parameter)]) -> Self {
        let values =
            parameters.iter().map(|(name, parameter)| (name.clone(), parameter.value().clone()));
        Self { tensors: values.collect() }
    }

    /// With an optimiser's [state](Optimiser::state), under `optimiser`.
    pub fn optimiser(self, optimiser: &Optimiser) -> Self {
        self.with("optimiser", optimiser.state())
    }

    /// With more tensors under a prefix, which may be empty: a [graph's state](crate::Graph::state), a batch norm's
    /// [tensors](super::BatchNorm::tensors) by PyTorch's names, or your own. One that it has under that name already is taken once.
    pub fn with(
        mut self,
        prefix: &str,
        tensors: impl IntoIterator<Item = (String, Tensor)>,
    ) -> Self {
        for (name, tensor) in tensors {
            let name = prefixed(prefix, &name);
            if !self
                .tensors
                .iter()
                .any(|(known, held)| *known == name && held.is_same_view(&tensor))
            {
                self.tensors.push((name, tensor));
            }
        }
        self
    }

    /// Waits for the work that writes the tensors. An earlier file is replaced only once the new one is whole.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        replace_file(path.as_ref(), &serialize(&self.tensors, &[(FORMAT_KEY, FORMAT.into())])?)
    }

    /// Overwrites the tensors with a file's. If one is missing there or has another shape, none changes.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<()> {
        let file = Weights::open(path)?;
        if let Some(format) = file.metadata(FORMAT_KEY).filter(|&format| format != FORMAT) {
            return Err(
                file.refuse(format!("has format {format}; this vkseq reads format {FORMAT}"))
            );
        }
        self.tensors.iter().try_for_each(|(name, tensor)| file.check_fits(name, tensor))?;
        self.tensors.iter().try_for_each(|(name, tensor)| file.read_into(name, tensor))
    }
}

/// Writes beside a file and then renames, so that a crash leaves the old one.
#[doc(hidden)]
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let written = File::create(&partial).and_then(|mut file| {
        file.write_all(bytes)?;
        file.sync_all()
    });
    written.and_then(|()| fs::rename(&partial, path)).map_err(|cause| {
        _ = fs::remove_file(&partial);
        Error::File { path: path.into(), cause }
    })
}
