// One f16 operand of the product, whose lines are whole packets, padded with zeros.

@group(0) @binding($slot) var<storage, read> $name: array<vec4f>;

var<private> $name_fetched: array<vec4f, $upper_FETCHES>;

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
