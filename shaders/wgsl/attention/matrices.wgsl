// Attention on cooperative matrices, with f16 operands and f32 sums.
//
// A subgroup has one matrix of rows. Nothing tells which lane holds which element, so the scores pass through its own region of
// shared memory, where a few lanes take each row. The sums would have to go the same way to be rescaled. So a row's reference
// score is raised only when a new one outgrows it by far, which is rare after the first tile.

enable f16;
enable wgpu_cooperative_matrix;

#import attention/key_tile name=k upper=K quads=PADDED_KEY_QUADS given=KEY_QUADS run=2u
#import attention/key_tile name=v upper=V quads=PADDED_VALUE_QUADS given=VALUE_QUADS run=2u
#import attention/scores
#import common/butterfly type=f32
#import common/matrices

const SUBGROUPS = 4u;
// Weights up to its exponential are far from the end of f16.
const HEADROOM = 6.0;

// The matrices of keys in a tile.
override KEY_BLOCKS: u32;

override THREADS = SUBGROUPS * LANES;
override TILE_KEYS = KEY_BLOCKS * SIDE;
override DEPTH = (4u * KEY_QUADS + SIDE - 1u) / SIDE;
override VALUE_BLOCKS = (4u * VALUE_QUADS + SIDE - 1u) / SIDE;
override PADDED_KEY_QUADS = DEPTH * SIDE / 4u;
override PADDED_VALUE_QUADS = VALUE_BLOCKS * SIDE / 4u;
// In vectors. Odd pitches spread the rows over all banks.
override KEY_PITCH = DEPTH * SIDE_VECTORS / 2u * 2u + 1u;
override VALUE_PITCH = VALUE_BLOCKS * SIDE_VECTORS / 2u * 2u + 1u;
override REGION_PITCH = max(TILE_KEYS / 4u + 1u, KEY_PITCH);
override FIRST_VALUE = TILE_KEYS * KEY_PITCH;
override FIRST_REGION = FIRST_VALUE + TILE_KEYS * VALUE_PITCH;
override SHARED_VECTORS = FIRST_REGION + SUBGROUPS * SIDE * REGION_PITCH;
// The lanes of a row, and the quads of a region that each takes.
override ROW_LANES = LANES / SIDE;
override OWN_QUADS = TILE_KEYS / 4u / ROW_LANES;
// The sums pass through the region in so many turns.
override TURNS = (VALUE_BLOCKS + KEY_BLOCKS - 1u) / KEY_BLOCKS;

// Vectors of halves are only moved, so their bits may as well be called f32.
var<workgroup> tiles: array<vec4f, SHARED_VECTORS>; // The keys, the values, and a region for each subgroup.
var<private> tiles_as_f16: array<f16, 1>; // For the loads of matrices; spirv-build joins the two.

var<private> thread: u32;
var<private> queries: array<Left, DEPTH>;
var<private> sums: array<Sums, VALUE_BLOCKS>;
var<private> scores: array<vec4f, OWN_QUADS>;
var<private> reference = LOWEST;
// Of this lane's keys alone.
var<private> total = 0.0;

fn region() -> u32 { return FIRST_REGION + thread / LANES * SIDE * REGION_PITCH; }

fn row_in_region() -> u32 { return region() + thread % SIDE * REGION_PITCH; }

fn own_quad(i: u32) -> u32 { return thread % LANES / SIDE * OWN_QUADS + i; }

fn halves_of(values: vec4f) -> vec2f { return bitcast<vec2f>(packed_halves(values)); }

// Of the bits of two quads that were fetched.
fn vector_of(lower: vec4u, upper: vec4u, is_half: bool) -> vec4f {
    if is_half { return bitcast<vec4f>(vec4u(lower.xy, upper.xy)); }
    return vec4f(halves_of(bitcast<vec4f>(lower)), halves_of(bitcast<vec4f>(upper)));
}

fn quad_of_query(row: Row, quad: u32) -> vec4u { return select(vec4u(), fetch_q(row.head, row.query, min(quad, KEY_QUADS - 1u)), quad < KEY_QUADS); }

fn load_queries(row: Row) {
    for (var i = 0u; i < (K_RUNS + ROW_LANES - 1u) / ROW_LANES; i++) {
        let vector = i * ROW_LANES + thread % LANES / SIDE;
        let halves = vector_of(quad_of_query(row, 2u * vector), quad_of_query(row, 2u * vector + 1u), Q_IS_HALF);
        if vector < K_RUNS { tiles[row_in_region() + vector] = halves; }
    }
    subgroupBarrier();
    for (var depth = 0u; depth < DEPTH; depth++) { queries[depth] = coopLoadT<Left>(&tiles_as_f16[region() + depth * SIDE_VECTORS], REGION_PITCH); }
    for (var block = 0u; block < VALUE_BLOCKS; block++) { sums[block] = Sums(); }
}

fn stash_tiles() {
    for (var i = 0u; i < K_FETCHES; i++) {
        if k_is_in_tile(i) { tiles[k_place(i).x * KEY_PITCH + k_place(i).y] = vector_of(k_fetched[2u * i], k_fetched[2u * i + 1u], K_IS_HALF); }
    }
    for (var i = 0u; i < V_FETCHES; i++) {
        if v_is_in_tile(i) { tiles[FIRST_VALUE + v_place(i).x * VALUE_PITCH + v_place(i).y] = vector_of(v_fetched[2u * i], v_fetched[2u * i + 1u], V_IS_HALF); }
    }
}

fn multiply_keys() {
    for (var block = 0u; block < KEY_BLOCKS; block++) {
        var products = Sums();
        for (var depth = 0u; depth < DEPTH; depth++) {
            products = coopMultiplyAdd(queries[depth], coopLoad<Right>(&tiles_as_f16[block * SIDE * KEY_PITCH + depth * SIDE_VECTORS], KEY_PITCH), products);
        }
        coopStoreT(products, &tiles[region() + block * SIDE / 4u], REGION_PITCH);
    }
    subgroupBarrier();
    for (var i = 0u; i < OWN_QUADS; i++) { scores[i] = tiles[row_in_region() + own_quad(i)]; }
    subgroupBarrier();
}

// The largest among the lanes that are these many apart, or further.
fn largest_from(distance: u32, own: f32) -> f32 {
    var high = own;
    for (var level = 0u; level < 6u; level++) {
        let apart = 1u << level;
        if distance <= apart && apart < LANES { high = max(high, subgroupShuffleXor(high, apart)); }
    }
    return high;
}

// Those of one turn.
fn sums_to_region(turn: u32) {
    for (var i = 0u; i < KEY_BLOCKS; i++) {
        if turn * KEY_BLOCKS + i < VALUE_BLOCKS { coopStoreT(sums[turn * KEY_BLOCKS + i], &tiles[region() + i * SIDE / 4u], REGION_PITCH); }
    }
}

// lavapipe counts a subgroup's barriers among the workgroup's, so none may be in a branch.
fn shrink_sums(must: bool, factor: f32) {
    for (var turn = 0u; turn < TURNS; turn++) {
        if must { sums_to_region(turn); }
        subgroupBarrier();
        if must {
            for (var i = 0u; i < OWN_QUADS; i++) { tiles[row_in_region() + own_quad(i)] *= factor; }
        }
        subgroupBarrier();
        if must {
            for (var i = 0u; i < KEY_BLOCKS; i++) {
                if turn * KEY_BLOCKS + i < VALUE_BLOCKS { sums[turn * KEY_BLOCKS + i] = coopLoadT<Sums>(&tiles[region() + i * SIDE / 4u], REGION_PITCH); }
            }
        }
        subgroupBarrier();
    }
}

// Leaves the weights in the region.
fn weigh(share: Share, row: Row, first: u32) {
    let end = keys_end(share, row);
    var highs = vec4f(LOWEST);
    for (var i = 0u; i < OWN_QUADS; i++) {
        let keys = first + 4u * own_quad(i) + vec4u(0u, 1u, 2u, 3u);
        let own = vec4f(score_of(row, keys.x, scores[i].x), score_of(row, keys.y, scores[i].y), score_of(row, keys.z, scores[i].z), score_of(row, keys.w, scores[i].w));
        scores[i] = bitcast<vec4f>(select(vec4u(SIGN | INFINITY), bitcast<vec4u>(own), keys < vec4u(end)));
        highs = max(highs, scores[i]);
    }
    let high = largest_from(SIDE, max(max(highs.x, highs.y), max(highs.z, highs.w)));
    if first == share.keys.x { reference = high; }
    let is_outgrown = largest_from(1u, f32(high - reference > HEADROOM)) > 0.0;
    let raised = select(reference, max(reference, high), is_outgrown);
    let factor = weight_of(reference - raised);
    shrink_sums(is_outgrown, factor);
    total *= factor;
    reference = raised;
    for (var i = 0u; i < OWN_QUADS / 2u; i++) {
        let lower = weights_of(scores[2u * i] - reference);
        let upper = weights_of(scores[2u * i + 1u] - reference);
        total += dot(lower + upper, vec4f(1.0));
        tiles[row_in_region() + own_quad(2u * i) / 2u] = vec4f(halves_of(lower), halves_of(upper));
    }
    subgroupBarrier();
}

fn multiply_values() {
    for (var keys = 0u; keys < KEY_BLOCKS; keys++) {
        let weights = coopLoadT<Left>(&tiles_as_f16[region() + keys * SIDE_VECTORS], REGION_PITCH);
        for (var block = 0u; block < VALUE_BLOCKS; block++) {
            let values = coopLoadT<Right>(&tiles_as_f16[FIRST_VALUE + keys * SIDE * VALUE_PITCH + block * SIDE_VECTORS], VALUE_PITCH);
            sums[block] = coopMultiplyAdd(weights, values, sums[block]);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(id: TileInvocation) {
    // The remainder tells the compiler how small this is.
    thread = (id.subgroup * LANES + id.lane) % THREADS;
    let share = share_of(flat_group(id.group, id.groups), SUBGROUPS * SIDE);
    if !share.exists { return; }
    let number = share.first_row + thread / LANES * SIDE + thread % SIDE;
    let row = row_of(share.plane, number);
    fetch_tile_of_k(share, share.keys.x);
    fetch_tile_of_v(share, share.keys.x);
    load_queries(row);
    for (var first = share.keys.x; first < share.keys.y; first += TILE_KEYS) {
        stash_tiles();
        workgroupBarrier();
        fetch_tile_of_k(share, first + TILE_KEYS);
        fetch_tile_of_v(share, first + TILE_KEYS);
        multiply_keys();
        weigh(share, row, first);
        multiply_values();
        workgroupBarrier();
    }
    total = butterfly_f32(total, SIDE, LANES);
    subgroupBarrier();
    for (var turn = 0u; turn < TURNS; turn++) {
        sums_to_region(turn);
        subgroupBarrier();
        for (var i = 0u; i < OWN_QUADS; i++) { store_sums(share, number, turn * TILE_KEYS / 4u + own_quad(i), tiles[row_in_region() + own_quad(i)], reference, total); }
        subgroupBarrier();
    }
}
