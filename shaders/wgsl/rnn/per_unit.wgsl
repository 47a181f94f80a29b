// What both passes read of a unit: its saved values and its peepholes.

struct Params {
    saved_at: u32,
    peepholes_at: u32,
}

@group(0) @binding(11) var<storage, $access> saved: array<f32>; // [step][row][unit][value]
@group(0) @binding(11) var<storage, $access> saved_quads: array<vec4f>;
@group(0) @binding(14) var<storage, read> peepholes: array<f32>; // [peephole][unit]

fn saved_index(at: Place) -> u32 { return params.saved_at + (at.now * UNITS + at.unit) * SAVED; }

fn load_saved(at: Place) -> vec4f {
    if SAVED == 4u { return saved_quads[saved_index(at) / 4u]; }
    var values = vec4f();
    for (var i = 0u; i < SAVED; i++) { values[i] = saved[saved_index(at) + i]; }
    return values;
}

fn load_peepholes(at: Place) -> vec4f {
    var values = vec4f();
    for (var i = 0u; i < PEEPHOLES; i++) {
        if given(params.peepholes_at) { values[i] = peepholes[params.peepholes_at + i * UNITS + at.unit]; }
    }
    return values;
}
