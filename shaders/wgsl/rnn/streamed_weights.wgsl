// The weights of a scalar tile that its registers have no room for. Every step reads them again, and
// mostly finds them in a cache.

// The packets that a thread has of each slab, after its DEPTH.
override STREAMED: u32;

// The tile's first.
var<private> streamed_unit: u32;

fn multiply_streamed(slab: u32) {
    // Not unrolled, since the loads would then take as many registers as holding the weights.
    for (var packet = own_packet(DEPTH); packet < min(SLAB, PACKETS - slab * SLAB); packet += TEAM * SPLITS) {
        for (var i = 0u; i < 4u * WIDTH; i++) {
            let column = own_column(i / 4u) + i % 4u;
            let weight_row = column / TILE_UNITS * WEIGHT_UNITS + min(streamed_unit + column % TILE_UNITS, UNITS - 1u);
            let own = weights[params.weights_at / 4u + weight_row * PACKETS + slab * SLAB + packet];
            for (var row = 0u; row < ROWS; row++) {
                tile_sums[row * WIDTH + i / 4u][i % 4u] += dot(own, bitcast<vec4f>(shared_messages[row * SLAB + packet]));
            }
        }
    }
}
