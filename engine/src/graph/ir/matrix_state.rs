//! The node of a recurrence with a matrix for a state.

use super::{Checked, Node, Primitive, Value, bail, ensure};
use crate::graph::ElementType::{Bool, F32, U8};
use crate::limits;
use crate::ops::{MatrixInputs, MatrixSizes, Precision};

impl Value {
    /// As [`ops::matrix_recurrence`](crate::ops::matrix_recurrence). It gives `y`, the last state and all states, in f32.
    pub fn matrix_recurrence(
        inputs: &MatrixInputs<Self>,
        precision: Precision,
    ) -> Checked<[Self; 3]> {
        let sizes = match MatrixSizes::of(inputs.listed().map(|input| input.map(Self::shape))) {
            Ok(sizes) => sizes,
            Err((name, problem)) => bail!("`{name}` {problem}"),
        };
        let width = sizes.key.max(sizes.value);
        ensure!(
            width <= limits::STATE_WIDTH,
            "has heads of width {width}; the limit is {}",
            limits::STATE_WIDTH
        );
        for (name, input) in MatrixInputs::<Self>::NAMES.into_iter().zip(inputs.listed()) {
            let Some(given) = input.map(Self::element_type) else { continue };
            let (fits, wanted) = match name {
                "lengths" => (!given.is_float() && ![Bool, U8].contains(&given), "integers"),
                "resets" => ([Bool, U8].contains(&given), "booleans"),
                _ => (given.is_float(), "floats"),
            };
            ensure!(fits, "`{name}` is {given}; expected {wanted}");
        }
        let shapes: [&[usize]; 3] = [inputs.v.shape(), &sizes.state(), &sizes.all_states()];
        if sizes.is_empty() {
            let last = inputs
                .first
                .as_ref()
                .map_or_else(|| Self::zeros(shapes[1]), |first| first.cast(F32));
            return Ok([Self::zeros(shapes[0])?, last?, Self::zeros(shapes[2])?]);
        }
        let listed = inputs.listed().map(|input| input.cloned().unwrap_or_else(Self::absent));
        let results =
            Node::values(Primitive::MatrixRecurrence(precision), listed.into(), F32, &shapes);
        Ok([0, 1, 2].map(|result| results[result].clone()))
    }
}
