use crate::desk::{Desk, LINE, Outcome, SMALL};

#[test]
fn a_machine_with_no_driver_is_told_what_to_install() {
    let desk = Desk::new();
    for arguments in ["devices", "train"] {
        let mut command = desk.command(arguments);
        for variable in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"] {
            command.env(variable, desk.path("none.json"));
        }
        Outcome::of(&mut command).refused(&["no Vulkan driver", "install"]);
    }
}

#[test]
fn validation_without_its_layer_is_refused() {
    let desk = Desk::new();
    let mut command = desk.command("train --validate");
    Outcome::of(command.env("VK_LAYER_PATH", desk.path(""))).refused(&["validation", "install"]);
}

#[test]
fn an_unknown_device_gets_the_list_of_those_there_are() {
    let desk = Desk::new();
    let devices = desk.run("devices --json --without subgroups").json();
    let (name, paths) =
        (devices[0]["name"].as_str().unwrap(), devices[0]["fast_paths"].to_string());
    assert!(!paths.contains("subgroups") && !paths.contains("resident"), "{paths}");
    assert!(desk.run("devices").succeeded().out.starts_with(&format!("0: {name}\n")));
    desk.run("train --device 99").refused(&["\"99\"", name]);
    desk.run("devices --device abacus").refused(&["abacus", name]);
}

#[test]
fn a_text_that_cannot_be_used_is_named_with_what_to_do() {
    let desk = Desk::new();
    desk.run("train none.txt").refused(&["none.txt", "give the path"]);
    desk.run("train text.txt").refused(&["text.txt", "too short", "340 tokens", "--batch"]);
    let cases: [(&[u8], &str); 4] = [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\r\n", "is empty"),
        (b"\x7fELF\x02\x01\x01\0\0\0", "is a binary file"),
        (b"caf\xe9 au lait", "save it as UTF-8"),
    ];
    for (bytes, cause) in cases {
        desk.write("bad.txt", bytes);
        for texts in ["bad.txt", "text.txt --valid bad.txt", "text.txt --test bad.txt"] {
            desk.run(&format!("train {texts} {SMALL}")).refused(&["bad.txt", cause]);
        }
    }
}

#[test]
fn a_bad_byte_is_given_its_line() {
    let desk = Desk::new();
    for text in [&b"one\ntwo\nthr\xe9e\n"[..], b"\xef\xbb\xbfone\r\ntwo\r\n\xff", b"one\rtwo\r\0"] {
        desk.write("bad.txt", text);
        desk.run("train bad.txt").refused(&["bad.txt", "line 3"]);
    }
}

#[test]
fn a_vocabulary_too_large_to_save_is_refused_before_training() {
    let desk = Desk::new();
    // A checkpoint's header takes 7 bytes for each of these.
    desk.write("odd.txt", LINE.repeat(20) + &"\u{1}".repeat(15_000_000));
    desk.run(&format!("train odd.txt --tokens word {SMALL} --out model"))
        .refused(&["vocabulary", "too large to save"]);
}

#[test]
fn the_length_that_a_refusal_asks_for_is_enough() {
    let (desk, arguments) =
        (Desk::new(), "train short.txt --hidden 4 --batch 9 --seq-len 8 --epochs 1 --json");
    let text = |tokens: usize| String::from_iter(LINE.chars().cycle().take(tokens - 1));
    desk.write("short.txt", text(84));
    desk.run(arguments).refused(&["has 84 tokens", "needs 85"]);
    desk.write("short.txt", text(85));
    assert_eq!(desk.run(arguments).json()["steps"], 1);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_training() {
    let desk = Desk::new();
    for flag in ["--out", "--plot", "--profile"] {
        let train = |path: &str| desk.run(&format!("train text.txt {SMALL} {flag} {path}"));
        train("nowhere/file").refused(&["cannot write nowhere/file"]);
        train(".").refused(&["is a folder"]);
        train("./text.txt").refused(&["cannot write ./text.txt", "another name"]);
    }
    desk.run(&format!("train text.txt {SMALL} --out a --plot a")).refused(&["cannot write a"]);
    assert_eq!(desk.read("text.txt"), LINE.repeat(20).as_bytes());
}

#[test]
fn sizes_that_cannot_work_are_refused() {
    let desk = Desk::new();
    desk.run("train --tied --hidden 8 --embedding 4").refused(&["--tied", "(4)", "(8)"]);
    desk.run("train --hidden 1000000").failed(&["hidden size", "1000000", "limit", "lower"]);
    desk.run("train --seq-len 18446744073709551615").refused(&["too short"]);
}

#[test]
fn wrong_usage_has_status_2() {
    let wrong = ["--layers 0", "--dropout 1", "--lr nan", "--anneal 0.5", "--without magic"];
    for flag in wrong {
        let Outcome { status, err, .. } = Desk::new().run(&format!("train {flag}"));
        assert!(status == Some(2) && err.contains(flag.split(' ').next().unwrap()), "{err}");
    }
}
