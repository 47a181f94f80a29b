//! A model's inputs and outputs, and the shapes that options give the inputs.

use std::collections::BTreeMap;
use std::fmt;

use rustc_hash::FxHashMap;
use vkseq::graph::import::{Primitive, Value};

use crate::{Array, ElementType, Error, Options, Result};

/// An input or an output.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// The model's name for it.
    pub name: String,
    /// Absent if it is no tensor of a type that vkseq has.
    pub element_type: Option<ElementType>,
    /// Absent if not even its rank is declared. That of an output is only a hint.
    pub shape: Option<Vec<Axis>>,
    /// Whether it is an input that may be left out.
    pub has_default: bool,
}

/// What a model says of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Axis {
    /// This long.
    Fixed(usize),
    /// As long as the others of this name.
    Named(String),
    /// Of any length.
    Open,
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(length) => write!(f, "{length}"),
            Self::Named(name) => f.write_str(name),
            Self::Open => f.write_str("?"),
        }
    }
}

/// Its type and shape, as in `f32 [batch, 128]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element_type = self.element_type.map_or("unsupported".into(), |own| own.to_string());
        let shape = self.shape.as_ref().map_or("...".into(), |axes| {
            Vec::from_iter(axes.iter().map(Axis::to_string)).join(", ")
        });
        write!(f, "{element_type} [{shape}]")
    }
}

impl Port {
    /// The places of the axes whose lengths the model does not say.
    pub(crate) fn open_axes(&self) -> Vec<usize> {
        let axes = self.shape.iter().flatten().enumerate();
        axes.filter(|(_, axis)| !matches!(axis, Axis::Fixed(_))).map(|(place, _)| place).collect()
    }

    /// An array in this input's type, which must hold its values. Programs save one number with an axis or without.
    #[doc(hidden)]
    pub fn declared(&self, array: &Array) -> Result<Array> {
        let element_type = self.element_type.unwrap_or(array.element_type());
        if array.element_type().is_float() && !element_type.is_float() {
            return Err(Error::argument(
                &self.name,
                format!("holds {}; the model takes {self}", array.element_type()),
            ));
        }
        let array = array.checked_cast(element_type, &self.name)?;
        let shape: &[usize] = match (self.shape.as_deref(), array.shape()) {
            (Some([]), [1]) => &[],
            (Some([_]), []) => &[1],
            _ => return Ok(array),
        };
        Ok(Array::new(element_type, shape, array.bytes().to_vec())?)
    }

    /// Checks a shape, and learns the lengths of named axes from it.
    fn take<'a>(&'a self, shape: &[usize], named: &mut BTreeMap<&'a str, usize>) -> Result<()> {
        let Some(axes) = &self.shape else { return Ok(()) };
        let differs =
            |(axis, &length): (&Axis, &usize)| matches!(*axis, Axis::Fixed(own) if own != length);
        if axes.len() != shape.len() || axes.iter().zip(shape).any(differs) {
            return Err(Error::argument(
                &self.name,
                format!("has shape {shape:?}; the model takes {self}"),
            ));
        }
        // Exporters also give one name to axes that differ, so a shape that is given overrules it.
        for (axis, &length) in axes.iter().zip(shape) {
            if let Axis::Named(name) = axis {
                named.entry(name).or_insert(length);
            }
        }
        Ok(())
    }

    /// The shape that a fixed value takes. One number or a list fills the axes, of which one may be open.
    fn filled_by(&self, shape: &[usize], named: &BTreeMap<&str, usize>) -> Vec<usize> {
        let count: usize = shape.iter().product();
        let Ok(least) = self.resolved(named, Some(1)) else { return shape.to_vec() };
        let rest = count / least.iter().product::<usize>().max(1);
        let filled = self
            .resolved(named, Some(rest))
            .ok()
            .filter(|own| own.iter().product::<usize>() == count);
        filled
            .filter(|own| own.len() != shape.len() && (shape.len() <= 1 || count == 1))
            .unwrap_or(shape.to_vec())
    }

    /// `streams` is the length of a lone open axis that nothing else gives.
    fn resolved(
        &self,
        named: &BTreeMap<&str, usize>,
        streams: Option<usize>,
    ) -> Result<Vec<usize>> {
        let length = |axis: &Axis| match axis {
            Axis::Fixed(length) => Some(*length),
            Axis::Named(name) => named.get(name.as_str()).copied().or(streams),
            Axis::Open => streams,
        };
        let shape = self.shape.as_ref().and_then(|axes| axes.iter().map(length).collect());
        shape.ok_or_else(|| Error::argument(&self.name, format!("is {self}; give its shape")))
    }
}

/// Inputs or outputs, by name.
pub(crate) struct Places<'a> {
    ports: &'a [Port],
    kind: &'static str,
    by_name: FxHashMap<&'a str, usize>,
}

impl<'a> Places<'a> {
    pub fn new(ports: &'a [Port], kind: &'static str) -> Self {
        let names = ports.iter().enumerate().rev().map(|(place, port)| (port.name.as_str(), place));
        Self { ports, kind, by_name: names.collect() }
    }

    pub fn of(&self, name: &str) -> Result<usize> {
        self.by_name.get(name).copied().ok_or_else(|| self.unknown(name))
    }

    pub fn unknown(&self, name: &str) -> Error {
        let needed = self.ports.iter().filter(|port| !port.has_default);
        let names = Vec::from_iter(needed.map(|port| &port.name));
        Error::argument(name, format!("is no {} of the model, which has {names:?}", self.kind))
    }
}

/// A value for each input, but for those that keep their defaults.
pub(crate) fn input_values(ports: &[Port], options: &Options) -> Result<Vec<Option<Value>>> {
    let mut named =
        BTreeMap::from_iter(options.axes.iter().map(|(name, &length)| (name.as_str(), length)));
    let axes = || ports.iter().flat_map(|port| port.shape.iter().flatten());
    if let Some(name) = named
        .keys()
        .find(|&&name| !axes().any(|axis| matches!(axis, Axis::Named(own) if own == name)))
    {
        return Err(Error::argument(name, "is the name of no axis of the model's inputs"));
    }
    let (places, mut shapes) = (Places::new(ports, "input"), vec![None; ports.len()]);
    for (name, shape) in &options.shapes {
        let place = places.of(name)?;
        ports[place].take(shapes[place].insert(shape.clone()), &mut named)?;
    }
    for (name, array) in &options.fixed {
        let place = places.of(name)?;
        let given = shapes[place].take().filter(|_| array.shape().len() <= 1);
        let shape = given.unwrap_or_else(|| ports[place].filled_by(array.shape(), &named));
        ports[place].take(shapes[place].insert(shape), &mut named)?;
    }
    let is_state = |port: &Port| options.states.contains_key(&port.name);
    for (port, shape) in ports
        .iter()
        .zip(&mut shapes)
        .filter(|(port, shape)| shape.is_none() && !port.has_default && !is_state(port))
    {
        *shape = Some(port.resolved(&named, None)?);
    }
    let streams = ports
        .iter()
        .zip(&shapes)
        .find_map(|(port, shape)| Some(shape.as_ref()?[*port.open_axes().first()?]));
    let value = |(number, (port, shape)): (usize, (&Port, Option<Vec<usize>>))| {
        let shape = match shape {
            None if is_state(port) => {
                let unknown = match port.open_axes().len() {
                    1 if options.tries_caches => Some(0),
                    1 => streams,
                    _ => options.finds_caches.then_some(0),
                };
                port.resolved(&named, unknown)?
            }
            None => return Ok(None),
            Some(shape) => shape,
        };
        let element_type = port.element_type.ok_or_else(|| {
            Error::argument(&port.name, "is no tensor of a type that vkseq supports")
        })?;
        let value = match options.fixed.get(&port.name) {
            Some(_) if is_state(port) => {
                return Err(Error::argument(&port.name, "is both state and fixed"));
            }
            Some(array) => {
                Value::from(array.checked_cast(element_type, &port.name)?).reshape(&shape)
            }
            None if let Some(&(axis, room)) = options.capacities.get(&port.name) => {
                let mut whole = shape.clone();
                let Some(length) = whole.get_mut(axis) else {
                    return Err(Error::argument(
                        &port.name,
                        format!("has shape {shape:?}, with no axis {axis} to grow along"),
                    ));
                };
                if std::mem::replace(length, room) > room {
                    let problem =
                        format!("`{}` has shape {shape:?}, past its capacity of {room}", port.name);
                    return Err(Error::Outgrown {
                        states: vec![(port.name.clone(), axis, shape[axis])],
                        problem,
                    });
                }
                let whole = Value::new(Primitive::Input(number), Vec::new(), element_type, &whole);
                whole.map(|whole| whole.slice(axis, 0..shape[axis]))
            }
            None => Value::new(Primitive::Input(number), Vec::new(), element_type, &shape),
        };
        value.map(Some).map_err(Error::about(&port.name))
    };
    ports.iter().zip(shapes).enumerate().map(value).collect()
}

/// A graph's value as this input, in its type. One number may have an axis or none.
pub(crate) fn checked_input(port: &Port, value: &Value) -> Result<Value> {
    let shape = if value.len() == 1 {
        &port.filled_by(value.shape(), &BTreeMap::new())
    } else {
        value.shape()
    };
    port.take(shape, &mut BTreeMap::new())?;
    let element_type = port.element_type.unwrap_or(value.element_type());
    if value.element_type().is_float() && !element_type.is_float() {
        return Err(Error::argument(
            &port.name,
            format!("is {}; the model takes {port}", value.element_type()),
        ));
    }
    value
        .reshape(shape)
        .and_then(|value| value.cast(element_type))
        .map_err(Error::about(&port.name))
}
