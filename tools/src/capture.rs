//! `--capture`.

use anyhow::Result;
use vkseq::Device;

use crate::console::note;
use crate::output::Output;

/// A RenderDoc capture that is written also when the command fails, which is when it helps most.
pub struct Capture(Option<vkseq::Capture>);

impl Capture {
    /// Does nothing without a file.
    pub fn start(device: &Device, file: Option<&Output>) -> Result<Self> {
        file.iter().try_for_each(|file| file.keep_other_work(b"RDOC"))?;
        Ok(Self(file.map(|file| device.capture(file.path())).transpose()?))
    }

    pub fn finish(&mut self) -> Result<()> {
        Ok(self.0.take().map_or(Ok(()), vkseq::Capture::finish)?)
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        if let Err(error) = self.finish() {
            note(format_args!("while writing the capture: {error}"));
        }
    }
}
