use std::time::Duration;

use crate::{Program, Result, TimelinePoint};

/// One submission of a [`Program`].
///
/// Dropping it does not wait, and loses no [`Error::Fault`](crate::Error::Fault): one that no ticket
/// has returned comes from the next [read](crate::Tensor::to_vec),
/// [`wait_idle`](crate::Device::wait_idle) or [`close`](crate::Device::close).
#[derive(Debug)]
pub struct Ticket {
    program: Program,
    point: TimelinePoint,
}

impl Ticket {
    /// The ledger has counted it.
    pub(super) fn new(program: &Program, point: TimelinePoint) -> Self {
        Self { program: program.clone(), point }
    }

    /// Waits until the submission has finished. A bad value that a kernel found in it, or else in
    /// an earlier submission of the program, is returned once, as [`Error::Fault`](crate::Error::Fault).
    pub fn wait(&self) -> Result<()> {
        self.wait_for(Duration::MAX)
    }

    /// Like [`wait`](Self::wait), but gives up with [`Error::Timeout`](crate::Error::Timeout). Zero polls.
    pub fn wait_for(&self, timeout: Duration) -> Result<()> {
        let (device, value) = (&self.program.0.device, self.point.value);
        device.timeline()?.wait(value, timeout)?;
        device.collect()?;
        device.0.log.check()?;
        let account = self.program.0.account.as_ref();
        account.map_or(Ok(()), |account| device.0.ledger.take_for_ticket(account, value))
    }

    /// vkseq's timeline semaphore and this submission's value, for the application to wait on.
    pub fn point(&self) -> TimelinePoint {
        self.point
    }

    fn count(&self, change: isize) {
        if self.program.0.account.is_some() {
            self.program.0.device.0.ledger.count_tickets(self.point.value, change);
        }
    }
}

impl Clone for Ticket {
    fn clone(&self) -> Self {
        self.count(1);
        Self::new(&self.program, self.point)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.count(-1);
    }
}
