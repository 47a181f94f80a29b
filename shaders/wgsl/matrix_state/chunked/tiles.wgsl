// A subgroup holds a tile with an octet in each lane: eight neighbours in a row. Nothing tells which lane holds which element of a
// cooperative matrix, so tiles pass through shared memory on their way to one and back. Loading one from a buffer takes
// NVIDIA four times the instructions, and more for a transpose.

#import common/matrices
#import matrix_state/chunked/operands
#import matrix_state/sizes

alias Octet = mat2x4f;

// Odd pitches spread the rows over all banks.
const STAGE_PITCH = SIDE / 4u + 1u;
const STAGE_VECTORS = SIDE * STAGE_PITCH;

// Whether the rows of the kernel's tensors are aligned octets.
override IN_OCTETS: bool;

// Vectors of halves are only moved.
var<workgroup> tiles: array<vec4f, SHARED_VECTORS>;
// For the loads of matrices; spirv-build joins it to that array.
var<private> tiles_as_f16: array<f16, 1>;

var<private> subgroup: u32;
var<private> lane: u32;

// The remainders tell the compiler how small these are.
fn join_subgroup(id: TileInvocation) {
    subgroup = id.subgroup % SUBGROUPS;
    lane = id.lane % LANES;
}

fn own_row(block: u32) -> u32 { return block * SIDE + lane % SIDE; }

fn own_column(block: u32) -> u32 { return block * SIDE + lane / SIDE * PER_VECTOR; }

// Whether this lane's rows are those of q, k and v.
fn ends_a_step() -> bool { return (lane + 1u) % STEP_ROWS == 0u; }

fn octet_of(value: f32) -> Octet { return Octet(vec4f(value), vec4f(value)); }

fn times(a: Octet, b: Octet) -> Octet { return Octet(a[0] * b[0], a[1] * b[1]); }

fn sum_of(own: Octet) -> f32 { return dot(own[0] + own[1], vec4f(1.0)); }

fn either(if_not: Octet, if_so: Octet, condition: bool) -> Octet { return Octet(select(if_not[0], if_so[0], condition), select(if_not[1], if_so[1], condition)); }

fn halves_of(own: Octet) -> vec4f { return bitcast<vec4f>(vec4u(packed_halves(own[0]), packed_halves(own[1]))); }

fn floats_of(halves: vec4f) -> Octet {
    let words = bitcast<vec4u>(halves);
    return Octet(vec4f(unpack2x16float(words.x), unpack2x16float(words.y)), vec4f(unpack2x16float(words.z), unpack2x16float(words.w)));
}

// A place in `tiles`.
struct Tile { start: u32, pitch: u32 }

// Of a matrix of halves that starts with `first`.
fn tile_in(first: Tile, row: u32, column: u32) -> Tile { return Tile(first.start + row * SIDE * first.pitch + column * SIDE_VECTORS, first.pitch); }

fn publish(tile: Tile, halves: vec4f) { tiles[tile.start + own_row(0u) * tile.pitch + lane / SIDE] = halves; }

fn left_at(tile: Tile, transposed: bool) -> Left {
    if transposed { return coopLoad<Left>(&tiles_as_f16[tile.start], tile.pitch); }
    return coopLoadT<Left>(&tiles_as_f16[tile.start], tile.pitch);
}

fn right_at(tile: Tile, transposed: bool) -> Right {
    if transposed { return coopLoad<Right>(&tiles_as_f16[tile.start], tile.pitch); }
    return coopLoadT<Right>(&tiles_as_f16[tile.start], tile.pitch);
}

fn own_floats_at(tile: Tile) -> u32 { return tile.start + own_row(0u) * tile.pitch + own_column(0u) / 4u; }

fn own_floats(tile: Tile) -> Octet { return Octet(tiles[own_floats_at(tile)], tiles[own_floats_at(tile) + 1u]); }

// lavapipe counts a subgroup's barriers among the workgroup's, which goes wrong in a branch. It needs none: its lanes are one vector.
fn wait_for_lanes() {
#if small_matrices
#else
    subgroupBarrier();
#endif
}

fn stage() -> Tile { return Tile(FIRST_STAGE + subgroup * STAGE_VECTORS, STAGE_PITCH); }

fn as_left(halves: vec4f, transposed: bool) -> Left {
    publish(stage(), halves);
    wait_for_lanes();
    let left = left_at(stage(), transposed);
    wait_for_lanes();
    return left;
}

fn as_right(halves: vec4f, transposed: bool) -> Right {
    publish(stage(), halves);
    wait_for_lanes();
    let right = right_at(stage(), transposed);
    wait_for_lanes();
    return right;
}

fn own_sums(sums: Sums) -> Octet {
    coopStoreT(sums, &tiles[stage().start], STAGE_PITCH);
    wait_for_lanes();
    let own = own_floats(stage());
    wait_for_lanes();
    return own;
}
