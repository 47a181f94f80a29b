//! Runs that are stopped from outside.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::desk::{Desk, FORMAT_1, LINE, Outcome, SMALL};
use crate::long_run::{RUN, STEPS_AN_EPOCH, desk, endless, watch};

/// Twice, as `timeout` does.
fn send(signal: &str, child: &Child) {
    let kill = format!("kill -{signal} {0}; kill -{signal} {0}", child.id());
    Command::new("sh").args(["-c", &kill]).status().unwrap();
}

fn length(desk: &Desk, tensor: &str) -> usize {
    desk.weights("model").shape(tensor).unwrap()[0]
}

/// Presses Ctrl-C so long after training has begun, and gives the notes that follow.
fn interrupt(mut command: Command, delay: Duration) -> String {
    let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(child.stderr.take().unwrap());
    notes.by_ref().lines().find(|line| line.as_ref().unwrap().starts_with("model: "));
    sleep(delay);
    send("INT", &child);
    let notes = std::io::read_to_string(notes).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130), "{notes}");
    notes
}

fn assert_resumes_as_if_unbroken(desk: &Desk) {
    let rest = format!("{RUN} --max-steps {}", length(desk, "resume.losses") + 12);
    desk.train(&format!("{rest} --resume model --out model"));
    desk.train(&format!("{rest} --out unbroken"));
    assert!(desk.read("model") == desk.read("unbroken"));
}

#[test]
fn each_signal_saves_the_very_step() {
    for (signal, expected) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let desk = desk();
        let child = watch(&desk, endless_with_hang_up(&desk, "--default-signal=HUP"), 2);
        send(signal, &child);
        let Outcome { status, err, .. } = child.wait_with_output().unwrap().into();
        assert_eq!(status, Some(expected), "{err}");
        let steps = length(&desk, "resume.losses");
        assert!(err.contains(&format!("interrupted after {steps} steps; saved to model")), "{err}");
        assert_resumes_as_if_unbroken(&desk);
    }
}

/// The tests themselves may be run under `nohup`.
fn endless_with_hang_up(desk: &Desk, handling: &str) -> Command {
    let (vkseq, mut env) = (endless(desk), Command::new("env"));
    env.arg(handling).arg(vkseq.get_program()).args(vkseq.get_args()).current_dir(desk.path(""));
    env
}

#[test]
fn under_nohup_a_hang_up_stops_nothing() {
    let desk = desk();
    let child = watch(&desk, endless_with_hang_up(&desk, "--ignore-signal=HUP"), 2);
    send("HUP", &child);
    sleep(Duration::from_millis(300));
    send("TERM", &child);
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(143));
}

#[test]
fn ctrl_c_in_validation_saves_the_epoch_and_resuming_scores_it() {
    let desk = desk();
    // Scoring this takes most of each epoch's time.
    desk.write("other.txt", "nepo si éfac eht\n".repeat(600));
    let is_caught_scoring = |tries: u32| {
        let mut command = endless(&desk);
        command.args(desk.path("model").exists().then_some("--resume=model"));
        interrupt(command, Duration::from_millis(50) * tries);
        length(&desk, "resume.losses")
            == STEPS_AN_EPOCH * (length(&desk, "resume.valid_losses") + 1)
    };
    assert!((1..=30).any(is_caught_scoring));
    assert_resumes_as_if_unbroken(&desk);
}

#[test]
fn ctrl_c_before_the_first_checkpoint_keeps_the_one_that_it_replaces() {
    let desk = desk();
    desk.write("long.txt", LINE.repeat(20_000));
    desk.write("model", FORMAT_1);
    let notes =
        interrupt(desk.command(&format!("train long.txt {SMALL} --out model")), Duration::ZERO);
    assert!(notes.contains("model.old1") && desk.read("model.old1") == FORMAT_1, "{notes}");
    assert!(desk.read("model") != FORMAT_1);
}
