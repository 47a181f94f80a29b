use serde_json::{Value, json};
use vkseq::nn::Weights;

use crate::desk::{Desk, LINE, Outcome, SMALL};

/// The mean loss of a one-layer LSTM on a text read from start to end, in f64.
fn reference_loss(checkpoint: &Weights, text: &str) -> f64 {
    let vocabulary: Vec<char> =
        serde_json::from_str(checkpoint.metadata("vocabulary").unwrap()).unwrap();
    let ids =
        Vec::from_iter(text.chars().map(|one| vocabulary.iter().position(|&c| c == one).unwrap()));
    let values =
        |name: &str| Vec::from_iter(checkpoint.floats(name).unwrap().into_iter().map(f64::from));
    let affine = |weight: &str, x: &[f64]| {
        let dot = |row: &[f64]| row.iter().zip(x).map(|(weight, x)| weight * x).sum::<f64>();
        let bias = values(&weight.replace("weight", "bias"));
        Vec::from_iter(values(weight).chunks(x.len()).zip(bias).map(|(row, bias)| dot(row) + bias))
    };
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let (mut h, mut c, mut total) = ([0.0; 8], [0.0; 8], 0.0);
    for pair in ids.windows(2) {
        let from_x = affine("rnn.weight_ih_l0", &values("embedding.weight")[8 * pair[0]..][..8]);
        let from_h = affine("rnn.weight_hh_l0", &h);
        for unit in 0..8 {
            let [i, f, g, o] = [0, 8, 16, 24].map(|gate| from_x[gate + unit] + from_h[gate + unit]);
            c[unit] = sigmoid(f) * c[unit] + sigmoid(i) * g.tanh();
            h[unit] = sigmoid(o) * c[unit].tanh();
        }
        let logits = affine("decoder.weight", &h);
        total += logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[pair[1]];
    }
    total / (ids.len() - 1) as f64
}

#[track_caller]
fn assert_near(loss: &Value, expected: f64) {
    assert!((loss.as_f64().unwrap() - expected).abs() < 1e-4, "{loss} is not {expected}");
}

#[test]
fn a_model_learns_its_text_and_the_losses_are_those_of_its_checkpoint() {
    let (desk, unseen) = (Desk::new(), "the zoo is shut\n");
    // Ten columns that are all alike, each a batch and a bit long.
    desk.write("valid.txt", LINE.repeat(50));
    desk.write("test.txt", unseen);
    let results = desk
        .train("text.txt --valid valid.txt --test test.txt --lr 0.03 --max-steps 100 --out model");
    assert_eq!(results["steps"], 100);
    assert!(results["valid_loss"].as_f64() < Some(0.4), "{results}");
    assert!(results["train_loss"].as_f64() > results["valid_loss"].as_f64(), "{results}");
    assert!(results["tokens_per_second"].as_f64() > Some(0.0), "{results}");
    assert_near(&results["valid_loss"], reference_loss(&desk.weights("model"), &LINE.repeat(5)));
    assert_near(&results["test_loss"], reference_loss(&desk.weights("model"), unseen));
}

#[test]
fn a_tied_gru_learns_words_and_goes_on_from_a_prompt() {
    let desk = Desk::new();
    desk.write("words.txt", "one two three\none two four five\n".repeat(20));
    let model = "--tokens word --cell gru --tied --hidden 12 --batch 2 --seq-len 9 --dropout 0.05";
    let arguments = format!("train words.txt {model} --optimizer sgd --max-steps 150 --out model");
    let report = desk.run(&arguments).succeeded().out;
    for part in ["validation loss", "tokens a second", "sample:", "one two four five\n"] {
        assert!(report.contains(part), "{report}");
    }
    let weights = desk.weights("model");
    assert_eq!(
        weights.floats("decoder.weight").unwrap(),
        weights.floats("embedding.weight").unwrap()
    );
    assert_eq!(weights.shape("rnn.weight_hh_l1").unwrap(), [36, 12]);
    assert_eq!([weights.metadata("cell"), weights.metadata("tokens")], [Some("gru"), Some("word")]);

    let mut command = desk.command("sample model --temperature 0 --length 3");
    let prompt = "one two three\nsix one two";
    let sample = Outcome::of(command.args(["--prompt", prompt])).succeeded();
    assert_eq!(sample.out, format!("{prompt} four five\n\n"));
    assert!(sample.err.contains("\"six\""), "{}", sample.err);
}

#[test]
fn mixers_learn_resume_and_stream_their_sample() {
    let desk = Desk::new();
    for cell in ["mamba", "mamba2", "gated-delta"] {
        let run = format!("text.txt --cell {cell} --deterministic --dropout 0.01 --lr 0.03");
        let unbroken = desk.train(&format!("{run} --max-steps 100 --out {cell}"));
        assert!(unbroken["train_loss"].as_f64() < Some(0.3), "{cell}: {unbroken}");
        assert_eq!(desk.weights(cell).metadata("cell"), Some(cell));
        let sample = desk.run(&format!("sample {cell} --prompt the --temperature 0 --length 40"));
        assert!(sample.succeeded().out.starts_with(&LINE.repeat(2)), "{cell}");
        // Two whole chunks, and then a space that might come before any word.
        let long = LINE.repeat(120) + "the café ";
        let mut command = desk.command(&format!("sample {cell} --temperature 0 --length 7"));
        let sample = Outcome::of(command.args(["--prompt", &long])).succeeded();
        assert_eq!(sample.out, LINE.repeat(121), "{cell}");
    }
    let run = "text.txt --cell gated-delta --deterministic --dropout 0.01 --lr 0.03 --out broken";
    desk.train(&format!("{run} --max-steps 27"));
    desk.train(&format!("{run} --max-steps 100 --resume broken"));
    assert!(desk.read("broken") == desk.read("gated-delta"));
    desk.run("train text.txt --cell mamba --embedding 8 --hidden 9").refused(&["--embedding (8)"]);
}

#[test]
fn worse_epochs_anneal_the_rate_and_the_best_model_is_kept_and_tested() {
    let (desk, backwards) = (Desk::new(), "nepo si éfac eht\n");
    desk.write("other.txt", backwards);
    let results = desk.train(
        "text.txt --valid other.txt --test other.txt --lr 0.0625 --anneal 2 --epochs 3 --out model",
    );
    let weights = desk.weights("model");
    let losses = weights.floats("resume.valid_losses").unwrap();
    assert!(losses[0] < losses[1].min(losses[2]), "{losses:?}");
    assert_eq!(weights.floats("resume.optimizer.rate").unwrap(), [0.0625 / 4.0]);
    for loss in [&json!(losses[0]), &results["valid_loss"], &results["test_loss"]] {
        assert_near(loss, reference_loss(&weights, backwards));
    }
}

#[test]
fn f16_ends_near_f32_and_a_device_without_it_says_so() {
    let desk = Desk::new();
    let train = |flags: &str| {
        let small = SMALL.replace("--batch 4", "--batch 8");
        desk.run(&format!(
            "train text.txt {small} --lr 0.02 --max-steps 40 --json --precision f16 {flags}"
        ))
    };
    let (in_f16, in_f32) = (train(""), train("--without f16"));
    assert!(in_f32.err.contains("runs in f32"), "{}", in_f32.err);
    let [in_f16, in_f32] = [in_f16, in_f32].map(|run| run.json()["valid_loss"].as_f64().unwrap());
    assert!(in_f32 < 2.0 && (in_f16 / in_f32 - 1.0).abs() < 0.02, "{in_f16} and {in_f32}");
}

#[test]
fn with_no_file_it_learns_the_shaders() {
    let results = Desk::new().train("--max-steps 30");
    assert!(results["valid_loss"].as_f64() < Some(4.0), "{results}");
    assert!(results["test_loss"].is_null());
}
