//! Tells an optimiser's step which gradients have been written since the last one.
//!
//! A gradient has a mark on the device. Work that writes it ends by setting that, and a step clears it,
//! so programs may be recorded and replayed in any order. Between a write and a step in one recorder
//! the host knows the answer, and no mark is set.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use vkseq_shaders::record::mark;

use super::{Grid, Recorder};
use crate::layout::Layout;
use crate::tensor::{Storage, StorageId};
use crate::vulkan::Buffer;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// Whether it is a parameter's gradient.
    pub(crate) fn has_mark(&self) -> bool {
        matches!(&self.storage, Storage::Buffer(buffer) if buffer.mark.get().is_some())
    }

    /// From now on, work that writes its buffer sets `mark`, which is one u32.
    pub(crate) fn mark_writes_in(&self, mark: &Self) {
        if let (Storage::Buffer(own), Storage::Buffer(marks)) = (&self.storage, &mark.storage) {
            own.mark.get_or_init(|| (marks.clone(), mark.layout.offset));
        }
    }
}

impl Recorder {
    /// Whether a gradient is sure to be new at this point. If not, its mark tells.
    pub(crate) fn has_new(&self, gradient: &Tensor) -> bool {
        let Storage::Buffer(buffer) = &gradient.storage else { return true };
        buffer.is_exposed.load(Ordering::Relaxed) || self.pending_mark(buffer).is_some()
    }

    /// Ends the work by setting the marks of the gradients that it leaves new.
    pub(crate) fn set_marks(&mut self) -> Result<()> {
        let accesses = self.dispatches.iter().flat_map(|dispatch| &dispatch.accesses);
        let mut gradients = Vec::from_iter(accesses.filter_map(|access| match &access.storage {
            Storage::Buffer(own) if access.writes && own.mark.get().is_some() => Some(own),
            _ => None,
        }));
        gradients.sort_by_key(|buffer| Arc::as_ptr(buffer));
        gradients.dedup_by_key(|buffer| buffer.raw);
        let marks = Vec::from_iter(gradients.into_iter().filter_map(|own| self.pending_mark(own)));
        marks.into_iter().try_for_each(|(buffer, offset)| {
            let layout = Layout { offset, ..Layout::dense("mark", &[1])? };
            let mark = &Tensor::over(&self.device, Storage::Buffer(buffer), DType::U32, layout);
            self.all_or_nothing("mark", |rec| rec.launch(mark::Kernel { mark }, Grid::groups(1)))
        })
    }

    /// A gradient's mark, if the gradient has been written here since that last was.
    fn pending_mark(&self, gradient: &Buffer) -> Option<(Arc<Buffer>, usize)> {
        let (marks, offset) = gradient.mark.get()?;
        let accesses = self.dispatches.iter().rev().flat_map(|dispatch| &dispatch.accesses);
        let latest = accesses.filter(|access| access.writes).find_map(|access| {
            let is_in = |buffer: &Buffer| access.storage.id() == StorageId::Buffer(buffer.raw);
            let is_mark = is_in(marks) && access.bytes.contains(&(offset * size_of::<u32>()));
            (is_in(gradient) || is_mark).then_some(is_mark)
        });
        (latest == Some(false)).then(|| (marks.clone(), *offset))
    }
}
