// The window's three draws. Each instance is a strip of four vertices, and places are in pixels.
// `losses` and `hidden` are the buffers that training writes.

struct Params {
    // Both are left, top, width and height.
    chart: vec4<f32>,
    map: vec4<f32>,
    window: vec2<f32>,
    // The losses at the chart's bottom and top.
    loss_range: vec2<f32>,
    first_step: u32,
    steps: u32,
    points: u32,
    ring: u32,
    times: u32,
    units: u32,
    time_stride: u32,
    line_width: f32,
}

var<immediate> params: Params;
// The loss of step `i` is at `i % ring`.
@group(0) @binding(0) var<storage> losses: array<f32>;
// [time, batch, unit]. The first row of the batch is shown.
@group(0) @binding(1) var<storage> hidden: array<f32>;
// Left and top, width and height, as pairs of 16 bits, then a colour.
@group(0) @binding(2) var<storage> ink: array<u32>;

const CURVE = vec3(0.4, 0.8, 0.4);
const ZERO = vec3(0.1, 0.11, 0.14);
const NEGATIVE = vec3(0.25, 0.6, 1.0);
const POSITIVE = vec3(1.0, 0.55, 0.2);

struct Vertex {
    @builtin(position) position: vec4<f32>,
    @location(0) value: vec4<f32>,
}

fn at(pixel: vec2<f32>, value: vec4<f32>) -> Vertex {
    return Vertex(vec4(2.0 * pixel / params.window - 1.0, 0.0, 1.0), value);
}

fn corner(vertex: u32) -> vec2<f32> {
    return vec2(f32(vertex & 1u), f32(vertex >> 1u));
}

fn pair(word: u32) -> vec2<f32> {
    return vec2(f32(word & 0xffffu), f32(word >> 16u));
}

@vertex
fn ink_vertex(@builtin(vertex_index) vertex: u32, @builtin(instance_index) index: u32) -> Vertex {
    let pixel = pair(ink[3u * index]) + corner(vertex) * pair(ink[3u * index + 1u]);
    return at(pixel, unpack4x8unorm(ink[3u * index + 2u]));
}

@fragment
fn ink_fragment(@location(0) colour: vec4<f32>) -> @location(0) vec4<f32> {
    return colour;
}

// Each point of the curve is the mean of its share of the steps.
fn point(index: u32) -> vec2<f32> {
    let begin = index * params.steps / params.points;
    let end = (index + 1u) * params.steps / params.points;
    var sum = 0.0;
    for (var step = begin; step < end; step++) {
        sum += losses[(params.first_step + step) % params.ring];
    }
    let across = f32(begin + end + 1u) / f32(2u * params.steps);
    let range = params.loss_range;
    let down = saturate((range.y - sum / f32(end - begin)) / (range.y - range.x));
    return params.chart.xy + vec2(across, down) * params.chart.zw;
}

// A box around one segment. The value is the pixel's offset from its start, then its direction.
@vertex
fn curve_vertex(@builtin(vertex_index) vertex: u32, @builtin(instance_index) index: u32) -> Vertex {
    let start = point(index);
    let end = point(index + 1u);
    let margin = params.line_width;
    let pixel = mix(min(start, end) - margin, max(start, end) + margin, corner(vertex));
    return at(pixel, vec4(pixel - start, end - start));
}

@fragment
fn curve_fragment(@location(0) value: vec4<f32>) -> @location(0) vec4<f32> {
    let along = saturate(dot(value.xy, value.zw) / dot(value.zw, value.zw));
    let away = distance(value.xy, along * value.zw);
    return vec4(CURVE, saturate(0.5 * params.line_width + 0.5 - away));
}

@vertex
fn map_vertex(@builtin(vertex_index) vertex: u32) -> Vertex {
    return at(params.map.xy + corner(vertex) * params.map.zw, vec4(corner(vertex), 0.0, 0.0));
}

@fragment
fn map_fragment(@location(0) place: vec4<f32>) -> @location(0) vec4<f32> {
    let cells = vec2(params.units, params.times);
    let cell = min(vec2<u32>(saturate(place.xy) * vec2<f32>(cells)), cells - 1u);
    let value = hidden[cell.y * params.time_stride + cell.x];
    return vec4(mix(ZERO, select(NEGATIVE, POSITIVE, value > 0.0), saturate(abs(value))), 1.0);
}
