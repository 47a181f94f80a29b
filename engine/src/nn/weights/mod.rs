//! Reads safetensors files as people really save them.

mod file;
mod recipe;
mod shards;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use super::Parameter;
use crate::{Device, Element, Error, Result, Tensor};
use file::File;
pub(super) use recipe::unparametrized;
use recipe::{Reading, Recipe, last_part};
use shards::Index;

/// The tensors of a safetensors file, or of a model's shards, by name.
///
/// A name that `safetensors.torch.save_model` dropped because it is tied to another is found too. So
/// is a parameter that was saved pruned, under weight norm or under weight dropout: it is what
/// PyTorch would compute.
pub struct Weights {
    origin: String,
    files: Vec<File>,
    /// For each name that can be read: the name that it is stored under, and its place in `files`.
    places: BTreeMap<String, (String, usize)>,
    metadata: BTreeMap<String, String>,
}

impl Weights {
    /// Reads a file, or all shards of a model, given their `.index.json` or any one of them. A file
    /// in another format is named as such, with what to do.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let Some(index) = Index::of(path)? else {
            return Ok(Self::of_file(path.display().to_string(), File::open(path)?));
        };
        let names = Vec::from_iter(index.files());
        let files = names.iter().map(|name| File::open(&index.path_of(name)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let mut listed = Vec::new();
        for (tensor, file) in &index.places {
            let place = names.partition_point(|name| name < &file.as_str());
            if files[place].header.info(tensor).is_none() {
                let problem = format!("lists `{tensor}` in {file}, which does not hold it");
                return Err(Error::Weights { origin: index.origin(), problem });
            }
            listed.push((tensor.clone(), place));
        }
        Ok(Self::new(index.origin(), files, listed, index.metadata))
    }

    /// From a file's contents.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Ok(Self::of_file("weights".into(), File::parse("weights", bytes)?))
    }

    fn of_file(origin: String, file: File) -> Self {
        Self::new(origin, vec![file], Vec::new(), BTreeMap::new())
    }

    /// What an index says comes before what the files say.
    fn new(
        origin: String,
        files: Vec<File>,
        listed: Vec<(String, usize)>,
        mut metadata: BTreeMap<String, String>,
    ) -> Self {
        let held = files.iter().enumerate().flat_map(|(place, file)| {
            file.header.offset_keys().into_iter().map(move |name| (name, place))
        });
        let stored = held.chain(listed).map(|(name, place)| (name.clone(), (name, place)));
        let mut places = BTreeMap::from_iter(stored);
        for (key, value) in files.iter().flat_map(|file| file.header.metadata()).flatten() {
            metadata.entry(key.clone()).or_insert_with(|| value.clone());
        }
        let tied = metadata.iter().filter(|(name, _)| !places.contains_key(*name));
        let tied =
            tied.filter_map(|(name, other)| Some((name.clone(), places.get(other)?.clone())));
        places.extend(Vec::from_iter(tied));
        Self { origin, files, places, metadata }
    }

    /// The names of the stored tensors, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let stored = self.places.iter().filter(|(name, (stored, _))| *name == stored);
        stored.map(|(name, _)| name.as_str())
    }

    /// A value of the file's metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Whether there is such a tensor, in any form. Reading one in a form that vkseq does not
    /// compute gives an error that says so.
    pub fn contains(&self, name: &str) -> bool {
        !matches!(self.recipe(name, Reading::Tensor), Ok(None))
    }

    /// A tensor's shape. The error for a missing one lists the nearest names.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(self.shape_of(&self.needed(name, Reading::Tensor)?))
    }

    /// A tensor in its stored type. bf16 and f64, which devices lack, become f32, as does a
    /// parameter that is computed.
    pub fn tensor(&self, device: &Device, name: &str) -> Result<Tensor> {
        let recipe = self.needed(name, Reading::Tensor)?;
        let shape = self.shape_of(&recipe);
        let tensor = match self.dtype_of(&recipe) {
            Dtype::F16 => Tensor::from_slice(device, &self.values::<f16>(name)?, shape),
            Dtype::U8 => Tensor::from_slice(device, &self.values::<u8>(name)?, shape),
            Dtype::U32 => Tensor::from_slice(device, &self.values::<u32>(name)?, shape),
            Dtype::I32 => Tensor::from_slice(device, &self.values::<i32>(name)?, shape),
            Dtype::I64 => Tensor::from_slice(device, &self.values::<i64>(name)?, shape),
            _ => Tensor::from_slice(device, &self.floats_of(&recipe)?, shape),
        };
        Ok(tensor?.named(name))
    }

    /// A float tensor of any precision and of this shape, as f32. It is refused if the file has an
    /// unknown variant of its name, such as `weight_scale` beside `weight`.
    pub fn parameter(&self, device: &Device, name: &str, shape: &[usize]) -> Result<Parameter> {
        let recipe = self.needed(name, Reading::Parameter)?;
        self.check_shape(name, self.shape_of(&recipe), shape)?;
        let values = self.floats_of(&recipe)?;
        Ok(Parameter::new(Tensor::from_slice(device, &values, shape)?.named(name)))
    }

    /// Overwrites `target` with the tensor of the same shape, cast to its type. One count fills a whole list of
    /// u32, so an [optimiser's state](super::Optimiser::state) may have one `steps` for all its parameters.
    pub fn read_into(&self, name: &str, target: &Tensor) -> Result<()> {
        self.check_fits(name, target)?;
        let stored = self.tensor(target.device(), name)?;
        target.device().run(|rec| crate::ops::copy(rec, &stored, target))
    }

    pub(super) fn check_fits(&self, name: &str, target: &Tensor) -> Result<()> {
        let is_list_of_counts = target.dtype() == crate::DType::U32 && target.shape().len() == 1;
        if is_list_of_counts && self.shape(name)? == [1] {
            return Ok(());
        }
        self.check_shape(name, self.shape(name)?, target.shape())
    }

    /// A tensor's elements on the host, if they are stored as `T`.
    pub fn values<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        let recipe = self.needed(name, Reading::Tensor)?;
        let dtype = self.dtype_of(&recipe);
        if dtype != super::save::stored_type(T::DTYPE) {
            return Err(self.refuse(format!("`{name}` is {dtype}; expected {}", T::DTYPE)));
        }
        Ok(match &recipe {
            Recipe::Stored(stored) => self.elements(stored),
            computed => bytemuck::pod_collect_to_vec(&self.floats_of(computed)?),
        })
    }

    /// One of the [`names`](Self::names) as it is stored: the name of its type, such as `BF16`, its
    /// shape and its bytes.
    pub fn raw(&self, name: &str) -> Option<(String, &[usize], &[u8])> {
        let (file, info) = self.stored(self.stored_name(name)?);
        Some((info.dtype.to_string(), &info.shape, file.bytes_of(info)))
    }

    /// A float tensor's elements on the host, as f32.
    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        self.floats_of(&self.needed(name, Reading::Tensor)?)
    }

    pub(super) fn matrix_shape(&self, name: &str) -> Result<[usize; 2]> {
        let shape = self.shape(name)?;
        shape
            .try_into()
            .map_err(|_| self.refuse(format!("`{name}` has shape {shape:?}; expected a matrix")))
    }

    pub(super) fn refuse(&self, problem: String) -> Error {
        Error::Weights { origin: self.origin.clone(), problem }
    }

    /// The names that can be read and begin so, tied ones too.
    pub(super) fn names_from<'a>(&'a self, start: &str) -> impl Iterator<Item = &'a str> {
        let later = self.places.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        later.map(|(name, _)| name.as_str()).take_while(move |name| name.starts_with(start))
    }

    fn check_shape(&self, name: &str, shape: &[usize], expected: &[usize]) -> Result<()> {
        if shape != expected {
            return Err(self.refuse(format!("`{name}` has shape {shape:?}; expected {expected:?}")));
        }
        Ok(())
    }

    fn floats_of(&self, recipe: &Recipe) -> Result<Vec<f32>> {
        let Recipe::Stored(name) = recipe else {
            return Ok(self.compute(recipe)?.into_iter().map(|value| value as f32).collect());
        };
        Ok(match self.dtype_of(recipe) {
            Dtype::F32 => self.elements(name),
            Dtype::F16 => self.elements(name).into_iter().map(f16::to_f32).collect(),
            Dtype::BF16 => self.elements(name).into_iter().map(bf16::to_f32).collect(),
            Dtype::F64 => self.elements(name).into_iter().map(|value: f64| value as f32).collect(),
            other => {
                return Err(
                    self.refuse(format!("`{name}` is {other}; expected F32, F16, BF16 or F64"))
                );
            }
        })
    }

    /// A stored part of a recipe. Masks may be bytes.
    fn numbers(&self, name: &str) -> Result<Vec<f64>> {
        Ok(match self.stored(name).1.dtype {
            Dtype::BOOL | Dtype::U8 if name.ends_with("_mask") => {
                self.elements::<u8>(name).into_iter().map(f64::from).collect()
            }
            _ => self.floats_of(&Recipe::Stored(name.into()))?.into_iter().map(f64::from).collect(),
        })
    }

    fn dtype_of(&self, recipe: &Recipe) -> Dtype {
        if let Recipe::Stored(name) = recipe { self.stored(name).1.dtype } else { Dtype::F32 }
    }

    fn elements<T: bytemuck::Pod>(&self, name: &str) -> Vec<T> {
        let (file, info) = self.stored(name);
        file.elements(info)
    }

    fn stored_name(&self, name: &str) -> Option<&str> {
        self.places.get(name).map(|(stored, _)| stored.as_str())
    }

    fn stored(&self, name: &str) -> (&File, &TensorInfo) {
        let file = &self.files[self.places[name].1];
        (file, file.header.info(name).expect("recipes name only stored tensors"))
    }

    fn needed(&self, name: &str, reading: Reading) -> Result<Recipe> {
        self.recipe(name, reading)?.ok_or_else(|| {
            // A forgotten prefix or a suffix is the usual slip, so names that hold this one come first.
            let mut nearest: Vec<_> = self.names().collect();
            nearest.sort_by_cached_key(|other| {
                (
                    !other.ends_with(name),
                    !unparametrized(other).contains(name),
                    !other.ends_with(last_part(name)),
                    strsim::levenshtein(name, other),
                )
            });
            nearest.truncate(4);
            self.refuse(format!("has no tensor `{name}`; the nearest names are {nearest:?}"))
        })
    }
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Weights({}, {} tensors)", self.origin, self.names().count())
    }
}
