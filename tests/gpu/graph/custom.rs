//! A user's kernel as a node.

use vkseq::DType::F32;
use vkseq::graph::{BackwardPass, CustomOperation};
use vkseq::{Graph, Recorder, Result, Tensor, ops};
use vkseq_tests::Tolerance::Exact;
use vkseq_tests::{Array, assert_close, assert_refused, on_device};

use super::run;
use crate::own_kernels::add_scaled;

/// `2 x - 3` and `x`.
struct Line;

impl CustomOperation for Line {
    fn name(&self) -> &'static str {
        "line"
    }

    fn forward(&self, rec: &mut Recorder, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        ops::fill(rec, &outputs[0], 0u8)?;
        add_scaled(rec, &inputs[0], &outputs[0], 2.0)?;
        ops::copy(rec, &inputs[0], &outputs[1])
    }

    fn backward(&self, rec: &mut Recorder, pass: &BackwardPass) -> Result<()> {
        let [of_line, of_copy] = ops::Expression::inputs();
        let d_outputs = Vec::from_iter(&pass.d_outputs);
        ops::evaluate(
            rec,
            &(of_line * 2.0 + of_copy),
            &d_outputs,
            pass.d_inputs[0].as_ref().unwrap(),
        )
    }
}

struct OneWay;

impl CustomOperation for OneWay {
    fn name(&self) -> &'static str {
        "one_way"
    }

    fn forward(&self, rec: &mut Recorder, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        ops::copy(rec, &inputs[0], &outputs[0])
    }
}

#[test]
fn it_runs_both_ways_on_views_and_with_a_result_unused() {
    on_device(|rig| {
        let x = rig.input(F32, &Array::new(&[2, 3], 0..6));
        let [y, d_x] = [[3, 2], [2, 3]].map(|shape| rig.output(F32, &shape));
        run(rig, |g| {
            let [line, _] = g.custom(Line, &[g.input(&x).transpose(0, 1)], [&[3, 2], &[3, 2]]);
            g.output(line, &y);
            g.output((line * line).sum(..).gradient(&x.tensor), &d_x);
        })?;
        assert_close("y", &y, &x.host.transposed(0, 1).map(|x| 2.0 * x - 3.0), Exact);
        assert_close("d_x", &d_x, &x.host.map(|x| 4.0 * (2.0 * x - 3.0)), Exact);
        Ok(())
    });
}

#[test]
fn a_gradient_through_one_with_no_backward_pass_is_refused() {
    on_device(|rig| {
        let (x, y) = (rig.random(F32, &[3], 0.0..1.0), rig.output(F32, &[3]));
        let line = line!() + 2;
        let graph = Graph::build(&rig.device, |g| {
            let [copy] = g.custom(OneWay, &[g.input(&x)], [&[3]]);
            g.output(copy.sum(..).gradient(&x.tensor), &y);
        });
        assert_refused(
            graph,
            &[&format!("custom.rs:{line}: one_way: `backward` is not implemented")],
        );
        Ok(())
    });
}
