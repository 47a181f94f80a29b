//! The mixers, written on the graph.

use super::parameters::PACKED;
use super::{Mixer, MixerKind, MixerSize, MixerState};
use crate::graph::ir::ensure;
use crate::graph::{MatrixOptions, Value};
use crate::nn::{Parameter, prefixed};
use crate::ops::{self, Window};

impl Mixer {
    /// In a graph, for `x` of `[batch, steps, width]`, from a state of zeros. Padding after a row's end changes nothing before it.
    #[track_caller]
    pub fn apply<'g>(&self, x: Value<'g>) -> Value<'g> {
        Applied { mixer: self, state: None }.to(x)
    }

    /// Likewise for the next chunk of a stream: each run starts from `state` and leaves its last one there. No gradient
    /// passes from run to run.
    #[track_caller]
    pub fn stream<'g>(&self, x: Value<'g>, state: &MixerState) -> Value<'g> {
        Applied { mixer: self, state: Some(state) }.to(x)
    }

    fn find(&self, name: &str) -> Option<&Parameter> {
        self.parameters.iter().find(|(own, _)| own == name).map(|(_, parameter)| parameter)
    }

    fn get(&self, name: &str) -> &Parameter {
        self.find(name).expect("its kind has it")
    }

    fn project<'g>(&self, layer: &str, x: Value<'g>) -> Value<'g> {
        let (weight, bias) =
            (self.get(&prefixed(layer, "weight")), self.find(&prefixed(layer, "bias")));
        x.linear_with(weight, bias, ops::Linear::default().precision(self.precision))
    }

    /// The logarithm of the decay over a time step.
    fn decay<'g>(&self, time_step: Value<'g>) -> Value<'g> {
        time_step * -time_step.graph().parameter(self.get("A_log")).exp()
    }
}

/// Parts of the last axis, one after another.
fn split<const N: usize>(x: Value<'_>, widths: [usize; N]) -> [Value<'_>; N] {
    let mut end = 0;
    widths.map(|width| {
        end += width;
        x.slice(-1, end - width..end)
    })
}

/// `[batch, steps, heads, the rest]`
fn in_heads(x: Value<'_>, heads: usize) -> Value<'_> {
    x.reshape(&[x.size(0), x.size(1), heads, x.shape().iter().skip(2).product::<usize>() / heads])
}

struct Applied<'a> {
    mixer: &'a Mixer,
    state: Option<&'a MixerState>,
}

impl Applied<'_> {
    #[track_caller]
    fn to<'g>(&self, x: Value<'g>) -> Value<'g> {
        let Mixer { kind, size, .. } = *self.mixer;
        let x = x.then("mixer", |x| {
            let [batch, _, width] = x.sizes("x")?;
            ensure!(width == size.width, "`x` has a width of {width}; expected {}", size.width);
            let wanted = [batch, size.heads, size.key, size.value];
            let given = self.state.map_or(&wanted[..], |state| state.matrix.shape());
            ensure!(given == wanted, "`state` has a matrix of {given:?}; expected {wanted:?}");
            Ok(x.clone())
        });
        if x.shape().contains(&0) {
            return x;
        }
        let mixed = match kind {
            MixerKind::Mamba => self.mamba(x),
            MixerKind::Mamba2 => self.mamba2(x),
            MixerKind::GatedDeltaNet => self.gated_delta_net(x),
        };
        self.mixer.project("out_proj", mixed)
    }

    fn convolve<'g>(&self, x: Value<'g>) -> Value<'g> {
        let (g, mixer) = (x.graph(), self.mixer);
        let (seen, before) = match self.state {
            Some(MixerState { past, .. }) => {
                let seen = g.input(past).cat(&[x], 1);
                g.output(seen.slice(1, x.size(1)..), past);
                (seen, 0)
            }
            None => (x, mixer.size.taps - 1),
        };
        let options = ops::Conv::new(Window::default().before(before)).groups(x.size(2));
        let bias = mixer.find("conv1d.bias").map(|bias| g.parameter(bias));
        seen.transpose(1, 2).conv(mixer.get("conv1d.weight"), bias, options).transpose(1, 2).silu()
    }

    fn recur<'g>(&self, [q, k, v]: [Value<'g>; 3], options: MatrixOptions<'g>) -> Value<'g> {
        let first = self.state.map(|state| q.graph().input(&state.matrix));
        let (y, last) =
            q.matrix_recurrence(k, v, options.first(first).precision(self.mixer.precision));
        self.state.inspect(|state| q.graph().output(last, &state.matrix));
        y
    }

    /// Each element of the state has a decay of its own, so it is a scan of formulas.
    fn mamba<'g>(&self, x: Value<'g>) -> Value<'g> {
        let (g, mixer) = (x.graph(), self.mixer);
        let MixerSize { heads, key, rank, .. } = mixer.size;
        let [v, gate] = mixer.project("in_proj", x).chunks(-1);
        let v = self.convolve(v);
        let [time_step, k, q] = split(mixer.project("x_proj", v), [rank, key, key]);
        let time_step = mixer.project("dt_proj", time_step).softplus();
        let first = match self.state {
            Some(state) => g.input(&state.matrix).squeeze(-1),
            None => g.full(&[x.size(0), heads, key], 0.0),
        };
        let by_step = [time_step, time_step * v, k, q].map(|sequence| sequence.transpose(0, 1));
        let ([last], [y]) = g.scan_many(by_step, [first], |[time_step, v, k, q], [state]| {
            let next =
                mixer.decay(time_step.unsqueeze(2)).exp() * state + v.unsqueeze(2) * k.unsqueeze(1);
            ([next], [(next * q.unsqueeze(1)).sum(2)])
        });
        self.state.inspect(|state| g.output(last.unsqueeze(-1), &state.matrix));
        (y.transpose(0, 1) + v * mixer.get("D")) * gate.silu()
    }

    fn mamba2<'g>(&self, x: Value<'g>) -> Value<'g> {
        let (mixer, size) = (self.mixer, self.mixer.size);
        let widths = [size.inner(), size.channels(mixer.kind), size.heads];
        let [gate, convolved, time_step] = split(mixer.project("in_proj", x), widths);
        let [v, k, q] = split(self.convolve(convolved), [size.inner(), size.keys(), size.keys()]);
        let (v, [q, k]) =
            (in_heads(v, size.heads), [q, k].map(|keys| in_heads(keys, size.key_heads)));
        let time_step = (time_step + mixer.get("dt_bias")).softplus();
        let options = MatrixOptions::default().decay(mixer.decay(time_step));
        let y = self.recur([q, k, v * time_step.unsqueeze(-1)], options);
        let skipped = v * x.graph().parameter(mixer.get("D")).unsqueeze(-1);
        let gated = (y + skipped).flatten(2, 3) * gate.silu();
        in_heads(gated, size.key_heads).rms_norm(-1, mixer.eps).flatten(2, 3)
            * mixer.get("norm.weight")
    }

    fn gated_delta_net<'g>(&self, x: Value<'g>) -> Value<'g> {
        /// Under the root of a query's or a key's length.
        const LENGTH_EPS: f32 = 1e-6;
        let (mixer, size) = (self.mixer, self.mixer.size);
        let [convolved, gate, beta, time_step] = match mixer.find(PACKED) {
            Some(_) => self.unpacked(x),
            None => ["qkv", "z", "b", "a"].map(|part| mixer.project(&format!("in_proj_{part}"), x)),
        };
        let [q, k, v] = split(self.convolve(convolved), [size.keys(), size.keys(), size.inner()]);
        let key = size.key as f32;
        let [q, k] =
            [q, k].map(|keys| in_heads(keys, size.key_heads).rms_norm(-1, LENGTH_EPS / key));
        let decay = mixer.decay((time_step + mixer.get("dt_bias")).softplus());
        let options = MatrixOptions::default().decay(decay).beta(beta.sigmoid());
        let y = self.recur([q / key, k / key.sqrt(), in_heads(v, size.heads)], options);
        (y.rms_norm(-1, mixer.eps) * mixer.get("norm.weight")).flatten(2, 3) * gate.silu()
    }

    /// From projections that hold all the parts of one head of keys together.
    fn unpacked<'g>(&self, x: Value<'g>) -> [Value<'g>; 4] {
        let size = self.mixer.size;
        let (values, sharing) = (size.inner() / size.key_heads, size.heads / size.key_heads);
        let packed = |layer| in_heads(self.mixer.project(layer, x), size.key_heads);
        let parts = split(packed("in_proj_qkvz"), [size.key, size.key, values, values]);
        let [q, k, v, gate] = parts.map(|part| part.flatten(2, 3));
        let [beta, time_step] =
            split(packed("in_proj_ba"), [sharing; 2]).map(|part| part.flatten(2, 3));
        [q.cat(&[k, v], 2), gate, beta, time_step]
    }
}
