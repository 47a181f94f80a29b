// The stage of the forward recurrence whose sums are the normalised row.

#aliased
#import rnn/unit_forward halves=false
#import rnn/norm

fn before_norm(at: Place, unit: u32) -> f32 { return message(at, unit); }

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    var at = place(params.span.x, flat_group(id.group, id.groups), 0u);
    if at.row >= params.batch { return; }
    let row = statistics(at, id.thread);
    for (at.unit = id.thread; at.unit < params.unit_count; at.unit += THREADS) {
        finish(at, load_inputs(at), load_carried(at), vec4f(normalised(at, at.unit, row)));
    }
}
