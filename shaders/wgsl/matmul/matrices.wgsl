// c = a b (+ bias) (+ c), with f16 operands on cooperative matrices and f32 sums.
//
// A workgroup owns a tile of c, and a subgroup DOWN x ACROSS matrices of it. Slabs of a and b pass
// through shared memory in the order of their own memory, since a matrix can be loaded either way.
// The next slab is in flight while this one is multiplied. Grid z splits the inner axis.

enable f16;
enable wgpu_cooperative_matrix;

#import common/launch
#import common/matrices
#import common/quads_in name=bias slot=2
#import common/quads_out name=c slot=3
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
// When the sums are done, the slabs' memory serves to turn each matrix into rows.
const MATRIX_QUADS = SIDE * SIDE / 4u;
override SHARED_QUADS = max(SLABS * SLAB, SUBGROUPS_DOWN * SUBGROUPS_ACROSS * MATRIX_QUADS);
override LANE_QUADS = (MATRIX_QUADS + LANES - 1u) / LANES;
override SUMS = DOWN * ACROSS;

// Groups that start together cover this many tiles down before they move across, to share the cache.
const BAND = 8u;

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

fn tile_of(id: TileInvocation) -> vec2u {
    let index = flat_group(id.group, id.groups);
    let first = index / (BAND * id.groups.x) * BAND;
    let height = min(BAND, id.groups.y - first);
    let in_band = index % (BAND * id.groups.x);
    return vec2u(first + in_band % height, in_band / height);
}

fn store(row: u32, columns: Quad, split: u32, sums: vec4f) {
    let origin = (split * params.m + row) * params.c_row_stride;
    let quad = only_if(columns, row < params.m);
    var values = sums + load_bias(0u, only_if(columns, given(params.bias_at) && split == 0u));
    if ACCUMULATE { values += load_c(origin, quad); }
    if !C_IS_HALF {
        store_c(origin, quad, values);
    } else if quad.present.x {
        c_halves[(params.c_at + origin + quad.at.x) / 4u] = vec4<f16>(values);
    }
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    let thread = id.subgroup * LANES + id.lane;
    let corner = tile_of(id) * vec2u(A_EXTENT, B_EXTENT);
    let own = SIDE * vec2u(id.subgroup / SUBGROUPS_ACROSS * DOWN, id.subgroup % SUBGROUPS_ACROSS * ACROSS);
    let k_start = id.group.z * params.k_per_split;
    let k_end = min(k_start + params.k_per_split, params.k);

    var sums: array<Sums, SUMS>;
    for (var i = 0u; i < SUMS; i++) { sums[i] = Sums(); }
    var slab = 0u;
    fetch_a(thread, vec2u(corner.x, k_start), vec2u(params.m, k_end));
    fetch_b(thread, vec2u(corner.y, k_start), vec2u(params.n, k_end));
    for (var k = k_start; k < k_end; k += DEPTH) {
        stash_a(thread, slab);
        stash_b(thread, slab);
        workgroupBarrier();
        fetch_a(thread, vec2u(corner.x, k + DEPTH), vec2u(params.m, k_end));
        fetch_b(thread, vec2u(corner.y, k + DEPTH), vec2u(params.n, k_end));
        for (var depth = 0u; depth < DEPTH / SIDE; depth++) {
            var rights: array<Right, ACROSS>;
            for (var j = 0u; j < ACROSS; j++) {
                let at = slab + b_in_slab(own.y + j * SIDE, depth * SIDE);
                if B_ALONG_K == 1u { rights[j] = coopLoad<Right>(&shared_packets[at], B_PITCH); } else { rights[j] = coopLoadT<Right>(&shared_packets[at], B_PITCH); }
            }
            for (var i = 0u; i < DOWN; i++) {
                let at = slab + a_in_slab(own.x + i * SIDE, depth * SIDE);
                var left: Left;
                if A_ALONG_K == 1u { left = coopLoadT<Left>(&shared_packets[at], A_PITCH); } else { left = coopLoad<Left>(&shared_packets[at], A_PITCH); }
                for (var j = 0u; j < ACROSS; j++) { sums[i * ACROSS + j] = coopMultiplyAdd(left, rights[j], sums[i * ACROSS + j]); }
            }
        }
        if SLABS == 2u { slab = SLAB - slab; } else { workgroupBarrier(); }
    }

    workgroupBarrier();
    for (var i = 0u; i < SUMS; i++) {
        coopStoreT(sums[i], &slabs[id.subgroup * MATRIX_QUADS], SIDE / 4u);
        subgroupBarrier();
        let first = corner + own + SIDE * vec2u(i / ACROSS, i % ACROSS);
        for (var part = 0u; part < LANE_QUADS; part++) {
            let index = part * LANES + id.lane;
            if index < MATRIX_QUADS {
                let columns = neighbours(first.y / 4u + index % (SIDE / 4u), params.n);
                store(first.x + index / (SIDE / 4u), columns, id.group.z, slabs[id.subgroup * MATRIX_QUADS + index]);
            }
        }
        subgroupBarrier();
    }
}
