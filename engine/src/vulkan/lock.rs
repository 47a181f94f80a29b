/// The application's own lock around something that it shares with vkseq: its queue or its
/// allocator. Both mutexes, the standard library's and `parking_lot`'s, are such locks.
///
/// Do not hold it over a call into vkseq, or while dropping something of vkseq's: either may take it.
pub trait Lock<T>: Send + Sync {
    /// Calls `work` exactly once, while nothing else uses the value.
    fn with(&self, work: &mut dyn FnMut(&mut T));
}

impl<T: Send> Lock<T> for parking_lot::Mutex<T> {
    fn with(&self, work: &mut dyn FnMut(&mut T)) {
        work(&mut self.lock());
    }
}

impl<T: Send> Lock<T> for std::sync::Mutex<T> {
    fn with(&self, work: &mut dyn FnMut(&mut T)) {
        work(&mut self.lock().unwrap_or_else(std::sync::PoisonError::into_inner));
    }
}

/// Runs `work` under the lock and returns its result.
pub(super) fn locked<T, R>(lock: &dyn Lock<T>, work: impl FnOnce(&mut T) -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    lock.with(&mut |value| {
        if let Some(work) = work.take() {
            result = Some(work(value));
        }
    });
    result.expect("`Lock::with` must call its argument")
}
