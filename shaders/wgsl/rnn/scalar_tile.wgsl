// The f32 products of a tile.
//
// A thread has WIDTH blocks of four columns, and of each k-tile DEPTH vectors. LANE_GROUP neighbours share
// their columns and take neighbouring vectors; SPLITS such lane groups cover the k-tile.
//
// A group that is `alone` makes its own messages. Weights that are `partly_held` go on in memory.

const PER_VECTOR = 4u;

override LANE_GROUP: u32;
override SPLITS: u32;
override WIDTH: u32;
override DEPTH: u32;

override BLOCKS = COLUMNS / (4u * WIDTH);
override THREADS = LANE_GROUP * BLOCKS * SPLITS;
#if $partly_held
#import rnn/streamed_weights
override K_TILE = LANE_GROUP * SPLITS * (DEPTH + STREAMED);
#else
override K_TILE = LANE_GROUP * SPLITS * DEPTH;
#endif
override SHARED_VECTORS = ROWS * K_TILE;
override HELD = HELD_K_TILES * DEPTH * WIDTH;
override SUMS = ROWS * WIDTH;
override PARTIALS = PARTS * ROWS * COLUMNS;

@group(0) @binding(0) var<storage, read> weights: array<vec4f>; // [gate][unit][vector]

#if $alone
// Each stage has a page, and a lone one has two.
override PAGE_ROW = max(K_TILE, (MOST_TERMS + 1u) / 2u);
override PAGE = ROWS * PAGE_ROW;
override ALL_PAGES = max(STAGES, 2u) * PAGE;

var<workgroup> shared_messages: array<vec4u, ALL_PAGES>; // [page][row][vector]
// Where the page that is multiplied starts.
var<private> page = 0u;

// With a block for each gate, a lane group has all gates of its four units.
fn own_column(block: u32) -> u32 { return 4u * (block * BLOCKS + thread / LANE_GROUP % BLOCKS); }
#else
override PAGE_ROW = K_TILE;

var<workgroup> shared_messages: array<vec4u, SHARED_VECTORS>; // [row][vector]

fn own_column(block: u32) -> u32 { return 4u * (thread / LANE_GROUP % BLOCKS * WIDTH + block); }
#endif

var<workgroup> partials: array<f32, PARTIALS>; // [part][row][column]

// A column of each matrix is one k of four columns of the tile.
var<private> held_weights: array<mat4x4f, HELD>;
var<private> tile_sums: array<vec4f, SUMS>;

fn own_split() -> u32 { return thread / (LANE_GROUP * BLOCKS); }

fn own_vector(depth: u32) -> u32 { return (depth * SPLITS + own_split()) * LANE_GROUP + thread % LANE_GROUP; }

fn partial_at(part: u32, row: u32, column: u32) -> u32 { return (part * ROWS + row) * COLUMNS + column; }

fn partial_sum(part: u32, cell: vec2u, gate: u32) -> f32 { return partials[partial_at(0u, cell.x, cell.y) + partial_at(part, 0u, gate * TILE_UNITS)]; }

fn set_run_total(run: u32, total: vec4f) {
    for (var i = 0u; i < 4u; i++) { partials[4u * run + i] = total[i]; }
}

fn run_total(run: u32) -> vec4f { return vec4f(partials[4u * run], partials[4u * run + 1u], partials[4u * run + 2u], partials[4u * run + 3u]); }

// The row and the vector, within a k-tile of the tile, of the `i`th vector that this thread moves.
fn vector_to_load(i: u32) -> vec2u { return dealt_vector(i, THREADS, K_TILE); }

fn share_received() {
    for (var i = 0u; i < LOADS; i++) {
        if i * THREADS + thread < SHARED_VECTORS { shared_messages[i * THREADS + thread + vector_to_load(i).x * (PAGE_ROW - K_TILE)] = received[i]; }
    }
}

fn k_tile_barrier() { workgroupBarrier(); }

fn load_weights(first_unit: u32, k_tile: u32, held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        let vector = k_tile * K_TILE + own_vector(depth);
        for (var block = 0u; block < WIDTH; block++) {
            var by_column = mat4x4f();
            for (var i = 0u; i < 4u; i++) {
                let column = own_column(block) + i;
                let row = gate_rows(column) + min(first_unit + column % TILE_UNITS, UNITS - 1u);
                if vector < WEIGHT_VECTORS { by_column[i] = weights[params.weights_at / 4u + row * WEIGHT_VECTORS + vector]; }
            }
            held_weights[(held * DEPTH + depth) * WIDTH + block] = transpose(by_column);
        }
    }
#if $partly_held
    streamed_unit = first_unit;
#endif
}

fn free_shared_memory() {}

fn clear_sums() {
    for (var i = 0u; i < SUMS; i++) { tile_sums[i] = vec4f(); }
}

fn multiply(held: u32) {
    for (var depth = 0u; depth < DEPTH; depth++) {
        for (var row = 0u; row < ROWS; row++) {
#if $alone
            let values = bitcast<vec4f>(shared_messages[page + row * PAGE_ROW + own_vector(depth)]);
#else
            let values = bitcast<vec4f>(shared_messages[row * K_TILE + own_vector(depth)]);
#endif
            for (var block = 0u; block < WIDTH; block++) {
                let by_k = held_weights[(held * DEPTH + depth) * WIDTH + block];
                let half = fma(values.yyyy, by_k[1], fma(values.xxxx, by_k[0], tile_sums[row * WIDTH + block]));
                tile_sums[row * WIDTH + block] = fma(values.wwww, by_k[3], fma(values.zzzz, by_k[2], half));
            }
        }
    }
#if $partly_held
    multiply_streamed(held);
#endif
}

#if subgroups
#import common/butterfly type=f32

override LANES: u32;
override PARTS = SPLITS;

struct TileInvocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
}

fn thread_of(id: TileInvocation) -> u32 { return id.subgroup * LANES + id.lane; }

// Member m gets the lane group's sum of component m % 4. Partners swap the halves that they do not keep,
// which takes a third of the shuffles of four whole sums.
fn lane_group_sum(own: vec4f) -> f32 {
    let is_upper = (thread & 2u) != 0u;
    let pair = select(own.xy, own.zw, is_upper) + subgroupShuffleXor(select(own.zw, own.xy, is_upper), 2u);
    let is_odd = (thread & 1u) != 0u;
    return butterfly_f32(select(pair.x, pair.y, is_odd) + subgroupShuffleXor(select(pair.y, pair.x, is_odd), 1u), 4u, LANE_GROUP);
}

fn sum_within_lane_groups() {
    for (var i = 0u; i < SUMS; i++) { tile_sums[i].x = lane_group_sum(tile_sums[i]); }
}

fn share_sums() {
    sum_within_lane_groups();
    if thread % LANE_GROUP < 4u {
        for (var i = 0u; i < SUMS; i++) {
            partials[partial_at(own_split(), i / WIDTH, own_column(i % WIDTH) + thread % LANE_GROUP)] = tile_sums[i].x;
        }
    }
}
#else
override PARTS = SPLITS * LANE_GROUP;

alias TileInvocation = Invocation;

fn thread_of(id: TileInvocation) -> u32 { return id.thread; }

fn sum_within_lane_groups() {}

fn share_sums() {
    for (var i = 0u; i < SUMS; i++) {
        let first = partial_at(own_split() * LANE_GROUP + thread % LANE_GROUP, i / WIDTH, own_column(i % WIDTH));
        for (var column = 0u; column < 4u; column++) { partials[first + column] = tile_sums[i][column]; }
    }
}
#endif
