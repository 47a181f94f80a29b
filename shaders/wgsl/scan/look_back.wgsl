// How a tile learns the total of all tiles before it, within one dispatch.
//
// Every tile publishes its own total, and the last tile of each block of LANE_GROUP tiles publishes the
// block's. A tile adds the blocks before its own and the tiles before it in its own. The order is
// fixed, so the bits are too. Nothing promises that an earlier tile is running, so a group that has
// waited long enough computes a late total itself (Smith, Levien and Owens, Decoupled Fallback).

#import common/polling name=totals
#import scan/tile

// Two words a total, each with half of its bits, READY, and half of its exponent. The host zeroes it. [row][slot][2]
@group(0) @binding(2) var<storage, read_write> totals: array<atomic<u32>>;

const READY = 0x10000u;

fn slots_per_row() -> u32 { return params.tiles + params.tiles / LANE_GROUP; }

// Word 0 is the ticket counter.
fn word_of(row: u32, slot: u32) -> u32 { return 2u + 2u * (row * slots_per_row() + slot); }

fn publish(row: u32, slot: u32, total: Total) {
    if thread == 0u {
        atomicExchange(&totals[word_of(row, slot)], (total.y << 17u) | READY | (total.x & 0xffffu));
        atomicExchange(&totals[word_of(row, slot) + 1u], ((total.y >> 15u) << 17u) | READY | (total.x >> 16u));
    }
}

struct Polled {
    total: Total,
    is_missing: bool,
}

fn poll(row: u32, slot: u32, wanted: bool) -> Polled {
    if !wanted { return Polled(neutral(), false); }
    for (var spin = 0u; spin < params.spins; spin++) {
        let low = poll_totals(word_of(row, slot));
        let high = poll_totals(word_of(row, slot) + 1u);
        let total = Total((low & 0xffffu) | (high << 16u), (low >> 17u) | ((high >> 17u) << 15u));
        if (low & high & READY) != 0u { return Polled(trimmed(total), false); }
    }
    return Polled(neutral(), true);
}

fn lane_group_total(value: Total) -> Total { return trimmed(lane_group_reduce(KIND, value)); }

// The first thread whose total is missing, or LANE_GROUP.
fn first_late(polled: Polled) -> u32 {
    let found = lane_group_reduce(FIRST_LARGEST, vec2u(u32(polled.is_missing), thread));
    return select(LANE_GROUP, found.y, found.x == 1u);
}

// The same sums in the same order as the tile's own group makes.
fn recount_tile(row: u32, tile: u32) -> Total {
    var own = neutral();
    for (var i = 0u; i < QUADS; i++) { own = join(own, scanned(load_quad(row, tile, i))[3]); }
    return lane_group_total(own);
}

// For each of the first `count` threads, the total of its tile of a block.
fn tiles_of_block(row: u32, block: u32, count: u32) -> Total {
    var polled = poll(row, block * LANE_GROUP + thread, thread < count);
    for (var late = first_late(polled); late < LANE_GROUP; late = first_late(polled)) {
        let total = recount_tile(row, block * LANE_GROUP + late);
        publish(row, block * LANE_GROUP + late, total);
        if thread == late { polled = Polled(total, false); }
    }
    return polled.total;
}

fn total_before(row: u32, tile: u32, own_total: Total) -> Total {
    let block = tile / LANE_GROUP;
    var before = tiles_of_block(row, block, tile % LANE_GROUP);
    if tile % LANE_GROUP == LANE_GROUP - 1u {
        publish(row, params.tiles + block, lane_group_total(select(before, own_total, thread == LANE_GROUP - 1u)));
    }
    for (var first = 0u; first < block; first += LANE_GROUP) {
        var polled = poll(row, params.tiles + first + thread, first + thread < block);
        for (var late = first_late(polled); late < LANE_GROUP; late = first_late(polled)) {
            let total = lane_group_total(tiles_of_block(row, first + late, LANE_GROUP));
            publish(row, params.tiles + first + late, total);
            if thread == late { polled = Polled(total, false); }
        }
        before = join(before, polled.total);
    }
    return lane_group_total(before);
}
