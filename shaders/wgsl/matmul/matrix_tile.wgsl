// The f16 products of a tile on cooperative matrices, with f32 sums, for a kernel that can `fetch` k-tiles
// of both operands, `stash` them, and shift, `activate` and `store` quads of the result.
//
// A workgroup owns a tile, and a subgroup DOWN x ACROSS matrices of it. While one k-tile is multiplied,
// the next is stashed and a third is in flight.

#arguments
#import common/matrices
#import matmul/k_tile name=a upper=A first=0u
#import matmul/k_tile name=b upper=B first=A_SHARED

override SUBGROUPS_DOWN: u32;
override SUBGROUPS_ACROSS: u32;
override DOWN: u32;
override ACROSS: u32;
override DEPTH: u32;
// With two k-tiles in shared memory, one barrier a k-tile is enough.
override K_TILES: u32;

override THREADS = SUBGROUPS_DOWN * SUBGROUPS_ACROSS * LANES;
override A_EXTENT = SUBGROUPS_DOWN * DOWN * SIDE;
override B_EXTENT = SUBGROUPS_ACROSS * ACROSS * SIDE;
override K_TILE = A_SHARED + B_SHARED;
// When the sums are done, the k-tiles' memory serves to turn each band of matrices into rows.
override ROW_QUADS = ACROSS * SIDE / 4u;
override ROW_PITCH = ROW_QUADS + 2u;
override SHARED_QUADS = max(K_TILES * K_TILE, SUBGROUPS_DOWN * SUBGROUPS_ACROSS * SIDE * ROW_PITCH);
override LANE_QUADS = (SIDE * ROW_QUADS + LANES - 1u) / LANES;
override LANE_COLUMNS = (ROW_QUADS + LANES - 1u) / LANES;
override SUMS = DOWN * ACROSS;

// Vectors of halves are only moved, so their bits may as well be called f32.
var<workgroup> k_tiles: array<vec4f, SHARED_QUADS>;
var<private> k_tiles_as_f16: array<f16, 1>; // For the loads of matrices; spirv-build joins the two.

var<private> sums: array<Sums, SUMS>;

// `own` is the subgroup's corner in the tile.
fn multiply(k_tile: u32, own: vec2u) {
    for (var step = 0u; step < DEPTH / SIDE; step++) {
        let depth = step * SIDE;
        var rights: array<Right, ACROSS>;
        for (var j = 0u; j < ACROSS; j++) {
            let at = k_tile + b_in_k_tile(own.y + j * SIDE, depth);
            if B_ALONG_K == 1u { rights[j] = coopLoad<Right>(&k_tiles_as_f16[at], B_PITCH); } else { rights[j] = coopLoadT<Right>(&k_tiles_as_f16[at], B_PITCH); }
        }
        for (var i = 0u; i < DOWN; i++) {
            let at = k_tile + a_in_k_tile(own.x + i * SIDE, depth);
            var left: Left;
            if A_ALONG_K == 1u { left = coopLoadT<Left>(&k_tiles_as_f16[at], A_PITCH); } else { left = coopLoad<Left>(&k_tiles_as_f16[at], A_PITCH); }
            for (var j = 0u; j < ACROSS; j++) { sums[i * ACROSS + j] = coopMultiplyAdd(left, rights[j], sums[i * ACROSS + j]); }
        }
    }
}

// The row, and the quad in it.
fn quad_in_band(id: TileInvocation, part: u32) -> vec2u { return vec2u((part * LANES + id.lane) / ROW_QUADS, (part * LANES + id.lane) % ROW_QUADS); }

fn is_in_band(at: vec2u) -> bool { return LANE_QUADS * LANES == SIDE * ROW_QUADS || at.x < SIDE; }

fn slot_in(band: u32, at: vec2u) -> u32 { return band + at.x * ROW_PITCH + at.y; }

fn is_activated() -> bool { return ACTIVATION != IDENTITY; }

// `first` is the subgroup's corner in the result. A lane keeps to the same columns, so it readies them once.
fn store_sums(id: TileInvocation, first: vec2u) {
    var columns: array<Columns, LANE_COLUMNS>;
    for (var part = 0u; part < LANE_COLUMNS; part++) { columns[part] = columns_from(first.y + (part * LANES + id.lane) % ROW_QUADS * 4u); }
    let band = id.subgroup * SIDE * ROW_PITCH;
    for (var i = 0u; i < DOWN; i++) {
        for (var j = 0u; j < ACROSS; j++) { coopStoreT(sums[i * ACROSS + j], &k_tiles[band + j * SIDE / 4u], ROW_PITCH); }
        subgroupBarrier();
        let top = first.x + i * SIDE;
        var values: array<vec4f, LANE_QUADS>;
        for (var part = 0u; part < LANE_QUADS; part++) {
            let at = quad_in_band(id, part);
            if is_in_band(at) { values[part] = k_tiles[slot_in(band, at)] + bias_in(top + at.x, columns[part % LANE_COLUMNS]); }
            if is_in_band(at) && is_activated() { k_tiles[slot_in(band, at)] = values[part]; }
        }
        // Not unrolled: with so many copies of the activations, NVIDIA would keep the sums in memory.
        for (var part = 0u; is_activated() && part != LANE_QUADS; part++) {
            let at = quad_in_band(id, part);
            if is_in_band(at) { k_tiles[slot_in(band, at)] = activate(k_tiles[slot_in(band, at)]); }
        }
        for (var part = 0u; part < LANE_QUADS; part++) {
            let at = quad_in_band(id, part);
            if !is_in_band(at) { continue; }
            if is_activated() { values[part] = k_tiles[slot_in(band, at)]; }
            store(top + at.x, columns[part % LANE_COLUMNS], values[part]);
        }
        subgroupBarrier();
    }
}

fn stash(thread: u32, k_tile: u32) {
    stash_a(thread, k_tile);
    stash_b(thread, k_tile);
}

// The remainder tells the compiler how small this is, which folds most addresses into constants.
fn own_thread(id: TileInvocation) -> u32 { return (id.subgroup * LANES + id.lane) % THREADS; }

fn compute_tile(id: TileInvocation, corner: vec2u, k_start: u32, k_end: u32) {
    let thread = own_thread(id);
    let own = SIDE * vec2u(id.subgroup / SUBGROUPS_ACROSS * DOWN, id.subgroup % SUBGROUPS_ACROSS * ACROSS);

    for (var i = 0u; i < SUMS; i++) { sums[i] = Sums(); }
    var k_tile = 0u;
    fetch(thread, corner, k_start, k_end);
    stash(thread, k_tile);
    fetch(thread, corner, k_start + DEPTH, k_end);
    for (var k = k_start; k < k_end; k += DEPTH) {
        let next = (K_TILES - 1u) * K_TILE - k_tile;
        workgroupBarrier();
        if K_TILES == 1u {
            multiply(k_tile, own);
            workgroupBarrier();
        }
        stash(thread, next);
        fetch(thread, corner, k + 2u * DEPTH, k_end);
        if K_TILES == 2u { multiply(k_tile, own); }
        k_tile = next;
    }
    workgroupBarrier();
    store_sums(id, corner + own);
}
