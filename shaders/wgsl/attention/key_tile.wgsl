// Brings a tile of keys or of values from memory to registers, so that it is in flight while the one before is used.
// A thread takes runs of $run neighbouring quads.

override $upper_RUNS = $quads / $run;
override $upper_FETCHES = (TILE_KEYS * $upper_RUNS + THREADS - 1u) / THREADS;
override $upper_FETCHED = $upper_FETCHES * $run;

var<private> $name_fetched: array<vec4u, $upper_FETCHED>;

// The key in the tile, and the run.
fn $name_place(i: u32) -> vec2u { return vec2u((i * THREADS + thread) / $upper_RUNS, (i * THREADS + thread) % $upper_RUNS); }

fn $name_is_in_tile(i: u32) -> bool { return $upper_FETCHES * THREADS == TILE_KEYS * $upper_RUNS || $name_place(i).x < TILE_KEYS; }

// Past the share's keys it repeats the last, which gets no weight. Past the width of a head it has zeros.
fn fetch_tile_of_$name(share: Share, first: u32) {
    for (var i = 0u; i < $upper_FETCHED; i++) {
        let at = $name_place(i / $run);
        let quad = at.y * $run + i % $run;
        $name_fetched[i] = vec4u();
        if $quads == $given || quad < $given { $name_fetched[i] = fetch_$name(key_head(share.plane), min(first + at.x, share.keys.y - 1u), quad); }
    }
}
