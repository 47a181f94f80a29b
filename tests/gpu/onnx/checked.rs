//! Runs a graph on arrays of any type, and compares its outputs with the reference's.

use vkseq::{Result, Tensor};
use vkseq_onnx::{ElementType, Model, Options, Prepared};
use vkseq_tests::onnx::Graph;
use vkseq_tests::reference::onnx::{Number, Typed, evaluate, number_of};
use vkseq_tests::{Known, Rig};

/// A graph with the values of its inputs.
pub struct Checked {
    pub graph: Graph,
    pub opset: i64,
    inputs: Vec<(String, Typed)>,
}

impl Default for Checked {
    fn default() -> Self {
        Self { graph: Graph::default(), opset: 23, inputs: Vec::new() }
    }
}

impl Checked {
    pub fn input(&mut self, values: &Typed) -> String {
        let name = format!("x{}", self.inputs.len());
        self.graph.typed_input(&name, number_of(values.element_type), values.shape());
        self.inputs.push((name.clone(), values.rounded()));
        name
    }

    pub fn prepare(&self, rig: &Rig, options: &Options) -> vkseq_onnx::Result<Prepared> {
        // In a file, an axis of 0 is an open one.
        let shaped =
            |options: Options, (name, own): &(String, Typed)| options.shape(name, own.shape());
        let options = self.inputs.iter().fold(options.clone(), shaped);
        Model::from_bytes(self.graph.model(self.opset))?.prepare(&rig.device, &options)
    }

    /// The outputs by name.
    pub fn run(&self, rig: &Rig, options: &Options) -> Result<Vec<(String, Typed)>> {
        let model = self.prepare(rig, options).unwrap_or_else(|error| panic!("{error}"));
        let inputs = self.inputs.iter().map(|(_, own)| on_host(own).to_tensor(&rig.device));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = Vec::from_iter(
            model.outputs().iter().map(|port| rig.output(port.dtype(), &port.shape)),
        );
        let given = Vec::from_iter(self.inputs.iter().map(|(name, _)| name.as_str()).zip(&inputs));
        let wanted =
            Vec::from_iter(model.outputs().iter().map(|port| port.name.as_str()).zip(&outputs));
        rig.run(|rec| model.record(rec, &given, &wanted, None))?;
        let results = model.outputs().iter().zip(&outputs);
        results
            .map(|(port, tensor)| Ok((port.name.clone(), read(tensor, port.element_type)?)))
            .collect()
    }

    #[track_caller]
    pub fn check_with(&self, rig: &Rig, options: &Options) -> Result<()> {
        self.check_within(rig, options, 2e-5)
    }

    /// `share` is for a graph that has no f16.
    #[track_caller]
    pub fn check_within(&self, rig: &Rig, options: &Options, share: f64) -> Result<()> {
        let want = evaluate(&self.graph, self.inputs.clone());
        let has_halves = want.values().any(|own| own.element_type.size() == 2 && own.is_float());
        for (name, got) in self.run(rig, options)? {
            assert_matches(&name, &got, &want[&name], if has_halves { 4e-3 } else { share });
        }
        Ok(())
    }

    /// For a graph that may have stages.
    #[track_caller]
    pub fn check_in_runner(&self, rig: &Rig, options: &Options) {
        let want = evaluate(&self.graph, self.inputs.clone());
        let arrays = Vec::from_iter(self.inputs.iter().map(|(_, own)| on_host(own)));
        let inputs = Vec::from_iter(self.inputs.iter().map(|(name, _)| name.as_str()).zip(&arrays));
        let mut runner = Model::from_bytes(self.graph.model(self.opset))
            .unwrap()
            .runner(&rig.device, options)
            .unwrap();
        for (name, got) in runner.run(&inputs).unwrap() {
            assert_matches(&name, &typed(&got), &want[&name], 2e-5);
        }
    }

    /// With fusion and without.
    #[track_caller]
    pub fn check(&self, rig: &Rig) -> Result<()> {
        self.check_with(rig, &Options::default())?;
        self.check_with(rig, &Options::default().fusion(false))
    }
}

pub fn on_host(values: &Typed) -> vkseq_onnx::Array {
    vkseq_onnx::Array::new(values.element_type, values.shape(), values.bytes()).unwrap()
}

pub fn read(tensor: &Tensor, element_type: ElementType) -> Result<Typed> {
    Ok(typed(&vkseq_onnx::Array::from_tensor(tensor, element_type)?))
}

pub fn typed(array: &vkseq_onnx::Array) -> Typed {
    Typed::read(array.element_type(), array.shape(), array.bytes())
}

/// Integers exactly. Floats to a share of the largest, and bf16 to its own rounding.
#[track_caller]
pub fn assert_matches(name: &str, got: &Typed, want: &Typed, share: f64) {
    assert_eq!((got.element_type, got.shape()), (want.element_type, want.shape()), "`{name}`");
    let (want, share) =
        (want.rounded(), if want.element_type == ElementType::BF16 { 1e-2 } else { share });
    let finite = want.reals().values.into_iter().filter(|value| value.is_finite());
    let allowed = share * finite.fold(0.0, |largest, value| value.abs().max(largest));
    for (at, pair) in got.array.values.iter().zip(&want.array.values).enumerate() {
        let is_right = match pair {
            (Number::Real(got), Number::Real(want)) => {
                got == want || (got.is_nan() && want.is_nan()) || (got - want).abs() <= allowed
            }
            (got, want) => got == want,
        };
        assert!(is_right, "`{name}` has {:?} at {at}; expected {:?}", pair.0, pair.1);
    }
}

/// The reference's values of a model's outputs, for inputs of f32 in its order.
pub fn expected(graph: &Graph, model: &Prepared, inputs: &[Known]) -> Vec<vkseq_tests::Array> {
    let typed = inputs.iter().map(|own| Typed::floats(ElementType::F32, &own.host));
    let values = evaluate(graph, model.inputs().iter().map(|port| port.name.clone()).zip(typed));
    model.outputs().iter().map(|port| values[&port.name].reals()).collect()
}
