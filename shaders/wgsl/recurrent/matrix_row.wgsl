// A weight matrix that is read where it lies, for the product of a row with a vector in shared memory.
// Each member of a team gets a part of the sum.

// f32 rows of whole quads; f32 rows that start anywhere; any f32 view; any f16 view.
override $upper_LAYOUT: u32;

struct Params {
    $name_strides: vec2i,
    $name_at: u32,
}

@group(0) @binding($slot) var<storage, read> $name: array<u32>;
@group(0) @binding($slot) var<storage, read> $name_quads: array<vec4f>;

fn $name_element(at: u32) -> f32 {
    if $upper_LAYOUT == HALVES { return from_f16_bits(extractBits($name[at / 2u], at % 2u * 16u, 16u)); }
    return bitcast<f32>($name[at]);
}

fn times_$name(row: u32) -> f32 {
    let strides = bitcast<vec2u>(params.$name_strides);
    let start = params.$name_at + row * strides.x;
    let member = thread % TEAM;
    var sum = 0.0;
    if $upper_LAYOUT == QUADS {
        for (var i = 0u; i < (($width + 3u) / 4u + TEAM - 1u) / TEAM; i++) {
            let quad = i * TEAM + member;
            if ($width + 3u) / 4u % TEAM == 0u || 4u * quad < $width { sum += dot(vector[$first + quad], $name_quads[start / 4u + quad]); }
        }
    } else if $upper_LAYOUT == ROWS {
        // The aligned quads inside the row, then the up to three elements at each end.
        let head = min((0u - start) % 4u, $width);
        let quads = ($width - head) / 4u;
        for (var i = 0u; i < ($width / 4u + TEAM - 1u) / TEAM; i++) {
            let quad = i * TEAM + member;
            if quad < quads { sum += dot(unaligned_quad(4u * ($first + quad) + head), $name_quads[(start + head) / 4u + quad]); }
        }
        let column = member + select(4u * quads, 0u, member < head);
        if column < $width { sum += element(4u * $first + column) * $name_element(start + column); }
    } else {
        for (var i = 0u; i < ($width + 4u * TEAM - 1u) / (4u * TEAM); i++) {
            for (var part = 0u; part < 4u; part++) {
                let column = (4u * i + part) * TEAM + member;
                if column < $width { sum += element(4u * $first + column) * $name_element(start + column * strides.y); }
            }
        }
    }
    return sum;
}
