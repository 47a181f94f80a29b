// c = a b (+ bias) (+ c), with f16 operands on cooperative matrices and f32 sums.
//
// A workgroup owns a tile of c, and a subgroup DOWN x ACROSS matrices of it. Slabs of a and b pass
// through shared memory in the order of their own memory, since a matrix can be loaded either way.
// While one is multiplied, the next is stashed and a third is in flight. Grid z splits the inner axis.

enable f16;
enable wgpu_cooperative_matrix;

#import vkseq/launch
#import common/matrices
#import common/quads_in name=bias slot=2
#import common/quads_out name=c slot=3
#import matmul/needed
#import matmul/packets name=a upper=A slot=0 first=0u
#import matmul/packets name=b upper=B slot=1 first=A_SHARED

override SUBGROUPS_DOWN: u32;
override SUBGROUPS_ACROSS: u32;
override DOWN: u32;
override ACROSS: u32;
override DEPTH: u32;
// With two slabs in shared memory, one barrier a slab is enough.
override SLABS: u32;
override ACCUMULATE: bool;
override C_IS_HALF: bool;

override THREADS = SUBGROUPS_DOWN * SUBGROUPS_ACROSS * LANES;
override A_EXTENT = SUBGROUPS_DOWN * DOWN * SIDE;
override B_EXTENT = SUBGROUPS_ACROSS * ACROSS * SIDE;
override SLAB = A_SHARED + B_SHARED;
// When the sums are done, the slabs' memory serves to turn each band of matrices into rows.
override ROW_QUADS = ACROSS * SIDE / 4u;
override ROW_PITCH = ROW_QUADS + 2u;
override SHARED_QUADS = max(SLABS * SLAB, SUBGROUPS_DOWN * SUBGROUPS_ACROSS * SIDE * ROW_PITCH);
override LANE_QUADS = (SIDE * ROW_QUADS + LANES - 1u) / LANES;
override LANE_COLUMNS = (ROW_QUADS + LANES - 1u) / LANES;
override SUMS = DOWN * ACROSS;

// Groups that start together cover this many tiles down before they move across, to share the cache.
const BAND = 16u;

struct Params {
    a_at: u32,
    b_at: u32,
    bias_at: u32,
    c_at: u32,
    // In packets.
    a_pitch: u32,
    b_pitch: u32,
    m: u32,
    n: u32,
    k: u32,
    k_per_split: u32,
    c_row_stride: u32,
}
var<immediate> params: Params;

@group(0) @binding(3) var<storage, read_write> c_halves: array<vec4<f16>>;

// Packets of halves are only moved, so their bits may as well be called f32.
var<workgroup> slabs: array<vec4f, SHARED_QUADS>;
var<private> slabs_as_f16: array<f16, 1>; // For the loads of matrices; spirv-build joins the two.

var<private> sums: array<Sums, SUMS>;

fn tile_of(id: TileInvocation) -> vec2u {
    let index = flat_group(id.group, id.groups);
    let first = index / (BAND * id.groups.x) * BAND;
    let height = min(BAND, id.groups.y - first);
    let in_band = index % (BAND * id.groups.x);
    return vec2u(first + in_band % height, in_band / height);
}

// `own` is the subgroup's corner in the tile.
fn multiply(slab: u32, own: vec2u) {
    for (var step = 0u; step < DEPTH / SIDE; step++) {
        let depth = step * SIDE;
        var rights: array<Right, ACROSS>;
        for (var j = 0u; j < ACROSS; j++) {
            let at = slab + b_in_slab(own.y + j * SIDE, depth);
            if B_ALONG_K == 1u { rights[j] = coopLoad<Right>(&slabs_as_f16[at], B_PITCH); } else { rights[j] = coopLoadT<Right>(&slabs_as_f16[at], B_PITCH); }
        }
        for (var i = 0u; i < DOWN; i++) {
            let at = slab + a_in_slab(own.x + i * SIDE, depth);
            var left: Left;
            if A_ALONG_K == 1u { left = coopLoadT<Left>(&slabs_as_f16[at], A_PITCH); } else { left = coopLoad<Left>(&slabs_as_f16[at], A_PITCH); }
            for (var j = 0u; j < ACROSS; j++) { sums[i * ACROSS + j] = coopMultiplyAdd(left, rights[j], sums[i * ACROSS + j]); }
        }
    }
}

fn store(row: u32, columns: Quad, split: u32, product: vec4f) {
    let origin = (split * params.m + row) * params.c_row_stride;
    let quad = only_if(columns, row < params.m);
    var values = product;
    if ACCUMULATE { values += load_c(origin, quad); }
    if !C_IS_HALF {
        store_c(origin, quad, values);
    } else if quad.present.x {
        c_halves[(params.c_at + origin + quad.at.x) / 4u] = vec4<f16>(values);
    }
}

// A lane keeps to the same columns, so it reads its part of the bias once.
fn store_sums(id: TileInvocation, first: vec2u) {
    var shifts: array<vec4f, LANE_COLUMNS>;
    for (var part = 0u; part < LANE_COLUMNS; part++) {
        let columns = neighbours(first.y / 4u + (part * LANES + id.lane) % ROW_QUADS, params.n);
        shifts[part] = load_bias(0u, only_if(columns, given(params.bias_at) && id.group.z == 0u));
    }
    let band = id.subgroup * SIDE * ROW_PITCH;
    for (var i = 0u; i < DOWN; i++) {
        for (var j = 0u; j < ACROSS; j++) { coopStoreT(sums[i * ACROSS + j], &slabs[band + j * SIDE / 4u], ROW_PITCH); }
        subgroupBarrier();
        for (var part = 0u; part < LANE_QUADS; part++) {
            let row = (part * LANES + id.lane) / ROW_QUADS;
            let quad = (part * LANES + id.lane) % ROW_QUADS;
            if LANE_QUADS * LANES == SIDE * ROW_QUADS || row < SIDE {
                let values = slabs[band + row * ROW_PITCH + quad] + shifts[part % LANE_COLUMNS];
                store(first.x + i * SIDE + row, neighbours(first.y / 4u + quad, params.n), id.group.z, values);
            }
        }
        subgroupBarrier();
    }
}

fn fetch(thread: u32, corner: vec2u, k: u32, k_end: u32) {
    fetch_a(thread, vec2u(corner.x, k), vec2u(params.m, k_end));
    fetch_b(thread, vec2u(corner.y, k), vec2u(params.n, k_end));
}

fn stash(thread: u32, slab: u32) {
    stash_a(thread, slab);
    stash_b(thread, slab);
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    // The remainder tells the compiler how small this is, which folds most addresses into constants.
    let thread = (id.subgroup * LANES + id.lane) % THREADS;
    let corner = tile_of(id) * vec2u(A_EXTENT, B_EXTENT);
    if !is_needed(corner.x) { return; }
    let own = SIDE * vec2u(id.subgroup / SUBGROUPS_ACROSS * DOWN, id.subgroup % SUBGROUPS_ACROSS * ACROSS);
    let k_start = id.group.z * params.k_per_split;
    let k_end = min(k_start + params.k_per_split, params.k);

    for (var i = 0u; i < SUMS; i++) { sums[i] = Sums(); }
    var slab = 0u;
    fetch(thread, corner, k_start, k_end);
    stash(thread, slab);
    fetch(thread, corner, k_start + DEPTH, k_end);
    for (var k = k_start; k < k_end; k += DEPTH) {
        let next = (SLABS - 1u) * SLAB - slab;
        workgroupBarrier();
        if SLABS == 1u {
            multiply(slab, own);
            workgroupBarrier();
        }
        stash(thread, next);
        fetch(thread, corner, k + 2u * DEPTH, k_end);
        if SLABS == 2u { multiply(slab, own); }
        slab = next;
    }
    workgroupBarrier();
    store_sums(id, corner + own);
}
