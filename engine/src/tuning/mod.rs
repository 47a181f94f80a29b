//! Measures a device and checks its fast paths, for plans that fit it.

#[cfg(test)]
mod calibration;
mod checks;
#[cfg(test)]
mod described_devices;
mod file;
mod probes;

use std::fmt;
use std::time::{Duration, Instant};

use crate::{Capabilities, Costs, Device, FastPath, Program, Recorder, Result};

/// What [`Device::tune`] has found. It prints as a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuning {
    /// The device as its driver describes it.
    pub device: Capabilities,
    /// How many workgroups, each of which keeps a core busy, run at once.
    pub cores: usize,
    /// The unit of `costs`, in nanoseconds.
    pub cycle_nanoseconds: f64,
    /// The built-in value stands for one that could not be measured.
    pub costs: Costs,
    /// The fast paths that are turned off, each with what was wrong.
    pub faults: Vec<(FastPath, String)>,
    /// The costs that could not be measured, by name.
    unmeasured: Vec<&'static str>,
    time: Duration,
}

impl Device {
    /// Measures this device, and checks each of its fast paths against a reference. It takes some
    /// seconds, in which nothing else should use the device, and every wait in it is bounded. Store
    /// [`Tuning::to_bytes`], and give that to [`DeviceOptions::tuning`](crate::DeviceOptions::tuning)
    /// in later runs.
    ///
    /// ```no_run
    /// # use vkseq::*;
    /// let tuning = Device::new(&DeviceOptions::default())?.tune()?;
    /// println!("{tuning}");
    /// let device = Device::new(&DeviceOptions::default().tuning(tuning.to_bytes()))?;
    /// assert_eq!(device.tuning_note(), None);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tune(&self) -> Result<Tuning> {
        let (start, offered) = (Instant::now(), &self.gpu().capabilities);
        let mut trial = Trial { device: self, capabilities: offered.clone() };
        let mut tuning = probes::measure(&mut trial)?;
        tuning.faults = checks::find_faults(&trial)?;
        Ok(Tuning { device: offered.clone(), time: start.elapsed(), ..tuning })
    }
}

/// A device, with the capabilities that are being tried on it.
#[derive(Clone)]
struct Trial<'a> {
    device: &'a Device,
    capabilities: Capabilities,
}

impl Trial<'_> {
    fn program(&self, record: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<Program> {
        let mut rec = Recorder::described(self.device, &self.capabilities);
        record(&mut rec)?;
        rec.finish()
    }
}

/// Gives the time by the wall clock, since not every queue has timestamps.
fn run(program: &Program) -> Result<Duration> {
    const LONGEST_WAIT: Duration = Duration::from_secs(20);
    let start = Instant::now();
    program.submit()?.wait_for(LONGEST_WAIT)?;
    Ok(start.elapsed())
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, cores, cycle_nanoseconds, .. } = self;
        let mut row = |name: &str, text: &dyn fmt::Display| writeln!(f, "{name:<20}{text}");
        let told = |count: Option<usize>| count.map_or("none".into(), |count| count.to_string());
        let ([major, minor, patch], os) = (device.vulkan, std::env::consts::OS);
        row("vkseq", &format_args!("{} on {os}", env!("CARGO_PKG_VERSION")))?;
        row("device", &device.name)?;
        row("driver", &format_args!("{}, Vulkan {major}.{minor}.{patch}", device.driver))?;
        row(
            "workgroups",
            &format_args!("{} threads, {} bytes", device.threads, device.shared_bytes),
        )?;
        row("subgroup size", &told(device.subgroup_size))?;
        row("registers", &device.architecture.registers)?;
        row("cores", &format_args!("{cores} measured, {} told by the driver", told(device.cores)))?;
        row("cycle", &format_args!("{cycle_nanoseconds:.3} ns"))?;
        let (mut costs, mut built_in) = (self.costs, device.architecture.costs);
        for ((name, cycles), (_, usual)) in costs.by_name().into_iter().zip(built_in.by_name()) {
            if self.unmeasured.contains(&name) {
                row(name, &"not measured")?;
            } else {
                let time = *cycles as f64 * cycle_nanoseconds;
                row(name, &format_args!("{time:.1} ns, {cycles} cycles; built in: {usual}"))?;
            }
        }
        for &path in FastPath::ALL {
            match self.faults.iter().find(|(wrong, _)| *wrong == path) {
                Some((_, fault)) => row(path.name(), &format_args!("turned off: {fault}"))?,
                None => row(path.name(), &if device.has(path) { "right" } else { "not in use" })?,
            }
        }
        write!(f, "{:<20}{:.1?}", "time", self.time)
    }
}
