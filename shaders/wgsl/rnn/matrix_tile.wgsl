// The f16 products of a tile, on cooperative matrices.
//
// A subgroup has WIDTH matrices of columns, and of each k-tile DEPTH matrices along k. A warp group of
// subgroups covers the columns, and SPLITS warp groups the k-tile. The weights are padded to whole tiles.
//
// Each warp group receives its own messages into its own region of shared memory, and leaves its sums over
// them. A warp group of one subgroup then multiplies while others still wait.

#import common/matrices

override SPLITS: u32;
override WIDTH: u32;
override DEPTH: u32;

override PARTS = SPLITS;
override BLOCKS = COLUMNS / (SIDE * WIDTH);
override WARP_GROUP = LANES * BLOCKS;
override THREADS = WARP_GROUP * SPLITS;
override WARP_GROUP_VECTORS = DEPTH * SIDE_VECTORS;
override K_TILE = SPLITS * WARP_GROUP_VECTORS;
override BANDS = (ROWS + SIDE - 1u) / SIDE;
// A tile may have fewer rows than a matrix, and so fewer messages. Each then runs on through SPREAD
// rows of the matrix, of whose sums only the first are read.
override SPREAD = BANDS * SIDE / ROWS;
// An odd pitch spreads the rows of a matrix over all banks.
override PITCH = (WARP_GROUP_VECTORS + SPREAD - 1u) / SPREAD / 2u * 2u + 1u;
override REGION = max((BANDS * SIDE - 1u) * PITCH + WARP_GROUP_VECTORS, BANDS * SIDE * COLUMNS / 4u);
override REGIONS = SPLITS * REGION;
override HELD = HELD_K_TILES * DEPTH * WIDTH;
override SUMS = BANDS * WIDTH;

@group(0) @binding(0) var<storage, read> weights: array<vec4<f16>>; // [gate][unit / SIDE][k / SIDE][unit][quad]

// Vectors of halves are only moved, so their bits may as well be called f32.
var<workgroup> regions: array<vec4f, REGIONS>; // [warp group][row][vector], then [warp group][matrix][row][quad]
var<private> regions_as_f16: array<f16, 1>; // For the loads of matrices; spirv-build joins the two.

var<private> held_weights: array<Right, HELD>;
var<private> tile_sums: array<Sums, SUMS>;
var<private> subgroup: u32;

fn thread_of(id: TileInvocation) -> u32 {
    subgroup = id.subgroup % (BLOCKS * SPLITS);
    // Never taken. The validation layers do not count a matrix load as a read, and so see false hazards.
    if params.steps == 0u { regions[0].x = f32(weights[0].x); }
    return subgroup * LANES + id.lane;
}

fn own_warp_group() -> u32 { return subgroup / BLOCKS; }

fn own_column(block: u32) -> u32 { return SIDE * (subgroup % BLOCKS * WIDTH + block); }

fn k_tile_barrier() {
    if BLOCKS == 1u { subgroupBarrier(); } else { workgroupBarrier(); }
}

// The row, and the vector among the warp group's.
fn vector_of_warp_group(i: u32) -> vec2u { return dealt_vector(i, WARP_GROUP, WARP_GROUP_VECTORS); }

fn vector_to_load(i: u32) -> vec2u { return vector_of_warp_group(i) + vec2u(0u, own_warp_group() * WARP_GROUP_VECTORS); }

fn share_received() {
    for (var i = 0u; i < LOADS; i++) {
        let own = vector_of_warp_group(i);
        if own.x < ROWS { regions[own_warp_group() * REGION + own.x * SPREAD * PITCH + own.y] = bitcast<vec4f>(received[i]); }
    }
}

fn load_weights(first_unit: u32, k_tile: u32, held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        let vector = k_tile * K_TILE + own_warp_group() * WARP_GROUP_VECTORS + depth * SIDE_VECTORS;
        for (var block = 0u; block < WIDTH; block++) {
            let row = gate_rows(own_column(block)) + first_unit + own_column(block) % TILE_UNITS;
            var matrix = Right();
            // A load that is tested is also waited for.
            if WEIGHT_VECTORS % K_TILE == 0u || vector < WEIGHT_VECTORS {
                matrix = coopLoad<Right>(&weights[params.weights_at / 4u + 2u * (row * WEIGHT_VECTORS + vector * SIDE)], SIDE / 4u);
            }
            held_weights[(held * DEPTH + depth) * WIDTH + block] = matrix;
        }
    }
}

// Messages may not come before the last tile's sums have been read.
fn free_shared_memory() { workgroupBarrier(); }

fn clear_sums() {
    for (var i = 0u; i < SUMS; i++) { tile_sums[i] = Sums(); }
}

fn multiply(held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        for (var band = 0u; band < BANDS; band++) {
            let messages = coopLoadT<Left>(&regions_as_f16[own_warp_group() * REGION + band * SIDE * PITCH + depth * SIDE_VECTORS], PITCH);
            for (var block = 0u; block < WIDTH; block++) {
                let sum = band * WIDTH + block;
                tile_sums[sum] = coopMultiplyAdd(messages, held_weights[(held * DEPTH + depth) * WIDTH + block], tile_sums[sum]);
            }
        }
    }
}

// Each matrix lies in one piece, which both its store and the cells' reads spread over all banks.
fn quad_of_sums(warp_group: u32, row: u32, column: u32) -> u32 {
    return warp_group * REGION + (column / SIDE * BANDS * SIDE + row) * (SIDE / 4u) + column % SIDE / 4u;
}

fn share_sums() {
    k_tile_barrier();
    for (var i = 0u; i < SUMS; i++) {
        coopStoreT(tile_sums[i], &regions[quad_of_sums(own_warp_group(), i / WIDTH * SIDE, own_column(i % WIDTH))], SIDE / 4u);
    }
}

fn partial_sum(part: u32, cell: vec2u, gate: u32) -> f32 {
    return regions[quad_of_sums(0u, cell.x * SPREAD, cell.y) + quad_of_sums(part, 0u, gate * TILE_UNITS)][cell.y % 4u];
}

fn set_run_total(run: u32, total: vec4f) { regions[run] = total; }

fn run_total(run: u32) -> vec4f { return regions[run]; }
