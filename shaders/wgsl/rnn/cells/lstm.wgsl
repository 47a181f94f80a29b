// The LSTM. Its gates are i, f, g and o, its peepholes those of i, f and o. It saves the gates' sums.

// Whether f is 1 - i.
override COUPLED: bool;

// i, f and g, and the new cell state.
fn lstm_update(sums: vec4f, cell: f32) -> vec4f {
    let gates = gate(sums);
    var forget = gates.y;
    if COUPLED { forget = one_less_gate(sums).x; }
    let g = candidate(sums.z);
    return vec4f(gates.x, forget, g, forget * cell + gates.x * g);
}

fn lstm_forward(products: vec4f, unit: Unit) -> Stepped {
    var sums = products;
    if PEEPHOLES > 0u { sums += vec4f(unit.peepholes.xy * unit.cell, 0.0, 0.0); }
    let cell = lstm_update(sums, unit.cell).w;
    if PEEPHOLES > 0u { sums.w += unit.peepholes.z * cell; }
    return Stepped(gate(sums).w * output(cell), cell, sums);
}

fn lstm_backward(d: Upstream, unit: Unit) -> Gradients {
    let sums = unit.saved;
    let update = lstm_update(sums, unit.cell);
    let cell = update.w;
    let d_o = gate_gradient(sums, vec4f(d.value * output(cell))).w;
    var d_cell = d.cell + output_gradient(cell, d.value * gate(sums).w);
    if PEEPHOLES > 0u { d_cell += d_o * unit.peepholes.z; }

    var d_gates = d_cell * vec2f(update.z, unit.cell);
    if COUPLED { d_gates = vec2f(d_gates.x - d_gates.y, 0.0); }
    let d_sums = vec4f(gate_gradient(sums, d_gates.xyxy).xy, candidate_gradient(sums.z, d_cell * update.x), d_o);
    var d_old_cell = d_cell * update.y;
    if PEEPHOLES > 0u { d_old_cell += dot(d_sums.xy, unit.peepholes.xy); }
    return Gradients(d_sums, d_sums, 0.0, d_old_cell, vec4f(d_sums.xy * unit.cell, d_o * cell, 0.0));
}
