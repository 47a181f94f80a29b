// Gathers the k-tiles of one operand for `conv/matrices`.
//
// If each vector is whole in memory, threads follow the lines of the k-tile. Otherwise the lines run
// across its memory, so that threads which take neighbouring lines read neighbouring elements. A thread
// takes the same vectors of a few lines, and so finds the digits of few indices for many elements.

override $upper_IS_WIDE: bool;

override $upper_VECTOR_THREADS = min($upper_VECTORS, select(max(THREADS / min($upper_LINES, 32u), 1u), THREADS, $upper_IS_WIDE));
override $upper_LINE_THREADS = THREADS / $upper_VECTOR_THREADS;
override $upper_OWN_LINES = max($upper_LINES / $upper_LINE_THREADS, 1u);
override $upper_OWN_VECTORS = $upper_VECTORS / $upper_VECTOR_THREADS;
override $upper_LOADS = select(PER_VECTOR, 1u, $upper_IS_WIDE);
override $upper_LINE_LOADS = $upper_OWN_VECTORS * $upper_LOADS;
override $upper_ALL_LOADS = $upper_OWN_LINES * $upper_LINE_LOADS;

@group(0) @binding($slot) var<storage, read> $name_vectors: array<vec4f>;

var<private> $name_lines: array<Part, $upper_OWN_LINES>;
var<private> $name_elements: array<Part, $upper_LINE_LOADS>;
var<private> $name_whole: array<vec4f, $upper_ALL_LOADS>;
var<private> $name_gathered: array<f16, $upper_ALL_LOADS>;

// Of one of a thread's loads: the line in the k-tile, and the element in it.
fn $name_place(thread: u32, line: u32, load: u32) -> vec2u {
    var own = vec2u(thread % $upper_LINE_THREADS, thread / $upper_LINE_THREADS);
    if $upper_IS_WIDE { own = vec2u(thread / $upper_VECTOR_THREADS, thread % $upper_VECTOR_THREADS); }
    return vec2u(own.x + line * $upper_LINE_THREADS, (own.y + load / $upper_LOADS * $upper_VECTOR_THREADS) * PER_VECTOR + load % $upper_LOADS);
}

fn find_rows_of_$name(thread: u32, first: u32) {
    if $upper_ALONG_K == 1u {
        for (var i = 0u; i < $upper_OWN_LINES; i++) { $name_lines[i] = $name_row(first + $name_place(thread, i, 0u).x); }
    } else {
        for (var j = 0u; j < $upper_LINE_LOADS; j++) { $name_elements[j] = $name_row(first + $name_place(thread, 0u, j).y); }
    }
}

fn fetch_$name(thread: u32, k: u32, k_end: u32) {
    if $upper_ALONG_K == 1u {
        for (var j = 0u; j < $upper_LINE_LOADS; j++) { $name_elements[j] = $name_second(k_index(k + $name_place(thread, 0u, j).y, k_end)); }
    } else {
        for (var i = 0u; i < $upper_OWN_LINES; i++) { $name_lines[i] = $name_second(k_index(k + $name_place(thread, i, 0u).x, k_end)); }
    }
    for (var at = 0u; at < $upper_ALL_LOADS; at++) {
        let line = $name_lines[at / $upper_LINE_LOADS];
        let element = $name_elements[at % $upper_LINE_LOADS];
        let offset = line.offset + element.offset;
        $name_whole[at] = vec4f();
        $name_gathered[at] = 0.0h;
        if !$name_has(line, element) { continue; }
        if $upper_IS_WIDE {
            $name_whole[at] = $name_vectors[offset / PER_VECTOR];
        } else if $upper_IS_HALF {
            $name_gathered[at] = $name_halves[offset];
        } else {
            $name_gathered[at] = f16(bitcast<f32>($name[offset]));
        }
    }
}

// Packed only here, so that nothing waits for a load before the multiplication.
fn stash_$name(thread: u32, k_tile: u32) {
    for (var at = 0u; at < $upper_ALL_LOADS; at += $upper_LOADS) {
        var vector = $name_whole[at];
        if !$upper_IS_WIDE {
            for (var pair = 0u; pair < 4u; pair++) {
                vector[pair] = bitcast<f32>(pack2x16float(vec2f(f32($name_gathered[at + 2u * pair]), f32($name_gathered[at + 2u * pair + 1u]))));
            }
        }
        let place = $name_place(thread, at / $upper_LINE_LOADS, at % $upper_LINE_LOADS);
        if $upper_LINE_THREADS <= $upper_LINES || place.x < $upper_LINES { k_tiles[k_tile + $name_in_k_tile($name_in_memory(place).x, $name_in_memory(place).y)] = vector; }
    }
}
