//! Resolves `#import` and `#if`, and remembers where each line came from.
//!
//! The `wesl` crate does this too, but it does not know naga's cooperative matrices, and it drops
//! the comments and line numbers that error messages and RenderDoc need.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::Error;

/// Every WGSL file, by its path without the extension.
pub struct Sources(BTreeMap<String, String>);

/// One variant of a kernel, as a single WGSL text.
#[derive(Default)]
pub struct Linked {
    pub text: String,
    /// Every flag that an `#if` tested.
    pub flags: BTreeSet<String>,
    pub aliased: bool,
    /// Each import, with its arguments.
    files: Vec<String>,
    /// For each line of `text`, its place in `files` and its line number there.
    origins: Vec<(usize, usize)>,
}

impl Sources {
    pub fn read(root: &Path) -> Result<Self, Error> {
        let mut files = BTreeMap::new();
        for entry in WalkDir::new(root) {
            let entry =
                entry.map_err(|cause| Error::File { path: root.into(), cause: cause.into() })?;
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == "wgsl") {
                let text = fs::read_to_string(path)
                    .map_err(|cause| Error::File { path: path.into(), cause })?;
                let name = path.strip_prefix(root).unwrap_or(path).with_extension("");
                files.insert(name.to_string_lossy().replace('\\', "/"), text);
            }
        }
        Ok(Self(files))
    }

    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, text)| text.contains("@compute")).map(|(name, _)| name.as_str())
    }

    /// All files, one after another.
    pub fn text(&self) -> String {
        self.0.values().map(String::as_str).collect()
    }

    pub fn link(&self, kernel: &str, enabled: &BTreeSet<String>) -> Result<Linked, Error> {
        let mut linked = Linked::default();
        self.append(kernel, enabled, &mut linked)?;
        Ok(linked)
    }

    /// Appends a file and then its imports, so that a kernel's `enable` lines come first.
    fn append(
        &self,
        import: &str,
        enabled: &BTreeSet<String>,
        to: &mut Linked,
    ) -> Result<(), Error> {
        let file = file_of(import);
        let arguments = import.split(' ').filter_map(|word| word.split_once('='));
        let text = arguments.fold(self.0[file].clone(), |text, (key, value)| {
            text.replace(&format!("${key}"), value)
        });
        let file_index = to.files.len();
        to.files.push(import.to_owned());
        let mut conditions: Vec<bool> = Vec::new();
        let mut imports = Vec::new();
        for (line, number) in text.lines().zip(1..) {
            let active = conditions.iter().all(|&holds| holds);
            let Some(directive) = line.trim().strip_prefix('#') else {
                if active {
                    to.text.extend([line, "\n"]);
                    to.origins.push((file_index, number));
                }
                continue;
            };
            let refuse =
                |message: &str| Error::at(file, number, format!("`#{directive}` {message}"));
            match directive.split_once(' ').unwrap_or((directive, "")) {
                ("import", name) if !self.0.contains_key(file_of(name)) => {
                    Err(refuse("names no file"))?
                }
                ("import", name) => imports.extend(active.then_some(name)),
                ("aliased", "") => to.aliased |= active,
                ("if", "false") => conditions.push(false),
                ("if", flag) => {
                    to.flags.insert(flag.to_owned());
                    conditions.push(enabled.contains(flag));
                }
                ("else", "") => *conditions.last_mut().ok_or_else(|| refuse("has no #if"))? ^= true,
                ("endif", "") => _ = conditions.pop().ok_or_else(|| refuse("has no #if"))?,
                _ => Err(refuse("is not a directive"))?,
            }
        }
        if !conditions.is_empty() {
            return Err(Error::rule(file, "an #if has no #endif"));
        }
        for import in imports {
            if !to.files.iter().any(|seen| seen == import) {
                self.append(import, enabled, to)?;
            }
        }
        Ok(())
    }
}

impl Linked {
    /// An error at the source line that `span` of the linked text came from.
    pub fn error(&self, span: Option<naga::Span>, message: impl ToString) -> Error {
        let origin = span
            .filter(naga::Span::is_defined)
            .and_then(|span| self.origins.get(span.location(&self.text).line_number as usize - 1));
        match origin {
            Some(&(file, line)) => Error::at(file_of(&self.files[file]), line, message),
            None => Error::rule(&self.files[0], message),
        }
    }
}

fn file_of(import: &str) -> &str {
    import.split_once(' ').map_or(import, |(file, _)| file)
}
