//! Standard error, and the end of a pipe.

use std::fmt::Display;
use std::io::{self, Write};

/// A line on standard error. Unlike `eprintln!`, it does not panic when nobody is reading.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Whether the reader of our output has left, as `head` does once it has enough.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Text from a file for a terminal, which must not take it for commands.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|own| if own.is_control() { own.escape_default().to_string() } else { own.into() })
        .collect()
}
