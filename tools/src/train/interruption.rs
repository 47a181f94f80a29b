//! Ctrl-C, SIGTERM and SIGHUP: the first asks training to save and stop.

use std::process::{self, ExitCode};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::console::note;

/// `timeout` and the like send their signal twice at once.
const ECHO: Duration = Duration::from_secs(1);

/// The status that shells give a command that the first signal ended.
pub struct Interruption(Arc<OnceLock<u8>>);

impl Interruption {
    /// A second signal ends the process, but only after a warning if that would lose work.
    pub fn catch(has_work_to_save: bool) -> Result<Self> {
        let status = Arc::new(OnceLock::new());
        let (interruption, mut must_warn) = (Self(status.clone()), has_work_to_save);
        let mut latest = None::<Instant>;
        on_signal(move |number| {
            let status = *status.get_or_init(|| 128 + number);
            match latest {
                Some(time) if time.elapsed() < ECHO => return,
                Some(_) if !must_warn => process::exit(status.into()),
                Some(_) => {
                    must_warn = false;
                    note("stopping as soon as the model is saved; once more stops without saving");
                }
                None => {}
            }
            latest = Some(Instant::now());
        })?;
        Ok(interruption)
    }

    pub fn has_come(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn status(&self) -> ExitCode {
        self.0.get().map_or(ExitCode::SUCCESS, |&status| status.into())
    }
}

#[cfg(unix)]
fn on_signal(mut handle: impl FnMut(u8) + Send + 'static) -> Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

    // `nohup` ignores SIGHUP so that the run goes on.
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0);
    let hang_up = (ignored >> (SIGHUP - 1) & 1 == 0).then_some(SIGHUP);
    let mut signals =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    std::thread::spawn(move || signals.forever().for_each(|number| handle(number as u8)));
    Ok(())
}

#[cfg(not(unix))]
fn on_signal(mut handle: impl FnMut(u8) + Send + 'static) -> Result<()> {
    const SIGINT: u8 = 2;
    Ok(ctrlc::set_handler(move || handle(SIGINT))?)
}
