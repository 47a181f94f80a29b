//! Times the kernels of `tuning/probe.wgsl`. A cost is the difference between more turns and fewer,
//! which leaves out the submission and the wait.

use std::time::{Duration, Instant};

use vkseq_shaders::tuning::probe::{self, ARITHMETIC, BARRIER, LOAD, READING, TRIP};

use super::{Trial, Tuning, run};
use crate::architecture::Scheduling;
use crate::ops::{self, Matmul};
use crate::record::Grid;
use crate::{DType, Program, Recorder, Result, Tensor};

/// Long beside the jitter of a submission.
const LONG_ENOUGH: Duration = Duration::from_millis(2);
const MOST_CORES: usize = 1024;
const MOST_TURNS: usize = 1 << 18;

#[derive(Clone, Copy)]
struct Probe {
    kind: usize,
    threads: usize,
    groups: usize,
}

struct Probes<'a> {
    trial: Trial<'a>,
    zeros: Tensor,
    counts: Tensor,
    /// Work for all cores.
    load: Option<Program>,
}

/// Leaves the trial with the cores and the costs that it has found.
pub(super) fn measure(trial: &mut Trial<'_>) -> Result<Tuning> {
    let device = trial.capabilities.clone();
    let mut probes = Probes {
        zeros: Tensor::zeros(trial.device, DType::U32, &[4 * probe::VECTORS])?,
        counts: Tensor::zeros(trial.device, DType::U32, &[2])?,
        trial: trial.clone(),
        load: None,
    };
    let threads = 1 << device.threads.min(1024).ilog2();
    let busy = Probe { kind: ARITHMETIC, threads, groups: 1 };
    let measured_cores = probes.cores(busy)?;
    let cores = *trial.capabilities.cores.get_or_insert(measured_cores);
    probes.trial = trial.clone();

    let multiply_adds = (threads * probe::MULTIPLY_ADDS) as f64;
    let all_busy = probes.turn_of(Probe { groups: measured_cores, ..busy })?;
    let cycle = all_busy * 128.0 / multiply_adds * cores as f64 / measured_cores as f64;
    let alone = Probe { kind: LOAD, threads: 1, groups: 1 };
    let kibibytes = (16 * probe::VECTORS_READ * threads) as f64 / 1024.0;
    // In the order of `Costs::by_name`.
    let seconds = [
        Some(probes.dispatch(Probe { threads: 128, ..busy })?),
        probes.trip(Probe { kind: TRIP, groups: 2, ..alone })?,
        Some(probes.turn_of(alone)?),
        Some(probes.turn_of(Probe { kind: BARRIER, threads: 128, groups: 1 })?),
        Some(probes.turn_of(Probe { kind: READING, threads, groups: cores })? / kibibytes),
        probes.matrix_product(cores)?,
    ];

    let (costs, mut unmeasured) = (&mut trial.capabilities.architecture.costs, Vec::new());
    for ((name, cost), seconds) in costs.by_name().into_iter().zip(seconds) {
        match seconds {
            Some(seconds) => {
                *cost = ((seconds / cycle).round() as usize).clamp(1, super::file::MOST)
            }
            None => unmeasured.push(name),
        }
    }
    Ok(Tuning {
        device,
        cores: measured_cores,
        cycle_nanoseconds: 1e9 * cycle,
        costs: *costs,
        faults: Vec::new(),
        unmeasured,
        time: Duration::ZERO,
    })
}

impl Probes<'_> {
    fn launch(&self, rec: &mut Recorder, probe: Probe, turns: usize) -> Result<()> {
        let (Probe { kind, threads, groups }, Self { zeros, counts, .. }) = (probe, self);
        rec.launch(probe::Kernel { zeros, counts, turns, kind, threads }, Grid::new(groups, 1, 1))
    }

    fn most_turns(&self) -> usize {
        self.trial.capabilities.loop_turns.map_or(MOST_TURNS, |turns| turns / 64)
    }

    /// An idle GPU lowers its clocks, and light work does not raise them.
    fn raise_clocks(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(load) = self.load.as_ref().filter(|_| start.elapsed() < time) {
            run(load)?;
        }
        Ok(())
    }

    /// The best of several runs, in seconds.
    fn time(&self, record: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<f64> {
        let program = self.trial.program(record)?;
        self.raise_clocks(Duration::from_millis(20))?;
        let best =
            (0..7).try_fold(Duration::MAX, |best, _| run(&program).map(|time| time.min(best)));
        Ok(best?.as_secs_f64())
    }

    /// So many that they take long enough to time, and their time.
    fn enough_turns(
        &self,
        most: usize,
        record: impl Fn(&mut Recorder, usize) -> Result<()>,
    ) -> Result<(usize, f64)> {
        let mut turns = 1;
        loop {
            let time = self.time(|rec| record(rec, turns))?;
            if time >= LONG_ENOUGH.as_secs_f64() || 4 * turns > most {
                return Ok((turns, time));
            }
            turns *= 4;
        }
    }

    fn seconds_a_turn(
        &self,
        most: usize,
        record: impl Fn(&mut Recorder, usize) -> Result<()>,
    ) -> Result<f64> {
        let (turns, fewer) = self.enough_turns(most / 3, &record)?;
        let more = self.time(|rec| record(rec, 3 * turns))?;
        // On a device that others disturb, the difference could be nothing.
        Ok((more - fewer).max(more / 10.0) / (2 * turns) as f64)
    }

    fn turn_of(&self, probe: Probe) -> Result<f64> {
        self.seconds_a_turn(self.most_turns(), |rec, turns| self.launch(rec, probe, turns))
    }

    /// Groups that each keep a core busy take no longer than one, until a core gets two.
    fn cores(&mut self, one: Probe) -> Result<usize> {
        let (turns, _) =
            self.enough_turns(self.most_turns(), |rec, turns| self.launch(rec, one, turns))?;
        let everywhere = Probe { groups: 256, ..one };
        self.load =
            Some(self.trial.program(|rec| self.launch(rec, everywhere, turns.div_ceil(32)))?);
        self.raise_clocks(Duration::from_millis(400))?;

        let time = |groups| self.time(|rec| self.launch(rec, Probe { groups, ..one }, turns));
        let (limit, mut fitting, mut too_many) = (1.4 * time(1)?, 1, 2);
        while too_many <= MOST_CORES && time(too_many)? < limit {
            (fitting, too_many) = (too_many, 2 * too_many);
        }
        while fitting + 1 < too_many {
            let middle = fitting.midpoint(too_many);
            *(if time(middle)? < limit { &mut fitting } else { &mut too_many }) = middle;
        }
        Ok(fitting)
    }

    /// Each may write what the one before it did, so there is a barrier between them.
    fn dispatch(&self, small: Probe) -> Result<f64> {
        self.seconds_a_turn(4096, |rec, count| {
            (0..count).try_for_each(|_| self.launch(rec, small, 0))
        })
    }

    /// None if the two groups do not run together.
    fn trip(&self, pair: Probe) -> Result<Option<f64>> {
        if self.trial.capabilities.architecture.scheduling == Scheduling::InTurn {
            return Ok(None);
        }
        let messages = self.counts.slice(0, ..1)?;
        let there_and_back = self.seconds_a_turn(1 << 14, |rec, turns| {
            ops::fill(rec, &messages, 0u32)?;
            self.launch(rec, pair, turns)
        })?;
        Ok((self.counts.to_vec::<u32>()?[1] == 0).then_some(there_and_back / 2.0))
    }

    /// Within a product that is large enough to fill the device.
    fn matrix_product(&self, cores: usize) -> Result<Option<f64>> {
        let Some(side) = self.trial.capabilities.cooperative_matrix else { return Ok(None) };
        let size = (16 * side * cores.isqrt()).next_power_of_two().min(4096);
        let [a, y] = [(); 2].map(|()| Tensor::zeros(self.trial.device, DType::F16, &[size, size]));
        let (a, y) = (a?, y?);
        let product = self.seconds_a_turn(256, |rec, count| {
            (0..count).try_for_each(|_| ops::matmul(rec, &a, &a, &y, &Matmul::default()))
        })?;
        Ok(Some(product * (65_536 * cores) as f64 / (size as f64).powi(3)))
    }
}
