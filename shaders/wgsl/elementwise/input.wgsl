// One input of an expression. It becomes the value with the number of its slot.

#import common/elements_in name=$name slot=$slot

fn take_$name() {
    if $slotu >= INPUTS { return; }
    let source = SOURCES[$slot];
    let dtype = source & TYPE_BITS;
    var offset = offset_in($slotu + 1u);
    if (source & IS_POSITION) != 0u { offset += constant_word(source >> 8u); }
    var bits = vec2u(offset, 0u);
    var quad = offset + vec4u(0u, 1u, 2u, 3u) * stride_of($slotu + 1u, 0u);
    if (source & IS_POSITION) == 0u && given(params.$name_at) {
        if WIDE && (source & REPEATS) == 0u { quad = load_quad_$name(dtype, offset); } else { bits = load_$name(dtype, offset); }
    }
    if (source & AS_INTEGER) != 0u {
        values[$slot] = as_integer(dtype, bits).xyxy;
    } else if WIDE && (source & REPEATS) == 0u {
        values[$slot] = bitcast<vec4u>(as_floats(dtype, quad));
    } else {
        values[$slot] = vec4u(bitcast<u32>(as_float(dtype, bits)));
    }
}
