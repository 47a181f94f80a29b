// The memory of one operand of a contraction: f32, or f16.

override $upper_IS_HALF: bool;

@group(0) @binding($slot) var<storage, read> $name: array<u32>;
#if $halves
@group(0) @binding($slot) var<storage, read> $name_halves: array<f16>;

fn half_of_$name(at: u32) -> f32 { return f32($name_halves[at]); }
#else
fn half_of_$name(at: u32) -> f32 { return unpack2x16float($name[at / 2u] >> (at % 2u * 16u)).x; }
#endif

fn element_of_$name(at: u32) -> f32 {
    if $upper_IS_HALF { return half_of_$name(at); }
    return bitcast<f32>($name[at]);
}

fn load_$name(row: Part, depth: Part) -> f32 {
    if !$name_has(row, depth) { return 0.0; }
    return element_of_$name(row.offset + depth.offset);
}
