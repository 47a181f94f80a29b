// The weights of a scalar tile that its registers have no room for. Every step reads them again, and
// mostly finds them in a cache.

// The vectors that a thread has of each k-tile, after its DEPTH.
override STREAMED: u32;

// The tile's first.
var<private> streamed_unit: u32;

fn multiply_streamed(k_tile: u32) {
    // Not unrolled, since the loads would then take as many registers as holding the weights.
    for (var vector = own_vector(DEPTH); vector < min(K_TILE, WEIGHT_VECTORS - k_tile * K_TILE); vector += LANE_GROUP * SPLITS) {
        for (var i = 0u; i < 4u * WIDTH; i++) {
            let column = own_column(i / 4u) + i % 4u;
            let weight_row = gate_rows(column) + min(streamed_unit + column % TILE_UNITS, UNITS - 1u);
            let own = weights[params.weights_at / 4u + weight_row * WEIGHT_VECTORS + k_tile * K_TILE + vector];
            for (var row = 0u; row < ROWS; row++) {
                tile_sums[row * WIDTH + i / 4u][i % 4u] += dot(own, bitcast<vec4f>(shared_messages[row * K_TILE + vector]));
            }
        }
    }
}
