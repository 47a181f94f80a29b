// Copies or casts elements where the destination is contiguous along axis 0 and the source along axis 1. A
// workgroup turns a square tile in shared memory, so that reads and writes both run along memory.

#import common/elements_in name=source slot=0
#import common/views

const THREADS = 256u;

override SOURCE_TYPE: u32;
// Of four bytes, or f16 in aligned pairs.
override DESTINATION_TYPE: u32;
override PER_WORD: u32;
override TILE: u32;
override LINES_AT_ONCE = THREADS / TILE;
override PASSES = TILE / LINES_AT_ONCE;
// One word of padding puts a column's words in different banks.
override PITCH = TILE + 1u;
override TILE_WORDS = TILE * PITCH;

struct Params {
    // Of axes 0 and 1.
    size: vec2u,
    destination_at: u32,
}

@group(0) @binding(1) var<storage, read_write> destination: array<u32>;

var<workgroup> tile: array<u32, TILE_WORDS>;

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let size = params.size;
    let tiles = vec2u(div_ceil(size.x, TILE), div_ceil(size.y, TILE));
    let group = flat_group(id.group, id.groups);
    let plane = group / (tiles.x * tiles.y);
    if plane >= params.count / (size.x * size.y) { return; }
    let corner = vec2u(group % tiles.x, group / tiles.x % tiles.y) * TILE;
    let origin = vec2u(0u, params.destination_at) + locate_pair(plane * size.x * size.y);
    let along = id.thread % TILE;

    var words: array<u32, PASSES>;
    for (var i = 0u; i < PASSES; i++) {
        let at = corner + vec2u(i * LINES_AT_ONCE + id.thread / TILE, along);
        if all(at < size) { words[i] = load_source(SOURCE_TYPE, origin.x + at.x * stride_of(0u, 0u) + at.y).x; }
    }
    for (var i = 0u; i < PASSES; i++) {
        tile[(i * LINES_AT_ONCE + id.thread / TILE) * PITCH + along] = converted(SOURCE_TYPE, DESTINATION_TYPE, vec2u(words[i], 0u)).x;
    }
    workgroupBarrier();
    for (var i = 0u; i < PASSES / PER_WORD; i++) {
        let first = (i * THREADS + id.thread) * PER_WORD;
        let at = corner + vec2u(first % TILE, first / TILE);
        var bits = tile[first % TILE * PITCH + first / TILE];
        if PER_WORD == 2u { bits |= tile[(first % TILE + 1u) * PITCH + first / TILE] << 16u; }
        if all(at < size) { destination[(origin.y + at.x + at.y * stride_of(1u, 1u)) / PER_WORD] = bits; }
    }
}
