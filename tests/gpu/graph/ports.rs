//! The tensors that a graph reads and writes, and its labels.

use vkseq::DType::{F16, F32, I32, U8};
use vkseq::Graph;
use vkseq_tests::Tolerance::Exact;
use vkseq_tests::{Array, assert_close, assert_refused, device_options, on_device, on_device_with};

use super::{floats, run};

#[test]
fn all_reads_see_a_tensor_as_it_was_before_the_run() {
    on_device(|rig| {
        rig.cases(0..6, |_| {
            let [a, b, shifting] = [(); 3]
                .map(|()| rig.variable(F32, &rig.uniform(&[3, 4], 1.0..9.0).map(f64::floor)));
            let d_a = rig.output(F32, &[3, 4]);
            let (top, bottom) = (shifting.slice(0, ..2)?, shifting.slice(0, 1..)?);
            run(rig, |g| {
                g.output(g.input(&b) + 1, &a);
                g.output(g.input(&a), &b);
                g.output(g.input(&top), &bottom);
                g.output(g.input(&a).pow(2).sum(..).gradient(&a.tensor), &d_a);
            })?;
            assert_close("a", &a, &b.host.map(|b| b + 1.0), Exact);
            assert_close("b", &b, &a.host, Exact);
            assert_close("d_a", &d_a, &a.host.map(|a| 2.0 * a), Exact);
            let shifted =
                Array::from_fn(&[3, 4], |at| shifting.host[&[at[0].saturating_sub(1), at[1]][..]]);
            assert_close("shifted", &shifting, &shifted, Exact);
            Ok(())
        })
    });
}

#[test]
fn a_step_in_place_spares_what_is_read_later() {
    on_device(|rig| {
        let [x, updates] = [[1.0, 2.0], [10.0, 20.0]].map(|values| floats(rig, &values));
        let ids = rig.input(I32, &Array::row(&[0.0, 3.0]));
        let y = rig.output(F32, &[4]);
        run(rig, |g| {
            let part = g.input(&x) * 2;
            let added = part.cat(&[g.input(&x)], 0).index_add(0, &ids.tensor, &updates);
            g.output(added + (part + added.slice(0, ..2)).sum(0), &y);
        })?;
        assert_close("y", &y, &Array::row(&[34.0, 26.0, 23.0, 44.0]), Exact);
        Ok(())
    });
}

#[test]
fn other_tensors_can_stand_in_when_it_is_recorded() {
    on_device(|rig| {
        let [x, other_x] = [(); 2].map(|()| rig.random(F32, &[3, 2], -1.0..1.0));
        let [y, other_y] = [(); 2].map(|()| rig.output(F32, &[2, 3]));
        let (turned, dense) = (x.transpose(0, 1)?, other_x.reshape(&[2, 3])?);
        let graph = run(rig, |g| g.output(-g.input(&turned), &y))?;
        rig.run(|rec| graph.record_with(rec, &[(&turned, &dense), (&y, &other_y)]))?;
        assert_close("y", &y, &x.host.transposed(0, 1).map(|x| -x), Exact);
        assert_close("the other", &other_y, &other_x.host.reshaped(&[2, 3]).map(|x| -x), Exact);
        assert_refused(
            graph.record_with(&mut rig.device.record(), &[(&other_y, &y)]),
            &["not built with"],
        );
        assert_refused(graph.record_with(&mut rig.device.record(), &[(&y, &x)]), &["in place of"]);
        Ok(())
    });
}

#[test]
fn types_meet_as_in_pytorch() {
    on_device(|rig| {
        let [bytes, ids, halves] =
            [U8, I32, F16].map(|dtype| rig.input(dtype, &Array::row(&[3.0, 200.0])).tensor);
        let y = rig.output(F32, &[7, 2]);
        run(rig, |g| {
            let [bytes, ids, halves] = [&bytes, &ids, &halves].map(|tensor| g.input(tensor));
            let types = [ids * 2, ids * 0.5, halves * 2.0, halves + ids, ids.eq(3)]
                .map(|value| value.dtype());
            assert_eq!(types, [I32, F32, F16, F16, U8]);
            let counted = (ids.gt(0) + ids.gt(5), ids.gt(0).sum(0).broadcast(&[2]));
            let rows = [
                ids / 2,
                bytes.lt(259),
                bytes + ids,
                counted.0,
                counted.1,
                halves.argmax(0) + g.arange(2),
            ];
            g.output((ids * 0.5).stack(&rows, 0), &y);
        })?;
        let want = [1.5, 100.0, 1.5, 100.0, 1.0, 1.0, 6.0, 400.0, 1.0, 2.0, 2.0, 2.0, 1.0, 2.0];
        assert_close("y", &y, &Array::new(&[7, 2], want), Exact);
        Ok(())
    });
}

#[test]
fn a_profile_has_the_labels_and_lines_of_both_passes() {
    on_device_with(&device_options().profile(true), |rig| {
        let (x, d_x) = (floats(rig, &[1.0, 2.0]), rig.output(F32, &[2]));
        let place = format!("encoder attention {}:{}", file!(), line!() + 2);
        let graph = Graph::build(&rig.device, |g| {
            let y = g.label("encoder", || g.label("attention", || g.input(&x).softmax(0)));
            g.output(y.select(0, 0).gradient(&x), &d_x);
        })?;
        rig.device.take_profile();
        graph.run()?;
        let paths =
            Vec::from_iter(rig.device.take_profile().iter().map(|span| span.labels.join(" / ")));
        for operation in ["softmax", "softmax_backward"] {
            assert!(paths.contains(&format!("graph / {place} / {operation}")), "{paths:?}");
        }
        Ok(())
    });
}
