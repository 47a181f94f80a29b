//! Files that the command writes. Whatever happens, each is either the old one or the new one, whole.
//! One that held other work is kept under another name.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

use crate::console::note;

/// Files of one kind, from one command, start with so many equal bytes.
const SIGNATURE_BYTES: u64 = 12;

/// A place that was found writable before the work began.
pub struct Output {
    path: PathBuf,
    keep: Cell<Keep>,
}

/// Which earlier contents the next write keeps.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    All,
    /// All but an earlier result of the same kind, which a command is expected to replace.
    OtherKinds,
    Nothing,
}

impl Output {
    /// Refuses a path that cannot be written, or that is one of the command's `other` files.
    pub fn new<'a>(path: &Path, others: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        let (output, name) =
            (Self { path: path.into(), keep: Keep::OtherKinds.into() }, path.display());
        let is_folder = path.is_dir() || name.to_string().ends_with(std::path::is_separator);
        ensure!(!is_folder, "cannot write {name}: it is a folder; name a file in it");
        ensure!(
            others.into_iter().all(|other| !is_same_file(other, path)),
            "cannot write {name}: this command uses it for something else; choose another name"
        );
        if !output.is_stream() {
            ensure!(!resolve(path).is_symlink(), "cannot write {name}: its links go in a circle");
            let is_protected = fs::metadata(path).is_ok_and(|old| old.permissions().readonly());
            ensure!(!is_protected, "cannot write {name}: it is read-only");
            output.draft().with_context(|| format!("cannot write {name}"))?;
        }
        Ok(output)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    #[must_use]
    pub fn keeping(self, keep: Keep) -> Self {
        Self { keep: keep.into(), ..self }
    }

    pub fn holds_work(&self) -> bool {
        let has_contents = fs::metadata(&self.path).is_ok_and(|old| old.is_file() && old.len() > 0);
        has_contents && self.keep.get() != Keep::Nothing
    }

    /// Before the file is replaced by one that starts with `signature`.
    pub fn keep_other_work(&self, signature: &[u8]) -> io::Result<()> {
        let is_same_kind = || signature_of(&self.path).is_ok_and(|old| old.starts_with(signature));
        if self.holds_work() && (self.keep.get() == Keep::All || !is_same_kind()) {
            let mut names =
                (1..).map(|number| self.path.with_added_extension(format!("old{number}")));
            let name = names.find(|name| name.symlink_metadata().is_err());
            let name = name.ok_or(io::ErrorKind::AlreadyExists)?;
            fs::copy(&self.path, &name)?;
            File::options().append(true).open(&name)?.sync_all()?;
            note(format_args!("what {} held before is in {}", self.path.display(), name.display()));
        }
        self.keep.set(Keep::Nothing);
        Ok(())
    }

    /// Replaces the file with what `contents` writes.
    pub fn write(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &File| {
            let mut buffered = BufWriter::new(file);
            contents(&mut buffered)?;
            buffered.flush()
        };
        let write = || {
            if self.is_stream() {
                return fill(&File::create(&self.path)?);
            }
            let draft = self.draft()?;
            fill(draft.as_file())?;
            if let Ok(old) = fs::metadata(&self.path) {
                draft.as_file().set_permissions(old.permissions())?;
            }
            draft.as_file().sync_all()?;
            self.keep_other_work(&signature_of(draft.path())?)?;
            draft.persist(resolve(&self.path))?;
            Ok(())
        };
        // As text, so that a broken pipe is not taken for standard output's reader leaving.
        write().map_err(|cause| anyhow!("cannot write {}: {cause}", self.path.display()))
    }

    /// A device or a pipe, which a rename would destroy.
    pub fn is_stream(&self) -> bool {
        self.path.exists() && !self.path.is_file()
    }

    /// Beside the file, since only a rename within one file system is atomic.
    fn draft(&self) -> io::Result<NamedTempFile> {
        let target = resolve(&self.path);
        let folder = target.parent().ok_or(io::ErrorKind::InvalidFilename)?;
        tempfile::Builder::new()
            .prefix("vkseq-")
            .suffix(".partial")
            .make_in(folder, |path| File::create_new(path))
    }
}

fn signature_of(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?.take(SIGNATURE_BYTES).read_to_end(&mut start).map(|_| start)
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    resolve(a) == resolve(b)
}

/// Follows links, also on the way to a file that does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    /// As on Linux.
    const MOST_LINKS: usize = 40;
    let by_folder = || {
        let follow = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        let chain = std::iter::successors(std::path::absolute(path).ok(), follow);
        let end = chain.take(MOST_LINKS).last()?;
        let in_real_folder = || Some(end.parent()?.canonicalize().ok()?.join(end.file_name()?));
        in_real_folder().or(Some(end))
    };
    path.canonicalize().ok().or_else(by_folder).unwrap_or_else(|| path.into())
}
