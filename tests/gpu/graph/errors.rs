//! The first error comes back, with the caller's line and the argument.

use vkseq::DType::{F32, I32};
use vkseq::graph::{Builder, Value};
use vkseq::nn::{Initialiser, Linear, Optimiser, OptimiserOptions, Rnn, RnnSize, Rule};
use vkseq::ops::{Cell, Conv, CrossEntropy, Recurrent};
use vkseq::{Graph, Tensor};
use vkseq_tests::{assert_refused, on_device};

use super::{floats, named};

#[test]
fn a_bad_argument_is_named_with_its_line() {
    on_device(|rig| {
        let x = Tensor::zeros(&rig.device, F32, &[5, 2, 3])?;
        let ids = Tensor::zeros(&rig.device, I32, &[5, 2])?;
        let y = Tensor::zeros(&rig.device, F32, &[])?;
        let initialiser = &mut Initialiser::new(&rig.device, 0);
        let linear = Linear::random(initialiser, 4, 2)?;
        let gru = Rnn::random(initialiser, RnnSize::new(3, 4), Recurrent::new(Cell::GRU))?;
        let rough = CrossEntropy::default().label_smoothing(2.0);
        type Slip<'a> = &'a dyn for<'g> Fn(Value<'g>) -> Value<'g>;
        #[rustfmt::skip]
        let slips: &[(u32, Slip<'_>, &str)] = &[
            (line!(), &|x| x + &ids, "add: `other` does not fit: shapes [[5, 2, 3], [5, 2]]"),
            (line!(), &|x| x.matmul(x), "matmul: `other` does not fit: cannot multiply"),
            (line!(), &|x| x.sum([0, -3]), "sum: `axes` is [0, -3], which names an axis twice"),
            (line!(), &|x| x.softmax(3), "softmax: `axis` is 3, but shape [5, 2, 3] has 3 axes"),
            (line!(), &|x| x.slice(0, 4..9), "slice: `range` is 4..9, but axis 0 has length 5"),
            (line!(), &|x| x.select(1, 2), "select: `index` is 2, but axis 1 has length 2"),
            (line!(), &|x| x.reshape(&[7]), "reshape: `shape` does not fit"),
            (line!(), &|x| x.chunks::<2>(0)[0], "chunks: `axis` has length 5"),
            (line!(), &|x| x.dropout(1.5), "dropout: `rate` is 1.5"),
            (line!(), &|x| x.index_select(0, x), "index_select: `ids` is f32; expected integers"),
            (line!(), &|x| x.conv(x.slice(1, ..1), None, Conv::default()), "conv: `x` has 2 channels"),
            (line!(), &|x| x.select(0, 0).cross_entropy(&ids), "cross_entropy: `targets` has shape [5, 2]; expected [2]"),
            (line!(), &|x| x.cross_entropy_with(&ids, rough), "cross_entropy: `label_smoothing` is 2"),
            (line!(), &|x| x.gradient(x), "gradient: `loss` is f32 of shape [5, 2, 3]"),
            (line!(), &|x| x.sum(..).gradient(x.relu()), "gradient: `input` is computed"),
            (line!(), &|x| x.softmax(0).amax(..).gradient(x).sum(..).gradient(x), "has no gradient of its gradient"),
            (line!(), &|x| linear.apply(x), "linear: `x` has shape [5, 2, 3]; `weight` takes a last axis of 4"),
            (line!(), &|x| gru.apply(x.transpose(1, 2)), "gru: `x` has shape [5, 3, 2]; expected [5, 3, 3]"),
            (line!(), &|x| gru.over(x).first_state(x, None).apply().output, "gru: `hidden` has shape [5, 2, 3]; expected [1, 2, 4]"),
        ];
        for (line, slip, words) in slips {
            let graph = Graph::build(&rig.device, |g| {
                let wrong = g.label("head", || slip(g.input(&x)));
                g.output(wrong.unsqueeze(0).sum(..), &y);
            });
            assert_refused(graph, &["head ", &format!("errors.rs:{line}: "), words]);
        }
        Ok(())
    });
}

#[test]
fn outputs_and_optimisers_refuse_what_would_lose_a_result() {
    on_device(|rig| {
        let [x, y, weight] = [(); 3].map(|()| floats(rig, &[1.0, 2.0]));
        let ids = Tensor::zeros(&rig.device, I32, &[2])?;
        let part = weight.slice(0, ..1)?;
        let refused = |words: &str, build: &dyn Fn(&Builder, &Optimiser)| {
            let options = OptimiserOptions::new(Rule::Sgd, 0.1);
            let optimiser = Optimiser::new(&rig.device, &named(&[&weight]), &options).unwrap();
            assert_refused(Graph::build(&rig.device, |g| build(g, &optimiser)), &[words]);
        };
        refused("gives no output", &|g, _| _ = g.input(&x).relu());
        refused("written by an earlier output", &|g, _| {
            (0..2).for_each(|_| g.output(g.input(&x), &y))
        });
        refused("`tensor` has shape [2]; the value has []", &|g, _| {
            g.output(g.input(&x).sum(0), &y)
        });
        refused("`tensor` is i32; the value is f32", &|g, _| g.output(g.input(&x), &ids));
        refused("none of the optimiser's parameters", &|g, sgd| {
            sgd.minimise(g.input(&weight).detach().sum(0))
        });
        refused("`p0` gets its gradient twice", &|g, sgd| {
            (0..2).for_each(|_| sgd.minimise(g.input(&weight).sum(0)))
        });
        refused("`p0` is read through a part", &|g, sgd| {
            sgd.minimise((g.input(&weight) * &part).sum(0))
        });
        refused("both `minimise` and `accumulate`", &|g, sgd| {
            Graph::build(&rig.device, |g| sgd.accumulate(g.input(&weight).sum(0))).unwrap();
            sgd.minimise(g.input(&weight).sum(0));
        });
        refused("a value of another graph", &|g, _| {
            let outer = g.input(&x);
            assert!(Graph::build(&rig.device, |inner| _ = outer + inner.input(&y)).is_err());
        });
        Ok(())
    });
}
