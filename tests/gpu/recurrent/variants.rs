//! Peepholes, clipping, coupled gates and other activations, as ONNX and Keras have them.

use vkseq::ops::{
    Activation, Cell, Precision, Recurrent, RecurrentPath, RecurrentShape, Reset, Update,
};
use vkseq_tests::reference::ACTIVATIONS;
use vkseq_tests::{assert_refused, on_device};

use super::PATHS;
use super::model::Model;

const HARD_SIGMOID: Activation = Activation::HardSigmoid { slope: 0.75, offset: 0.5 };
const EARLY_RESET: Cell = Cell::Gru(Reset::Before, Update::KeepsOld);

/// Each option alone and all together, with whether there are peepholes.
fn variants() -> [(Recurrent<'static>, bool); 7] {
    let (lstm, gru) = (Recurrent::new(Cell::Lstm), Recurrent::new(Cell::GRU));
    let other = lstm.gate_activation(HARD_SIGMOID).candidate_activation(Activation::Softsign);
    [
        (lstm, true),
        (lstm.coupled_gates(true), false),
        (lstm.clip(0.5), false),
        (other.output_activation(Activation::Elu(0.5)).coupled_gates(true).clip(0.875), true),
        (gru.gate_activation(HARD_SIGMOID).candidate_activation(Activation::Relu), false),
        (Recurrent::new(Cell::Gru(Reset::After, Update::TakesNew)).clip(0.5), false),
        (Recurrent::new(Cell::Tanh).candidate_activation(Activation::Softplus).clip(1.0), false),
    ]
}

#[test]
fn every_variant_is_right_on_every_path() {
    on_device(|rig| {
        let cases = PATHS
            .into_iter()
            .flat_map(|path| variants().map(|(options, peeps)| (options.path(path), peeps)));
        rig.cases(cases, |(options, peeps)| {
            let shape = RecurrentShape::new(5, 3, 8, 12);
            let model =
                Model::new(rig, shape, options.bidirectional(rig.coin()))?.with_random_lengths();
            if peeps { model.with_peepholes() } else { model }.check()
        })
    });
}

#[test]
fn every_variant_is_right_in_one_dispatch() {
    on_device(|rig| {
        rig.cases(variants(), |(options, peeps)| {
            let model = Model::new(rig, RecurrentShape::new(1, 3, 8, 12).layers(2), options)?;
            let model = if peeps { model.with_peepholes() } else { model };
            assert!(model.plan()?.one_dispatch);
            let outputs = model.outputs();
            rig.run(|rec| model.forward(rec, &outputs, None))?;
            model.assert_outputs(&outputs)
        })
    });
}

#[test]
fn variants_are_right_in_steps_of_several_stages_and_on_matrices() {
    on_device(|rig| {
        let (shape, (all, _)) = (RecurrentShape::new(3, 6, 8, 12), variants()[3]);
        Model::new(rig, shape.projection(5), all.norm_hidden(true))?.with_peepholes().check()?;
        Model::new(
            rig,
            shape,
            Recurrent::new(EARLY_RESET).gate_activation(HARD_SIGMOID).clip(0.5),
        )?
        .check()?;
        // Smooth, since a rounded sum may fall on the other side of a corner.
        let smooth = Recurrent::new(Cell::Lstm)
            .coupled_gates(true)
            .candidate_activation(Activation::Softsign);
        rig.cases([RecurrentPath::Stepwise, RecurrentPath::Resident], |path| {
            Model::new(rig, shape, smooth.path(path).precision(Precision::F16))?
                .with_peepholes()
                .check()
        })
    });
}

#[test]
fn every_activation_can_be_a_candidates() {
    on_device(|rig| {
        rig.cases(ACTIVATIONS, |activation| {
            let options = Recurrent::new(Cell::Relu).candidate_activation(activation);
            Model::new(rig, RecurrentShape::new(2, 2, 4, 4), options.path(RecurrentPath::Stepwise))?
                .check()
        })
    });
}

#[test]
fn an_option_that_the_cell_lacks_is_refused() {
    on_device(|rig| {
        let (shape, gru) = (RecurrentShape::new(2, 2, 4, 4), Recurrent::new(Cell::GRU));
        let cases = [
            (gru.coupled_gates(true), "`coupled_gates`"),
            (gru.output_activation(Activation::Relu), "`output_activation`"),
            (Recurrent::new(Cell::Tanh).gate_activation(HARD_SIGMOID), "`gate_activation`"),
            (gru.clip(0.0), "`clip` is 0"),
            (gru.clip(f32::NAN), "`clip` is NaN"),
        ];
        for (options, cause) in cases {
            assert_refused(Model::new(rig, shape, options)?.check(), &[cause]);
        }
        assert_refused(
            Model::new(rig, shape, gru)?.with_peepholes().check(),
            &["`peepholes_l0`", "has none"],
        );
        Ok(())
    });
}
