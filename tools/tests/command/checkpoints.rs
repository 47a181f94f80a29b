use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use vkseq::nn::Weights;

use crate::desk::{Desk, FORMAT_1, LINE, Outcome, SMALL, with_header};

/// Uses all the state that a checkpoint carries: the validation loss rises, so the rate anneals.
const RUN: &str = "text.txt --valid other.txt --deterministic --dropout 0.3 --lr 0.05 --anneal 1.5";

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("other.txt", "nepo si éfac eht\n");
    desk.write("old", FORMAT_1);
    desk
}

/// Trains with no end, and reads `model` all the while, until it has seen so many versions of it.
fn train_and_watch(desk: &Desk, versions: usize) -> Child {
    let mut command = desk.command(&format!("train {RUN} {SMALL} --epochs 1000000 --out model"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (started, mut seen) = (Instant::now(), Vec::new());
    while seen.len() < versions {
        let read = fs::read(desk.path("model")).ok().map(Weights::from_bytes).transpose();
        let is_stuck = started.elapsed() > Duration::from_secs(300);
        if read.is_err() || is_stuck || child.try_wait().unwrap().is_some() {
            child.kill().unwrap();
            panic!("{read:?}\n{}", Outcome::from(child.wait_with_output().unwrap()).err);
        }
        seen.extend(read.unwrap().map(|weights| weights.shape("resume.losses").unwrap()[0]));
        seen.dedup();
        std::thread::yield_now();
    }
    child
}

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

#[cfg(unix)]
#[test]
fn ctrl_c_saves_the_very_step() {
    let desk = desk();
    let child = train_and_watch(&desk, 2);
    let signal = format!("kill -INT {0}; kill -INT {0}", child.id());
    std::process::Command::new("sh").args(["-c", &signal]).status().unwrap();
    let Outcome { status, err, .. } = child.wait_with_output().unwrap().into();
    let steps = desk.weights("model").shape("resume.losses").unwrap()[0];
    assert_eq!(status, Some(130), "{err}");
    assert!(err.contains(&format!("interrupted after {steps} steps; saved to model")), "{err}");

    let rest = format!("{RUN} --max-steps {}", steps + 12);
    desk.train(&format!("{rest} --resume model --out model"));
    desk.train(&format!("{rest} --out unbroken"));
    assert!(desk.read("model") == desk.read("unbroken"));
}

#[test]
fn the_checkpoint_is_whole_at_every_moment_and_after_a_kill() {
    let desk = desk();
    let mut child = train_and_watch(&desk, 15);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(desk.weights("model").shape("resume.valid_losses").unwrap()[0] >= 15);
}

/// A limit on the size of files fails a write half-way, as a full disk does.
#[cfg(unix)]
#[test]
fn a_full_disk_leaves_the_last_checkpoint_whole() {
    let desk = desk();
    let vkseq = desk.command("train text.txt --resume old --out old --max-steps 97");
    let mut limited = std::process::Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 8; exec \"$@\"", "sh"]).current_dir(desk.path(""));
    limited.arg(vkseq.get_program()).args(vkseq.get_args());
    // The driver's and the layers' own caches must not be cut short.
    limited.env("XDG_CACHE_HOME", desk.path("text.txt")).env("MESA_SHADER_CACHE_DISABLE", "true");
    Outcome::of(&mut limited).failed(&["cannot write old"]);
    assert!(desk.read("old") == FORMAT_1);
    assert_eq!(fs::read_dir(desk.path("")).unwrap().count(), 3, "a part was left behind");
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint() {
    let desk = desk();
    desk.run("train text.txt --resume old --out old --epochs 20 --lr 1e38").failed(&[
        "the loss of step 97",
        "not finite",
        "--lr",
    ]);
    // The last step's own loss is finite, and only its update does the harm.
    desk.run("train text.txt --resume old --out old --max-steps 96 --lr 1e38")
        .failed(&["the validation loss", "not finite"]);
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
