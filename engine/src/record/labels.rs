use std::sync::Arc;

/// The open labels, outermost first.
pub(crate) type LabelPath = Arc<[Arc<str>]>;

#[derive(Default)]
pub(crate) struct Labels {
    pub current: LabelPath,
}

impl Labels {
    /// Returns what `close` needs.
    pub fn open(&mut self, text: &str) -> LabelPath {
        let inner = self.current.iter().cloned().chain([text.into()]).collect();
        std::mem::replace(&mut self.current, inner)
    }

    pub fn close(&mut self, outer: LabelPath) {
        self.current = outer;
    }
}
