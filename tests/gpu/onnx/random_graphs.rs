//! Seeded random graphs give the reference's results with fusion and without, and with their state on the device or fed back by hand.

use vkseq::DType::F32;
use vkseq_onnx::Options;
use vkseq_tests::Tolerance::OfTerms;
use vkseq_tests::onnx::{Graph, integer, integers, word};
use vkseq_tests::{Rig, assert_close, on_device};

use super::checked::expected;
use super::{prepare, random_inputs, run_frame};

#[derive(Clone)]
struct Value {
    name: String,
    shape: Vec<usize>,
}

pub struct Builder<'a> {
    rig: &'a Rig,
    pub graph: Graph,
    values: Vec<Value>,
}

fn signed(numbers: &[usize]) -> Vec<i64> {
    numbers.iter().map(|&number| number as i64).collect()
}

impl<'a> Builder<'a> {
    /// With the input `x`, the states `s` and `t`, which `next_s` and `next_t` feed, and the outputs `y` and `z`.
    pub fn random(rig: &'a Rig, nodes: usize) -> Self {
        let (mut this, shape) =
            (Self { rig, graph: Graph::default(), values: Vec::new() }, rig.shape(2..=3, 2..=4));
        for name in ["s", "t", "x"] {
            this.values.push(Value { name: this.graph.input(name, &shape), shape: shape.clone() });
        }
        for _ in 0..nodes {
            let x = if rig.number(0..=3) == 0 {
                rig.pick(&this.values)
            } else {
                this.values[this.values.len() - 1].clone()
            };
            let (name, shape) = if rig.coin() { this.arithmetic(&x) } else { this.movement(&x) };
            this.values.push(Value { name, shape });
        }
        let (last, any) = (this.values[this.values.len() - 1].clone(), rig.pick(&this.values));
        this.graph.output("y", &last.name);
        this.graph.output("z", &any.name);
        for name in ["next_s", "next_t"] {
            let next = this.shaped(&shape);
            this.graph.output(name, &next);
        }
        this
    }

    fn weight(&mut self, shape: &[usize]) -> String {
        self.graph
            .weight(&self.rig.uniform(shape, 0.2..0.7).map(|value| self.rig.pick(&[value, -value])))
    }

    /// An earlier value of this shape, or one made to have it.
    fn shaped(&mut self, shape: &[usize]) -> String {
        let alike =
            Vec::from_iter(self.values.iter().filter(|value| value.shape == shape).cloned());
        if !alike.is_empty() && self.rig.number(0..=3) > 0 {
            return self.rig.pick(&alike).name;
        }
        let (any, flat) = (self.rig.pick(&self.values), self.graph.list(&[-1]));
        let (have, need) = (any.shape.iter().product::<usize>(), shape.iter().product::<usize>());
        let flat = self.graph.node("Reshape", &[&any.name, &flat], &[]);
        let repeats = self.graph.list(&[need.div_ceil(have) as i64]);
        let tiled = self.graph.node("Tile", &[&flat, &repeats], &[]);
        let (cut, shape) =
            (self.slice(&tiled, 0, [0, need as i64, 1]), self.graph.list(&signed(shape)));
        self.graph.node("Reshape", &[&cut, &shape], &[])
    }

    fn slice(&mut self, x: &str, axis: usize, [start, end, step]: [i64; 3]) -> String {
        let [start, end, axis, step] =
            [start, end, axis as i64, step].map(|own| self.graph.list(&[own]));
        self.graph.node("Slice", &[x, &start, &end, &axis, &step], &[])
    }

    fn arithmetic(&mut self, Value { name: x, shape }: &Value) -> (String, Vec<usize>) {
        let (rig, mut shape, rank) = (self.rig, shape.clone(), shape.len());
        let (axis, size) = (rig.number(0..=rank - 1), rig.number(1..=4));
        let name = match rig.number(0..=9) {
            0 | 1 => self.graph.formula(
                rig.pick(&[
                    "Relu $0",
                    "Tanh $0",
                    "Mul $0 Sigmoid $0",
                    "Neg Abs $0",
                    "PRelu $0 0.3",
                ]),
                &[x],
            ),
            2 | 3 => {
                let other = self.shaped(&rig.pick(&[shape.clone(), rig.broadcasting(&shape)]));
                self.graph.formula(
                    rig.pick(&["Add $0 $1", "Sub $1 $0", "Mul Tanh $0 $1", "Max $0 $1"]),
                    &[x, &other],
                )
            }
            4 | 5 => {
                let constant = self.weight(&rig.pick(&[
                    rig.broadcasting(&shape),
                    [&shape[axis..=axis], &vec![1; rank - axis - 1]].concat(),
                ]));
                self.graph.formula(
                    rig.pick(&["Add $1 $0", "Sub $0 $1", "Sub $1 $0", "Mul $0 $1", "Div $0 $1"]),
                    &[x, &constant],
                )
            }
            6 if rank >= 3 => {
                let (transposed, taps) = (rig.coin(), vec![rig.number(1..=2); rank - 2]);
                let channels = if transposed { [shape[1], size] } else { [size, shape[1]] };
                let (weight, bias) =
                    (self.weight(&[&channels[..], &taps].concat()), self.weight(&[size]));
                shape[1] = size;
                self.graph.node(
                    if transposed { "ConvTranspose" } else { "Conv" },
                    &[x, &weight, &bias],
                    &[word("auto_pad", "SAME_UPPER")],
                )
            }
            6 | 7 => {
                let weight = self.weight(&[std::mem::replace(&mut shape[rank - 1], size), size]);
                self.graph.node("MatMul", &[x, &weight], &[])
            }
            8 => {
                let axes = [integers("axes", &[axis as i64])];
                let mean = self.graph.node("ReduceMean", &[x], &axes);
                let (centred, squares) = (
                    self.graph.formula("Sub $0 $1", &[x, &mean]),
                    self.graph.formula("Pow Sub $0 $1 2", &[x, &mean]),
                );
                let variance = self.graph.node("ReduceMean", &[&squares], &axes);
                self.graph.formula("Div $0 Sqrt Add $1 0.1", &[&centred, &variance])
            }
            _ => {
                shape[axis] = 1;
                self.graph.node("ReduceMax", &[x], &[integers("axes", &[axis as i64])])
            }
        };
        (name, shape)
    }

    fn movement(&mut self, Value { name: x, shape }: &Value) -> (String, Vec<usize>) {
        let (rig, mut shape, rank) = (self.rig, shape.clone(), shape.len());
        let (axis, other) = (rig.number(0..=rank - 1), rig.number(0..=rank - 1));
        let (length, along) = (shape[axis], [integer("axis", axis as i64)]);
        let (start, size) = (rig.number(0..=length - 1), rig.number(1..=2));
        let name = match rig.number(0..=6) {
            0 => {
                let mut order = Vec::from_iter(0..rank);
                order.swap(axis, other);
                shape.swap(axis, other);
                self.graph.node("Transpose", &[x], &[integers("perm", &signed(&order))])
            }
            1 => {
                shape = if axis + 1 < rank {
                    [&shape[..axis], &[length * shape[axis + 1]], &shape[axis + 2..]].concat()
                } else {
                    shape
                };
                if shape.len() < 4 {
                    shape.insert(rig.number(0..=shape.len()), 1);
                }
                let wanted = self.graph.list(&signed(&shape));
                self.graph.node("Reshape", &[x, &wanted], &[])
            }
            2 => {
                let is_backward = rig.coin();
                shape[axis] = if is_backward { start + 1 } else { length - start }.div_ceil(size);
                self.slice(
                    x,
                    axis,
                    if is_backward {
                        [start as i64, i64::MIN, -(size as i64)]
                    } else {
                        [start as i64, i64::MAX, size as i64]
                    },
                )
            }
            3 if length < 12 => {
                shape[axis] = rig.pick(&[length, size]);
                let part = self.shaped(&shape);
                shape[axis] += length;
                self.graph.node("Concat", &rig.pick(&[[&x[..], &part], [&part, x]]), &along)
            }
            4 => {
                let pads =
                    self.graph.list(&signed(&Vec::from_iter((0..2 * rank).map(|at| {
                        if at == axis { size } else { usize::from(at == rank + other) }
                    }))));
                shape[axis] += size;
                shape[other] += 1;
                self.graph.node(
                    "Pad",
                    &[x, &pads],
                    &[word("mode", rig.pick(&["constant", "constant", "edge"]))],
                )
            }
            5 => {
                let first = rig.number(0..=shape[0] - 1);
                let rows = signed(&Vec::from_iter(
                    (0..size.min(shape[0])).map(|row| (first + row) % shape[0]),
                ));
                let (ids, updates) = (
                    self.graph.ids(&[rows.len(), 1], &rows),
                    self.shaped(&[&[rows.len()], &shape[1..]].concat()),
                );
                self.graph.node(
                    "ScatterND",
                    &[x, &ids, &updates],
                    &[word("reduction", rig.pick(&["none", "add"]))],
                )
            }
            _ => {
                shape[axis] = rig.number(1..=3);
                let ids = self.graph.list(&Vec::from_iter(
                    (0..shape[axis]).map(|_| rig.number(0..=2 * length - 1) as i64 - length as i64),
                ));
                self.graph.node("Gather", &[x, &ids], &along)
            }
        };
        (name, shape)
    }
}

#[test]
fn fusion_and_state_on_the_device_change_no_result() {
    on_device(|rig| {
        let count = std::env::var("VKSEQ_TEST_GRAPHS").map_or(40, |count| count.parse().unwrap());
        rig.cases(0..count, |_| {
            let graph = Builder::random(rig, rig.number(1..=14)).graph;
            let fused =
                prepare(rig, &graph, &Options::default().state("s", "next_s").state("t", "next_t"));
            let plain = prepare(rig, &graph, &Options::default().fusion(false));
            let (state, mut inputs) = (fused.zero_state()?, random_inputs(rig, &plain));
            for ((_, tensor), first) in state.tensors().zip(&inputs) {
                rig.run(|rec| vkseq::ops::copy(rec, first, tensor))?;
            }
            for _ in 0..2 {
                let want = expected(&graph, &plain, &inputs);
                for (got, want) in run_frame(rig, &plain, &inputs, None)?.iter().zip(&want) {
                    assert_close("unfused", got, want, OfTerms(1e-5, 1.0));
                }
                let got = run_frame(rig, &fused, &inputs[2..], Some(&state))?;
                for ((port, got), want) in plain
                    .outputs()
                    .iter()
                    .zip(got.iter().chain(state.tensors().map(|own| own.1)))
                    .zip(&want)
                {
                    assert!(want.values.iter().all(|value| value.is_finite()));
                    assert_close(&port.name, got, want, OfTerms(1e-5, 1.0));
                }
                inputs = vec![
                    rig.input(F32, &want[2]),
                    rig.input(F32, &want[3]),
                    rig.random(F32, inputs[2].shape(), -1.0..1.0),
                ];
            }
            Ok(())
        })
    });
}

#[test]
fn work_on_constants_comes_to_the_same() {
    on_device(|rig| {
        rig.cases(0..20, |_| {
            let graph = Builder::random(rig, rig.number(1..=14)).graph;
            let plain = prepare(rig, &graph, &Options::default().fusion(false));
            let inputs = random_inputs(rig, &plain);
            let options = plain.inputs().iter().zip(&inputs).fold(
                Options::default(),
                |options, (port, own)| {
                    options.fixed(
                        &port.name,
                        vkseq_onnx::Array::new(port.element_type, &port.shape, own.host.bytes(F32))
                            .unwrap(),
                    )
                },
            );
            let folded = prepare(rig, &graph, &options);
            assert_eq!(folded.costs().dispatches, 4, "only the copies of the outputs are left");
            for (got, want) in
                run_frame(rig, &folded, &[], None)?.iter().zip(expected(&graph, &plain, &inputs))
            {
                assert_close("output", got, &want, OfTerms(1e-5, 1.0));
            }
            Ok(())
        })
    });
}
