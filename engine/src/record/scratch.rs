//! Places scratch tensors in one buffer. Two share memory only if a barrier already lies between
//! their lives, so reuse never adds one.

use std::ops::Range;

use super::schedule::Phase;
use super::{Recorder, listed};
use crate::tensor::Storage;
use crate::vulkan::FAST_ALIGNMENT;

pub(super) struct Placement {
    /// By scratch index.
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

pub(super) fn place(recorder: &Recorder, phases: &[Phase]) -> Placement {
    let mut lives: Vec<Option<(usize, usize)>> = vec![None; recorder.scratch.len()];
    for (phase, members) in phases.iter().enumerate() {
        for access in members.iter().flat_map(|&index| &recorder.dispatches[index].accesses) {
            if let Storage::Scratch(_, tensor) = access.storage {
                lives[tensor as usize].get_or_insert((phase, phase)).1 = phase;
            }
        }
    }
    let mut births = listed(
        lives.len(),
        lives.iter().enumerate().filter_map(|(tensor, life)| Some((tensor, (*life)?))),
    );
    births.sort_unstable_by_key(|&(tensor, (first, _))| {
        (first, std::cmp::Reverse(recorder.scratch[tensor]), tensor)
    });

    let mut placement = Placement { offsets: vec![0; lives.len()], bytes: 0 };
    // The bytes and the last phase of each live tensor, in the order of their offsets.
    let mut live: Vec<(Range<usize>, usize)> = Vec::with_capacity(16);
    let (mut latest, mut offset) = ((0, 0), 0);
    for (tensor, (first, last)) in births {
        let size =
            recorder.scratch[tensor].next_multiple_of(recorder.capabilities.binding_alignment);
        let alignment = if size < FAST_ALIGNMENT { 1 } else { FAST_ALIGNMENT };
        if first != latest.0 {
            live.retain(|&(_, until)| until >= first);
        }
        // No gap before the last one's place would hold another like it.
        if std::mem::replace(&mut latest, (first, size)) != (first, size) {
            offset = 0;
        }
        let mut next = live.partition_point(|(bytes, _)| bytes.start < offset);
        while let Some((bytes, _)) = live.get(next).filter(|(bytes, _)| bytes.start < offset + size)
        {
            (offset, next) = (bytes.end.next_multiple_of(alignment), next + 1);
        }
        live.insert(next, (offset..offset + size, last));
        placement.offsets[tensor] = offset;
        placement.bytes = placement.bytes.max(offset + size);
    }
    placement
}

impl Recorder {
    /// The scratch memory that the operations so far need. An application that supplies its own
    /// gives a dense tensor of this many bytes, which has room for any alignment.
    pub fn scratch_bytes(&self) -> usize {
        with_room_to_align(place(self, &super::schedule::phases(&self.dispatches)).bytes)
    }
}

pub(super) fn with_room_to_align(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + FAST_ALIGNMENT }
}
