//! The command line. Data goes to standard output, and all else to standard error.

mod agent;
mod batch;
mod doctor;
mod dry_run;
mod execute;
mod progress;
mod report;
mod rerun;
mod run;
mod session;
mod task;

use std::{fmt::Display, io::Write, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use drydock_core::text;

/// Runs AI agents on tasks in offline containers and scores them
#[derive(Parser)]
#[command(name = "drydock", version, after_help = EXIT_CODES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 complete, whatever the score; 1 a gate or check failed; \
                          2 bad usage or input; 3 incomplete; 130 interrupted.";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(drydock completions bash)                  in ~/.bashrc; zsh is alike
  drydock completions fish > ~/.config/fish/completions/drydock.fish";

#[derive(Subcommand)]
enum Command {
    /// Run one agent on tasks
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Args>),
    /// Score every submission of a challenge, and rank them
    #[command(after_help = batch::EXAMPLES)]
    Batch(batch::Args),
    /// Finish a job: run the trials that are missing or met a fault of the infrastructure
    Resume(rerun::Resume),
    /// Grade a job's saved artifacts again with the current tests, as a new job
    Regrade(rerun::Regrade),
    /// Print a job's results, finished or not, as a table, JSON, CSV, Markdown, JUnit or HTML
    #[command(after_help = report::REPORT_EXAMPLES)]
    Report(report::Report),
    /// Compare two jobs or submissions, task by task
    #[command(after_help = report::COMPARE_EXAMPLES)]
    Compare(report::Compare),
    /// Start, inspect, check or enter a task
    #[command(subcommand, after_help = task::EXAMPLES)]
    Task(task::TaskCommand),
    /// Start, check or pack an agent
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Check the container engine and all else that drydock needs
    Doctor(doctor::Doctor),
    /// Remove what killed jobs left in the engine
    Clean(doctor::Clean),
    /// Print the script that completes drydock's commands and flags in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    CheckFailed = 1,
    BadInput = 2,
    Incomplete = 3,
    Interrupted = 130,
}

/// Runs the `drydock` command with this process's arguments.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let exit = dispatch(command).unwrap_or_else(|error| {
        say(format!("error: {error:#}"));
        if error.is::<execute::NoEngine>() || is_full_disk(&error) {
            Exit::Incomplete
        } else {
            Exit::BadInput
        }
    });
    ExitCode::from(exit as u8)
}

fn is_full_disk(error: &anyhow::Error) -> bool {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded))
}

fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Run(args) => block_on(run::run(*args)),
        Command::Batch(args) => block_on(batch::batch(args)),
        Command::Resume(args) => block_on(rerun::resume(args)),
        Command::Regrade(args) => block_on(rerun::regrade(args)),
        Command::Task(command) => task::run(command),
        Command::Agent(command) => agent::run(command),
        Command::Report(args) => report::report(&args),
        Command::Compare(args) => report::compare(&args),
        Command::Doctor(args) => block_on(doctor::doctor(args)),
        Command::Clean(args) => block_on(doctor::clean(args)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "drydock", &mut script);
            print(String::from_utf8(script)?);
            Ok(Exit::Done)
        }
    }
}

fn block_on(work: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    // Each trial holds a few files and sockets, and the usual soft limit is 256 or 1024.
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.current.max(Some(files.maximum.unwrap_or(u64::MAX).min(10_240)));
    _ = rustix::process::setrlimit(rustix::process::Resource::Nofile, files);

    return_large_buffers();
    // An idle worker is woken for each message, and takes a core from the containers to find nothing.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let exit = runtime.block_on(work);
    runtime.shutdown_background();
    exit
}

/// Once glibc has seen a large buffer freed it keeps later ones, for each thread apart, so that a
/// few big outputs would set drydock's size for good.
#[allow(unsafe_code)]
fn return_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: both calls take plain numbers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Writes data to standard output. A reader that has gone is no reason to fail a job.
fn print(data: impl Display) {
    drop(writeln!(std::io::stdout(), "{data}"));
}

/// Writes a message to standard error, with any control characters spelled out.
fn say(message: impl Display) {
    drop(writeln!(std::io::stderr(), "{}", text::printable(&message.to_string())));
}
