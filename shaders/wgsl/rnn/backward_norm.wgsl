// The stage of the backward recurrence whose sums are the gradient of the norm's input.

#aliased
#import rnn/norm
#import rnn/unit_backward halves=false

struct Params { unnormalised_at: u32 }

@group(0) @binding(0) var<storage, read> unnormalised: array<f32>; // [slot][row][unit]

// The forward sweep's later slot is this one's earlier.
fn before_norm(at: Place, unit: u32) -> f32 { return unnormalised[params.unnormalised_at + at.earlier * INCOMING_WIDTH + unit]; }

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    var at = place(params.span.x, flat_group(id.group, id.groups), 0u);
    if at.row >= params.batch { return; }
    let row = statistics(at, id.thread);
    var sums = vec2f();
    for (var unit = id.thread; unit < params.unit_count; unit += THREADS) {
        sums += message(at, unit) * vec2f(1.0, normalised(at, unit, row));
    }
    let means = row_means(id.thread, sums);
    for (at.unit = id.thread; at.unit < params.unit_count; at.unit += THREADS) {
        let d_value = row.scale * (message(at, at.unit) - means.x - normalised(at, at.unit, row) * means.y);
        finish(at, load_inputs(at), load_carried(at), vec4f(d_value));
    }
}
