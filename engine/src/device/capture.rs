use std::fs;
use std::path::{Path, PathBuf};

use super::Device;
use crate::vulkan::RenderDoc;
use crate::{Error, Result};

/// A RenderDoc capture in progress, from [`Device::capture`]. Dropping it discards it.
#[must_use = "finish it to write the file"]
pub struct Capture {
    renderdoc: RenderDoc,
    device: Device,
    path: PathBuf,
}

impl Capture {
    pub(super) fn start(device: &Device, path: &Path) -> Result<Self> {
        let renderdoc = RenderDoc::attach(device.gpu())?;
        if renderdoc.is_capturing() {
            return Err(Error::InUse("RenderDoc is taking a capture already".into()));
        }
        if path.exists() && !path.is_file() {
            let problem = format!("is {}, which is not a regular file", path.display());
            return Err(Error::argument("capture", "path", problem));
        }
        // RenderDoc would report a folder that it cannot write to only in its log, after the work.
        let draft = path.with_added_extension("partial");
        fs::File::create(&draft)
            .and_then(|_| fs::remove_file(&draft))
            .map_err(|cause| Error::File { path: path.into(), cause })?;
        renderdoc.start(&draft)?;
        Ok(Self { renderdoc, device: device.clone(), path: path.into() })
    }

    /// Waits for all that vkseq has submitted, and writes the file, even if the wait fails.
    pub fn finish(self) -> Result<()> {
        let idle = self.device.wait_idle();
        let written = self.renderdoc.end().ok_or_else(|| {
            Error::Unsupported("RenderDoc could not capture this device; see its log".into())
        })?;
        // RenderDoc adds a suffix of its own to the name that it is given.
        fs::rename(written, &self.path)
            .map_err(|cause| Error::File { path: self.path.clone(), cause })?;
        idle
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        self.renderdoc.discard();
    }
}

impl std::fmt::Debug for Capture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Capture({})", self.path.display())
    }
}
