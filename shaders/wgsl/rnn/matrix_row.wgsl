// A float matrix that is read where it lies, for the product of a row with a vector in shared
// memory. Each member of a lane group gets a part of the sum. One that is past the row's end repeats the last
// load and drops its product, since a branch would keep the loads from being in flight together.

#import common/operands_in name=$name upper=$upper slot=$slot

// Whether its rows are whole aligned quads.
override $upper_IN_QUADS: bool;

struct Params { $name_pitch: i32 }

fn times_$name(row: u32) -> f32 {
    let start = row * bitcast<u32>(params.$name_pitch);
    let member = thread % LANE_GROUP;
    // The aligned quads inside the row, then the up to three elements at each end.
    let head = select(min((0u - params.$name_at - start) % 4u, $width), 0u, $upper_IN_QUADS);
    let fewest_quads = select(max($width, 3u) - 3u, $width, $upper_IN_QUADS) / 4u;
    let quads = select(($width - head) / 4u, 0u, fewest_quads == 0u);
    var sum = 0.0;
    for (var i = 0u; i < select(($width / 4u + LANE_GROUP - 1u) / LANE_GROUP, 0u, fewest_quads == 0u); i++) {
        let is_inside = i < fewest_quads / LANE_GROUP || i * LANE_GROUP + member < quads;
        let quad = select(quads - 1u, i * LANE_GROUP + member, is_inside);
        var values = vector[$first + quad];
        if !$upper_IN_QUADS { values = unaligned_quad(4u * ($first + quad) + head); }
        sum += select(0.0, dot(values, quad_of_$name(start + head, quad)), is_inside);
    }
    if $upper_IN_QUADS { return sum; }
    let column = member + select(4u * quads, 0u, member < head);
    let inside = min(column, $width - 1u);
    return sum + select(0.0, element(4u * $first + inside) * element_of_$name(start + inside), column < $width);
}
