//! Checks a row's work and times it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use vkseq::{DType, Device, FastPath, Program, ProgramOptions, Recorder, Tensor, ops};

use crate::Arguments;
use crate::clocks::Clocks;
use crate::data::{Expected, read};

const WARM_UP: Duration = Duration::from_millis(20);
const MEASURING: Duration = Duration::from_millis(100);
const FEWEST_SAMPLES: usize = 7;

type Record = dyn Fn(&mut Recorder) -> vkseq::Result<()> + Send + Sync;
type Exchange = dyn Fn(&Program) -> Result<()> + Send + Sync;

pub struct Work {
    pub device: Device,
    pub record: Box<Record>,
    /// After the first run.
    pub expected: Vec<Expected>,
    /// Runs the program for the first time, where that takes more than a submission.
    pub first_run: Option<Box<Exchange>>,
    /// For a row that is timed by the wall clock: one run, from the host and back.
    pub round_trip: Option<Box<Exchange>>,
}

impl Work {
    pub fn new(
        device: &Device,
        expected: impl Into<Vec<Expected>>,
        record: impl Fn(&mut Recorder) -> vkseq::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            device: device.clone(),
            record: Box::new(record),
            expected: expected.into(),
            first_run: None,
            round_trip: None,
        }
    }

    pub fn compile(&self) -> Result<Program> {
        let mut rec = self.device.record();
        (self.record)(&mut rec)?;
        Ok(rec.finish_with(&ProgramOptions::default().timed(self.round_trip.is_none()))?)
    }
}

/// Work that has given the right results.
pub struct Checked {
    device: Device,
    expected: Vec<Expected>,
    /// Absent where the library records for itself.
    program: Option<Program>,
    sample: Box<dyn Fn() -> Result<Duration> + Send + Sync>,
    error: f64,
}

fn by_the_wall_clock(call: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    call().map(|()| start.elapsed())
}

fn largest_error(expected: &[Expected]) -> Result<f64> {
    expected.iter().try_fold(0.0, |largest, expected| Ok(expected.check()?.max(largest)))
}

impl Checked {
    pub fn new(work: Work) -> Result<Self> {
        let program = work.compile()?;
        match &work.first_run {
            Some(run) => run(&program)?,
            None => program.submit()?.wait()?,
        }
        let (Work { device, expected, round_trip, .. }, timed) = (work, program.clone());
        let sample = move || match &round_trip {
            Some(round_trip) => by_the_wall_clock(|| round_trip(&timed)),
            None => Ok(timed.submit()?.wait().and_then(|()| timed.gpu_time())?),
        };
        let error = largest_error(&expected)?;
        Ok(Self { device, expected, program: Some(program), sample: Box::new(sample), error })
    }

    /// For a call of the library that has been made once, and is timed by the wall clock.
    pub fn of_call(
        device: &Device,
        expected: Vec<Expected>,
        call: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (error, sample) =
            (largest_error(&expected)?, Box::new(move || by_the_wall_clock(&call)));
        Ok(Self { device: device.clone(), expected, program: None, sample, error })
    }

    /// Prints the row's line, and gives its microseconds.
    pub fn report(&self, name: &str, arguments: &Arguments, clocks: &mut Clocks) -> Result<f64> {
        if arguments.replays > 0 {
            self.replay(arguments.replays)?;
        }
        let is_resident = || self.device.capabilities().has(FastPath::Resident);
        let was_resident = is_resident();
        let median = match arguments.pace {
            Some(milliseconds) => self.paced_median(Duration::from_millis(milliseconds))?,
            None => clocks.raise().map_err(Into::into).and_then(|()| self.median())?,
        };
        let microseconds = (median.as_secs_f64() * 1e7).round() / 10.0;
        // A device gives up the resident path after a rescue.
        let rescues = self.program.as_ref().map_or(0, Program::rescues);
        let rescued = if rescues > 0 || was_resident != is_resident() { "  rescued" } else { "" };
        println!("{name:<40}{microseconds:>10.1} us   error {:.0e}{rescued}", self.error);
        if arguments.profile {
            self.print_profile()?;
        }
        Ok(microseconds)
    }

    fn median(&self) -> Result<Duration> {
        let mut samples = Vec::new();
        for period in [WARM_UP, MEASURING] {
            samples.clear();
            let start = Instant::now();
            while start.elapsed() < period || samples.len() < FEWEST_SAMPLES {
                samples.push((self.sample)()?);
            }
        }
        samples.sort();
        Ok(samples[samples.len() / 2])
    }

    /// Of the later runs, by when the GPU has lowered its clocks.
    fn paced_median(&self, pause: Duration) -> Result<Duration> {
        const RUNS: usize = 400;
        let paced = (0..RUNS).map(|_| {
            thread::sleep(pause);
            (self.sample)()
        });
        let mut samples = paced.collect::<Result<Vec<_>>>()?.split_off(RUNS / 2);
        samples.sort();
        Ok(samples[samples.len() / 2])
    }

    /// Every replay's results are copied aside on the device, and read a few at a time.
    fn replay(&self, count: usize) -> Result<()> {
        const KEPT_BYTES: usize = 64 << 20;
        let (device, program) =
            (&self.device, self.program.as_ref().context("has no program to replay")?);
        let results: Vec<_> = self
            .expected
            .iter()
            .map(|expected| expected.tensor.reshape(&[expected.tensor.len()]))
            .collect::<Result<_, _>>()?;
        let first = results.iter().map(read).collect::<Result<Vec<_>, _>>()?.concat();
        let kept = Tensor::empty(
            device,
            DType::F32,
            &[(KEPT_BYTES / 4 / first.len()).clamp(1, count), first.len()],
        )?;
        for done in (0..count).step_by(kept.shape()[0]) {
            for row in 0..kept.shape()[0] {
                program.submit()?;
                device.run(|rec| {
                    ops::concat(rec, &Vec::from_iter(&results), &kept.select(0, row)?, 0)
                })?;
            }
            let same = read(&kept)?
                .iter()
                .zip(first.iter().cycle())
                .all(|(a, b)| a.to_bits() == b.to_bits());
            ensure!(same, "the bits changed after {done} replays");
        }
        Ok(())
    }

    fn print_profile(&self) -> Result<()> {
        self.device.take_profile();
        (self.sample)()?;
        let mut kernels: Vec<(String, usize, Duration)> = Vec::new();
        for span in self.device.take_profile() {
            let name = format!("{}: {}", span.labels.join(" / "), span.kernel);
            match kernels.iter_mut().find(|kernel| kernel.0 == name) {
                Some((_, count, time)) => (*count, *time) = (*count + 1, *time + span.duration),
                None => kernels.push((name, 1, span.duration)),
            }
        }
        for (name, count, time) in kernels {
            println!("{:>12.1} us {count:>4} x {name}", time.as_secs_f64() * 1e6);
        }
        Ok(())
    }
}
