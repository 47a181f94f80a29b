// The maximum or the average of each window. For the backward pass, the number of the maximum's tap.

#import common/elements_in name=x slot=0
#import common/elements_out name=y slot=1
#import conv/pool_window

override X_TYPE: u32;
// U32 for the tap.
override Y_TYPE: u32;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    if flat_thread(id) >= params.count { return; }
    start_at(flat_thread(id));
    var total = bitcast<f32>(select(SIGN | INFINITY, 0u, AVERAGES));
    var winner = ABSENT;
    var tap = vec2u();
    for (var number = 0u; number < tap_count(); number++) {
        let at = first_tap_of(own_place()) + tap * windows.dilation;
        tap = next_tap(tap);
        if any(at >= params.extents) { continue; }
        let value = as_float(X_TYPE, load_x(X_TYPE, offset_of_other(at)));
        if AVERAGES {
            total += value;
        } else if winner == ABSENT || is_nan(value) || sort_key(bitcast<u32>(value)) > sort_key(bitcast<u32>(total)) {
            total = value;
            winner = number;
        }
    }
    if AVERAGES { total /= counted_taps(own_place()); }
    store_y(Y_TYPE, offset_in(0u), vec2u(select(winner, float_bits(Y_TYPE, total), is_float(Y_TYPE)), 0u));
}
