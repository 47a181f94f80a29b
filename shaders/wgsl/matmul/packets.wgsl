// One f16 operand of the product, seen as [m or n, k]. Its lines are whole packets, padded with zeros.

// 1 if memory runs along k.
override $upper_ALONG_K: u32;

override $upper_LINES = select(DEPTH, $upper_EXTENT, $upper_ALONG_K == 1u);
override $upper_PACKETS = select($upper_EXTENT, DEPTH, $upper_ALONG_K == 1u) / PER_PACKET;
// An odd pitch spreads the lines of a matrix over all banks.
override $upper_PITCH = $upper_PACKETS + 1u - $upper_PACKETS % 2u;
override $upper_SHARED = $upper_LINES * $upper_PITCH;
override $upper_FETCHES = ($upper_LINES * $upper_PACKETS + THREADS - 1u) / THREADS;

@group(0) @binding($slot) var<storage, read> $name: array<vec4f>;

var<private> $name_fetched: array<vec4f, $upper_FETCHES>;

// As the line, then the element in it.
fn $name_in_memory(place: vec2u) -> vec2u { return select(place.yx, place, $upper_ALONG_K == 1u); }

fn $name_in_slab(outer: u32, k: u32) -> u32 {
    let place = $name_in_memory(vec2u(outer, k));
    return $first + place.x * $upper_PITCH + place.y / PER_PACKET;
}

fn $name_is_in_slab(index: u32) -> bool {
    return $upper_FETCHES * THREADS == $upper_LINES * $upper_PACKETS || index < $upper_LINES * $upper_PACKETS;
}

// The line, and the packet in it. Eight threads store at once. Where they span several lines, those
// are spaced so that their packets fall into different banks.
fn $name_packet(index: u32) -> vec2u {
    let spacing = min($upper_PACKETS, 8u);
    let turn = index / $upper_PACKETS;
    let line = turn / 8u * 8u + turn % (8u / spacing) * spacing + turn % 8u / (8u / spacing);
    return vec2u(line, index % $upper_PACKETS);
}

// What lies past `end` is zero.
fn fetch_$name(thread: u32, corner: vec2u, end: vec2u) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let index = i * THREADS + thread;
        let place = $name_in_memory(corner) + $name_packet(index) * vec2u(1u, PER_PACKET);
        $name_fetched[i] = vec4f();
        if $name_is_in_slab(index) && all(place < $name_in_memory(end)) {
            $name_fetched[i] = $name[params.$name_at / PER_PACKET + place.x * params.$name_pitch + place.y / PER_PACKET];
        }
    }
}

fn stash_$name(thread: u32, slab: u32) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        let index = i * THREADS + thread;
        if $name_is_in_slab(index) {
            slabs[slab + $first + dot($name_packet(index), vec2u($upper_PITCH, 1u))] = $name_fetched[i];
        }
    }
}
