//! Where the units of a step meet: products with fixed matrices, and statistics across units. Each is given a stage.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::heads::Diagonal;
use super::{Found, Obstacle};
use crate::graph::ElementType::F32;
use crate::graph::ir::{
    Checked, Lifted, Node, NodeId, Primitive, Replaced, Value, in_order, rebuilt,
};
use crate::ops::{Activation, Reduction};

pub struct Exchange {
    pub id: NodeId,
    pub stage: usize,
    /// `[lines, inputs]`
    pub x: Value,
    pub kind: Kind,
}

pub enum Kind {
    Product(Box<Product>),
    Norm {
        eps: f32,
        centres: bool,
    },
    /// Times a factor. Two of them can share a stage.
    Mean {
        factor: usize,
        is_second: bool,
    },
}

pub struct Product {
    /// `[outputs, inputs]`
    pub weight: Value,
    /// `[heads, outputs, inputs]` of each, if `weight` is zero but for these on its diagonal.
    pub blocks: Option<Value>,
    pub bias: Option<Value>,
}

impl Exchange {
    pub fn product(&self) -> Option<&Product> {
        if let Kind::Product(product) = &self.kind { Some(product) } else { None }
    }

    /// Of a line of its result.
    pub fn outputs(&self) -> usize {
        match &self.kind {
            Kind::Product(product) => product.weight.shape()[0],
            Kind::Norm { .. } => self.x.shape()[1],
            Kind::Mean { .. } => 1,
        }
    }

    /// Nothing for a node that is a formula or only names values.
    fn of(
        node: &Arc<Node>,
        is_fixed: impl Fn(&Value) -> bool,
        diagonals: &[Diagonal],
    ) -> Found<Option<Self>> {
        let product = |weight: Value, bias: Option<&Value>| {
            if !is_fixed(&weight) || !bias.is_none_or(&is_fixed) {
                return Err(Obstacle::at(node, "has no matrix that stays the same"));
            }
            let diagonal = diagonals.iter().find(|diagonal| diagonal.matrix == weight);
            let blocks = diagonal.map(|diagonal| diagonal.blocks.clone());
            let bias = bias.filter(|bias| !bias.is_all(0.0)).cloned();
            Ok((weight.shape()[1], Kind::Product(Box::new(Product { weight, blocks, bias }))))
        };
        let last_axes = |x: &Value, count: usize| x.shape()[x.rank() - count..].iter().product();
        let (x, (width, kind)) = match (&node.primitive, &node.inputs[..]) {
            (
                Primitive::Map(_)
                | Primitive::Formula(_)
                | Primitive::Concat(_)
                | Primitive::Input(_),
                _,
            ) => return Ok(None),
            (Primitive::Linear(_), [x, weight, bias]) => (x, product(weight.clone(), Some(bias))?),
            (Primitive::Backward(forward), [_, weight, _, _, d_y])
                if matches!(**forward, Primitive::Linear(_)) =>
            {
                (d_y, product(weight.permute(&[1, 0]), None)?)
            }
            (&Primitive::Norm { axes, eps, centres }, [x, ..]) => {
                (x, (last_axes(x, axes), Kind::Norm { eps, centres }))
            }
            (Primitive::Reduce(kind @ (Reduction::Sum | Reduction::Mean), axes), [x])
                if node.element_type.is_float()
                    && node.shapes[0][axes[0] as usize..].iter().all(|&extent| extent == 1) =>
            {
                let width = last_axes(x, x.rank() - axes[0] as usize);
                let factor = if *kind == Reduction::Sum { width } else { 1 };
                (x, (width, Kind::Mean { factor, is_second: false }))
            }
            _ => {
                return Err(Obstacle::at(
                    node,
                    "is no formula, no norm, and no product with a fixed matrix",
                ));
            }
        };
        if x.len() == 0 {
            return Err(Obstacle::at(node, "has nothing to sum"));
        }
        Ok(Some(Self {
            id: Arc::as_ptr(node),
            stage: 0,
            x: x.reshape(&[x.len() / width, width])?,
            kind,
        }))
    }

    /// Whether a stage with those has room for it.
    fn may_join(&self, others: &[&Self]) -> bool {
        match (&self.kind, others) {
            (_, []) => true,
            (Kind::Product(_), [other, ..]) => other.product().is_some(),
            (Kind::Mean { .. }, [other]) => {
                matches!(other.kind, Kind::Mean { .. }) && other.x.shape() == self.x.shape()
            }
            _ => false,
        }
    }
}

/// For each node that depends on a state: how many stages of the step come before it.
pub type Levels = FxHashMap<NodeId, usize>;

/// Those among `nodes`, which are in order, each in the first stage that can take it. `levels` starts with the states.
pub fn staged(
    nodes: &[Arc<Node>],
    levels: &mut Levels,
    is_fixed: impl Fn(&Value) -> bool,
    diagonals: &[Diagonal],
) -> Found<Vec<Exchange>> {
    let mut exchanges = Vec::<Exchange>::new();
    for node in nodes {
        let Some(mut level) = level_of_inputs(node, levels) else { continue };
        if let Some(mut exchange) = Exchange::of(node, &is_fixed, diagonals)? {
            let of_stage =
                |stage| Vec::from_iter(exchanges.iter().filter(|other| other.stage == stage));
            exchange.stage = (level..)
                .find(|&stage| exchange.may_join(&of_stage(stage)))
                .expect("a new stage has room");
            if let Kind::Mean { is_second, .. } = &mut exchange.kind {
                *is_second = !of_stage(exchange.stage).is_empty();
            }
            level = exchange.stage + 1;
            exchanges.push(exchange);
        }
        levels.insert(Arc::as_ptr(node), level);
    }
    Ok(exchanges)
}

pub fn level_of_inputs(node: &Node, levels: &Levels) -> Option<usize> {
    node.inputs.iter().filter_map(|input| levels.get(&input.id())).copied().max()
}

/// With the gradient of each norm's input as formulas around two means. The statistics of that input join the `sequences`.
pub fn with_norms_undone(values: &[Value], sequences: &mut Lifted) -> Checked<Vec<Value>> {
    let mut replaced = Replaced::default();
    let nodes = in_order(values, |node| node.level >= sequences.level);
    for &node in &nodes {
        let (Primitive::Backward(forward), [x, weight, _, _, d_y]) =
            (&node.primitive, &node.inputs[..])
        else {
            continue;
        };
        let Primitive::Norm { axes, eps, centres } = **forward else {
            continue;
        };
        if is_read_past_first(node, &nodes, values) {
            continue;
        }
        let (axes, x) = (&Vec::from_iter(x.rank() - axes..x.rank()), &x.cast(F32)?);
        let mean = |terms: &Value| terms.reduce(Reduction::Mean, axes);
        let [centre, variance] =
            if centres { x.moments(axes)? } else { [Value::zeros(&[])?, mean(&x.mul(x)?)?] };
        let scale = Value::filled(F32, 1.0, &[])?
            .div(&variance.add(f64::from(eps))?.activate(Activation::Sqrt)?)?;
        sequences.extend(&[centre.clone(), scale.clone()]);
        let (normal, d_normal) = (x.sub(&centre)?.mul(&scale)?, d_y.mul(weight)?);
        let d_centred = d_normal.sub(&normal.mul(&mean(&d_normal.mul(&normal)?)?)?)?;
        let d_x = if centres { d_centred.sub(&mean(&d_normal)?)? } else { d_centred };
        replaced.insert(Arc::as_ptr(node), vec![d_x.mul(&scale)?]);
    }
    rebuilt(values, &replaced)
}

/// Whether those nodes or values read any of its results but the first.
pub fn is_read_past_first(node: &Arc<Node>, nodes: &[&Arc<Node>], values: &[Value]) -> bool {
    let mut reads = nodes.iter().flat_map(|reader| &reader.inputs).chain(values);
    reads.any(|read| read.id() == Arc::as_ptr(node) && read.result > 0)
}
