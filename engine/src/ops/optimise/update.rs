//! Records an optimiser's step on many parameters, with as few dispatches as their memory allows.

use vkseq_shaders::optimise::update as kernel;

use super::{Clip, bindable_pieces, single};
use crate::kernel::Operation;
use crate::kernel::operation::is_wide;
use crate::layout::Layout;
use crate::record::Grid;
use crate::{Capabilities, DType, Device, Recorder, Result, Tensor};

pub(crate) const TENSORS_AT_ONCE: usize = kernel::MOST_TENSORS;
const BINDINGS_FOR_SEVERAL: usize = 2 * TENSORS_AT_ONCE + 6;

#[derive(Clone, Copy)]
pub(crate) struct Trained<'a> {
    pub parameter: &'a Tensor,
    pub gradient: Option<&'a Tensor>,
    /// AdamW's two, or a velocity.
    pub moments: [Option<&'a Tensor>; 2],
    /// One u32, for AdamW.
    pub steps: Option<&'a Tensor>,
}

/// A moment for each of some parameters, laid out so that one dispatch can take several.
pub(crate) fn zeroed_moments(device: &Device, parameters: &[&Tensor]) -> Result<Vec<Tensor>> {
    let capabilities = device.capabilities();
    let mut moments = Vec::new();
    let runs = parameters.chunk_by(|a, b| is_small(&capabilities, a) && is_small(&capabilities, b));
    for bunch in runs.flat_map(|run| run.chunks(TENSORS_AT_ONCE)) {
        let all =
            Tensor::zeros(device, DType::F32, &[span(bunch.iter().copied())])?.named("moments");
        let mut start = 0;
        for parameter in bunch {
            moments.push(all.slice(0, start..start + parameter.len())?.reshape(parameter.shape())?);
            start += padded_length(parameter);
        }
    }
    Ok(moments)
}

fn padded_length(tensor: &Tensor) -> usize {
    tensor.len().next_multiple_of(kernel::MOMENT_ALIGNMENT)
}

/// The elements from the start of the first one's moments to the end of the last one's.
fn span<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> usize {
    tensors
        .fold(0, |end: usize, tensor| end.next_multiple_of(kernel::MOMENT_ALIGNMENT) + tensor.len())
}

/// Whether a binding holds the moments of a whole dispatch of such tensors.
fn is_small(device: &Capabilities, tensor: &Tensor) -> bool {
    let bytes = TENSORS_AT_ONCE * padded_length(tensor) * size_of::<f32>();
    bytes + device.binding_alignment <= device.binding_bytes.min(device.buffer_bytes)
}

#[derive(Default)]
pub(super) struct Update<'a> {
    pub rule: usize,
    pub rate: Option<Tensor>,
    pub betas: [f64; 2],
    pub eps: f32,
    pub momentum: f32,
    pub weight_decay: f32,
    pub clip: Clip<'a>,
}

impl Update<'_> {
    /// Each comes with the name that errors give its parameter.
    pub fn record<'t>(
        &self,
        op: &mut Operation<'_>,
        all: impl Iterator<Item = (impl AsRef<str>, Trained<'t>)>,
    ) -> Result<()> {
        let (Clip { norm, max_norm, loss_scale }, mut all) = (self.clip, all.peekable());
        if all.peek().is_none() {
            return Ok(());
        }
        if max_norm.is_nan() || max_norm <= 0.0 || (norm.is_none() && max_norm.is_finite()) {
            return Err(op.refuse(
                "max_norm",
                format!("is {max_norm}; expected more than 0, and a `norm` to compare it with"),
            ));
        }
        op.check_not_negative("eps", self.eps)?;
        op.check_not_negative("weight_decay", self.weight_decay)?;
        let (norm, loss_scale) = (single(op, "norm", norm)?, single(op, "loss_scale", loss_scale)?);
        let mut pieces = Vec::new();
        for (name, trained) in all {
            pieces.extend(Piece::all_of(op, name.as_ref(), trained)?);
        }

        let runs = Vec::from_iter(pieces.chunk_by(|a, b| a.goes_with(op, b)));
        for bunch in runs.into_iter().flat_map(|run| run.chunks(TENSORS_AT_ONCE)) {
            let count =
                std::array::from_fn(|slot| bunch.get(slot).map_or(0, |own| own.parameter.len()));
            let moments = Layout::dense("view", &[span(bunch.iter().map(|own| &own.parameter))])?;
            let of_all = |first: &Option<Tensor>, layout: &Layout| {
                let first = first.as_ref()?;
                Some(first.with_layout(Layout { offset: first.layout.offset, ..layout.clone() }))
            };
            let [mean, square] = bunch[0].moments.each_ref().map(|first| of_all(first, &moments));
            let steps = of_all(&bunch[0].steps, &Layout::dense("view", &[bunch.len()])?);
            let kernel = kernel::Kernel {
                parameter: std::array::from_fn(|slot| Some(&bunch.get(slot)?.parameter)),
                gradient: std::array::from_fn(|slot| bunch.get(slot)?.gradient.as_ref()),
                count,
                several: bunch.len() > 1,
                wide: bunch[0].is_wide(),
                mean: mean.as_ref(),
                square: square.as_ref(),
                norm,
                loss_scale,
                rule: self.rule,
                rate: self.rate.as_ref(),
                steps: steps.as_ref(),
                beta_gaps: self.betas.map(|beta| (1.0 - beta) as f32),
                beta_logs: self.betas.map(|beta| beta.ln().max(-100.0) as f32),
                eps: self.eps,
                momentum: self.momentum,
                weight_decay: self.weight_decay,
                max_norm: max_norm.min(f32::MAX),
            };
            let groups = count.iter().map(|count| count.div_ceil(4 * kernel::THREADS)).sum();
            op.launch(kernel, Grid::groups(groups))?;
        }
        Ok(())
    }
}

/// As much of a [`Trained`] as a binding holds, in flat f32.
struct Piece {
    parameter: Tensor,
    gradient: Option<Tensor>,
    moments: [Option<Tensor>; 2],
    steps: Option<Tensor>,
}

impl Piece {
    fn all_of(op: &mut Operation<'_>, name: &str, trained: Trained<'_>) -> Result<Vec<Self>> {
        let Trained { parameter, gradient, moments, steps } = trained;
        let shape = parameter.shape();
        let gradient = op.read_optional("gradient", gradient, shape)?;
        let mut updated = |name, tensor: Option<&Tensor>| {
            let Some(tensor) = tensor else { return Ok(Vec::new()) };
            op.output(name, tensor)?.floats()?.shaped(shape)?;
            let target = op.target_with_contents(tensor, DType::F32)?;
            bindable_pieces(op, &target)
        };
        let parameters = updated(name, Some(parameter))?;
        let mut means = updated("moments[0]", moments[0])?.into_iter();
        let mut squares = updated("moments[1]", moments[1])?.into_iter();
        let mut gradients =
            gradient.map_or(Ok(Vec::new()), |gradient| bindable_pieces(op, &gradient))?.into_iter();
        let pieces = parameters.into_iter().map(|parameter| Self {
            parameter,
            gradient: gradients.next(),
            moments: [means.next(), squares.next()],
            steps: steps.cloned(),
        });
        Ok(pieces.collect())
    }

    fn is_wide(&self) -> bool {
        let Self { parameter, gradient, moments: [mean, square], .. } = self;
        is_wide(
            parameter.len(),
            [Some(parameter), gradient.as_ref(), mean.as_ref(), square.as_ref()],
        )
    }

    /// Whether one dispatch can take this and the `next`.
    fn goes_with(&self, rec: &Recorder, next: &Self) -> bool {
        let device = rec.capabilities();
        let suits = |own: &Self| {
            let mut tensors = own.gradient.iter().chain([&own.parameter]);
            is_small(device, &own.parameter) && tensors.all(|tensor| rec.starts_its_binding(tensor))
        };
        let mut moments = self.moments.iter().flatten().zip(next.moments.iter().flatten());
        let follows = |(first, second): (&Tensor, &Tensor), distance: usize| {
            first.storage.id() == second.storage.id()
                && first.layout.offset + distance == second.layout.offset
        };
        device.bindings >= BINDINGS_FOR_SEVERAL
            && suits(self)
            && suits(next)
            && self.is_wide() == next.is_wide()
            && moments.all(|both| follows(both, padded_length(both.0)))
            && self.steps.iter().zip(&next.steps).all(|both| follows(both, 1))
    }
}
