//! The `vkseq` command.

mod capture;
mod cases;
mod console;
mod devices;
mod language;
mod models;
mod numbers;
mod output;
mod pipelines;
mod profile;
mod progress;
mod sample;
mod session;
mod train;
mod tune;
mod window;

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
    /// Lists each Vulkan device, its limits and its fast paths
    Devices(devices::Devices),
    /// Measures the device, checks its fast paths, and prints a report
    Tune(tune::Tune),
    /// Lists an ONNX model's inputs, outputs and operators, and what a frame of it takes
    Inspect(models::Inspect),
    /// Runs an ONNX model on the arrays in files
    Infer(models::Infer),
    /// Trains a recurrent language model on a text
    Train(Box<train::Train>),
    /// Draws text from a trained model
    Sample(sample::Sample),
    /// Runs one case file and writes its outputs
    Run(cases::Run),
    /// Runs case files against their expected outputs
    Check(cases::Check),
}

fn run(Arguments { command, options }: Arguments) -> Result<ExitCode> {
    match command {
        Command::Devices(devices) => devices.execute(&options),
        Command::Tune(tune) => tune.execute(&options),
        Command::Inspect(inspect) => inspect.execute(&options),
        Command::Infer(infer) => infer.execute(&options),
        Command::Train(train) => train.execute(&options),
        Command::Sample(sample) => sample.execute(&options),
        Command::Run(run) => run.execute(&options),
        Command::Check(check) => check.execute(&options),
    }
}

fn main() -> ExitCode {
    run(Arguments::parse()).unwrap_or_else(|error| {
        if console::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        console::note(format!("error: {error:#}").replace(char::is_control, " "));
        ExitCode::FAILURE
    })
}
