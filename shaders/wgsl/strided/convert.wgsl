// Copies or fills a view element by element: for casts, for adding to what is there, for elements
// smaller than a word that do not line up with words, and for a slice whose start lives on the GPU.

#import common/dtype
#import vkseq/fault name=fault slot=3
#import common/integers name=start type=START_TYPE slot=2
#import common/float
#import strided/walk

const THREADS = 256u;

override SOURCE_TYPE: u32;
override DESTINATION_TYPE: u32;
override ACCUMULATE: bool;
// More than 1 where the destination is dense: a thread then gathers the elements of one word.
override GATHERED: u32;
// Which of the two views `start` moves, where there is one.
override MOVES_SOURCE: bool;

struct Params {
    // What is written where there is no source. For a slice whose start lives on the GPU, which
    // always has a source: how many starts are allowed, and the stride from one to the next.
    value: vec2u,
    start_at: u32,
}

@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> destination: array<u32>;
@group(0) @binding(1) var<storage, read_write> shared_words: array<atomic<u32>>;

fn bits_in(dtype: u32) -> u32 { return select(select(32u, 16u, dtype == F16), 8u, dtype == U8); }

fn is_float(dtype: u32) -> bool { return dtype == F32 || dtype == F16; }

fn load(at: u32) -> vec2u {
    let bits = bits_in(SOURCE_TYPE);
    if !given(params.source_at) { return vec2u(extractBits(params.value.x, 0u, bits), params.value.y); }
    if SOURCE_TYPE == I64 { return vec2u(source[2u * at], source[2u * at + 1u]); }
    let per_word = 32u / bits;
    return vec2u(extractBits(source[at / per_word], at % per_word * bits, bits), 0u);
}

fn as_float(raw: vec2u) -> f32 {
    if SOURCE_TYPE == F32 { return bitcast<f32>(raw.x); }
    if SOURCE_TYPE == F16 { return from_f16_bits(raw.x); }
    let wide = widen(SOURCE_TYPE, raw.x, raw.y);
    let negative = wide.y >= SIGN;
    let size = select(wide, negate(wide), negative);
    // Keeps the top 32 bits, and whether any below them is set, so that it rounds only once.
    var rounded = f32(size.x);
    if size.y != 0u {
        let spare = countLeadingZeros(size.y);
        let top = (size.y << spare) | (size.x >> 1u >> (31u - spare)) | u32((size.x << spare) != 0u);
        rounded = ldexp(f32(top), i32(32u - spare));
    }
    return select(rounded, -rounded, negative);
}

// Floats are cut toward zero, and the result wraps to the destination's width.
fn as_integer(raw: vec2u) -> vec2u {
    if !is_float(SOURCE_TYPE) { return widen(SOURCE_TYPE, raw.x, raw.y); }
    let value = trunc(as_float(raw));
    let high = floor(abs(value) * 0x1p-32f);
    let size = vec2u(u32(abs(value) - high * 0x1p32f), u32(high));
    return select(size, negate(size), value < 0.0);
}

fn negate(wide: vec2u) -> vec2u { return vec2u(~wide.x + 1u, ~wide.y + u32(wide.x == 0u)); }

fn converted(at: u32) -> vec2u {
    let raw = load(params.source_at + at);
    if SOURCE_TYPE == DESTINATION_TYPE { return raw; }
    if DESTINATION_TYPE == F32 { return vec2u(bitcast<u32>(as_float(raw)), 0u); }
    if DESTINATION_TYPE == F16 { return vec2u(to_f16_bits(as_float(raw)), 0u); }
    return as_integer(raw);
}

// Other threads, or nobody, may own the rest of the word.
fn store_part(word: u32, value: u32, mask: u32) {
    if mask == 0xffffffffu {
        destination[word] = value;
    } else if mask != 0u {
        atomicAnd(&shared_words[word], ~mask);
        atomicOr(&shared_words[word], value);
    }
}

fn gather_word(word: u32) {
    let bits = bits_in(DESTINATION_TYPE);
    var value = 0u;
    var mask = 0u;
    for (var part = 0u; part < GATHERED; part++) {
        let item = word * GATHERED + part - params.destination_at;
        if item < params.count {
            value = insertBits(value, converted(locate(item).x).x, part * bits, bits);
            mask = insertBits(mask, 0xffffffffu, part * bits, bits);
        }
    }
    store_part(word, value, mask);
}

fn move_element(item: u32) {
    var offsets = locate(item);
    var in_range = true;
    if given(params.start_at) {
        let index = load_start(0u);
        in_range = is_below(index, params.value.x);
        if !in_range && item == 0u { note_fault(0u, index); }
        if !in_range && !MOVES_SOURCE { return; }
        offsets[u32(!MOVES_SOURCE)] += index.x * params.value.y;
    }
    var value = vec2u();
    if in_range { value = converted(offsets.x); }
    let at = params.destination_at + offsets.y;
    if ACCUMULATE {
        destination[at] = bitcast<u32>(bitcast<f32>(destination[at]) + bitcast<f32>(value.x));
    } else if DESTINATION_TYPE == I64 {
        destination[2u * at] = value.x;
        destination[2u * at + 1u] = value.y;
    } else {
        let bits = bits_in(DESTINATION_TYPE);
        let per_word = 32u / bits;
        let shift = at % per_word * bits;
        let mask = insertBits(0u, 0xffffffffu, shift, bits);
        store_part(at / per_word, (value.x << shift) & mask, mask);
    }
}

@compute @workgroup_size(THREADS)
fn main(id: Invocation) {
    let item = flat_thread(id);
    if GATHERED > 1u {
        gather_word(params.destination_at / GATHERED + item);
    } else if item < params.count {
        move_element(item);
    }
}
