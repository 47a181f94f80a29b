// The steps of an expression, which `vulkan/link.rs` calls in turn. A value is four floats, or one 64-bit integer.
// A truth is a float, 0 or 1.
//
// A driver inlines each call before it drops the other cases, so the long ones are kept apart from the common ones.

#import common/curves
#import elementwise/floats
#import elementwise/integers

fn floats(bits: vec4u) -> vec4f { return bitcast<vec4f>(bits); }

fn linked_plain(kind: u32, a: vec4u, b: vec4u, c: vec4u) -> vec4u {
    if kind == SELECT { return select(c, b, a != vec4u()); }
    return bitcast<vec4u>(plain_function(kind, floats(a), floats(b)));
}

fn linked_long(kind: u32, a: vec4u, b: vec4u, c: vec4u) -> vec4u {
    if kind == CONVERT { return as_integer(F32, a.xx).xyxy; }
    return bitcast<vec4u>(long_function(kind, floats(a), floats(b)));
}

fn linked_on_integers(kind: u32, a: vec4u, b: vec4u, c: vec4u) -> vec4u { return on_integers(kind, a.xy, b.xy, c.xy).xyxy; }

fn curve_of(kind: u32, numbers: vec4u) -> Curve { return Curve(kind, floats(numbers).x, floats(numbers).y); }

fn linked_curve(kind: u32, numbers: vec4u, x: vec4u) -> vec4u { return bitcast<vec4u>(curve_at(curve_of(kind, numbers), floats(x))); }

fn linked_slope(kind: u32, numbers: vec4u, x: vec4u, d_y: vec4u) -> vec4u {
    return bitcast<vec4u>(curve_gradient(curve_of(kind, numbers), floats(x), floats(d_y)));
}

// A stub never runs. It only keeps in the module all that the code in its place may call.
fn keep_steps() {
    linked_plain(0u, vec4u(), vec4u(), vec4u());
    linked_long(0u, vec4u(), vec4u(), vec4u());
    linked_on_integers(0u, vec4u(), vec4u(), vec4u());
    linked_curve(0u, vec4u(), vec4u());
    linked_slope(0u, vec4u(), vec4u(), vec4u());
}
