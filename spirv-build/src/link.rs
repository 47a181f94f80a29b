//! Resolves `#import` and `#if`, and remembers where each line came from.
//!
//! The `wesl` crate does this too, but it does not know naga's cooperative matrices, and it drops
//! the comments and line numbers that error messages and RenderDoc need.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

use crate::Error;
use crate::text::without_comments;

const BUILT_IN: [(&str, &str); 2] = [
    ("vkseq/fault", include_str!("../wgsl/fault.wgsl")),
    ("vkseq/launch", include_str!("../wgsl/launch.wgsl")),
];

/// Every WGSL file, by its path without the extension.
pub struct Sources(BTreeMap<String, String>);

/// One variant of a kernel, as a single WGSL text.
#[derive(Default)]
pub struct Linked {
    pub text: String,
    /// Every flag that an `#if` tested, with the place in `files` of the first to test it.
    pub flags: BTreeMap<String, usize>,
    pub aliased: bool,
    /// The kernel, then each import.
    files: Vec<File>,
    /// For each line of `text`, its place in `files` and its line number there.
    pub origins: Vec<(usize, usize)>,
}

#[derive(Default)]
struct File {
    /// The name, with any arguments.
    import: String,
    /// Their places in `Linked::files`.
    imports: Vec<usize>,
    /// Whether it says `#arguments`.
    is_group: bool,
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
                let text = text.trim_start_matches('\u{feff}').to_owned();
                files.insert(name.to_string_lossy().replace('\\', "/"), text);
            }
        }
        Ok(Self(files))
    }

    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        let kernels = self.0.iter().filter(|(_, text)| without_comments(text).contains("@compute"));
        kernels.map(|(name, _)| name.as_str())
    }

    fn get(&self, file: &str) -> Option<&str> {
        let built_in = BUILT_IN.iter().find(|(name, _)| *name == file).map(|(_, text)| *text);
        self.0.get(file).map(String::as_str).or(built_in)
    }

    pub fn link(&self, kernel: &str, enabled: &BTreeSet<String>) -> Result<Linked, Error> {
        let mut linked = Linked::default();
        self.append(kernel, enabled, &mut linked)?;
        Ok(linked)
    }

    /// Appends a file and then its imports, so that a kernel's `enable` lines come first. Gives its
    /// place in `files`.
    fn append(
        &self,
        import: &str,
        enabled: &BTreeSet<String>,
        to: &mut Linked,
    ) -> Result<usize, Error> {
        let file = file_of(import);
        let arguments = import.split(' ').filter_map(|word| word.split_once('='));
        let text = arguments
            .fold(self.get(file).unwrap_or_default().to_owned(), |text, (key, value)| {
                text.replace(&format!("${key}"), value)
            });
        let file_index = to.files.len();
        to.files.push(File { import: import.to_owned(), ..File::default() });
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
                ("import", name) if self.get(file_of(name)).is_none() => {
                    Err(refuse("names no file"))?
                }
                ("import", name) => imports.extend(active.then_some(name)),
                ("aliased", "") => to.aliased |= active,
                ("arguments", "") => to.files[file_index].is_group |= active && file_index > 0,
                ("if", known @ ("false" | "true")) => conditions.push(known == "true"),
                ("if", flag) => {
                    to.flags.entry(flag.to_owned()).or_insert(file_index);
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
            let seen = to.files.iter().position(|seen| seen.import == import);
            let place = seen.map_or_else(|| self.append(import, enabled, to), Ok)?;
            to.files[file_index].imports.push(place);
        }
        Ok(file_index)
    }
}

impl Linked {
    /// The place in `files` and the line that `span` of the text came from.
    pub fn origin(&self, span: naga::Span) -> Option<(usize, usize)> {
        let line = span.is_defined().then(|| span.location(&self.text).line_number)?;
        self.origins.get(line as usize - 1).copied()
    }

    /// An error at the source line of `span`.
    pub fn error(&self, span: Option<naga::Span>, message: impl ToString) -> Error {
        match span.and_then(|span| self.origin(span)) {
            Some((file, line)) => Error::at(file_of(&self.files[file].import), line, message),
            None => Error::rule(&self.files[0].import, message),
        }
    }

    /// The file with `#arguments` that takes a file's fields: itself, or the first that imports it.
    pub fn group_of(&self, file: usize) -> Option<String> {
        let holds_file = |&group: &usize| {
            let mut members = vec![group];
            for next in 0.. {
                let Some(&member) = members.get(next) else { break };
                for &import in &self.files[member].imports {
                    if !self.files[import].is_group && !members.contains(&import) {
                        members.push(import);
                    }
                }
            }
            members.contains(&file)
        };
        let mut groups = (0..self.files.len()).filter(|&group| self.files[group].is_group);
        groups.find(holds_file).map(|group| file_of(&self.files[group].import).to_owned())
    }
}

fn file_of(import: &str) -> &str {
    import.split_once(' ').map_or(import, |(file, _)| file)
}
