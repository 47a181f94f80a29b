//! The fault record: how kernels tell the host about bad values and about rescues.
//!
//! Each reporting dispatch has a slot of its own in a mapped buffer, so reports need no barriers.
//! A program has its fault slots in device memory instead, and ends by moving a fault to a mapped log.

use std::sync::Arc;

use vkseq_shaders::Launch;
use vkseq_shaders::record::log_fault::{self, ENTRIES, ENTRY_WORDS};

use super::{Grid, Recorder};
use crate::layout::Layout;
use crate::tensor::{Report, Storage};
use crate::vulkan::Buffer;
use crate::{DType, Error, Result, Tensor};

/// Whether the slot is set, a position, and a 64-bit value, as `vkseq/fault.wgsl` writes them.
const SLOT_WORDS: usize = 4;
const LOG_WORDS: usize = ENTRIES * ENTRY_WORDS;

/// What a fault slot watches.
struct Check {
    operation: &'static str,
    argument: &'static str,
    expected: String,
    /// Whether the value is noted as the bits of an f32.
    is_float: bool,
}

/// What a recording's record holds: a slot for each check, one for each rescue, then any log.
pub(super) struct Reports {
    checks: Vec<Check>,
    rescues: usize,
    has_log: bool,
    /// From one slot to the next, in words.
    stride: usize,
}

impl Reports {
    pub fn new(binding_alignment: usize) -> Self {
        Self { checks: Vec::new(), rescues: 0, has_log: false, stride: binding_alignment / 4 }
    }

    /// Where a part starts, in words.
    pub fn start(&self, part: Report) -> usize {
        match part {
            Report::Faults => 0,
            Report::Rescues => self.stride * self.checks.len(),
            Report::Log => self.stride * (self.checks.len() + self.rescues),
        }
    }

    pub fn words(&self) -> usize {
        self.start(Report::Log) + if self.has_log { LOG_WORDS } else { 0 }
    }
}

impl Recorder {
    /// A slot for a kernel that checks the values of `argument`, to bind where the kernel imports
    /// `vkseq/fault`. What it notes there becomes an [`Error::Fault`] that says what was `expected`.
    pub fn fault_slot(
        &mut self,
        argument: &'static str,
        expected: impl Into<String>,
    ) -> Result<Tensor> {
        self.watch(argument, expected.into(), false)
    }

    /// Likewise, for a kernel that notes the bits of an f32.
    pub(crate) fn float_fault_slot(
        &mut self,
        argument: &'static str,
        expected: &str,
    ) -> Result<Tensor> {
        self.watch(argument, expected.into(), true)
    }

    fn watch(
        &mut self,
        argument: &'static str,
        expected: String,
        is_float: bool,
    ) -> Result<Tensor> {
        let (operation, slot) = (self.operation_name(), self.reports.checks.len());
        self.reports.checks.push(Check { operation, argument, expected, is_float });
        self.report(Report::Faults, slot, SLOT_WORDS)
    }

    /// A slot that a rescue sets when it has had to run.
    pub(crate) fn rescue_slot(&mut self) -> Result<Tensor> {
        self.reports.rescues += 1;
        self.report(Report::Rescues, self.reports.rescues - 1, SLOT_WORDS)
    }

    /// Records the last dispatch of a program, which files its fault under its submission.
    pub(super) fn log_faults(&mut self) -> Result<()> {
        let (slot_count, slot_words) = (self.reports.checks.len(), self.reports.stride);
        if slot_count == 0 {
            return Ok(());
        }
        let slots = &Tensor::empty(&self.device, DType::U32, &[slot_count * slot_words + 1])?
            .named("fault slots");
        for access in self.dispatches.iter_mut().flat_map(|dispatch| &mut dispatch.accesses) {
            if let Storage::Report(_, Report::Faults) = access.storage {
                access.storage = slots.storage.clone();
            }
        }
        let launch = |rec: &mut Self, log: Option<&Tensor>| {
            let kernel = log_fault::Kernel { slots, log, slot_count, slot_words };
            rec.all_or_nothing("faults", |rec| rec.launch(kernel, Grid::groups(1)))
        };
        self.device.set_up(|rec| launch(rec, None))?;
        let log = &self.report(Report::Log, 0, LOG_WORDS)?;
        self.reports.has_log = true;
        launch(self, Some(log))
    }

    /// Compiles what [`log_faults`](Self::log_faults) would need.
    pub(super) fn warm_up_log(&self) -> Result<()> {
        if self.reports.checks.is_empty() {
            return Ok(());
        }
        let kernel = log_fault::Kernel { slots: (), log: None, slot_count: 0, slot_words: 0 };
        self.device.gpu().pipeline(Launch::from(kernel).module, &[], 0).map(drop)
    }

    fn report(&self, part: Report, slot: usize, words: usize) -> Result<Tensor> {
        let offset = slot * self.reports.stride;
        let layout = Layout { offset, ..Layout::dense(self.operation_name(), &[words])? };
        Ok(Tensor::over(&self.device, Storage::Report(self.id, part), DType::U32, layout))
    }
}

pub(super) struct FaultRecord {
    pub reports: Reports,
    pub buffer: Option<Arc<Buffer>>,
}

impl FaultRecord {
    /// Whether a rescue has run since the last call. A later replay may be setting the slots again.
    pub fn take_rescue(&self) -> bool {
        self.with_words(Report::Rescues, |words| {
            let slots = words.iter_mut().step_by(self.reports.stride).take(self.reports.rescues);
            slots.filter(|set| **set != 0).map(std::mem::take).reduce(u32::max)
        })
        .is_some()
    }

    /// The first fault in the slots, which are then cleared. No work that uses them may be running.
    pub fn take_fault(&self) -> Option<Error> {
        self.with_words(Report::Faults, |words| {
            let slots = self.reports.checks.iter().zip(words.chunks_mut(self.reports.stride));
            let set = slots.filter(|(_, slot)| slot[0] != 0);
            let faults = set.map(|(check, slot)| {
                slot[0] = 0;
                check.fault(&slot[1..])
            });
            faults.reduce(|first, _| first)
        })
    }

    /// The fault of a program's `number`th submission, which has finished, and its slot.
    pub fn take_logged(&self, number: u32) -> Option<(usize, Error)> {
        self.with_words(Report::Log, |words| {
            let mut entries = words.get_mut(..LOG_WORDS)?.chunks_mut(ENTRY_WORDS);
            let entry = entries.nth(number as usize % ENTRIES)?;
            if entry[..2] != [1, number] {
                return None;
            }
            let slot = entry[2] as usize;
            let fault = self.reports.checks.get(slot)?.fault(&entry[3..]);
            entry[0] = 0;
            Some((slot, fault))
        })
    }

    fn with_words<T>(&self, part: Report, read: impl FnOnce(&mut [u32]) -> Option<T>) -> Option<T> {
        let mut host = self.buffer.as_ref()?.host();
        read(&mut bytemuck::cast_slice_mut(host.bytes())[self.reports.start(part)..])
    }
}

impl Check {
    /// From a position and the two words of a value.
    fn fault(&self, found: &[u32]) -> Error {
        let float = self.is_float.then(|| f32::from_bits(found[1]));
        let integer = (i64::from(found[2]) << 32) | i64::from(found[1]);
        Error::Fault {
            operation: self.operation,
            argument: self.argument,
            position: found[0] as usize,
            value: float.map_or(integer, |float| float as i64),
            float,
            expected: self.expected.clone(),
        }
    }
}
