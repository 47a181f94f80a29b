// Where the elements of one matrix of a contraction lie. Sums wrap, so steps and strides may be negative.

// Along y and x: the steps of the first index, then those of the second.
override $upper_STEPS: vec4u;
override $upper_START: vec2u;
// Along y and x: 1 if some elements fall outside.
override $upper_OVERHANGS: vec2u;

struct Params {
    // Of the outer digits of both indices, then of y and x.
    $name_strides: vec4i,
    $name_extents: vec2u,
    $name_group_stride: i32,
    $name_at: u32,
}

fn $name_first(group: u32, index: Index) -> Part {
    let strides = bitcast<vec4u>(params.$name_strides);
    let coordinates = $upper_START + index.inner * $upper_STEPS.xy;
    let origin = params.$name_at + group * bitcast<u32>(params.$name_group_stride);
    return Part(origin + index.outer * strides.x + dot(coordinates, strides.zw), coordinates, index.exists);
}

fn $name_second(index: Index) -> Part {
    let strides = bitcast<vec4u>(params.$name_strides);
    let coordinates = index.inner * $upper_STEPS.zw;
    return Part(index.outer * strides.y + dot(coordinates, strides.zw), coordinates, index.exists);
}

fn $name_has(first: Part, second: Part) -> bool {
    let is_inside = (first.coordinates + second.coordinates < params.$name_extents) | ($upper_OVERHANGS == vec2u());
    return first.exists & second.exists & all(is_inside);
}
