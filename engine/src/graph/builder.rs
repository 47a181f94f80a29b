//! A graph in the making.

use std::cell::{Cell, OnceCell, RefCell};
use std::panic::Location;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::ir::{self, Checked, Label, Node, Primitive, checked_len, ensure, label_new};
use super::ports::{Ports, as_listed};
use super::{Array, CustomOperation, ElementType, GraphOptions, Operand, Value, gradient};
use crate::ops::{Precision, Random};
use crate::{Device, Error, Recorder, Result, Tensor};

/// Work that is recorded after a graph's own.
pub(super) type Effect = Box<dyn Fn(&mut Recorder) -> Result<()> + Send + Sync>;

/// What [`Graph::build`](super::Graph::build) gives to its closure.
///
/// Nothing here returns an error. The builder keeps the first, with the caller's file and line, and `build` returns it.
pub struct Builder {
    pub(super) device: Device,
    pub(super) options: GraphOptions,
    pub(super) inputs: RefCell<Ports>,
    pub(super) outputs: RefCell<Ports>,
    /// Outputs that only a graph that trains writes.
    pub(super) updates: RefCell<Ports>,
    pub(super) effects: RefCell<Vec<Effect>>,
    pub(super) error: OnceCell<Error>,
    /// Of dropout and noise.
    pub(super) counter: OnceCell<Tensor>,
    pub(super) has_noise: Cell<bool>,
    /// The number of the step in each scan that is being written.
    pub(super) steps: RefCell<Vec<ir::Value>>,
    pub(crate) reads_marks: Cell<bool>,
    values: RefCell<Vec<ir::Value>>,
    /// What the current call has written, and has still to label.
    written: RefCell<Vec<ir::Value>>,
    scope: RefCell<String>,
    streams: Cell<u32>,
    /// The gradient of a loss in itself. Requests that share it share their backward pass.
    one: ir::Value,
}

impl Builder {
    pub(super) fn new(device: &Device, options: &GraphOptions) -> Self {
        Self {
            device: device.clone(),
            options: *options,
            inputs: RefCell::default(),
            outputs: RefCell::default(),
            updates: RefCell::default(),
            effects: RefCell::default(),
            error: OnceCell::new(),
            counter: OnceCell::new(),
            has_noise: Cell::new(false),
            steps: RefCell::default(),
            reads_marks: Cell::new(false),
            values: RefCell::default(),
            written: RefCell::default(),
            scope: RefCell::default(),
            streams: Cell::new(0),
            one: Array::from(1f32).into(),
        }
    }

    /// What a tensor holds when a run starts. It may be any view. The same tensor gives the same value.
    #[track_caller]
    pub fn input(&self, tensor: &Tensor) -> Value<'_> {
        self.node("input", || self.leaf(tensor))
    }

    /// A number or an array that is part of the graph. Work on constants alone is done once.
    #[track_caller]
    pub fn constant(&self, array: impl Into<Array>) -> Value<'_> {
        self.node("constant", || Ok(array.into().into()))
    }

    /// One f32 in any shape, which takes no memory.
    #[track_caller]
    pub fn full(&self, shape: &[usize], number: f32) -> Value<'_> {
        self.node("full", || ir::Value::filled(ElementType::F32, f64::from(number), shape))
    }

    /// 0, 1, 2 and so on, as i32.
    #[track_caller]
    pub fn arange(&self, length: usize) -> Value<'_> {
        self.node("arange", || ir::Value::counting(length))
    }

    /// Numbers that are uniform between 0 and 1. Each run draws new ones.
    #[track_caller]
    pub fn rand(&self, shape: &[usize]) -> Value<'_> {
        self.node("rand", || {
            self.noise_source().and_then(|(random, counter)| counter.noise(random, shape))
        })
    }

    /// Likewise, standard normal.
    #[track_caller]
    pub fn randn(&self, shape: &[usize]) -> Value<'_> {
        self.node("randn", || {
            self.noise_source().and_then(|(random, counter)| counter.normal_noise(random, shape))
        })
    }

    /// A stream and a counter that moves on also in a graph that does not train.
    #[doc(hidden)]
    pub fn noise_source(&self) -> Checked<(Random<'static>, ir::Value)> {
        self.has_noise.set(true);
        self.random()
    }

    /// Each run leaves a value in a tensor of its shape, or one number in a tensor with one element.
    ///
    /// The tensor may be an input too. All reads then see what it held before the run, so this carries state.
    #[track_caller]
    pub fn output<'g>(&'g self, value: Value<'g>, tensor: &Tensor) {
        let [] = self
            .several("output", || self.write(&value.resolve(self)?, tensor).map(|()| Vec::new()));
    }

    /// The nodes that `build` makes have this label in captures, profiles and errors. Labels nest.
    pub fn label<T>(&self, text: &str, build: impl FnOnce() -> T) -> T {
        let inner = format!("{}{text} ", self.scope.borrow());
        let outer = self.scope.replace(inner);
        let result = build();
        self.scope.replace(outer);
        result
    }

    /// A node that you record yourself, with an f32 result of each of these shapes.
    #[track_caller]
    pub fn custom<'g, const N: usize>(
        &'g self,
        operation: impl CustomOperation,
        inputs: &[Value<'g>],
        shapes: [&[usize]; N],
    ) -> [Value<'g>; N] {
        self.several(operation.name(), || {
            ensure!(N > 0, "`shapes` is empty; expected one for each result");
            shapes.iter().try_for_each(|shape| checked_len(shape).map(drop))?;
            let inputs = inputs.iter().map(|input| input.resolve(self)).collect::<Checked<_>>()?;
            Ok(Node::values(
                Primitive::Custom(Arc::new(operation)),
                inputs,
                ElementType::F32,
                &shapes,
            ))
        })
    }

    /// The device that the graph is for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Adds what `build` makes, under the caller's line. After an error it gives nothing.
    #[track_caller]
    fn nodes(
        &self,
        operator: &str,
        build: impl FnOnce() -> Checked<Vec<ir::Value>>,
    ) -> Vec<Value<'_>> {
        if self.error.get().is_some() {
            return Vec::new();
        }
        let label = self.label_of_caller(operator);
        let built = build().unwrap_or_else(|problem| {
            self.error.get_or_init(|| label.refuse(problem));
            Vec::new()
        });
        label_new(&built, &label);
        label_new(&self.written.take(), &label);
        let mut values = self.values.borrow_mut();
        let first = values.len();
        values.extend(built);
        (first..values.len()).map(|number| Value { graph: self, number: Some(number) }).collect()
    }

    #[track_caller]
    fn label_of_caller(&self, operator: &str) -> Arc<Label> {
        let caller = Location::caller();
        let name = format!("{}{}:{}", self.scope.borrow(), caller.file(), caller.line());
        Arc::new(Label { name, operator: operator.into() })
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn several<const N: usize>(
        &self,
        operator: &str,
        build: impl FnOnce() -> Checked<Vec<ir::Value>>,
    ) -> [Value<'_>; N] {
        let values = self.nodes(operator, build);
        std::array::from_fn(|at| {
            values.get(at).copied().unwrap_or(Value { graph: self, number: None })
        })
    }

    #[track_caller]
    pub(crate) fn node(
        &self,
        operator: &str,
        build: impl FnOnce() -> Checked<ir::Value>,
    ) -> Value<'_> {
        let [only] = self.several(operator, || Ok(vec![build()?]));
        only
    }

    pub(super) fn value(&self, number: usize) -> ir::Value {
        self.values.borrow()[number].clone()
    }

    pub(super) fn leaf(&self, tensor: &Tensor) -> Checked<ir::Value> {
        ensure!(*tensor.device() == self.device, "has a tensor of another device");
        let mut inputs = self.inputs.borrow_mut();
        if inputs.place_of(tensor).is_none() {
            let listed = as_listed(tensor)?;
            let element_type = ElementType::of(tensor.dtype());
            let leaf = ir::Value::new(
                Primitive::Input(inputs.list.len()),
                Vec::new(),
                element_type,
                listed.shape(),
            )?;
            inputs.add(&listed, &leaf)?;
        }
        Ok(inputs.get(tensor)?.expect("it has been added"))
    }

    pub(crate) fn writes(&self, tensor: &Tensor) -> bool {
        !tensor.is_empty() && self.outputs.borrow().sharing(tensor).next().is_some()
    }

    pub(crate) fn write(&self, value: &ir::Value, tensor: &Tensor) -> Checked<()> {
        ensure!(!self.writes(tensor), "`tensor` is written by an earlier output too");
        self.outputs.borrow_mut().add(tensor, &self.fitted(value, tensor)?)
    }

    /// In a graph that trains, a tensor gets a function of what it holds, which is after any earlier update.
    pub(crate) fn update(
        &self,
        tensor: &Tensor,
        next: impl FnOnce(&ir::Value) -> Checked<ir::Value>,
    ) -> Checked<()> {
        let mut updates = self.updates.borrow_mut();
        let current = updates.get(tensor)?.map_or_else(|| self.leaf(tensor), Ok)?;
        let next = self.fitted(&next(&current)?, tensor)?;
        match updates.place_of(tensor) {
            Some(place) => updates.list[place].1 = next.reshape(updates.list[place].0.shape())?,
            None => updates.add(tensor, &next)?,
        }
        Ok(())
    }

    /// In the shape and the type of a tensor that can take it.
    fn fitted(&self, value: &ir::Value, tensor: &Tensor) -> Checked<ir::Value> {
        outside_steps("value", value)?;
        ensure!(*tensor.device() == self.device, "`tensor` belongs to another device");
        ensure!(!tensor.is_frozen(), "`tensor` is frozen, and cannot be written");
        ensure!(!tensor.layout.overlaps_itself(), "`tensor` overlaps itself");
        ensure!(
            value.shape() == tensor.shape() || [value.len(), tensor.len()] == [1; 2],
            "`tensor` has shape {:?}; the value has {:?}",
            tensor.shape(),
            value.shape()
        );
        ensure!(
            tensor.dtype().is_float() || !value.element_type().is_float(),
            "`tensor` is {}; the value is {}, so `cast` it",
            tensor.dtype(),
            value.element_type()
        );
        let fitted = value.cast(ElementType::of(tensor.dtype()))?.reshape(tensor.shape())?;
        self.written.borrow_mut().push(fitted.clone());
        Ok(fitted)
    }

    pub(crate) fn afterwards(
        &self,
        effect: impl Fn(&mut Recorder) -> Result<()> + Send + Sync + 'static,
    ) {
        self.effects.borrow_mut().push(Box::new(effect));
    }

    /// A stream of random numbers that nothing else in the graph has, and the counter that each run moves on.
    pub(crate) fn random(&self) -> Checked<(Random<'static>, ir::Value)> {
        /// 2³² over the golden ratio, whose multiples stay far apart.
        const BETWEEN_GRAPHS: u32 = 0x9e37_79b9;
        if self.counter.get().is_none() {
            let first = match self.options.seed {
                Some(_) => 0,
                None => self
                    .device
                    .0
                    .unseeded_graphs
                    .fetch_add(1, Ordering::Relaxed)
                    .wrapping_mul(BETWEEN_GRAPHS),
            };
            _ = self
                .counter
                .set(Tensor::from_slice(&self.device, &[first], &[1])?.named("counter"));
        }
        let random = Random::new(self.options.seed.unwrap_or(0)).stream(self.streams.get());
        self.streams.update(|streams| streams + 1);
        let counter = self.leaf(self.counter.get().expect("it has been made"))?;
        Ok((
            random,
            self.steps.borrow().iter().try_fold(counter, |counter, step| counter.at_step(step))?,
        ))
    }

    /// The gradients of a loss in some inputs. `scale` multiplies them.
    pub(crate) fn derive(
        &self,
        loss: &ir::Value,
        scale: Option<&Tensor>,
        inputs: &[ir::Value],
    ) -> Checked<Vec<ir::Value>> {
        outside_steps("loss", loss)?;
        ensure!(
            loss.len() == 1 && loss.element_type().is_float(),
            "`loss` is {} of shape {:?}; expected one float, such as its `mean(..)`",
            loss.element_type(),
            loss.shape()
        );
        let seed = scale.map_or(Ok(self.one.clone()), |scale| self.leaf(scale))?;
        ir::Value::gradients(&[(loss.clone(), seed.reshape(loss.shape())?)], inputs)
    }

    /// For each tensor its value, if a gradient of the loss reaches that.
    pub(crate) fn reached<'t>(
        &self,
        loss: &ir::Value,
        tensors: impl Iterator<Item = (&'t str, &'t Tensor)>,
    ) -> Checked<Vec<Option<ir::Value>>> {
        outside_steps("loss", loss)?;
        let inputs = self.inputs.borrow();
        let mut is_reached = vec![false; inputs.list.len()];
        for node in gradient::reached(slice::from_ref(loss)) {
            if let Primitive::Input(number) = node.primitive {
                is_reached[number] = true;
            }
        }
        let mut is_taken = vec![false; inputs.list.len()];
        let values = tensors.map(|(name, tensor)| {
            let place = inputs.place_of(tensor);
            ensure!(
                inputs.sharing(tensor).all(|other| Some(other) == place || !is_reached[other]),
                "`{name}` is read through a part of its tensor; take that view of its value instead"
            );
            // Two names for one tensor are one parameter.
            let is_first = |&place: &usize| {
                is_reached[place] && !std::mem::replace(&mut is_taken[place], true)
            };
            place.filter(is_first).map_or(Ok(None), |_| inputs.get(tensor))
        });
        values.collect()
    }

    /// Whether a gradient of this value passes through f16.
    pub(crate) fn has_f16_on_the_way(&self, loss: &ir::Value) -> bool {
        self.multiplies_f16(slice::from_ref(loss))
    }

    fn multiplies_f16(&self, ends: &[ir::Value]) -> bool {
        gradient::reached(ends).into_iter().any(|node| {
            let is_f16 = node.element_type == ElementType::F16
                || node.primitive.precision(self.options.precision) == Precision::F16;
            is_f16 && node.primitive.multiplies(0)
                || matches!(&node.primitive, Primitive::Loop(body) if self.multiplies_f16(&body.ends))
        })
    }
}

fn outside_steps(name: &str, value: &ir::Value) -> Checked<()> {
    ensure!(
        value.node.level == 0,
        "`{name}` differs between the steps of a `scan`; return it from the step, and use the result"
    );
    Ok(())
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Builder({} values)", self.values.borrow().len())
    }
}
