use safetensors::SafeTensors;

use crate::desk::{FORMAT_1, LINE, with_header};
use crate::long_run::{RUN, desk, endless, watch};

#[test]
fn a_resumed_run_writes_the_same_bytes_as_an_unbroken_one() {
    let desk = desk();
    let unbroken = desk.train(&format!("{RUN} --max-steps 45 --out unbroken"));
    desk.train(&format!("{RUN} --max-steps 27 --out broken"));
    assert!(desk.weights("broken").contains("resume.latest.decoder.bias"));
    let arguments = "--deterministic --max-steps 45 --resume broken --out broken --json";
    let resumed = desk.run(&format!("train text.txt --valid other.txt {arguments}")).json();
    for key in ["steps", "train_loss", "valid_loss"] {
        assert_eq!(resumed[key], unbroken[key]);
    }
    assert!(desk.read("broken") == desk.read("unbroken"));
}

#[test]
fn the_checkpoint_is_whole_at_every_moment_and_after_a_kill() {
    let desk = desk();
    let mut child = watch(&desk, endless(&desk), 15);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(desk.weights("model").shape("resume.valid_losses").unwrap()[0] >= 15);
}

/// A limit on the size of files fails a write half-way, as a full disk does. It is set once the run
/// is under way, since lavapipe keeps its memory in a file. If that still has to grow, the driver
/// dies of SIGBUS before any write, and the run shows nothing.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    use std::os::unix::process::ExitStatusExt;
    use std::{fs, iter, process::Command};

    use signal_hook::consts::SIGBUS;

    use crate::desk::Outcome;

    let limited_run = || {
        let (desk, caches) = (desk(), tempfile::tempdir().unwrap());
        let (vkseq, mut shell) = (endless(&desk), Command::new("sh"));
        shell.args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"]).arg(vkseq.get_program());
        shell
            .args(vkseq.get_args())
            .current_dir(desk.path(""))
            .env("XDG_CACHE_HOME", caches.path());
        let mut child = watch(&desk, shell, 2);
        let limited = Command::new("prlimit")
            .args(["--fsize=4096", &format!("--pid={}", child.id())])
            .status();
        if !limited.as_ref().is_ok_and(|status| status.success()) {
            child.kill().unwrap();
        }
        (desk, child.wait_with_output().unwrap())
    };
    let mut runs = iter::repeat_with(limited_run).take(6);
    let (desk, output) = runs
        .find(|(_, output)| output.status.signal() != Some(SIGBUS))
        .expect("every run ended in SIGBUS");
    Outcome::from(output).failed(&["cannot write model"]);
    assert!(desk.weights("model").contains("decoder.weight"));
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 4, "a part was left behind");
}

#[test]
fn a_run_that_diverges_stops_and_keeps_the_checkpoint() {
    let desk = desk();
    desk.run("train text.txt --resume old --out old --epochs 20 --lr 1e38")
        .failed(&["not finite", "--lr"]);
    assert!(desk.read("old") == FORMAT_1);
}

fn with_first_value(tensor: &str, value: f32) -> Vec<u8> {
    let data = SafeTensors::deserialize(FORMAT_1).unwrap().tensor(tensor).unwrap().data();
    let (mut bytes, at) = (FORMAT_1.to_vec(), FORMAT_1.element_offset(&data[0]).unwrap());
    bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
    bytes
}

#[test]
fn a_model_that_is_not_finite_gives_no_sample() {
    let desk = desk();
    for name in ["embedding.weight", "rnn.weight_hh_l0", "decoder.bias"] {
        desk.write("odd", with_first_value(name, f32::NAN));
        assert_eq!(desk.run("sample odd").failed(&[name, "NaN"]).out, "");
    }
    desk.write("odd", with_first_value("decoder.bias", f32::INFINITY));
    desk.run("sample odd").failed(&["not finite"]);
    // This only masks the first token, which is the line end.
    desk.write("odd", with_first_value("decoder.bias", f32::NEG_INFINITY));
    assert_eq!(desk.run("sample odd --length 60").succeeded().out.lines().count(), 1);
}

#[test]
fn replacing_a_checkpoint_is_announced_with_the_way_to_resume() {
    let desk = desk();
    let notes = |flags| desk.run(&format!("train text.txt --json {flags}")).succeeded().err;
    assert!(!notes("--resume old --out new").contains("replace"));
    assert!(!notes("--resume new --out ./new").contains("replace"));
    let notice = notes("--resume old --out new");
    assert!(notice.contains("replace") && notice.contains("--resume new"), "{notice}");
}

#[test]
fn whatever_is_not_finite_is_named_and_never_saved() {
    let desk = desk();
    let cases = [
        ("decoder.bias", f32::NAN, 96, "error: the loss of step 96"),
        ("decoder.bias", f32::NAN, 95, "the validation loss"),
        ("decoder.weight", 1e30, 96, "the gradient"),
        // It only saturates a gate.
        ("rnn.bias_ih_l0", f32::INFINITY, 95, "`rnn.bias_ih_l0`"),
    ];
    for (name, value, steps, cause) in cases {
        desk.write("odd", with_first_value(name, value));
        desk.run(&format!("train text.txt --resume odd --out old --max-steps {steps}"))
            .failed(&[cause, "not finite"]);
    }
    assert!(desk.read("old") == FORMAT_1);
}

#[test]
fn format_1_still_samples_and_resumes() {
    let desk = desk();
    // More than one chunk of the token loop.
    let sample = desk.run("sample old --prompt the --temperature 0 --length 337").succeeded();
    assert_eq!(sample.out, LINE.repeat(20) + "\n");
    let results = desk.run("train text.txt --resume old --max-steps 101 --json").json();
    assert_eq!(results["steps"], 101);
    assert!(results["valid_loss"].as_f64() < Some(0.3), "{results}");
}

#[test]
fn a_sample_follows_its_seed() {
    let desk = desk();
    let sample = |seed| desk.run(&format!("sample old --temperature 2 --length 60 --seed {seed}"));
    let [first, again, other] = [1, 1, 2].map(|seed| sample(seed).succeeded().out);
    assert!(first == again && first != other && first.chars().count() == 61, "{first}{other}");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let desk = desk();
    desk.write(
        "new",
        with_header(FORMAT_1, |all| all["__metadata__"]["format_version"] = "2".into()),
    );
    for arguments in ["sample new", "train text.txt --resume new"] {
        desk.run(arguments).refused(&["new", "format_version 2", "newer vkseq"]);
    }
}

#[test]
fn resuming_with_another_text_or_model_is_refused() {
    let desk = desk();
    desk.write("longer.txt", LINE.repeat(21));
    desk.run("train longer.txt --resume old").refused(&["not trained on longer.txt"]);
    desk.run("train text.txt --valid other.txt --resume old").refused(&["--valid"]);
    desk.run("train text.txt --resume old --seq-len 9").refused(&["--seq-len is 9", "has 8"]);
    desk.run("train text.txt --resume text.txt").refused(&["not a safetensors file"]);
}

#[test]
fn a_file_that_holds_other_work_survives_whatever_is_written_over_it() {
    let desk = desk();
    desk.write("model", FORMAT_1);
    desk.write("thesis.txt", "years of work");
    for _ in 0..2 {
        desk.train("text.txt --out model --profile thesis.txt");
    }
    assert!(
        desk.read("model.old1") == FORMAT_1 && desk.weights("model.old2").contains("decoder.bias")
    );
    assert_eq!(desk.read("thesis.txt.old1"), b"years of work");
    desk.train("text.txt --resume model --out model");
    assert!(!desk.path("model.old3").exists() && !desk.path("thesis.txt.old2").exists());
}
