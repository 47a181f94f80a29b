// The f16 products of a tile, on cooperative matrices.
//
// A subgroup has WIDTH matrices of columns, and of each slab DEPTH matrices along k. A crew of
// subgroups covers the columns, and SPLITS crews the slab. The weights are padded to whole tiles.
//
// Each crew receives its own messages into its own region of shared memory, and leaves its sums over
// them. A crew of one subgroup then multiplies while others still wait.

#import common/matrices

override SPLITS: u32;
override WIDTH: u32;
override DEPTH: u32;
// In a row of the weights.
override WEIGHT_PACKETS: u32;

override PARTS = SPLITS;
override BLOCKS = COLUMNS / (SIDE * WIDTH);
override CREW = LANES * BLOCKS;
override THREADS = CREW * SPLITS;
override CREW_PACKETS = DEPTH * SIDE_PACKETS;
override SLAB = SPLITS * CREW_PACKETS;
override BANDS = (ROWS + SIDE - 1u) / SIDE;
// A tile may have fewer rows than a matrix, and so fewer messages. Each then runs on through SPREAD
// rows of the matrix, of whose sums only the first are read.
override SPREAD = BANDS * SIDE / ROWS;
// An odd pitch spreads the rows of a matrix over all banks.
override PITCH = (CREW_PACKETS + SPREAD - 1u) / SPREAD / 2u * 2u + 1u;
override REGION = max((BANDS * SIDE - 1u) * PITCH + CREW_PACKETS, BANDS * SIDE * COLUMNS / 4u);
override REGIONS = SPLITS * REGION;
override HELD = HELD_SLABS * DEPTH * WIDTH;
override SUMS = BANDS * WIDTH;

@group(0) @binding(0) var<storage, read> weights: array<vec4<f16>>; // [gate][unit / SIDE][k / SIDE][unit][quad]

// Packets of halves are only moved, so their bits may as well be called f32.
var<workgroup> regions: array<vec4f, REGIONS>; // [crew][row][packet], then [crew][matrix][row][quad]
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

fn own_crew() -> u32 { return subgroup / BLOCKS; }

fn own_column(block: u32) -> u32 { return SIDE * (subgroup % BLOCKS * WIDTH + block); }

fn slab_barrier() {
    if BLOCKS == 1u { subgroupBarrier(); } else { workgroupBarrier(); }
}

// The row, and the packet among the crew's.
fn packet_of_crew(i: u32) -> vec2u { return dealt_packet(i, CREW, CREW_PACKETS); }

fn packet_to_load(i: u32) -> vec2u { return packet_of_crew(i) + vec2u(0u, own_crew() * CREW_PACKETS); }

fn share_received() {
    for (var i = 0u; i < LOADS; i++) {
        let own = packet_of_crew(i);
        if own.x < ROWS { regions[own_crew() * REGION + own.x * SPREAD * PITCH + own.y] = bitcast<vec4f>(received[i]); }
    }
}

fn load_weights(first_unit: u32, slab: u32, held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        let packet = slab * SLAB + own_crew() * CREW_PACKETS + depth * SIDE_PACKETS;
        for (var block = 0u; block < WIDTH; block++) {
            let row = own_column(block) / TILE_UNITS * WEIGHT_UNITS + first_unit + own_column(block) % TILE_UNITS;
            var matrix = Right();
            // A load that is tested is also waited for.
            if WEIGHT_PACKETS % SLAB == 0u || packet < WEIGHT_PACKETS {
                matrix = coopLoad<Right>(&weights[params.weights_at / 4u + 2u * (row * WEIGHT_PACKETS + packet * SIDE)], SIDE / 4u);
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
            let messages = coopLoadT<Left>(&regions_as_f16[own_crew() * REGION + band * SIDE * PITCH + depth * SIDE_PACKETS], PITCH);
            for (var block = 0u; block < WIDTH; block++) {
                let sum = band * WIDTH + block;
                tile_sums[sum] = coopMultiplyAdd(messages, held_weights[(held * DEPTH + depth) * WIDTH + block], tile_sums[sum]);
            }
        }
    }
}

// Each matrix lies in one piece, which both its store and the cells' reads spread over all banks.
fn quad_of_sums(crew: u32, row: u32, column: u32) -> u32 {
    return crew * REGION + (column / SIDE * BANDS * SIDE + row) * (SIDE / 4u) + column % SIDE / 4u;
}

fn share_sums() {
    slab_barrier();
    for (var i = 0u; i < SUMS; i++) {
        coopStoreT(tile_sums[i], &regions[quad_of_sums(own_crew(), i / WIDTH * SIDE, own_column(i % WIDTH))], SIDE / 4u);
    }
}

fn partial_sum(part: u32, cell: vec2u, gate: u32) -> f32 {
    return regions[quad_of_sums(0u, cell.x * SPREAD, cell.y) + quad_of_sums(part, 0u, gate * TILE_UNITS)][cell.y % 4u];
}
