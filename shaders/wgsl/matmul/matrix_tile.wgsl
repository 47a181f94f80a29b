// The f16 products of a tile on cooperative matrices, with f32 sums, for a kernel that can `fetch` k-tiles
// of both operands and `stash` them.
//
// A workgroup owns a tile, and a subgroup DOWN x ACROSS matrices of it. While one k-tile is multiplied,
// the next is stashed and a third is in flight.

#arguments
#import common/matrices
#import matmul/bands
#import matmul/k_tile name=a upper=A first=0u
#import matmul/k_tile name=b upper=B first=A_SHARED

// Of each slice.
override SUBGROUPS_DOWN: u32;
override SUBGROUPS_ACROSS: u32;
override SLICES: u32;
override DOWN: u32;
override ACROSS: u32;
override DEPTH: u32;
// With two k-tiles in shared memory, one barrier a k-tile is enough.
override K_TILES: u32;

override THREADS = SLICES * SUBGROUPS_DOWN * SUBGROUPS_ACROSS * LANES;
override A_EXTENT = SUBGROUPS_DOWN * DOWN * SIDE;
override B_EXTENT = SUBGROUPS_ACROSS * ACROSS * SIDE;
override K_TILE = A_SHARED + B_SHARED;
override SUMS = DOWN * ACROSS;

override BANDS = DOWN;
override BAND_ROWS = SUBGROUPS_DOWN * SIDE;
override ROW_QUADS = B_EXTENT / 4u;
override BAND_PITCH = ROW_QUADS + 2u;

// Vectors of halves are only moved, so their bits may as well be called f32.
var<workgroup> k_tiles: array<vec4f, SHARED_QUADS>;
var<private> k_tiles_as_f16: array<f16, 1>; // For the loads of matrices; spirv-build joins the two.

var<private> sums: array<Sums, SUMS>;

// The subgroup's corner in each band, and its slice.
var<private> own_corner: vec2u;
var<private> own_slice: u32;

fn multiply(k_tile: u32) {
    for (var step = 0u; step < DEPTH / SIDE / SLICES; step++) {
        let depth = step * SLICES * SIDE;
        var rights: array<Right, ACROSS>;
        for (var j = 0u; j < ACROSS; j++) {
            let at = k_tile + b_in_k_tile(own_corner.y + j * SIDE, own_slice * SIDE + depth);
            if B_ALONG_K == 1u { rights[j] = coopLoad<Right>(&k_tiles_as_f16[at], B_PITCH); } else { rights[j] = coopLoadT<Right>(&k_tiles_as_f16[at], B_PITCH); }
        }
        for (var i = 0u; i < DOWN; i++) {
            let at = k_tile + a_in_k_tile(own_corner.x + i * BAND_ROWS, own_slice * SIDE + depth);
            var left: Left;
            if A_ALONG_K == 1u { left = coopLoadT<Left>(&k_tiles_as_f16[at], A_PITCH); } else { left = coopLoad<Left>(&k_tiles_as_f16[at], A_PITCH); }
            for (var j = 0u; j < ACROSS; j++) { sums[i * ACROSS + j] = coopMultiplyAdd(left, rights[j], sums[i * ACROSS + j]); }
        }
    }
}

fn stage_band(thread: u32, band: u32) {
    let first = own_slice * BAND + own_corner.x * BAND_PITCH + own_corner.y / 4u;
    for (var j = 0u; j < ACROSS; j++) { coopStoreT(sums[band * ACROSS + j], &k_tiles[first + j * SIDE / 4u], BAND_PITCH); }
}

fn stash(thread: u32, k_tile: u32) {
    stash_a(thread, k_tile);
    stash_b(thread, k_tile);
}

// The remainder tells the compiler how small this is, which folds most addresses into constants.
fn own_thread(id: TileInvocation) -> u32 { return (id.subgroup * LANES + id.lane) % THREADS; }

fn compute_tile(id: TileInvocation, corner: vec2u, k_start: u32, k_end: u32) {
    let thread = own_thread(id);
    own_corner = SIDE * vec2u(id.subgroup / SUBGROUPS_ACROSS % SUBGROUPS_DOWN, id.subgroup % SUBGROUPS_ACROSS * ACROSS);
    own_slice = id.subgroup / (SUBGROUPS_DOWN * SUBGROUPS_ACROSS) % SLICES;

    for (var i = 0u; i < SUMS; i++) { sums[i] = Sums(); }
    var k_tile = 0u;
    fetch(thread, corner, k_start, k_end);
    start_epilogue(thread, corner);
    stash(thread, k_tile);
    fetch(thread, corner, k_start + DEPTH, k_end);
    for (var k = k_start; k < k_end; k += DEPTH) {
        let next = (K_TILES - 1u) * K_TILE - k_tile;
        workgroupBarrier();
        if K_TILES == 1u {
            multiply(k_tile);
            workgroupBarrier();
        }
        stash(thread, next);
        fetch(thread, corner, k + 2u * DEPTH, k_end);
        if K_TILES == 2u { multiply(k_tile); }
        k_tile = next;
    }
    finish_tile(thread, corner);
}
