// The part of softmax that cross-entropy shares. It takes reductions 0 and 1, and reads by `load_x`.

#import common/float
#import reduce/row

const REDUCTIONS = 2u;
const LOWEST = -0x1.fffffep127f;

// The row less its largest element.
var<private> shifted: array<vec4f, QUADS>;

// Fills `shifted`, and returns the sum of its exponentials. Beside that is its own sum, if that is asked for.
fn shift_and_sum(sums_plainly: bool) -> vec2f {
    var highs = vec4f(LOWEST);
    for (var i = 0u; i < QUADS; i++) { shifted[i] = load_x(row_start(), columns(i)); }
    for (var i = 0u; i < QUADS; i++) { highs = select(highs, max(highs, shifted[i]), columns(i).present); }
    let high = max(max(highs.x, highs.y), max(highs.z, highs.w));
    let nothing = bitcast<vec2u>(vec2f(LOWEST));
    let largest = bitcast<f32>(row_reduce(0u, MAXIMUM, nothing, bitcast<vec2u>(vec2f(high))).x);

    var sums = vec4f();
    var plain = vec4f();
    for (var i = 0u; i < QUADS; i++) {
        shifted[i] -= largest;
        sums += select(vec4f(), exp_or_nan(shifted[i]), columns(i).present);
        if sums_plainly { plain += select(vec4f(), shifted[i], columns(i).present); }
    }
    return row_sums(1u, vec2f(sum_of(sums), sum_of(plain)));
}

// NaN for a row that holds one or is all masked. A driver's `log` may give anything for NaN and zero.
fn log_of_sum(sum: f32) -> f32 {
    return bitcast<f32>(select(bitcast<u32>(log(sum)), NAN, is_nan(sum) || sum == 0.0));
}
