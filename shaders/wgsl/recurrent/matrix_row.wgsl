// A float matrix that is read where it lies, for the product of a row with a vector in shared
// memory. Each member of a team gets a part of the sum. Most tests in the loops fold away, since a
// branch would keep their loads from being in flight together.

#import common/elements_in name=$name slot=$slot

override $upper_TYPE: u32;
// Whether its rows are whole aligned quads.
override $upper_IN_QUADS: bool;

struct Params { $name_pitch: i32 }

// Counted from an aligned element, so that all loads of a row share one address. Keeping subnormal
// halves on every driver would take longer than reading them.
fn quad_of_$name(aligned: u32, quad: u32) -> vec4f {
    let at = (params.$name_at + aligned) / 4u + quad;
    if $upper_TYPE == F16 { return vec4f(unpack2x16float($name_pairs[at].x), unpack2x16float($name_pairs[at].y)); }
    return bitcast<vec4f>($name_quads[at]);
}

fn times_$name(row: u32) -> f32 {
    let start = row * bitcast<u32>(params.$name_pitch);
    let member = thread % TEAM;
    var sum = 0.0;
    if $upper_IN_QUADS {
        for (var i = 0u; i < ($width / 4u + TEAM - 1u) / TEAM; i++) {
            let quad = i * TEAM + member;
            if $width / 4u % TEAM == 0u || 4u * quad < $width { sum += dot(vector[$first + quad], quad_of_$name(start, quad)); }
        }
        return sum;
    }
    // The aligned quads inside the row, then the up to three elements at each end.
    let head = min((0u - params.$name_at - start) % 4u, $width);
    let quads = ($width - head) / 4u;
    let whole_rounds = (max($width, 3u) - 3u) / 4u / TEAM;
    for (var i = 0u; i < $width / 4u / TEAM + 1u; i++) {
        let quad = i * TEAM + member;
        if i < whole_rounds || quad < quads { sum += dot(unaligned_quad(4u * ($first + quad) + head), quad_of_$name(start + head, quad)); }
    }
    let column = member + select(4u * quads, 0u, member < head);
    if column < $width { sum += element(4u * $first + column) * as_float($upper_TYPE, load_$name($upper_TYPE, start + column)); }
    return sum;
}
