use vkseq::DType::{F32, I32};
use vkseq::ops::{self, Ctc, Gradient};
use vkseq::{FastPath, Result, limits};
use vkseq_tests::Tolerance::{Exact, OfEach, OfTerms};
use vkseq_tests::reference::{self, Traced, gradients};
use vkseq_tests::{
    Array, Known, Rig, assert_close, assert_refused, on_device, with_and_without,
    with_small_bindings,
};

fn length_of(lengths: Option<&Known>, row: usize, most: usize) -> usize {
    lengths.map_or(most, |lengths| lengths.host.values[row] as usize)
}

/// The loss, its gradient and the greedy reading. Logits past a row's length are NaN.
fn check(rig: &Rig, [steps, batch, classes, width]: [usize; 4]) -> Result<()> {
    let [lengths, counts] = [steps, width].map(|most| {
        rig.coin()
            .then(|| rig.random(rig.integer_type(), &[batch], (most / 2) as f64..most as f64 + 1.0))
    });
    let (steps_of, labels_of) = (
        |row| length_of(lengths.as_ref(), row, steps),
        |row| length_of(counts.as_ref(), row, width),
    );
    let (blank, values) = (
        rig.pick(&[0, classes - 1, classes / 2]),
        rig.uniform(&[steps, batch, classes], -3.0..3.0),
    );
    let logits = rig.input(
        rig.float_type(),
        &Array::from_fn(
            &values.shape,
            |at| if at[0] < steps_of(at[1]) { values[at] } else { f64::NAN },
        ),
    );
    let label = |at: &[usize]| {
        if at[1] < labels_of(at[0]) {
            (blank + rig.number(1..=classes - 1)) % classes
        } else {
            99_999
        }
    };
    let labels = Array::from_fn(&[batch, width], label);
    let (targets, d_losses) = (
        rig.input(rig.integer_type(), &labels.map(|label| label as f64)),
        rig.random(F32, &[batch], 0.5..1.0),
    );
    let (losses, d_logits) = (rig.output(F32, &[batch]), rig.gradient(logits.shape()));
    let (read, read_counts) =
        (rig.output(rig.integer_type(), &[batch, steps]), rig.output(rig.integer_type(), &[batch]));
    let options = Ctc::default()
        .blank(blank)
        .lengths(lengths.as_deref())
        .target_lengths(counts.as_deref())
        .d_loss(&*d_losses);
    rig.run(|rec| {
        ops::ctc(rec, &logits, &targets, &losses, d_logits.argument(), &options)?;
        ops::ctc_decode(rec, &logits, &read, &read_counts, &options)
    })?;

    let x = logits.host.map(|value| if value.is_nan() { 0.0 } else { value }).traced();
    let logs = reference::softmax(&x, 2, true);
    let want = Traced::from_fn(&[batch], |row| {
        let own = Vec::from_iter((0..steps_of(row[0])).map(|step| logs.at(&[step, row[0]])));
        reference::ctc(&own, &labels.at(row)[..labels_of(row[0])], blank)
    });
    assert_close("losses", &losses, &want.plain(), OfTerms(1e-5, 1.0));
    d_logits.assert_close(
        "d_logits",
        &gradients([(&want, &d_losses.host)]).of(&x),
        OfTerms(2e-5, 1.0),
    );

    let best = reference::argmax(&logits.host, 2).transposed(0, 1).map(|class| class as usize);
    let rows = Vec::from_iter(
        (0..batch).map(|row| reference::collapsed(&best.at(&[row])[..steps_of(row)], blank)),
    );
    assert_close(
        "read",
        &read,
        &Array::from_fn(&[batch, steps], |at| *rows[at[0]].get(at[1]).unwrap_or(&blank) as f64),
        Exact,
    );
    assert_close(
        "counts",
        &read_counts,
        &Array::from_fn(&[batch], |at| rows[at[0]].len() as f64),
        Exact,
    );
    Ok(())
}

#[test]
fn short_rows_are_right_with_repeats_no_labels_or_no_alignment() {
    on_device(|rig| {
        rig.cases(0..20, |_| {
            check(rig, [rig.number(0..=9), rig.number(0..=5), rig.number(2..=5), rig.number(0..=4)])
        })
    });
}

#[test]
fn long_rows_keep_their_digits() {
    with_and_without(FastPath::Subgroups, |rig| {
        rig.cases([[90, 2, 40, 31], [90, 2, 3, 32], [600, 1, 30, 270], [12, 2, 1500, 5]], |sizes| {
            check(rig, sizes)
        })
    });
    with_small_bindings(|rig| {
        rig.cases([[700, 2, 50, 20], [6, 700, 20, 2], [3, 2, 30_001, 2]], |sizes| check(rig, sizes))
    });
}

#[test]
fn a_bad_label_or_length_is_a_fault_and_its_row_gives_zeros() {
    let cases = [
        ([1, 3], 2, 1, "`targets` holds 3"),
        ([1, 0], 2, 1, "`targets` holds 0"),
        ([1, 1], 3, 1, "`lengths` holds 3"),
        ([1, 1], 2, -1, "`target_lengths` holds -1"),
    ];
    on_device(|rig| {
        rig.cases(cases, |(labels, length, count, message)| {
            let logits = rig.variable(F32, &Array::full(&[2, 2, 3], 0.0));
            let (targets, losses) =
                (rig.input(I32, &Array::new(&[2, 1], labels)), rig.output(F32, &[2]));
            let [lengths, counts] =
                [[2, length], [1, count]].map(|values| rig.input(I32, &Array::new(&[2], values)));
            let options = Ctc::default().lengths(&*lengths).target_lengths(&*counts);
            assert_refused(
                rig.run(|rec| {
                    ops::ctc(rec, &logits, &targets, &losses, Gradient::Set(&logits), &options)
                }),
                &["ctc", message],
            );
            // Three of the nine paths read as the one label.
            assert_close("losses", &losses, &Array::row(&[3f64.ln(), 0.0]), OfEach(1e-6));
            assert_close("d_logits", &logits.select(1, 1)?, &Array::full(&[2, 3], 0.0), Exact);
            Ok(())
        })
    });
}

#[test]
fn shapes_and_options_that_do_not_fit_are_refused() {
    on_device(|rig| {
        let (logits, losses) = (rig.random(F32, &[4, 2, 3], 0.0..1.0), rig.output(F32, &[2]));
        let run = |shape: [usize; 2], blank| {
            let targets = rig.random(I32, &shape, 1.0..2.0);
            rig.run(|rec| {
                ops::ctc(
                    rec,
                    &logits,
                    &targets,
                    &losses,
                    Gradient::Skip,
                    &Ctc::default().blank(blank),
                )
            })
        };
        assert_refused(run([2, 1], 3), &["ctc: `blank` is 3"]);
        assert_refused(run([3, 1], 0), &["`targets`", "[2, 1]"]);
        assert_refused(run([2, limits::CTC_LABELS + 1], 0), &["labels", "2048", "2047"]);
        Ok(())
    });
}
