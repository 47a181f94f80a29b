//! Writes resolved commands into a command buffer.

use std::sync::Arc;

use super::resolve::Command;
use crate::vulkan::{Barrier, Encoder};

/// Encodes the commands with their labels and the barriers between them, and calls `after_each`
/// with the index of each. The barriers at both ends are the caller's.
pub(super) fn encode(
    encoder: &mut Encoder<'_>,
    commands: &[Command],
    mut after_each: impl FnMut(&mut Encoder<'_>, usize),
) {
    let mut open: &[Arc<str>] = &[];
    for (index, Command { dispatch, pipeline, set, after_barrier }) in commands.iter().enumerate() {
        relabel(encoder, open, &dispatch.labels);
        open = &dispatch.labels;
        if *after_barrier && index > 0 {
            encoder.barrier(Barrier::BetweenDispatches);
        }
        encoder.dispatch(pipeline, *set, bytemuck::cast_slice(&dispatch.push), dispatch.groups);
        after_each(encoder, index);
    }
    relabel(encoder, open, &[]);
}

fn relabel(encoder: &mut Encoder<'_>, open: &[Arc<str>], wanted: &[Arc<str>]) {
    let kept =
        open.iter().zip(wanted).take_while(|(open, wanted)| Arc::ptr_eq(open, wanted)).count();
    open[kept..].iter().for_each(|_| encoder.end_label());
    wanted[kept..].iter().for_each(|text| encoder.begin_label(text));
}
