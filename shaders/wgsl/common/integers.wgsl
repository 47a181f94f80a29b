// A dense tensor of ids, lengths or offsets, of any integer type of 32 or 64 bits.

#import common/dtype

override $type: u32;

@group(0) @binding($slot) var<storage, read> $name: array<u32>;

fn load_$name(index: u32) -> vec2u {
    let at = params.$name_at + index;
    if $type == I64 { return vec2u($name[2u * at], $name[2u * at + 1u]); }
    return widen($type, $name[at], 0u);
}
