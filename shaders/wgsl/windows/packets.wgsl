// Gathers the slabs of one operand for `windows/matrices`.
//
// If each packet is whole in memory, threads follow the lines of the slab. Otherwise the lines run
// across its memory, so that threads which take neighbouring lines read neighbouring elements.

override $upper_IS_WIDE: bool;

override $upper_ELEMENTS = $upper_FETCHES * PER_PACKET;

@group(0) @binding($slot) var<storage, read> $name_packets: array<vec4f>;

var<private> $name_whole: array<vec4f, $upper_FETCHES>;
var<private> $name_gathered: array<f16, $upper_ELEMENTS>;

// The line of a thread's `i`th fetch, and the first element in it.
fn $name_place(thread: u32, i: u32) -> vec2u {
    let index = i * THREADS + thread;
    if $upper_IS_WIDE { return vec2u(index / $upper_PACKETS, index % $upper_PACKETS * PER_PACKET); }
    if THREADS % $upper_LINES == 0u { return vec2u(thread % $upper_LINES, (thread / $upper_LINES + i * (THREADS / $upper_LINES)) * PER_PACKET); }
    return vec2u(index % $upper_LINES, index / $upper_LINES * PER_PACKET);
}

fn fetch_$name(thread: u32, first: u32, k: u32, k_end: u32) {
    for (var at = 0u; at < $upper_ELEMENTS; at++) {
        let place = $name_in_memory($name_place(thread, at / PER_PACKET) + vec2u(0u, at % PER_PACKET));
        let row = $name_row(first + place.x);
        let depth = $name_second(k_index(k + place.y, k_end));
        let offset = row.offset + depth.offset;
        if !$upper_IS_WIDE {
            $name_gathered[at] = 0.0h;
            if $name_has(row, depth) && $upper_IS_HALF { $name_gathered[at] = $name_halves[offset]; }
            if $name_has(row, depth) && !$upper_IS_HALF { $name_gathered[at] = f16(element_of_$name(offset)); }
        } else if at % PER_PACKET == 0u {
            $name_whole[at / PER_PACKET] = vec4f();
            if $name_has(row, depth) { $name_whole[at / PER_PACKET] = $name_packets[offset / PER_PACKET]; }
        }
    }
}

// Packed only here, so that nothing waits for a load before the multiplication.
fn stash_$name(thread: u32, slab: u32) {
    for (var i = 0u; i < $upper_FETCHES; i++) {
        var packet = vec4f();
        for (var pair = 0u; pair < 4u; pair++) {
            let at = i * PER_PACKET + 2u * pair;
            packet[pair] = bitcast<f32>(pack2x16float(vec2f(f32($name_gathered[at]), f32($name_gathered[at + 1u]))));
        }
        if $upper_IS_WIDE { packet = $name_whole[i]; }
        let place = $name_in_memory($name_place(thread, i));
        if $name_is_in_slab(i * THREADS + thread) { slabs[slab + $name_in_slab(place.x, place.y)] = packet; }
    }
}
