//! Writes resolved commands into a command buffer.

use super::dispatch::Dispatch;
use super::labels::{Label, Labels};
use super::resolve::Command;
use crate::vulkan::{Barrier, Encoder};

/// Encodes the commands with their labels and the barriers between them, and calls `after_each`
/// with the index of each. The barriers at both ends are the caller's.
pub(super) fn encode(
    encoder: &mut Encoder<'_>,
    dispatches: &[Dispatch],
    commands: &[Command],
    labels: &Labels,
    mut after_each: impl FnMut(&mut Encoder<'_>, usize),
) {
    let mut open = Label::default();
    for (index, Command { dispatch, pipeline, set, after_barrier }) in commands.iter().enumerate() {
        let dispatch = &dispatches[*dispatch];
        relabel(encoder, labels, open, dispatch.label);
        open = dispatch.label;
        if *after_barrier && index > 0 {
            encoder.barrier(Barrier::BetweenDispatches);
        }
        encoder.dispatch(pipeline, *set, bytemuck::cast_slice(&dispatch.push), dispatch.groups);
        after_each(encoder, index);
    }
    relabel(encoder, labels, open, Label::default());
}

fn relabel(encoder: &mut Encoder<'_>, labels: &Labels, open: Label, wanted: Label) {
    if open > wanted {
        encoder.end_label();
        relabel(encoder, labels, labels.outer(open), wanted);
    } else if open < wanted {
        relabel(encoder, labels, open, labels.outer(wanted));
        encoder.begin_label(&labels.c_text(wanted));
    }
}
