//! The command line. Each command has a file that takes its arguments and prints its output.

mod fleet;
mod live;
mod logging;
mod model_flags;
mod models;
mod offline;
mod reference;
mod setup;

use crate::sys::descriptors;
use crate::sys::memory::volunteer_for_oom_kill;
use crate::sys::process::{exit_now, prepare_environment};
use anyhow::Result;
use clap::{Parser, Subcommand};
use live::{address, demo, run};
use offline::{analyze, bench, eval, infer, report, track};
use setup::{bundle, cameras, doctor, init, validate};
use std::io::{self, Write};
use std::time::Instant;

const FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;

/// Runs vision models on camera streams with TensorRT, and publishes the results over MQTT.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try perch on this machine, with no config
    Demo(demo::Arguments),
    /// Run the cameras and models of a config
    Run(run::Arguments),
    /// Check a config, without needing a camera, GPU or broker
    Validate(validate::Arguments),
    /// Print the live page's address, with its token and a QR code
    Address(address::Arguments),
    /// Print the totals of lines, zones and alerts by hour or day, as a table or CSV
    Report(report::Arguments),
    /// Run a camera's models, zones, lines and alerts over recorded videos, and print the events
    Analyze(analyze::Arguments),
    /// Run a model on pictures or videos, and print one JSON result per frame
    Infer(infer::Arguments),
    /// Measure a model's start-up time, latency and throughput
    Bench(bench::Arguments),
    /// Measure a detector's accuracy on pictures with COCO-format labels
    Eval(eval::Arguments),
    /// Run the tracker on MOTChallenge detections, and print MOTChallenge tracks
    Track(track::Arguments),
    /// List, download and inspect models, and build their engines
    #[command(subcommand)]
    Models(models::Command),
    /// List the cameras of this machine, or of its network
    Cameras(cameras::Arguments),
    /// Write a config for this machine and its cameras
    Init(init::Arguments),
    /// Check this machine and a config, say how to fix each problem, and run a self-test
    Doctor(doctor::Arguments),
    /// Pack a config and its models into one archive, to deploy or for a board with no internet
    Bundle(bundle::Arguments),
    /// List a broker's devices, and change them with signed bundles
    #[command(subcommand)]
    Fleet(fleet::Command),
    /// Print a shell's completion script
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(hide = true)]
    Manual,
}

/// A mistake in the command line or the config, which gives exit code 2. A failure while running gives 1.
#[derive(Debug)]
struct UsageError(anyhow::Error);

impl std::fmt::Display for UsageError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for UsageError {}

/// Runs the command that the process was given, and ends the process.
pub fn main() -> ! {
    let began = Instant::now();
    prepare_environment();
    descriptors::raise_limit();
    let command = Cli::parse().command;
    logging::start();
    // A process with a dead thread would look alive and do nothing.
    std::panic::set_hook(Box::new(|panic| {
        logging::log_fatal(&format!("thread {:?} {panic}", std::thread::current().name().unwrap_or_default()));
        exit_now(FAILURE)
    }));
    // Many commands can build an engine. If memory then runs out, a service that runs beside them keeps going.
    if !matches!(command, Command::Demo(_) | Command::Run(_)) {
        volunteer_for_oom_kill();
    }
    let outcome = match command {
        Command::Demo(arguments) => demo::run(arguments, began),
        Command::Run(arguments) => run::run(arguments, began),
        Command::Validate(arguments) => validate::run(arguments),
        Command::Address(arguments) => address::run(arguments),
        Command::Report(arguments) => report::run(arguments),
        Command::Analyze(arguments) => analyze::run(arguments),
        Command::Infer(arguments) => infer::run(arguments),
        Command::Bench(arguments) => bench::run(arguments, began),
        Command::Eval(arguments) => eval::run(arguments),
        Command::Track(arguments) => track::run(arguments),
        Command::Models(command) => models::run(command),
        Command::Cameras(arguments) => cameras::run(arguments),
        Command::Init(arguments) => init::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Bundle(arguments) => bundle::run(arguments),
        Command::Fleet(command) => fleet::run(command),
        Command::Completions { shell } => reference::completions(shell),
        Command::Manual => reference::manual(),
    };
    let Err(error) = outcome.and_then(|()| Ok(io::stdout().flush()?)) else { exit_with_success() };
    logging::log_fatal(&format!("{error:#}"));
    exit_now(if error.is::<UsageError>() { USAGE_ERROR } else { FAILURE })
}

fn exit_with_success() -> ! {
    log::logger().flush();
    exit_now(0)
}

/// Writes a line to standard output. If the reader has closed the pipe, as `head` does, the process exits with 0.
fn print(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => exit_with_success(),
        outcome => Ok(outcome?),
    }
}
