// Scans each row of [rows, width] in a single pass. A short row is one lane group's tile. A long row has
// a workgroup for each tile, which looks back for the total before it.

#if halves
enable f16;
#endif

#import common/quads_out name=y slot=1
#import scan/look_back
#import scan/values

// How workgroups get their tiles. Tickets keep a driver that starts groups far apart from making
// most tiles late. LAST_FIRST does make them late, to test the fallback.
const ONE_TILE = 0u;
const IN_LAUNCH_ORDER = 1u;
const BY_TICKET = 2u;
const LAST_FIRST = 3u;

override TILING: u32;

struct Params {
    x_at: u32,
    y_at: u32,
    rows: u32,
    width: u32,
    tiles: u32,
    spins: u32,
}
var<immediate> params: Params;

@compute @workgroup_size(THREADS)
fn main(id: LaneGroupInvocation) {
    var index = join_lane_group(id);
    if TILING == BY_TICKET {
        var ticket = 0u;
        if thread == 0u { ticket = atomicAdd(&totals[0], 1u); }
        index = lane_group_reduce(INTEGER_SUM, vec2u(ticket)).x;
    }
    if TILING != ONE_TILE && index >= params.rows * params.tiles { return; }
    if TILING == LAST_FIRST { index = params.rows * params.tiles - 1u - index; }
    let row = select(index / params.tiles, index, TILING == ONE_TILE);
    let tile = select(index % params.tiles, 0u, TILING == ONE_TILE);

    var loaded: array<vec4u, QUADS>;
    for (var i = 0u; i < QUADS; i++) { loaded[i] = load_quad(row, tile, i); }
    var held: array<Totals, QUADS>;
    var own = neutral();
    for (var i = 0u; i < QUADS; i++) {
        held[i] = scanned(loaded[i]);
        own = join(own, held[i][3]);
    }
    if TILING != ONE_TILE {
        own = lane_group_total(own);
        publish(row, tile, own);
    }

    var in_run = neutral();
    for (var i = 0u; i < QUADS; i++) {
        let prefix = run_scan(held[i][3]);
        if EXCLUSIVE { held[i] = Totals(neutral(), held[i][0], held[i][1], held[i][2]); }
        held[i] = join_quads(four(join(in_run, prefix.before)), held[i]);
        in_run = join(in_run, prefix.total);
    }
    var before = before_run(in_run);
    if TILING != ONE_TILE { before = join(total_before(row, tile, own), before); }
    for (var i = 0u; i < QUADS; i++) {
        let results = turned(bits_of(join_quads(four(before), held[i])));
        store_values(row * params.width, columns(row, tile, i), bitcast<vec4f>(results));
    }
}
