// The f16 products of a tile, on cooperative matrices.
//
// A subgroup has WIDTH matrices of columns, and of each slab DEPTH matrices along k. SPLITS
// subgroups cover the slab. The weights are padded to whole tiles.

#import common/matrices

override SPLITS: u32;
override WIDTH: u32;
override DEPTH: u32;

override PARTS = SPLITS;
override BLOCKS = COLUMNS / (SIDE * WIDTH);
override THREADS = LANES * BLOCKS * SPLITS;
override SLAB = SPLITS * DEPTH * SIDE_PACKETS;
// An odd pitch spreads the rows of a matrix over all banks.
override PITCH = SLAB + 1u - SLAB % 2u;
override SHARED_PACKETS = ROWS * PITCH;
override BANDS = ROWS / SIDE;
override HELD = HELD_SLABS * DEPTH * WIDTH;
override SUMS = BANDS * WIDTH;

@group(0) @binding(0) var<storage, read> weights: array<vec4<f16>>; // [gate][unit / SIDE][k / SIDE][unit][quad]

var<workgroup> shared_messages: array<vec4u, SHARED_PACKETS>; // [row][packet]
var<private> shared_messages_as_f16: array<f16, 1>; // For the loads of matrices; spirv-build joins the two.

var<private> held_weights: array<Right, HELD>;
var<private> tile_sums: array<Sums, SUMS>;
var<private> subgroup: u32;

fn thread_of(id: TileInvocation) -> u32 {
    subgroup = id.subgroup;
    // Never taken. The validation layers do not count a matrix load as a read, and so see false hazards.
    if params.steps == 0u { partials[0] = f32(weights[0].x); }
    return id.subgroup * LANES + id.lane;
}

fn own_packet(depth: u32) -> u32 { return (subgroup / BLOCKS * DEPTH + depth) * SIDE_PACKETS; }

fn own_column(block: u32) -> u32 { return SIDE * (subgroup % BLOCKS * WIDTH + block); }

// Each matrix lies in one piece, which both its store and the cells' reads spread over all banks.
fn partial_at(part: u32, row: u32, column: u32) -> u32 {
    return (part * COLUMNS + column / SIDE * SIDE) * ROWS + row * SIDE + column % SIDE;
}

fn share_received() {
    for (var i = 0u; i < LOADS; i++) {
        let own = packet_to_load(i);
        if own.x < ROWS { shared_messages[own.x * PITCH + own.y] = received[i]; }
    }
}

fn load_weights(first_unit: u32, slab: u32, held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        let packet = slab * SLAB + own_packet(depth);
        for (var block = 0u; block < WIDTH; block++) {
            let row = own_column(block) / TILE_UNITS * WEIGHT_UNITS + first_unit + own_column(block) % TILE_UNITS;
            var matrix = Right();
            if packet < PACKETS { matrix = coopLoad<Right>(&weights[params.weights_at / 4u + 2u * (row * PACKETS + packet * SIDE)], SIDE / 4u); }
            held_weights[(held * DEPTH + depth) * WIDTH + block] = matrix;
        }
    }
}

fn clear_sums() {
    for (var i = 0u; i < SUMS; i++) { tile_sums[i] = Sums(); }
}

fn multiply(held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        for (var band = 0u; band < BANDS; band++) {
            let messages = coopLoadT<Left>(&shared_messages_as_f16[band * SIDE * PITCH + own_packet(depth)], PITCH);
            for (var block = 0u; block < WIDTH; block++) {
                let sum = band * WIDTH + block;
                tile_sums[sum] = coopMultiplyAdd(messages, held_weights[(held * DEPTH + depth) * WIDTH + block], tile_sums[sum]);
            }
        }
    }
}

fn share_sums() {
    for (var i = 0u; i < SUMS; i++) {
        coopStoreT(tile_sums[i], &partials[partial_at(subgroup / BLOCKS, i / WIDTH * SIDE, own_column(i % WIDTH))], SIDE);
    }
}
