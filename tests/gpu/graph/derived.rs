//! Derived gradients agree with finite differences of the f64 definitions, with fusion and without.

use vkseq::DType::F32;
use vkseq::graph::{GraphOptions, Value};
use vkseq::{Graph, Result};
use vkseq_tests::Tolerance::{Exact, OfLargest, OfTerms};
use vkseq_tests::reference::finite_differences;
use vkseq_tests::{Array, Known, Rig, assert_close, on_device};

use super::catalogue::{Draw, FAMILIES, Step};
use super::{floats, run};

const MOST_ELEMENTS: usize = 120;

enum Node {
    Input(usize),
    Step(Step, Vec<usize>),
}

/// A random graph, whose loss is a weighted sum of its last value and of one more.
struct Drawn<'a> {
    rig: &'a Rig,
    inputs: Vec<Known>,
    nodes: Vec<Node>,
    values: Vec<Array>,
}

impl<'a> Drawn<'a> {
    fn new(rig: &'a Rig) -> Self {
        let mut drawn = Self { rig, inputs: Vec::new(), nodes: Vec::new(), values: Vec::new() };
        drawn.input(&rig.shape(2..=3, 2..=4));
        drawn
    }

    fn input(&mut self, shape: &[usize]) -> usize {
        let known = self.rig.random(F32, shape, -1.0..1.0);
        self.nodes.push(Node::Input(self.inputs.len()));
        self.values.push(known.host.clone());
        self.inputs.push(known);
        self.nodes.len() - 1
    }

    /// Its further operands are earlier values where those fit, so that gradients add up.
    fn add(&mut self, draw: Draw, x: usize) -> bool {
        let Some(step) = draw(self.rig, &self.values[x].shape) else { return false };
        let mut operands = vec![x];
        for shape in &step.operands {
            let alike = Vec::from_iter(
                (0..self.values.len()).filter(|&at| self.values[at].shape == *shape),
            );
            operands.push(if alike.is_empty() || self.rig.coin() {
                self.input(shape)
            } else {
                self.rig.pick(&alike)
            });
        }
        let result =
            (step.on_host)(&Vec::from_iter(operands.iter().map(|&at| self.values[at].clone())));
        if result.values.len() > MOST_ELEMENTS {
            return false;
        }
        println!("  v{} of {operands:?}, {:?}: {}", self.nodes.len(), result.shape, step.name);
        self.nodes.push(Node::Step(step, operands));
        self.values.push(result);
        true
    }

    fn evaluate<T: Clone>(&self, inputs: &[T], apply: impl Fn(&Step, &[T]) -> T) -> Vec<T> {
        let mut values = Vec::<T>::new();
        for node in &self.nodes {
            values.push(match node {
                Node::Input(number) => inputs[*number].clone(),
                Node::Step(step, operands) => {
                    apply(step, &Vec::from_iter(operands.iter().map(|&at| values[at].clone())))
                }
            });
        }
        values
    }

    fn check(&self, fusion: &[bool]) -> Result<()> {
        let rig = self.rig;
        let ends = [self.nodes.len() - 1, rig.number(0..=self.nodes.len() - 1)];
        let weights = ends.map(|end| rig.random(F32, &self.values[end].shape, -1.0..1.0));
        let hosts = Vec::from_iter(self.inputs.iter().map(|input| input.host.clone()));
        let slopes = finite_differences(&hosts, |inputs| {
            let values = self.evaluate(inputs, |step, operands| (step.on_host)(operands));
            let terms = ends.iter().zip(&weights).flat_map(|(&end, weight)| {
                values[end].zip(&weight.host, |y, weight| y * weight).values
            });
            terms.sum()
        });
        for &fusion in fusion {
            let y = rig.output(F32, &self.values[ends[0]].shape);
            let gradients = Vec::from_iter(hosts.iter().map(|input| rig.output(F32, &input.shape)));
            let graph =
                Graph::build_with(&rig.device, &GraphOptions::default().fusion(fusion), |g| {
                    let inputs = Vec::from_iter(self.inputs.iter().map(|input| g.input(input)));
                    let values = self.evaluate::<Value<'_>>(&inputs, |step, operands| {
                        (step.on_device)(operands)
                    });
                    let [last, other] =
                        [0, 1].map(|end| (values[ends[end]] * &weights[end].tensor).sum(..));
                    let loss = last + other;
                    g.output(values[ends[0]], &y);
                    inputs
                        .iter()
                        .zip(&gradients)
                        .for_each(|(&input, tensor)| g.output(loss.gradient(input), tensor));
                })?;
            rig.run(|rec| graph.record(rec))?;
            assert_close("y", &y, &self.values[ends[0]], OfTerms(2e-5, 1.0));
            for (number, (got, want)) in gradients.iter().zip(&slopes).enumerate() {
                assert_close(
                    &format!("the gradient of input {number}, fusion {fusion}"),
                    got,
                    want,
                    OfTerms(1e-4, 1.0),
                );
            }
        }
        Ok(())
    }
}

fn graphs(default: usize) -> usize {
    std::env::var("VKSEQ_TEST_GRAPHS").map_or(default, |count| count.parse().unwrap())
}

#[test]
fn each_method_alone() {
    on_device(|rig| {
        let draws =
            FAMILIES.into_iter().flat_map(|(draw, count)| std::iter::repeat_n(draw, graphs(count)));
        rig.cases(draws, |draw| {
            let drawn = std::iter::repeat_with(|| Drawn::new(rig))
                .find_map(|mut drawn| drawn.add(draw, 0).then_some(drawn));
            drawn.unwrap().check(&[true])
        })
    });
}

#[test]
fn random_graphs() {
    on_device(|rig| {
        rig.cases(0..graphs(30), |_| {
            let mut drawn = Drawn::new(rig);
            let mut last = 0;
            for _ in 0..rig.number(3..=12) {
                let x = if drawn.values[last].shape.is_empty() || rig.number(0..=3) == 0 {
                    rig.number(0..=last)
                } else {
                    last
                };
                if drawn.add(rig.pick(&[rig.pick(&FAMILIES), rig.pick(&FAMILIES[..3])]).0, x) {
                    last = drawn.nodes.len() - 1;
                }
            }
            drawn.check(&[true, false])
        })
    });
}

#[test]
fn a_gradient_stops_at_detach_and_can_be_taken_again() {
    on_device(|rig| {
        let x = floats(rig, &[0.5, -2.0]);
        let [stopped, second] = [(); 2].map(|()| rig.output(F32, &[2]));
        run(rig, |g| {
            let x = g.input(&x);
            g.output((x * x.exp().detach()).sum(..).gradient(x), &stopped);
            g.output((x * x * x).sum(..).gradient(x).sum(..).gradient(x), &second);
        })?;
        assert_close("stopped", &stopped, &Array::row(&[0.5, -2.0]).map(f64::exp), OfLargest(1e-6));
        assert_close("second", &second, &Array::row(&[3.0, -12.0]), Exact);
        Ok(())
    });
}

#[test]
fn a_length_of_zero_and_a_masked_nan_pass_back_zeros() {
    on_device(|rig| {
        let [zeros, x, mask] =
            [[0.0, 0.0], [3.0, f64::NAN], [1.0, 0.0]].map(|values| floats(rig, &values));
        let [of_zeros, of_x] = [(); 2].map(|()| rig.output(F32, &[2]));
        run(rig, |g| {
            let loss = g.input(&zeros).norm(0) + g.input(&x).masked_mse_loss(&mask, &mask);
            g.output(loss.gradient(&zeros), &of_zeros);
            g.output(loss.gradient(&x), &of_x);
        })?;
        assert_close("of zeros", &of_zeros, &Array::row(&[0.0, 0.0]), Exact);
        assert_close("of x", &of_x, &Array::row(&[4.0, 0.0]), Exact);
        Ok(())
    });
}

#[test]
fn what_no_output_needs_is_not_computed() {
    on_device(|rig| {
        let [x, first, second] =
            [[64, 32], [32, 32], [32, 32]].map(|shape| rig.random(F32, &shape, -1.0..1.0).tensor);
        let targets = rig.random(vkseq::DType::I32, &[64], 0.0..32.0).tensor;
        let footprint = |wanted: &[&vkseq::Tensor], gives_loss: bool| {
            let graph = Graph::build(&rig.device, |g| {
                let loss = g
                    .input(&x)
                    .linear(&first, None)
                    .relu()
                    .linear(&second, None)
                    .cross_entropy(&targets);
                wanted.iter().for_each(|&weight| {
                    g.output(loss.gradient(weight), &rig.output(F32, &[32, 32]))
                });
                if gives_loss {
                    g.output(loss, &rig.output(F32, &[]));
                }
            });
            graph.unwrap().footprint()
        };
        let forward = footprint(&[], true);
        // The loss and its gradient are one pass, over the logits themselves.
        let last_layer = footprint(&[&second], true);
        assert_eq!(last_layer.dispatches, footprint(&[&second], false).dispatches);
        assert!(
            (1..=2).contains(&(last_layer.dispatches - forward.dispatches)),
            "{last_layer:?} {forward:?}"
        );
        // The gradient of the ReLU is the epilogue of one of the two more products.
        assert!(last_layer.dispatches + 2 <= footprint(&[&first, &second], true).dispatches);
        Ok(())
    });
}
