// What a pass through time takes and gives. Backward, x and y are the gradients of y and of v, and the states are gradients too.

#arguments
#import common/elements_out name=y slot=10
#import common/operands_in name=x upper=X slot=9

override BACKWARD: bool;
override Y_TYPE: u32;
// Whether the rows of x, y and the states are aligned quads.
override VALUES_IN_QUADS: bool;

struct Params { x_pitch: u32, first_at: u32, last_at: u32 }

@group(0) @binding(11) var<storage, read> first: array<f32>;
@group(0) @binding(11) var<storage, read> first_pairs: array<vec2f>;
@group(0) @binding(12) var<storage, read_write> last: array<f32>;
@group(0) @binding(12) var<storage, read_write> last_pairs: array<vec2f>;

fn start_of_x(plane: Plane, step: u32) -> u32 { return time_of(plane, step) * params.x_pitch + plane.head * VALUE_WIDTH; }

// With the key apart, a thread's pairs can share one address.
fn pair_at(at: u32, plane: u32, key: u32, column: u32) -> u32 { return (at + plane * KEY_WIDTH * VALUE_WIDTH + column) / 2u + key * (VALUE_WIDTH / 2u); }

// Of two neighbouring columns. Those past an edge are zero.
fn first_pair(plane: u32, key: u32, column: u32) -> vec2f {
    let at = params.first_at + (plane * KEY_WIDTH + key) * VALUE_WIDTH + column;
    if !given(params.first_at) || key >= KEY_WIDTH || column >= VALUE_WIDTH { return vec2f(); }
    if VALUES_IN_QUADS { return first_pairs[pair_at(params.first_at, plane, key, column)]; }
    if column + 1u == VALUE_WIDTH { return vec2f(first[at], 0.0); }
    return vec2f(first[at], first[at + 1u]);
}

fn store_last_pair(plane: u32, key: u32, column: u32, pair: vec2f) {
    let at = params.last_at + (plane * KEY_WIDTH + key) * VALUE_WIDTH + column;
    if !given(params.last_at) || key >= KEY_WIDTH || column >= VALUE_WIDTH { return; }
    if VALUES_IN_QUADS {
        last_pairs[pair_at(params.last_at, plane, key, column)] = pair;
    } else {
        last[at] = pair.x;
        if column + 1u < VALUE_WIDTH { last[at + 1u] = pair.y; }
    }
}

fn store_y_pair(place: u32, column: u32, pair: vec2f) {
    let at = place * VALUE_WIDTH + column;
    if !given(params.y_at) || column >= VALUE_WIDTH { return; }
    let bits = vec2u(float_bits(Y_TYPE, pair.x), float_bits(Y_TYPE, pair.y));
    if !VALUES_IN_QUADS {
        store_y(Y_TYPE, at, bits.xx);
        if column + 1u < VALUE_WIDTH { store_y(Y_TYPE, at + 1u, bits.yy); }
    } else if Y_TYPE == F16 {
        y[(params.y_at + at) / 2u] = bits.x | (bits.y << 16u);
    } else {
        y_pairs[(params.y_at + at) / 2u] = bits;
    }
}
