//! The `vkseq` command.

mod cases;
mod session;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Sequence-model kernels for any Vulkan GPU.
#[derive(Parser)]
#[command(name = "vkseq", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: session::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Runs one case file and writes its outputs
    Run(cases::Run),
    /// Runs case files against their expected outputs
    Check(cases::Check),
}

fn run(Arguments { command, options }: Arguments) -> Result<ExitCode> {
    match command {
        Command::Run(run) => run.execute(&options),
        Command::Check(check) => check.execute(&options),
    }
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
