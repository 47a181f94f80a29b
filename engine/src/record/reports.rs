//! The fault record: how kernels tell the host about bad values and about rescues.
//!
//! Each reporting dispatch has a slot of its own in a mapped buffer, so reports need no barriers.

use std::sync::Arc;

use super::Recorder;
use crate::layout::Layout;
use crate::tensor::Storage;
use crate::vulkan::Buffer;
use crate::{DType, Error, Result, Tensor};

/// Whether the slot is set, a position, and a 64-bit value, as `common/fault.wgsl` writes them.
type Slot = [u32; 4];

pub(super) enum Report {
    Fault { operation: &'static str, argument: &'static str, expected: String },
    Rescue,
}

impl Recorder {
    /// A slot for a kernel that checks the values of `argument`.
    pub(crate) fn fault_slot(
        &mut self,
        argument: &'static str,
        expected: String,
    ) -> Result<Tensor> {
        self.slot(Report::Fault { operation: self.operation_name(), argument, expected })
    }

    /// A slot that a rescue sets when it has had to run.
    pub(crate) fn rescue_slot(&mut self) -> Result<Tensor> {
        self.slot(Report::Rescue)
    }

    fn slot(&mut self, report: Report) -> Result<Tensor> {
        self.reports.push(report);
        let layout = Layout::dense(self.operation_name(), &[Slot::default().len()])?;
        Ok(Tensor::over(&self.device, Storage::Report(self.reports.len() - 1), DType::U32, layout))
    }
}

pub(super) struct FaultRecord {
    pub reports: Vec<Report>,
    pub buffer: Option<Arc<Buffer>>,
    pub stride: usize,
}

#[derive(Default)]
pub(super) struct Findings {
    pub first_fault: Option<Error>,
    pub rescued: bool,
}

impl FaultRecord {
    /// Whether anything is set. A later replay may still be running, so this is only a hint.
    pub fn is_set(&self) -> bool {
        self.buffer.as_ref().is_some_and(|buffer| {
            buffer
                .host()
                .bytes()
                .chunks(self.stride)
                .take(self.reports.len())
                .any(|slot| slot[0] != 0)
        })
    }

    /// Reads and clears the record. No work that uses it may be running.
    pub fn take(&self) -> Findings {
        let mut findings = Findings::default();
        let Some(buffer) = &self.buffer else { return findings };
        for (report, bytes) in
            self.reports.iter().zip(buffer.host().bytes().chunks_mut(self.stride))
        {
            let bytes = &mut bytes[..size_of::<Slot>()];
            let [set, position, low, high]: Slot = bytemuck::pod_read_unaligned(bytes);
            bytes.fill(0);
            match report {
                _ if set == 0 => {}
                Report::Rescue => findings.rescued = true,
                Report::Fault { operation, argument, expected } => {
                    findings.first_fault.get_or_insert_with(|| Error::Fault {
                        operation,
                        argument,
                        position: position as usize,
                        value: (i64::from(high) << 32) | i64::from(low),
                        expected: expected.clone(),
                    });
                }
            }
        }
        findings
    }
}
