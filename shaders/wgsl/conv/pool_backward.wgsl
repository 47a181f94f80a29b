// The gradient of a pooling. Each element of the input collects from the windows that hold it, in a fixed order.

#import conv/pool_window

override ACCUMULATE: bool;

struct Params {
    d_y_at: u32,
    winners_at: u32,
    d_x_at: u32,
}

@group(0) @binding(0) var<storage, read> d_y: array<f32>;
@group(0) @binding(1) var<storage, read> winners: array<u32>; // Laid out as `d_y`.
@group(0) @binding(2) var<storage, read_write> d_x: array<f32>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    if flat_thread(id) >= params.count { return; }
    start_at(flat_thread(id));
    var total = 0.0;
    var tap = vec2u();
    for (var number = 0u; number < tap_count(); number++) {
        let distance = own_place() - windows.start - tap * windows.dilation;
        let window = distance / windows.stride;
        tap = next_tap(tap);
        if any((bitcast<vec2i>(distance) < vec2i()) | (window * windows.stride != distance) | (window >= params.extents)) { continue; }
        let offset = offset_of_other(window);
        if AVERAGES {
            total += d_y[params.d_y_at + offset] / counted_taps(window);
        } else if given(params.winners_at) && winners[params.winners_at + offset] == number {
            total += d_y[params.d_y_at + offset];
        }
    }
    let at = params.d_x_at + offset_in(0u);
    if ACCUMULATE { d_x[at] += total; } else { d_x[at] = total; }
}
