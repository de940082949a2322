//! The `drydock` command. It parses flags, calls [`drydock_runner::Harness`], and prints.

mod agent;
mod cache;
mod doctor;
mod dry_run;
mod fetch;
mod flags;
mod gate;
mod init;
mod job;
mod jobs;
mod ledger;
mod model_flags;
mod output;
mod progress;
mod report;
mod run;
mod serve;
mod submit;
mod task;
mod team;
mod trial_flags;
mod view;

use std::process::ExitCode;
use std::sync::atomic::Ordering;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use drydock_core::OrLog;
use rustix::process::{Resource, getrlimit, setrlimit};

use self::output::{Exit, print, say};

/// Runs AI agents on tasks in offline containers and scores them
#[derive(Parser)]
#[command(name = "drydock", version, after_help = EXIT_CODES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print drydock's log on standard error, in place of the progress bar
    #[arg(short, long, alias = "debug", global = true, help_heading = "Log")]
    verbose: bool,
}

const EXIT_CODES: &str = "Exit codes: 0 complete, whatever the score; 1 a gate or check failed; \
                          2 bad usage or input; 3 incomplete; 130 interrupted.";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(drydock completions bash)                  in ~/.bashrc; zsh is alike
  drydock completions fish > ~/.config/fish/completions/drydock.fish";

#[derive(Subcommand)]
enum Command {
    /// Write example tasks, an agent and a challenge, which run at once
    Init(init::Args),
    /// Run an agent, or a matrix of agents and models, on tasks
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Args>),
    /// Score every submission of a challenge, and rank them
    #[command(after_help = job::BATCH_EXAMPLES)]
    Batch(job::BatchArgs),
    /// Host a challenge: take uploads, score them, and show a live leaderboard
    #[command(after_help = serve::EXAMPLES)]
    Serve(Box<serve::Args>),
    /// Give out, list or revoke the tokens of a hosted challenge
    #[command(subcommand)]
    Team(team::TeamCommand),
    /// Send an agent to a hosted challenge, with the token in DRYDOCK_TOKEN
    #[command(after_help = submit::EXAMPLES)]
    Submit(submit::Args),
    /// Print a challenge's ledger: who sent what and when, and every ruling and change
    Ledger(ledger::Args),
    /// Finish a job: run the trials that are missing or met a fault of the infrastructure
    Resume(job::ResumeArgs),
    /// Grade a job's saved work again with the current tests, as a new job
    Regrade(job::RegradeArgs),
    /// List jobs, the newest first. Wherever a job is expected, `latest` names the newest
    Jobs(jobs::Args),
    /// Print a job's results, finished or not, as a table, JSON, CSV, Markdown, JUnit or HTML
    #[command(after_help = report::REPORT_EXAMPLES)]
    Report(report::Report),
    /// Compare two jobs or submissions: their tasks, cost, time and settings
    #[command(after_help = report::COMPARE_EXAMPLES)]
    Compare(report::Compare),
    /// Show a folder of jobs in a browser, live
    #[command(after_help = view::EXAMPLES)]
    View(view::Args),
    /// Build tasks' images and record their tests' downloads, so that they can run offline
    #[command(after_help = fetch::EXAMPLES)]
    Fetch(Box<fetch::Args>),
    /// List, check or prune the recorded downloads
    #[command(subcommand)]
    Cache(cache::CacheCommand),
    /// Start, inspect, check or enter a task
    #[command(subcommand, after_help = task::EXAMPLES)]
    Task(task::TaskCommand),
    /// List agents, or start, check or pack your own
    #[command(subcommand)]
    Agent(agent::AgentCommand),
    /// Check the container engine with a real build and trial; with -m, check a model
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

fn main() -> ExitCode {
    use_built_in_name_services();
    let Cli { command, verbose } =
        Cli::try_parse().unwrap_or_else(|it| output::exit_with_usage(it));
    progress::HIDE_BAR.store(verbose, Ordering::Relaxed);
    let (echo, lines) = std::sync::mpsc::channel();
    drydock_runner::log::install(verbose.then(|| echo.clone()));
    // The log is printed by a thread of its own, since standard error may block, as under `less`.
    // An empty line tells it that the command has ended.
    let printer =
        std::thread::spawn(|| lines.into_iter().take_while(|it| !it.is_empty()).for_each(say));
    let exit = dispatch(command);
    _ = echo.send(String::new());
    _ = printer.join();
    ExitCode::from(exit.unwrap_or_else(Exit::of_error).0)
}

fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Init(args) => init::run(&args),
        Command::Run(args) => block_on(run::run(*args)),
        Command::Batch(args) => block_on(job::batch(args)),
        Command::Serve(args) => block_on(serve::run(*args)),
        Command::Team(command) => team::run(command),
        Command::Submit(args) => block_on(submit::run(args)),
        Command::Ledger(args) => ledger::run(&args),
        Command::Resume(args) => block_on(job::resume(args)),
        Command::Regrade(args) => block_on(job::regrade(args)),
        Command::Fetch(args) => block_on(fetch::run(*args)),
        Command::Cache(command) => cache::run(command),
        Command::Task(command) => block_on(task::run(command)),
        Command::Agent(command) => block_on(agent::run(command)),
        Command::Jobs(args) => jobs::run(&args),
        Command::Report(args) => report::report(&args),
        Command::Compare(args) => report::compare(&args),
        Command::View(args) => block_on(view::run(args)),
        Command::Doctor(args) => block_on(doctor::doctor(args)),
        Command::Clean(args) => block_on(doctor::clean(args)),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "drydock", &mut script);
            print(String::from_utf8(script)?);
            Ok(Exit::DONE)
        }
    }
}

fn block_on(work: impl Future<Output = Result<Exit>>) -> Result<Exit> {
    // Each trial holds a few files and sockets, and the usual soft limit is only 256 or 1024.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.current.max(Some(files.maximum.unwrap_or(u64::MAX).min(10_240)));
    setrlimit(Resource::Nofile, files).or_log("raising the limit on open files");

    return_large_buffers();
    // Half as many workers as cores. Each message wakes an idle worker, which would otherwise take a
    // core from the containers only to find that it has nothing to do.
    let workers = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let exit = runtime.block_on(work);
    runtime.shutdown_background();
    exit
}

/// Makes glibc give large buffers back to the system. By default it starts to keep them once one has
/// been freed, so a few large outputs would raise drydock's memory use for good.
#[allow(unsafe_code)]
fn return_large_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: both calls take plain numbers, and no other thread is at work yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Keeps a statically linked glibc from loading the machine's name service modules, which belong to
/// another version of glibc. Names are then looked up in `/etc` and in DNS.
#[allow(unsafe_code)]
fn use_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: both strings end with a null, and no other thread has started yet.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}
