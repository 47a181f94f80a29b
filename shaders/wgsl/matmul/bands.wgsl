// Takes a tile's sums through the epilogue, a band of rows at a time.
//
// Each slice of the workgroup has summed its own part of every k-tile: that is split-K within a workgroup. The slices
// leave a band in the memory of the k-tiles, and threads add up whole quads from there. The kernel gives `places_in_tile`.

override BAND = BAND_ROWS * BAND_PITCH;
override BAND_QUADS = BAND_ROWS * ROW_QUADS;
override OWN_QUADS = (BAND_QUADS + THREADS - 1u) / THREADS;
override AT_ONCE = min(OWN_QUADS, 4u);
override SHARED_QUADS = max(K_TILES * K_TILE, SLICES * BAND);

fn has_one_quad() -> bool { return BANDS * OWN_QUADS == 1u; }

// The row and the quad of one of a thread's turns. It keeps to the same columns, so what depends on those is found once.
fn in_band(thread: u32, turn: u32) -> vec2u { return vec2u(turn * (THREADS / ROW_QUADS) + thread / ROW_QUADS, thread % ROW_QUADS); }

fn places_in_band(corner: vec2u, band: u32, at: vec2u) -> Places { return places_in_tile(corner, band * BAND_ROWS + at.x, at.y); }

// A thread with one quad has the registers to load what the epilogue reads before it multiplies.
fn start_epilogue(thread: u32, corner: vec2u) {
    if has_one_quad() && thread < BAND_QUADS { prefetch(EPILOGUE, 0u, places_in_band(corner, 0u, in_band(thread, 0u))); }
}

fn sum_of_slices(at: vec2u) -> vec4f {
    let first = at.x * BAND_PITCH + at.y;
    var sum = k_tiles[first];
    for (var slice = 1u; slice < SLICES; slice++) { sum += k_tiles[slice * BAND + first]; }
    return sum;
}

// The outer loops are not unrolled, which keeps the copies of the formulas few.
fn finish_tile(thread: u32, corner: vec2u) {
    for (var band = 0u; band != BANDS; band++) {
        workgroupBarrier();
        for (var staged = 0u; staged < BANDS; staged++) {
            if staged == band { stage_band(thread, staged); }
        }
        workgroupBarrier();
        for (var first = 0u; first != OWN_QUADS && thread < BAND_QUADS; first += AT_ONCE) {
            for (var i = 0u; i < AT_ONCE; i++) {
                if !has_one_quad() { prefetch(EPILOGUE, i, places_in_band(corner, band, in_band(thread, first + i))); }
            }
            for (var i = 0u; i < AT_ONCE; i++) {
                let at = in_band(thread, first + i);
                finish(EPILOGUE, i, places_in_band(corner, band, at), sum_of_slices(at));
            }
        }
    }
}
