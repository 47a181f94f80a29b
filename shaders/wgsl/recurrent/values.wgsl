// A float tensor that is f32, or f16 where the flag `halves` is set and `half` holds.

@group(0) @binding($slot) $qualifier var<storage, $access> $name: array<f32>;
#if $halves
@group(0) @binding($slot) $qualifier var<storage, $access> $name_halves: array<f16>;
#endif

fn load_$name(index: u32) -> f32 {
#if $halves
    if $half { return f32($name_halves[params.$name_at + index]); }
#endif
    return $name[params.$name_at + index];
}

fn store_$name(index: u32, value: f32) {
#if $halves
    if $half {
        $name_halves[params.$name_at + index] = f16(value);
        return;
    }
#endif
    $name[params.$name_at + index] = value;
}
