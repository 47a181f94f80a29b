//! The backward pass of a prepared model, as more inputs and outputs.

use vkseq::Device;
use vkseq::graph::import::{Primitive, Value, label_new};

use crate::port::Places;
use crate::prepared::{Signature, Source};
use crate::read::Label;
use crate::specialise::Bindings;
use crate::{ElementType, Error, Model, PreparedPort, Result};

impl Signature {
    /// One more input of f32.
    fn leaf(&mut self, name: &str, shape: &[usize], source: Source) -> Result<Value> {
        let input = Primitive::Input(self.sources.len());
        self.sources.push(source);
        Value::new(input, Vec::new(), ElementType::F32, shape).map_err(Error::about(name))
    }
}

fn gradient_port(name: &str, shape: &[usize]) -> PreparedPort {
    PreparedPort {
        name: format!("d_{name}"),
        element_type: ElementType::F32,
        shape: shape.to_vec(),
    }
}

impl Model {
    /// The value of each name that gets a gradient. A weight becomes an input for that.
    pub(crate) fn differentiated<'a>(
        &'a self,
        device: &Device,
        names: &[String],
        bindings: &mut Bindings<'a>,
        signature: &mut Signature,
    ) -> Result<Vec<Value>> {
        let places = Places::new(self.inputs(), "input");
        let given =
            |name: &str| places.of(name).ok().and_then(|place| bindings.inputs[place].clone());
        for (name, array) in
            self.stored_floats(names.iter().filter(|name| given(name).is_none()))?
        {
            let tensor = array.cast(ElementType::F32).to_tensor(device)?;
            bindings
                .weights
                .insert(name, signature.leaf(name, array.shape(), Source::Weight(tensor))?);
        }
        let value = |name: &String| match given(name) {
            Some(input) if input.node.is_steady || !input.element_type().is_float() => {
                Err(Error::argument(name, "is fixed or holds integers, and so has no gradient"))
            }
            Some(input) => Ok(input),
            None => Ok(bindings.weights[name.as_str()].clone()),
        };
        names.iter().map(value).collect()
    }

    /// The gradients of `leaves`, from those of the model's `results`.
    pub(crate) fn backward(
        &self,
        [from, to]: &[Vec<String>; 2],
        results: &[Value],
        leaves: &[Value],
        signature: &mut Signature,
    ) -> Result<Vec<Value>> {
        let places = Places::new(self.outputs(), "output");
        let mut ends = Vec::new();
        for name in from {
            let result = &results[places.of(name)?];
            let seed =
                signature.leaf(name, result.shape(), Source::Port(signature.inputs.len()))?;
            signature.inputs.push(gradient_port(name, result.shape()));
            ends.push((result.clone(), seed));
        }
        signature
            .outputs
            .extend(to.iter().zip(leaves).map(|(name, leaf)| gradient_port(name, leaf.shape())));
        let gradients = Value::gradients(&ends, leaves).map_err(Error::about("gradients"))?;
        label_new(
            &gradients,
            &Label { name: "gradients".into(), operator: "Gradient".into() }.into(),
        );
        Ok(gradients)
    }
}
