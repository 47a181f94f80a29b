use std::io::pipe;

use serde_json::Value;

use crate::desk::{Desk, FORMAT_1, LINE, Outcome, SMALL};

/// A checkpoint has the vocabulary and a checksum of the ids, so only the same text resumes it.
#[test]
fn a_text_as_people_save_it_is_the_same_text() {
    let (desk, clean) = (Desk::new(), LINE.repeat(20));
    desk.write("old", FORMAT_1);
    let from_windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf_16 =
        |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(from_windows.encode_utf16().flat_map(bytes));
    let variants = [
        from_windows.clone().into_bytes(),
        utf_16(u16::to_le_bytes),
        utf_16(u16::to_be_bytes),
        clean.replace('\n', "\r").into(),
        clean.trim_end().into(),
    ];
    let load = |name| {
        let outcome = Outcome::of(desk.command("train --resume old --json").arg(name));
        assert!(!outcome.err.contains("unknown token"), "{}", outcome.err);
        outcome.json()
    };
    let expected = load("text.txt");
    for bytes in variants {
        desk.write("mon café (1).txt", bytes);
        assert_eq!(load("mon café (1).txt"), expected);
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let desk = Desk::new();
    desk.write("old", FORMAT_1);
    let closed = || pipe().unwrap().1;
    for arguments in ["devices", "sample old --length 1000000000"] {
        let outcome = Outcome::of(desk.command(arguments).stdout(closed())).succeeded();
        assert!(outcome.err.lines().all(|line| line.starts_with("device: ")), "{}", outcome.err);
    }
    let mut train = desk.command("train text.txt --resume old --out new");
    Outcome::of(train.stdout(closed()).stderr(closed())).succeeded();
    assert!(desk.weights("new").contains("decoder.bias"));

    let failing = Outcome::of(desk.command("check old").stdout(closed()));
    assert!(failing.status == Some(1) && !failing.err.contains("error"), "{}", failing.err);
}

#[test]
fn a_users_text_stays_text_in_the_plot_and_the_checkpoint_and_the_trace_is_whole() {
    let desk = Desk::new();
    let name = if cfg!(windows) { "Q&A é.txt" } else { "<b>Q&A \"é\" ]]>.txt" };
    desk.write(name, "\"quoted\" back\\slash <tag> \u{1b}[0m\n".repeat(20));
    let outputs = "--plot plot.svg --profile trace.json --out model";
    let mut command =
        desk.command(&format!("train {SMALL} --tokens word --max-steps 5 --json {outputs}"));
    let table = Outcome::of(command.arg(name)).succeeded().err;
    assert!(table.lines().any(|row| row.starts_with("lstm_backward ")), "{table}");

    let vocabulary: Vec<String> =
        serde_json::from_str(desk.weights("model").metadata("vocabulary").unwrap()).unwrap();
    assert_eq!(vocabulary, ["\u{1b}[0m", "\"quoted\"", "<eos>", "<tag>", "back\\slash"]);

    let svg = String::from_utf8(desk.read("plot.svg")).unwrap();
    let plot = roxmltree::Document::parse(&svg).unwrap();
    assert!(plot.descendants().any(|node| node.text().is_some_and(|text| text.ends_with(name))));
    let curves = plot.descendants().filter_map(|node| node.attribute("points"));
    assert_eq!(Vec::from_iter(curves.map(|points| points.split_whitespace().count())), [5, 2]);

    let trace: Value = serde_json::from_slice(&desk.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let steps = events.iter().filter(|event| event["name"] == "training step");
    assert_eq!(steps.filter(|step| step["dur"].as_f64() > Some(0.0)).count(), 5);
}

#[cfg(unix)]
#[test]
fn an_output_that_is_a_link_is_written_through() {
    let desk = Desk::new();
    desk.write("old", FORMAT_1);
    desk.write("there", "");
    for target in ["there", "not yet there"] {
        std::os::unix::fs::symlink(target, desk.path("link")).unwrap();
        desk.run("train text.txt --resume old --out link --json").succeeded();
        assert!(desk.path("link").is_symlink() && desk.weights(target).contains("decoder.bias"));
        std::fs::remove_file(desk.path("link")).unwrap();
    }
}

/// Trains for three epochs with a pipe to `reader` as `--out`.
#[cfg(unix)]
fn train_into(desk: &Desk, reader: &str) -> Outcome {
    let vkseq = desk.command(&format!("train text.txt {SMALL} --epochs 3 --json"));
    let mut shell = std::process::Command::new("bash");
    shell.args(["-c", &format!("\"$@\" --out >({reader}); status=$?; wait; exit $status"), "bash"]);
    shell.arg(vkseq.get_program()).args(vkseq.get_args());
    Outcome::of(shell.current_dir(desk.path("")).env("TMPDIR", desk.path("")))
}

#[cfg(unix)]
#[test]
fn a_pipe_gets_one_checkpoint_which_is_kept_if_the_reader_has_left() {
    let desk = Desk::new();
    train_into(&desk, "cat >piped").succeeded();
    let failure = train_into(&desk, "true").failed(&["cannot write", "checkpoint is in"]).err;
    let kept = failure.split_whitespace().nth_back(1).unwrap();
    for checkpoint in ["piped", kept] {
        assert_eq!(desk.weights(checkpoint).shape("resume.losses").unwrap(), [30]);
    }
}

#[test]
fn a_case_option_that_does_not_apply_is_refused() {
    use safetensors::{Dtype, serialize, tensor::TensorView};

    let desk = Desk::new();
    let run = |op: &str, attrs: &str| {
        let x = TensorView::new(Dtype::F32, vec![2], &[0; 8]).unwrap();
        let metadata = [("op", op), ("attrs", attrs)].map(|(key, text)| (key.into(), text.into()));
        desk.write("case", serialize([("in.x", x)], Some(metadata.into())).unwrap());
        desk.run("run case --out y")
    };
    run("softmax", r#"{"log": true}"#).succeeded();
    run("softmax", r#"{"reverse": true}"#).failed(&["reverse"]);
    run("layer_norm", r#"{"kind": "sum"}"#).failed(&["kind"]);
}
