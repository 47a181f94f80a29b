// The plain RNN. Its one gate is the candidate, whose sum it saves.

fn plain_forward(sums: vec4f) -> Stepped { return Stepped(candidate(sums.x), 0.0, sums); }

fn plain_backward(d: Upstream, unit: Unit) -> Gradients {
    let d_sums = vec4f(candidate_gradient(unit.saved.x, d.value));
    return Gradients(d_sums, d_sums, 0.0, 0.0, vec4f());
}
