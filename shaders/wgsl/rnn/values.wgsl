// A float tensor that is f32, or f16 where the flag `halves` is set and `half` holds.
//
// Widening an element waits for its load, so a load that is to run ahead takes the word that holds it.

struct Params { $name_at: u32 }

@group(0) @binding($slot) $qualifier var<storage, $access> $name: array<u32>;
#if $halves
@group(0) @binding($slot) $qualifier var<storage, $access> $name_halves: array<f16>;

fn is_half_$name() -> bool { return $half; }
#else
fn is_half_$name() -> bool { return false; }
#endif

// The remainder tells the compiler that the sum does not wrap, so that loads from one `first` share an address.
fn load_word_$name(first: u32, further: u32) -> u32 { return $name[((params.$name_at + first) % (1u << 31u) + further) >> u32(is_half_$name())]; }

fn widen_$name(word: u32, index: u32) -> f32 {
    if is_half_$name() { return unpack2x16float(word >> ((params.$name_at + index) % 2u * 16u)).x; }
    return bitcast<f32>(word);
}

fn load_$name(index: u32) -> f32 { return widen_$name(load_word_$name(index, 0u), index); }

// What a store and a load would give.
fn rounded_$name(value: f32) -> f32 {
#if $halves
    if $half { return f32(f16(value)); }
#endif
    return value;
}

fn store_$name(index: u32, value: f32) {
#if $halves
    if $half {
        $name_halves[params.$name_at + index] = f16(value);
        return;
    }
#endif
    $name[params.$name_at + index] = bitcast<u32>(value);
}
