use crate::Array;

/// The L2 norm of all elements together.
pub fn norm<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> f64 {
    arrays.into_iter().flat_map(|array| &array.values).map(|x| x * x).sum::<f64>().sqrt()
}

/// What PyTorch's `clip_grad_norm_` multiplies by.
pub fn clip_factor(norm: f64, max_norm: f64) -> f64 {
    (max_norm / (norm + 1e-6)).min(1.0)
}

/// One parameter under AdamW.
pub struct AdamW {
    /// Its values.
    pub parameter: Array,
    /// The running mean and mean square of its gradient.
    pub moments: [Array; 2],
    /// How many steps were taken.
    pub steps: u32,
}

impl AdamW {
    /// Takes a step with the betas, eps and weight decay of `options`.
    pub fn step(&mut self, gradient: &Array, rate: f64, options: &vkseq::ops::AdamW<'_>) {
        self.steps += 1;
        let [mean, square] = [0, 1].map(|order| {
            let (beta, moment) = (options.betas[order], &mut self.moments[order]);
            *moment =
                moment.zip(gradient, |m, g| beta * m + (1.0 - beta) * g.powi(order as i32 + 1));
            moment.map(|m| m / (1.0 - beta.powf(self.steps.into())))
        });
        let direction = mean.zip(&square, |m, v| m / (v.sqrt() + f64::from(options.eps)));
        let kept = 1.0 - rate * f64::from(options.weight_decay);
        self.parameter = self.parameter.zip(&direction, |p, d| p * kept - rate * d);
    }
}
