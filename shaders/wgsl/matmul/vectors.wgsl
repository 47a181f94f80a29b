// One f16 operand of the product, whose lines are whole vectors, padded with zeros.

@group(0) @binding($slot) var<storage, read> $name: array<vec4f>;

var<private> $name_fetched: array<vec4f, $upper_FETCHES>;

// The line, and the vector in it. Eight threads store at once. Where they span several lines, those
// are spaced so that their vectors fall into different banks.
fn $name_vector(index: u32) -> vec2u {
    let spacing = min($upper_VECTORS, 8u);
    let turn = index / $upper_VECTORS;
    let line = turn / 8u * 8u + turn % (8u / spacing) * spacing + turn % 8u / (8u / spacing);
    return vec2u(line, index % $upper_VECTORS);
}

fn $name_offset(place: vec2u) -> u32 { return $name_in_memory(place).x * params.$name_pitch + $name_in_memory(place).y / PER_VECTOR; }

// Past `end`, k has zeros. Rows and columns there repeat the last, since their results are not stored.
fn fetch_$name(thread: u32, corner: vec2u, end: vec2u) {
    // The part that changes from k-tile to k-tile is the same for all vectors.
    let depth = $name_offset(vec2u(0u, corner.y));
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let index = i * THREADS + thread;
        let own = $name_in_memory($name_vector(index) * vec2u(1u, PER_VECTOR));
        let at = params.$name_at / PER_VECTOR + $name_offset(vec2u(min(corner.x + own.x, end.x - 1u), own.y));
        $name_fetched[i] = vec4f();
        if $name_is_in_k_tile(index) && corner.y + own.y < end.y { $name_fetched[i] = $name[at + depth]; }
    }
}

fn stash_$name(thread: u32, k_tile: u32) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let index = i * THREADS + thread;
        if $name_is_in_k_tile(index) {
            k_tiles[k_tile + $first + dot($name_vector(index), vec2u($upper_PITCH, 1u))] = $name_fetched[i];
        }
    }
}
