use crate::ops::AdamW;

/// How an [`Optimiser`](super::Optimiser) moves the parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// Gradient descent, with [momentum](OptimiserOptions::momentum) if that is set.
    Sgd,
    /// AdamW. With no weight decay it is Adam.
    AdamW,
}

/// The settings of an [`Optimiser`](super::Optimiser).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OptimiserOptions {
    /// The rule.
    pub rule: Rule,
    /// The first learning rate.
    pub rate: f32,
    /// 0 for SGD and 0.01 for AdamW by default.
    pub weight_decay: f32,
    /// SGD's; 0 by default.
    pub momentum: f32,
    /// Makes that Nesterov's.
    pub nesterov: bool,
    /// AdamW's; 0.9 and 0.999 by default.
    pub betas: [f64; 2],
    /// AdamW's; 1e-8 by default.
    pub eps: f32,
    /// The global norm that gradients are clipped to. Infinite by default.
    pub max_norm: f32,
    /// Dynamic loss scaling. A graph that multiplies in f16 turns it on by itself. A backward pass that you record by hand
    /// must start from [`Optimiser::d_loss`](super::Optimiser::d_loss).
    pub loss_scaling: bool,
}

setters!(OptimiserOptions {
    weight_decay: f32,
    momentum: f32,
    nesterov: bool,
    betas: [f64; 2],
    eps: f32,
    max_norm: f32,
    loss_scaling: bool
});

impl OptimiserOptions {
    /// PyTorch's defaults.
    pub fn new(rule: Rule, rate: f32) -> Self {
        let AdamW { betas, eps, weight_decay, .. } = AdamW::new(rate, 0);
        let weight_decay = if rule == Rule::AdamW { weight_decay } else { 0.0 };
        Self {
            rule,
            rate,
            weight_decay,
            momentum: 0.0,
            nesterov: false,
            betas,
            eps,
            max_norm: f32::INFINITY,
            loss_scaling: false,
        }
    }
}
