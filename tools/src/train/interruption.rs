//! Ctrl-C: the first asks training to save and stop, and a later one ends the process.

use std::process;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

/// The status that shells give a command that Ctrl-C ended.
pub const STATUS: u8 = 130;
/// `timeout` and the like send their signal twice at once.
const ECHO: Duration = Duration::from_secs(1);

pub struct Interruption(Arc<OnceLock<Instant>>);

impl Interruption {
    pub fn catch() -> Result<Self> {
        let first = Arc::new(OnceLock::new());
        let interruption = Self(first.clone());
        ctrlc::set_handler(move || {
            if first.get_or_init(Instant::now).elapsed() > ECHO {
                process::exit(STATUS.into());
            }
        })?;
        Ok(interruption)
    }

    pub fn has_come(&self) -> bool {
        self.0.get().is_some()
    }
}
