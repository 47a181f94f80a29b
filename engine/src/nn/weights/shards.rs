//! A model in several files, which a JSON index lists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use crate::error::within_limit;
use crate::{Error, Result, limits};

pub(super) struct Index {
    path: PathBuf,
    /// The file of each tensor, by the tensor's name.
    pub places: BTreeMap<String, String>,
    /// Those of its values that are text, as all are in a safetensors file.
    pub metadata: BTreeMap<String, String>,
}

impl Index {
    /// The index that `path` is, or that it is a shard of. None for a file that stands alone.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if is_json(&name) && !starts_as_safetensors(path) {
            return Self::read(path).map(Some);
        }
        let Some((stem, count)) = shard_of(&name).filter(|_| path.is_file()) else {
            return Ok(None);
        };
        let folder = path.parent().filter(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        let neighbours = fs::read_dir(folder).into_iter().flatten().flatten();
        let names = neighbours.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let mut failure = None;
        for other in BTreeSet::from_iter(names.filter(|at| at.contains(".index.") && is_json(at))) {
            match Self::read(&path.with_file_name(&other)) {
                Ok(index) if index.files().contains(&*name) => return Ok(Some(index)),
                Err(error) if other.starts_with(stem) => failure = Some(error),
                _ => {}
            }
        }
        Err(failure.unwrap_or_else(|| Error::Weights {
            origin: path.display().to_string(),
            problem: format!(
                "is one of {count} shards, and no index lists it; put {stem}.safetensors.index.json \
                 and the other shards beside it"
            ),
        }))
    }

    fn read(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let failed = |cause| Error::File { path: path.into(), cause };
        let what = format_args!("the size in bytes of the index {origin}");
        let size = fs::metadata(path).map_err(failed)?.len();
        within_limit("Weights::open", what, size, limits::HEADER_BYTES)?;

        let refuse = |problem: String| Error::Weights { origin: origin.clone(), problem };
        let bytes = fs::read(path).map_err(failed)?;
        let whole: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)
            .map_err(|cause| refuse(format!("is a damaged index of shards: {cause}")))?;
        let places: BTreeMap<String, String> = serde_json::from_value(whole["weight_map"].clone())
            .map_err(|_| {
                refuse(
                    "is not a safetensors file, nor an index with a `weight_map` of file names"
                        .into(),
                )
            })?;
        let stays_inside = |file: &&String| {
            let mut parts = Path::new(file).components();
            parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        if let Some(file) = places.values().find(|file| !stays_inside(file)) {
            return Err(refuse(format!("lists the shard {file:?}, which is outside its folder")));
        }
        let metadata = whole["metadata"].as_object().into_iter().flatten();
        let metadata =
            metadata.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        Ok(Self { path: path.into(), places, metadata: metadata.collect() })
    }

    pub fn files(&self) -> BTreeSet<&str> {
        self.places.values().map(String::as_str).collect()
    }

    pub fn path_of(&self, file: &str) -> PathBuf {
        self.path.with_file_name(file)
    }

    pub fn origin(&self) -> String {
        self.path.display().to_string()
    }
}

fn is_json(name: &str) -> bool {
    name.to_lowercase().ends_with(".json")
}

/// Whatever its name. The length of a header ends in zeros, which JSON never holds.
fn starts_as_safetensors(path: &Path) -> bool {
    let mut start = [0; 9];
    let read = fs::File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start[5..] == *b"\0\0\0{"
}

/// The stem and the count in a name such as `model-00001-of-00002.safetensors`.
fn shard_of(name: &str) -> Option<(&str, usize)> {
    let (before, after) = name.rsplit_once("-of-")?;
    let (stem, number) = before.rsplit_once('-')?;
    let digits = after.split('.').next()?;
    let (number_value, count) = (number.parse::<usize>().ok()?, digits.parse().ok()?);
    // Unpadded numbers are more often epochs or folds.
    (number.len() >= 3 && count > 1 && number_value <= count).then_some((stem, count))
}
