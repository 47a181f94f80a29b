//! The labels of a recording, as a tree.

use std::borrow::Cow;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use crate::vulkan::c_string;

/// A label with all those around it. The default is none.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Label(usize);

pub(crate) struct Labels {
    pub current: Label,
    /// From label 1 on: the one around it, and its place in `texts`.
    all: Vec<(Label, Range<usize>)>,
    /// Each ends in a zero, for Vulkan.
    texts: String,
}

impl Labels {
    pub fn new() -> Self {
        Self {
            current: Label::default(),
            all: Vec::with_capacity(32),
            texts: String::with_capacity(512),
        }
    }

    /// Returns what `close` needs.
    pub fn open(&mut self, text: &str) -> Label {
        let start = self.texts.len();
        self.texts.extend([text, "\0"]);
        self.all.push((self.current, start..self.texts.len() - 1));
        std::mem::replace(&mut self.current, Label(self.all.len()))
    }

    pub fn close(&mut self, outer: Label) {
        self.current = outer;
    }

    /// Takes over another recording's. The result says what each of those has become.
    pub fn adopt(&mut self, other: &Self) -> impl Fn(Label) -> Label + use<> {
        let (count, start) = (self.all.len(), self.texts.len());
        let moved = move |Label(number)| Label(if number == 0 { 0 } else { count + number });
        self.all.extend(
            other.all.iter().map(|(outer, at)| (moved(*outer), start + at.start..start + at.end)),
        );
        self.texts += &other.texts;
        moved
    }

    /// The label around one. It was opened earlier, and so is less.
    pub fn outer(&self, Label(number): Label) -> Label {
        self.all[number - 1].0
    }

    /// With a space for any zero in it.
    pub fn c_text(&self, Label(number): Label) -> Cow<'_, CStr> {
        let Range { start, end } = self.all[number - 1].1;
        let whole = CStr::from_bytes_with_nul(&self.texts.as_bytes()[start..=end]);
        whole.map_or_else(|_| c_string(&self.texts[start..end]).into(), Cow::Borrowed)
    }

    /// Outermost first.
    pub fn path(&self, label: Label) -> Arc<[Arc<str>]> {
        let inward =
            std::iter::successors(Some(label), |&label| (label.0 > 0).then(|| self.outer(label)));
        let texts = inward.filter_map(|Label(number)| self.all.get(number.checked_sub(1)?));
        Vec::from_iter(texts)
            .into_iter()
            .rev()
            .map(|(_, at)| self.texts[at.clone()].into())
            .collect()
    }
}
