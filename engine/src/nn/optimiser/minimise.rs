//! An optimiser in a graph.

use std::sync::atomic::Ordering;

use super::{Optimiser, Shared};
use crate::graph::ir::{self, Checked, ensure};
use crate::graph::{Builder, Operand, Value};

impl Optimiser {
    /// Makes each run of the graph a training step: it derives the gradients of one number, and applies them last of all.
    ///
    /// A parameter that the loss does not depend on is left alone. With f16 on the way, the loss is scaled.
    #[track_caller]
    pub fn minimise(&self, loss: Value<'_>) {
        let graph = loss.graph();
        let [] = graph.several("minimise", || {
            let reached = self.0.write_gradients(graph, &loss.resolve(graph)?, false)?;
            let shared = self.0.clone();
            graph.afterwards(move |rec| shared.step(rec, &reached, &[]));
            Ok(Vec::new())
        });
    }

    /// Each run of the graph adds the gradients of one number to those of the runs since the last [`step`](Self::step).
    /// That adds up several batches, so divide the loss by their number.
    #[track_caller]
    pub fn accumulate(&self, loss: Value<'_>) {
        let graph = loss.graph();
        let [] = graph.several("accumulate", || {
            graph.reads_marks.set(true);
            self.0.write_gradients(graph, &loss.resolve(graph)?, true).map(|_| Vec::new())
        });
    }
}

impl Shared {
    /// Gives the places of the parameters that get one.
    fn write_gradients(
        &self,
        graph: &Builder,
        loss: &ir::Value,
        adds: bool,
    ) -> Checked<Vec<usize>> {
        let named = self
            .parameters
            .iter()
            .map(|trained| (trained.name.as_str(), trained.parameter.value()));
        let values = graph.reached(loss, named)?.into_iter().enumerate();
        let (reached, values): (Vec<_>, Vec<_>) =
            values.filter_map(|(number, value)| Some((number, value?))).unzip();
        ensure!(!reached.is_empty(), "`loss` depends on none of the optimiser's parameters");
        ensure!(
            *self.accumulates.get_or_init(|| adds) == adds,
            "the optimiser is used with both `minimise` and `accumulate`; use one, or gradients would be lost"
        );
        let has_f16 = graph.has_f16_on_the_way(loss);
        ensure!(
            *self.scales.get_or_init(|| self.options.loss_scaling || has_f16) || !has_f16,
            "`loss` has f16 on its way, but the optimiser is in use without `loss_scaling`; set that option"
        );
        self.has_given_d_loss.store(true, Ordering::Relaxed);

        for (&number, mut gradient) in
            reached.iter().zip(graph.derive(loss, self.loss_scale(), &values)?)
        {
            let trained = &self.parameters[number];
            ensure!(
                !graph.writes(&trained.gradient.tensor),
                "`{}` gets its gradient twice in this graph; add the losses, and give their sum once",
                trained.name
            );
            if adds {
                let is_new = (&trained.gradient.mark).resolve(graph)?.reshape(&[])?;
                gradient = is_new.select(
                    &gradient.add(&(&trained.gradient.tensor).resolve(graph)?)?,
                    &gradient,
                )?;
            }
            graph.write(&gradient, &trained.gradient.tensor)?;
        }
        Ok(reached)
    }
}
