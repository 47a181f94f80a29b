//! The random operators: their distributions, and when they repeat.

use std::f64::consts::SQRT_2;

use vkseq_onnx::Options;
use vkseq_tests::onnx::{Graph, Message, float, integer, integers};
use vkseq_tests::{Array, on_device};

use super::{run, runner};

const COUNT: usize = 20_000;

fn drawing(operator: &str, input: Option<Array>, attributes: &[Message]) -> Graph {
    let mut graph = Graph::default();
    let input = input.map(|values| graph.weight(&values));
    for name in ["y", "other"] {
        let drawn = graph.node(operator, input.as_deref().as_slice(), attributes);
        graph.output(name, &drawn);
    }
    graph
}

#[test]
fn each_operator_has_its_distribution() {
    let (shape, like) = (integers("shape", &[COUNT as i64]), || Some(Array::full(&[COUNT], 0.25)));
    let (range, bell) =
        ([float("low", -1.0), float("high", 3.0)], [float("mean", 2.0), float("scale", 0.5)]);
    let uniform = |y: f64| ((y + 1.0) / 4.0).clamp(0.0, 1.0);
    let normal = |y: f64| libm::erfc((2.0 - y) / 0.5 / SQRT_2) / 2.0;
    let logits = Array::new(&[1, 4], [0.1f64, 0.0, 0.6, 0.3].map(f64::ln));
    let in_steps =
        |sums: &'static [f64]| move |y: f64| sums.get((y + 1.0) as usize).copied().unwrap_or(1.0);
    let cases: [(_, &dyn Fn(f64) -> f64); 6] = [
        (
            drawing("RandomUniform", None, &[&range[..], std::slice::from_ref(&shape)].concat()),
            &uniform,
        ),
        (drawing("RandomUniformLike", like(), &range), &uniform),
        (drawing("RandomNormal", None, &[&bell[..], &[shape]].concat()), &normal),
        (drawing("RandomNormalLike", like(), &bell), &normal),
        (drawing("Bernoulli", like(), &[]), &in_steps(&[0.0, 0.75])),
        (
            drawing("Multinomial", Some(logits), &[integer("sample_size", COUNT as i64)]),
            &in_steps(&[0.0, 0.1, 0.1, 0.7]),
        ),
    ];
    on_device(|rig| {
        for (number, (graph, share_under)) in cases.iter().enumerate() {
            let drawn = run(&mut runner(rig, graph, &Options::default().seed(1)), &[]);
            for edge in (-12..40).map(|tenths| f64::from(tenths) / 10.0 + 0.05) {
                let share =
                    drawn.iter().filter(|&&y| f64::from(y) < edge).count() as f64 / COUNT as f64;
                // Kolmogorov's bound, which one sample in a thousand is past.
                assert!(
                    (share - share_under(edge)).abs() < 1.95 / (COUNT as f64).sqrt(),
                    "case {number} has {share} under {edge}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn noise_is_new_in_each_call_and_node_and_repeats_with_a_seed() {
    on_device(|rig| {
        let draws = |options: Options, own_seed: Option<f32>| {
            let attributes = Vec::from_iter(
                own_seed
                    .map(|seed| float("seed", seed))
                    .into_iter()
                    .chain([integers("shape", &[8])]),
            );
            let mut runner = runner(rig, &drawing("RandomNormal", None, &attributes), &options);
            [(); 2].map(|()| {
                ["y", "other"].map({
                    let outputs = runner.run(&[]).unwrap();
                    move |name| outputs[name].to_vec::<f32>()
                })
            })
        };
        let seeded = |seed| draws(Options::default().seed(seed), None);
        let [[first, other], [second, _]] = seeded(1);
        assert!(first != other && first != second && other != second);
        assert_eq!(seeded(1), seeded(1));
        assert_ne!(seeded(1), seeded(2));
        assert_ne!(draws(Options::default(), None), draws(Options::default(), None));
        assert_eq!(draws(Options::default(), Some(3.0)), draws(Options::default(), Some(3.0)));
        Ok(())
    });
}
