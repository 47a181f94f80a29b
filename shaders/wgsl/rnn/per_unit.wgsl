// What both passes of a built-in layer read of a unit: its saved values and its peepholes.

// The units of the cell, and those after any projection. A tile that takes all stages has the more of the two.
override CELL_UNITS: u32;
override OUTPUTS: u32;
override NORMALISES: bool;

struct Params {
    // Of a step, then of a row.
    y_strides: vec2i,
    saved_at: u32,
    peepholes_at: u32,
}

@group(0) @binding(11) var<storage, $access> saved: array<f32>; // [step][row][unit][value]
@group(0) @binding(11) var<storage, $access> saved_quads: array<vec4f>;
@group(0) @binding(14) var<storage, read> peepholes: array<f32>; // [peephole][unit]

fn has_cell(at: Place) -> bool { return CELL_UNITS >= UNITS || at.unit < CELL_UNITS; }

fn has_output(at: Place) -> bool { return OUTPUTS >= UNITS || at.unit < OUTPUTS; }

fn output_at(at: Place) -> u32 { return dot(vec2u(at.time, at.row), bitcast<vec2u>(params.y_strides)) + at.unit; }

fn gate_at(at: Place, gate: u32) -> u32 { return (at.now * GATES + gate) * CELL_UNITS + at.unit; }

fn saved_index(at: Place) -> u32 { return params.saved_at + (at.now * CELL_UNITS + at.unit) * SAVED; }

fn load_saved(at: Place) -> vec4f {
    if SAVED == 4u { return saved_quads[saved_index(at) / 4u]; }
    var values = vec4f();
    for (var i = 0u; i < SAVED; i++) { values[i] = saved[saved_index(at) + i]; }
    return values;
}

fn load_peepholes(at: Place) -> vec4f {
    var values = vec4f();
    for (var i = 0u; i < PEEPHOLES; i++) {
        if given(params.peepholes_at) { values[i] = peepholes[params.peepholes_at + i * CELL_UNITS + at.unit]; }
    }
    return values;
}
