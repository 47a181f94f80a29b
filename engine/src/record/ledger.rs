//! Follows each submission that can report something, until its fault has been returned once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::reports::FaultRecord;
use crate::{Error, Result};

/// What the submissions of one program share.
pub(super) struct Account {
    id: u64,
    record: FaultRecord,
    pub rescues: AtomicU64,
}

pub(crate) struct Ledger {
    /// Whether a resident recurrence has needed its rescue.
    pub rescued: AtomicBool,
    accounts: AtomicU64,
    /// In the order of the timeline.
    entries: Mutex<VecDeque<Entry>>,
}

struct Entry {
    /// On the timeline.
    value: u64,
    account: u64,
    tickets: usize,
    submitter: ThreadId,
    state: State,
}

enum State {
    /// With its number among its program's submissions.
    Running(Arc<Account>, u32),
    /// With the slot that found it.
    Faulted(usize, Error),
}

impl Entry {
    /// Equal for faults that one check of one program found.
    fn source(&self) -> Option<(u64, usize)> {
        match self.state {
            State::Running(..) => None,
            State::Faulted(slot, _) => Some((self.account, slot)),
        }
    }

    /// A thread that holds a ticket is about to wait, and must not lose its fault to another's read.
    fn is_free_to_take(&self) -> bool {
        self.source().is_some() && (self.tickets == 0 || self.submitter == thread::current().id())
    }
}

impl Ledger {
    /// With room for the usual submissions in flight, so that they allocate nothing.
    pub fn new() -> Self {
        let entries = Mutex::new(VecDeque::with_capacity(64));
        Self { rescued: AtomicBool::new(false), accounts: AtomicU64::new(0), entries }
    }

    /// None for a program that cannot report anything, which so pays nothing.
    pub(super) fn open(&self, record: FaultRecord) -> Option<Arc<Account>> {
        (record.reports.words() > 0).then(|| {
            let id = self.accounts.fetch_add(1, Ordering::Relaxed);
            Arc::new(Account { id, record, rescues: AtomicU64::new(0) })
        })
    }

    /// Enters a submission, which has one ticket.
    pub(super) fn enter(&self, account: &Arc<Account>, number: u32, value: u64) {
        let (state, submitter) = (State::Running(account.clone(), number), thread::current().id());
        let mut entries = self.entries.lock();
        let place = entries.partition_point(|entry| entry.value < value);
        entries.insert(place, Entry { value, account: account.id, tickets: 1, submitter, state });
    }

    /// Counts a submission's tickets as they are cloned and dropped.
    pub(super) fn count_tickets(&self, value: u64, change: isize) {
        let mut entries = self.entries.lock();
        if let Ok(place) = entries.binary_search_by_key(&value, |entry| entry.value) {
            entries[place].tickets = entries[place].tickets.saturating_add_signed(change);
            if is_repeat(&entries, place) {
                entries.remove(place);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.lock().is_empty()
    }

    /// Reads the reports of the submissions up to `reached`, which have finished.
    pub fn settle(&self, reached: u64) {
        let (mut entries, mut place) = (self.entries.lock(), 0);
        while let Some(entry) = entries.get_mut(place).filter(|entry| entry.value <= reached) {
            let State::Running(account, number) = &entry.state else {
                place += 1;
                continue;
            };
            if account.record.take_rescue() {
                account.rescues.fetch_add(1, Ordering::Relaxed);
                self.rescued.store(true, Ordering::Relaxed);
            }
            if let Some((slot, fault)) = account.record.take_logged(*number) {
                entry.state = State::Faulted(slot, fault);
            }
            if entry.source().is_none() || is_repeat(&entries, place) {
                entries.remove(place);
            }
        }
    }

    /// The fault of a settled submission, or else of an earlier one of the same program.
    pub(super) fn take_for_ticket(&self, account: &Account, value: u64) -> Result<()> {
        self.take(value, |entries| {
            let faulted = || entries.iter().take_while(|entry| entry.value <= value);
            let own = faulted().position(|entry| entry.value == value);
            own.or_else(|| {
                faulted().position(|at| at.account == account.id && at.is_free_to_take())
            })
        })
    }

    /// The earliest fault of any program.
    pub fn take_any(&self) -> Result<()> {
        self.take(u64::MAX, |entries| entries.iter().position(Entry::is_free_to_take))
    }

    /// The fault that is returned stands for its repeats up to `until` that no ticket waits for.
    fn take(&self, until: u64, find: impl FnOnce(&VecDeque<Entry>) -> Option<usize>) -> Result<()> {
        let mut entries = self.entries.lock();
        let Some(taken) = find(&entries).and_then(|place| entries.remove(place)) else {
            return Ok(());
        };
        entries.retain(|other| {
            other.tickets > 0 || other.value > until || other.source() != taken.source()
        });
        match taken.state {
            State::Faulted(_, fault) => Err(fault),
            State::Running(..) => Ok(()),
        }
    }
}

/// A loop that drops its tickets may repeat one fault for ever. It is kept once.
fn is_repeat(entries: &VecDeque<Entry>, place: usize) -> bool {
    let unclaimed = |entry: &Entry| entry.source().filter(|_| entry.tickets == 0);
    unclaimed(&entries[place])
        .is_some_and(|source| entries.range(..place).any(|other| unclaimed(other) == Some(source)))
}
