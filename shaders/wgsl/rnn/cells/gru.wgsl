// The GRU. Its gates are r, z and n. It saves their sums, and the product that r scales.

// Whether z weighs the candidate, not the old state.
override TAKES_NEW: bool;

// Of the old state and of the candidate, in the new state.
fn gru_shares(sums: vec4f) -> vec2f {
    let shares = vec2f(gate(sums).y, one_less_gate(sums).y);
    return select(shares, shares.yx, TAKES_NEW);
}

fn gru_blend(saved: vec4f, unit: Unit) -> Stepped {
    let shares = gru_shares(saved);
    return Stepped(shares.x * unit.hidden + shares.y * candidate(saved.z), 0.0, saved);
}

// All but the gradient of r.
fn gru_blend_backward(d: Upstream, unit: Unit) -> Gradients {
    let shares = gru_shares(unit.saved);
    let d_kept = d.value * (unit.hidden - candidate(unit.saved.z));
    let d_z = gate_gradient(unit.saved, vec4f(select(d_kept, -d_kept, TAKES_NEW))).y;
    let d_sums = vec4f(0.0, d_z, candidate_gradient(unit.saved.z, d.value * shares.y), 0.0);
    return Gradients(d_sums, d_sums, d.value * shares.x, 0.0, vec4f());
}

// One stage, where r scales the product with the hidden state.

fn gru_forward(from_input: vec4f, from_hidden: vec4f, unit: Unit) -> Stepped {
    let sums = from_input + from_hidden;
    return gru_blend(vec4f(sums.xy, from_input.z + gate(sums).x * from_hidden.z, from_hidden.z), unit);
}

fn gru_backward(d: Upstream, unit: Unit) -> Gradients {
    var all = gru_blend_backward(d, unit);
    let d_n = all.from_input.z;
    all.from_input.x = gate_gradient(unit.saved, vec4f(d_n * unit.saved.w)).x;
    all.from_hidden = vec4f(all.from_input.xy, d_n * gate(unit.saved).x, 0.0);
    return all;
}

// Two stages, where r scales the hidden state before its product: r and z, then n.

fn gru_gates_forward(sums: vec4f, unit: Unit) -> Stepped { return Stepped(gate(sums).x * unit.hidden, 0.0, sums); }

fn gru_candidate_forward(sums: vec4f, unit: Unit) -> Stepped { return gru_blend(vec4f(unit.saved.xy, sums.z, 0.0), unit); }

fn gru_candidate_backward(d: Upstream, unit: Unit) -> Gradients {
    var all = gru_blend_backward(d, unit);
    all.from_hidden = all.from_input.zzzz;
    return all;
}

fn gru_gates_backward(d: Upstream, unit: Unit) -> Gradients {
    let d_sums = vec4f(gate_gradient(unit.saved, vec4f(d.value * unit.hidden)).x, d.from_input.yz, 0.0);
    return Gradients(d_sums, d_sums, d.value * gate(unit.saved).x, 0.0, vec4f());
}
