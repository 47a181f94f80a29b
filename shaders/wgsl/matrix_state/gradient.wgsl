// One of the gradients of `keys.wgsl`, if it is wanted. It is f32, or f16 where the kernel has that type.

override $upper_IS_HALF: bool;

struct Params { $name_at: u32 }

@group(0) @binding($slot) var<storage, read_write> $name: array<f32>;
#if $halves
@group(0) @binding($slot) var<storage, read_write> $name_halves: array<f16>;
#endif

fn store_$name(offset: u32, value: f32) {
    if !given(params.$name_at) { return; }
#if $halves
    if $upper_IS_HALF { $name_halves[params.$name_at + offset] = f16(value); }
#endif
    if !$upper_IS_HALF { $name[params.$name_at + offset] = value; }
}
