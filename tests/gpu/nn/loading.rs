use vkseq::DType::F32;
use vkseq::nn::{Linear, Rnn, RnnSize};
use vkseq::ops::{Cell, CellWeights};
use vkseq_tests::Tolerance::Exact;
use vkseq_tests::{Array, Rig, assert_close, assert_refused, on_device};

use super::File;

/// The `state_dict` of a PyTorch module with input 3 and hidden 5.
fn state_dict(
    rig: &Rig,
    cell: Cell,
    [layers, directions]: [usize; 2],
    has_biases: bool,
    projection: Option<usize>,
) -> Vec<(String, Array)> {
    let (rows, output) = (cell.gates() * 5, projection.unwrap_or(5));
    let mut tensors = Vec::new();
    for layer in 0..layers {
        for direction in &["", "_reverse"][..directions] {
            let input = if layer == 0 { 3 } else { directions * output };
            let shapes = [
                ("weight_ih", Some(vec![rows, input])),
                ("weight_hh", Some(vec![rows, output])),
                ("bias_ih", has_biases.then(|| vec![rows])),
                ("bias_hh", has_biases.then(|| vec![rows])),
                ("weight_hr", projection.map(|output| vec![output, 5])),
            ];
            tensors.extend(shapes.into_iter().filter_map(|(name, shape)| {
                let values = rig.uniform(&shape?, -1.0..1.0).rounded(F32);
                Some((format!("{name}_l{layer}{direction}"), values))
            }));
        }
    }
    tensors
}

fn file_of(tensors: &[(String, Array)], rename: impl Fn(&str) -> String) -> File {
    let unrelated = File::default()
        .with_bytes("steps", "I64", &[], &[0; 8])
        .with("other.weight_ih_l7_reverse", &Array::full(&[0, 3], 0.0));
    tensors.iter().fold(unrelated, |file, (name, values)| file.with(&rename(name), values))
}

#[track_caller]
fn assert_holds(rnn: &Rnn, tensors: &[(String, Array)]) {
    let parameters = rnn.parameters("");
    assert_eq!(parameters.len(), tensors.len());
    for ((name, parameter), (expected_name, values)) in parameters.iter().zip(tensors) {
        assert_eq!(name, expected_name);
        assert_close(name, parameter.value(), values, Exact);
    }
}

#[test]
fn the_file_gives_the_cell_the_sizes_the_layers_and_the_directions() {
    on_device(|rig| {
        rig.cases(0..24, |_| {
            let cell = rig.pick(&[Cell::Lstm, Cell::GRU, Cell::Tanh]);
            let stack @ [layers, directions] = [rig.pick(&[1, 2, 11]), rig.number(1..=2)];
            let projection = (cell == Cell::Lstm && rig.coin()).then_some(2);
            let tensors = state_dict(rig, cell, stack, rig.coin(), projection);
            let (stored, asked) = rig.pick(&[
                ("", ""),
                ("_orig_mod.module.lstm.", "_orig_mod.module.lstm"),
                ("rnn.", "rnn."),
                ("enc_", "enc_"),
            ]);
            let file = file_of(&tensors, |name| format!("{stored}{name}"));
            let rnn = Rnn::load(&rig.device, &file.open()?, asked)?;
            assert_eq!((rnn.options.cell, rnn.options.bidirectional), (cell, directions == 2));
            assert_eq!(rnn.size(), RnnSize::new(3, 5).layers(layers).projection(projection));
            assert_holds(&rnn, &tensors);
            Ok(())
        })
    });
}

#[test]
fn a_cell_has_no_layer_in_its_names() {
    on_device(|rig| {
        let tensors = state_dict(rig, Cell::Lstm, [1, 1], true, None);
        let file = file_of(&tensors, |name| format!("cell.{}", name.replace("_l0", "")));
        assert_holds(&Rnn::load(&rig.device, &file.open()?, "cell")?, &tensors);
        Ok(())
    });
}

#[test]
fn transposed_weights_load_by_names_of_their_own() {
    on_device(|rig| {
        let tensors = state_dict(rig, Cell::GRU, [1, 1], false, None);
        let transposed = |values: &Array| {
            let shape = [values.shape[1], values.shape[0]];
            Array::from_fn(&shape, |index| values.values[values.position(&[index[1], index[0]])])
        };
        let file = File::default()
            .with("W", &transposed(&tensors[0].1))
            .with("U", &transposed(&tensors[1].1));
        let names = [CellWeights::new("W", "U")];
        let rnn = Rnn::load_named(&rig.device, &file.open()?, &names, false, true)?;
        assert_eq!(rnn.options.cell, Cell::GRU);
        assert_holds(&rnn, &tensors);
        Ok(())
    });
}

#[test]
fn any_missing_tensor_is_named() {
    on_device(|rig| {
        let whole = state_dict(rig, Cell::Lstm, [2, 2], true, Some(2));
        for missing in 0..whole.len() {
            let mut tensors = whole.clone();
            let (name, _) = tensors.remove(missing);
            let weights = file_of(&tensors, |name| format!("rnn.{name}")).open()?;
            let loaded = Rnn::load(&rig.device, &weights, "rnn");
            assert_refused(loaded, &[&format!("no tensor `rnn.{name}`"), "nearest"]);
        }
        Ok(())
    });
}

#[test]
fn a_forgotten_prefix_or_a_slip_gets_the_right_name_first() {
    on_device(|rig| {
        let tensors = state_dict(rig, Cell::Lstm, [3, 2], true, None);
        let weights = file_of(&tensors, |name| format!("module.encoder.lstm.{name}")).open()?;
        for prefix in ["", "lstm", "module.encoder.lsmt"] {
            let loaded = Rnn::load(&rig.device, &weights, prefix);
            assert_refused(loaded, &["[\"module.encoder.lstm.weight_ih_l0\""]);
        }
        Ok(())
    });
}

#[test]
fn a_wrong_shape_gives_both_shapes() {
    on_device(|rig| {
        let load = |index: usize, shape: &[usize]| {
            let mut tensors = state_dict(rig, Cell::Lstm, [2, 1], true, None);
            tensors[index].1 = Array::full(shape, 0.0);
            Rnn::load(&rig.device, &file_of(&tensors, str::to_owned).open()?, "")
        };
        assert_refused(load(4, &[20, 3]), &["`weight_ih_l1`", "[20, 3]", "[20, 5]"]);
        assert_refused(load(1, &[19, 5]), &["`weight_hh_l0`", "[19, 5]", "[20, 5]"]);
        assert_refused(load(2, &[21]), &["`bias_ih_l0`", "[21]", "[20]"]);
        assert_refused(load(0, &[60]), &["`weight_ih_l0`", "[60]", "matrix"]);

        let file = File::default()
            .with("fc.weight", &Array::full(&[4, 2], 0.0))
            .with("fc.bias", &Array::full(&[2], 0.0));
        assert_refused(
            Linear::load(&rig.device, &file.open()?, "fc"),
            &["`fc.bias`", "[2]", "[4]"],
        );
        Ok(())
    });
}
