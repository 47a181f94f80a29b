// Gathers the k-tiles of one operand for `conv/tiled`: a quad of rows for each k.

// Whether its memory runs along k. Neighbouring threads follow that.
override $upper_ALONG_K: bool;

override $upper_FETCHES = ($upper_QUADS * DEPTH + THREADS - 1u) / THREADS;
override $upper_ROWS = 4u * $upper_FETCHES;

var<private> $name_rows: array<Part, $upper_ROWS>;
var<private> $name_fetched: array<vec4f, $upper_FETCHES>;

// The quad and the k of the `i`th fetch of a thread. THREADS is a multiple of both counts.
fn $name_place(thread: u32, i: u32) -> vec2u {
    if $upper_ALONG_K { return vec2u(thread / DEPTH + i * (THREADS / DEPTH), thread % DEPTH); }
    return vec2u(thread % $upper_QUADS, thread / $upper_QUADS + i * (THREADS / $upper_QUADS));
}

fn $name_is_in_k_tile(place: vec2u) -> bool { return $upper_FETCHES * THREADS == $upper_QUADS * DEPTH || all(place < vec2u($upper_QUADS, DEPTH)); }

// Where memory runs along the rows, those of a quad lie a quarter of the tile apart, so that neighbouring threads touch neighbouring memory.
fn $name_rows_of(quad: u32, elements: vec4u) -> vec4u { return select(quad + elements * $upper_QUADS, 4u * quad + elements, $upper_ALONG_K); }

fn find_rows_of_$name(thread: u32, first: u32) {
    for (var i = 0u; i < $upper_ROWS; i++) { $name_rows[i] = $name_row(first + $name_rows_of($name_place(thread, i / 4u).x, IN_QUAD)[i % 4u]); }
}

fn fetch_$name(thread: u32, k: u32, k_end: u32) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let depth = $name_second(k_index(k + $name_place(thread, i).y, k_end));
        for (var e = 0u; e < 4u; e++) { $name_fetched[i][e] = load_$name($name_rows[4u * i + e], depth); }
    }
}

fn stash_$name(thread: u32, k_tile: u32) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let place = $name_place(thread, i);
        if $name_is_in_k_tile(place) { k_tiles[k_tile + line_start(place.y) + $first + place.x] = $name_fetched[i]; }
    }
}
