// The walk over two views of one shape, shared by the copies. Axis 0 is the innermost.

#arguments
#import vkseq/launch

override RANK: u32;

struct Params {
    inner_shape: vec4u,
    outer_shape: vec4u,
    inner_source_strides: vec4i,
    outer_source_strides: vec4i,
    inner_destination_strides: vec4i,
    outer_destination_strides: vec4i,
    source_at: u32,
    destination_at: u32,
    count: u32,
}
var<immediate> params: Params;

fn extent(axis: u32) -> u32 {
    return select(params.outer_shape, params.inner_shape, axis < 4u)[axis % 4u];
}

fn strides(axis: u32) -> vec2u {
    let read = select(params.outer_source_strides, params.inner_source_strides, axis < 4u);
    let written = select(params.outer_destination_strides, params.inner_destination_strides, axis < 4u);
    return bitcast<vec2u>(vec2i(read[axis % 4u], written[axis % 4u]));
}

// How far an item lies from the start of the source (x) and the destination (y). Sums wrap, which
// makes negative strides come out right.
fn locate(item: u32) -> vec2u {
    var rest = item;
    var offsets = vec2u();
    for (var axis = 0u; axis < RANK - 1u; axis++) {
        offsets += rest % extent(axis) * strides(axis);
        rest /= extent(axis);
    }
    return offsets + rest * strides(RANK - 1u);
}
