// Brings a tile of keys or of values from memory to registers, so that it is in flight while the one before is used.

override $upper_FETCHES = (TILE_KEYS * $quads + THREADS - 1u) / THREADS;

var<private> $name_fetched: array<vec4u, $upper_FETCHES>;

// The key in the tile, and the quad.
fn $name_place(i: u32) -> vec2u { return vec2u((i * THREADS + thread) / $quads, (i * THREADS + thread) % $quads); }

fn $name_is_in_tile(i: u32) -> bool { return $upper_FETCHES * THREADS == TILE_KEYS * $quads || $name_place(i).x < TILE_KEYS; }

// Past the share's keys and past the width of a head it has zeros.
fn fetch_tile_of_$name(share: Share, first: u32) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let at = $name_place(i);
        $name_fetched[i] = vec4u();
        if $name_is_in_tile(i) && first + at.x < share.keys.y && at.y < $given { $name_fetched[i] = fetch_$name(key_head(share.plane), first + at.x, at.y); }
    }
}
