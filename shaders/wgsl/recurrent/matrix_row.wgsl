// An f32 weight matrix that is read where it lies, for the product of a row with a vector in shared
// memory. Each member of a team gets a part of the sum. Most tests in the loops fold away, since a
// branch would keep their loads from being in flight together.

// Whether its rows are whole aligned quads.
override $upper_IN_QUADS: bool;

struct Params {
    $name_pitch: i32,
    $name_at: u32,
}

@group(0) @binding($slot) var<storage, read> $name: array<f32>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4f>;

fn times_$name(row: u32) -> f32 {
    let start = params.$name_at + row * bitcast<u32>(params.$name_pitch);
    let member = thread % TEAM;
    var sum = 0.0;
    if $upper_IN_QUADS {
        for (var i = 0u; i < ($width / 4u + TEAM - 1u) / TEAM; i++) {
            let quad = i * TEAM + member;
            if $width / 4u % TEAM == 0u || 4u * quad < $width { sum += dot(vector[$first + quad], $name_quads[start / 4u + quad]); }
        }
        return sum;
    }
    // The aligned quads inside the row, then the up to three elements at each end.
    let head = min((0u - start) % 4u, $width);
    let quads = ($width - head) / 4u;
    let whole_rounds = (max($width, 3u) - 3u) / 4u / TEAM;
    for (var i = 0u; i < $width / 4u / TEAM + 1u; i++) {
        let quad = i * TEAM + member;
        if i < whole_rounds || quad < quads { sum += dot(unaligned_quad(4u * ($first + quad) + head), $name_quads[(start + head) / 4u + quad]); }
    }
    let column = member + select(4u * quads, 0u, member < head);
    if column < $width { sum += element(4u * $first + column) * $name[start + column]; }
    return sum;
}
