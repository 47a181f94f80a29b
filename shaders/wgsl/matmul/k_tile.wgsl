// The k-tile of one f16 operand in shared memory, as lines of vectors. The operand is [m or n, k].

// 1 if the lines run along k.
override $upper_ALONG_K: u32;

override $upper_LINES = select(DEPTH, $upper_EXTENT, $upper_ALONG_K == 1u);
override $upper_VECTORS = select($upper_EXTENT, DEPTH, $upper_ALONG_K == 1u) / PER_VECTOR;
// An odd pitch spreads the lines of a matrix over all banks.
override $upper_PITCH = $upper_VECTORS + 1u - $upper_VECTORS % 2u;
override $upper_SHARED = $upper_LINES * $upper_PITCH;
override $upper_FETCHES = ($upper_LINES * $upper_VECTORS + THREADS - 1u) / THREADS;

// As the line, then the element in it.
fn $name_in_memory(place: vec2u) -> vec2u { return select(place.yx, place, $upper_ALONG_K == 1u); }

fn $name_in_k_tile(outer: u32, k: u32) -> u32 {
    let place = $name_in_memory(vec2u(outer, k));
    return $first + place.x * $upper_PITCH + place.y / PER_VECTOR;
}

fn $name_is_in_k_tile(index: u32) -> bool {
    return $upper_FETCHES * THREADS == $upper_LINES * $upper_VECTORS || index < $upper_LINES * $upper_VECTORS;
}
