//! Decides when the entrypoint has finished setting the container up.
//!
//! Nothing announces that moment, so the guest watches the container's processes. Most entrypoints
//! end by handing over, either to their arguments or to a command that only keeps the container
//! alive, such as `sleep infinity`. Their scripts show whether they will. Whatever they leave
//! running, such as a server, then gets a few seconds to start.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use drydock_guest::{MAX_START_UP, StartCommand};
use tokio::time::{Instant, sleep};

/// Commands that do nothing but keep a container alive.
const KEEP_ALIVES: [&str; 2] = ["sleep infinity", "tail -f /dev/null"];
/// How a script in a shell, or in Python, Perl, Ruby or JavaScript, refers to all its arguments.
const ALL_ARGUMENTS: [&str; 6] = ["$@", "${@", "$*", "${*", "argv", "ARGV"];
/// The time that processes which stay running get to start. Harbor takes about as long to reach
/// the agent's first command, and tasks rely on that without saying so.
const GRACE: Duration = Duration::from_secs(3);
/// Processes that are still busy after [`GRACE`] get up to this long in all.
const BUSY_GRACE: Duration = Duration::from_secs(10);
/// Processes are no longer busy once none has been seen running for this long.
const QUIET: Duration = Duration::from_millis(300);
const MAX_PAUSE: Duration = Duration::from_millis(20);
const MAX_SCRIPT_BYTES: u64 = 256 << 10;
/// The flag in `/proc/ID/stat` of a thread of the kernel's, which shows in the host's namespace.
const KERNEL_THREAD: u64 = 0x20_0000;

/// What the start command's text says about how it ends.
pub struct HandOver {
    /// The entrypoint's arguments, if it refers to them.
    arguments: Option<Vec<String>>,
    /// It names one of [`KEEP_ALIVES`].
    to_keep_alive: bool,
}

impl HandOver {
    /// `path` is the value of `PATH` in the container.
    pub fn of(start: &StartCommand, path: &str) -> Self {
        let entrypoint = text_of(&start.entrypoint, &start.folder, path);
        let mentions = |text: &str, parts: &[&str]| parts.iter().any(|part| text.contains(part));
        let uses_arguments = !start.command.is_empty() && mentions(&entrypoint, &ALL_ARGUMENTS);
        // An entrypoint may run another program in place of a command that only keeps it alive.
        let command_does_work = !is_keep_alive(without_shell(&start.command));
        let runs_command = command_does_work && (uses_arguments || start.entrypoint.is_empty());
        let to_keep_alive = mentions(&entrypoint, &KEEP_ALIVES) && !uses_arguments
            || runs_command
                && mentions(&text_of(&start.command, &start.folder, path), &KEEP_ALIVES);
        Self { arguments: uses_arguments.then(|| start.command.clone()), to_keep_alive }
    }

    fn is_pending(&self, processes: &[Process]) -> bool {
        if processes.iter().any(|process| is_keep_alive(&process.argv)) {
            return false;
        }
        let Some(arguments) = &self.arguments else { return self.to_keep_alive };
        // A wrapper such as `tini` keeps the arguments in its command line while they run.
        // A process has no command line for a moment while it starts another program.
        let holds =
            |process: &Process| process.argv.is_empty() || process.argv.ends_with(arguments);
        let are_held = processes.iter().any(holds);
        let are_running = processes.iter().any(|process| runs(&process.argv, arguments));
        self.to_keep_alive || are_held && !are_running
    }

    /// Waits until the container is set up. Returns false if the hand-over did not come in time.
    pub async fn wait(&self, exit_code: impl Fn() -> Option<i32>) -> bool {
        let began = Instant::now();
        // An entrypoint that is done in a few milliseconds should not cost a long pause.
        let pause = || sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), MAX_PAUSE));
        while exit_code().is_none() && self.is_pending(&processes()) {
            if began.elapsed() > MAX_START_UP {
                return false;
            }
            pause().await;
        }
        let handed_over = Instant::now();
        let mut last_busy = handed_over;
        while exit_code().is_none_or(|code| code == 0) && handed_over.elapsed() < BUSY_GRACE {
            let workers = workers(processes());
            if workers.iter().any(|process| process.is_busy) {
                last_busy = Instant::now();
            }
            let have_started = handed_over.elapsed() > GRACE && last_busy.elapsed() > QUIET;
            if workers.is_empty() || have_started {
                break;
            }
            pause().await;
        }
        true
    }
}

struct Process {
    id: u32,
    parent: u32,
    argv: Vec<String>,
    /// It is running, or waiting for the disk.
    is_busy: bool,
}

/// The container's live processes, apart from the guest.
fn processes() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok().filter(|id| *id != std::process::id())?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The state and the parent follow the program's name, which is in brackets.
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let state = fields.next().filter(|state| *state != "Z")?;
        let parent = fields.next()?.parse().ok()?;
        fields.nth(4)?.parse().ok().filter(|flags: &u64| flags & KERNEL_THREAD == 0)?;
        let line = fs::read(entry.path().join("cmdline")).ok()?;
        let argv = String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect();
        Some(Process { id, parent, argv, is_busy: matches!(state, "R" | "D") })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

/// Leaves out the processes that keep the container alive, and those that only wait for them.
fn workers(mut processes: Vec<Process>) -> Vec<Process> {
    let keep_alives = processes.extract_if(.., |process| is_keep_alive(&process.argv));
    let mut parents: Vec<u32> = keep_alives.map(|process| process.parent).collect();
    while let Some(parent) = parents.pop() {
        parents.extend(processes.extract_if(.., |it| it.id == parent).map(|it| it.parent));
    }
    processes
}

fn is_keep_alive(argv: &[String]) -> bool {
    let line = argv.join(" ");
    let folder = argv.first().and_then(|program| program.rfind('/')).map_or(0, |at| at + 1);
    KEEP_ALIVES.contains(&&line[folder..])
}

/// The script of `sh -c SCRIPT`, or else the whole command.
fn without_shell(argv: &[String]) -> &[String] {
    match argv {
        [_, flag, _] if flag == "-c" => &argv[2..],
        _ => argv,
    }
}

/// Whether a process with this `argv` is `command`, and not a program that was given it.
fn runs(argv: &[String], command: &[String]) -> bool {
    // A script's process has its interpreter first, as in `/bin/sh ./serve.sh`.
    let is_script = argv.get(1..) == Some(command) && command[0].contains(['/', '.']);
    argv == command || is_script
}

/// The words of a command, with the code of the scripts that they name.
fn text_of(argv: &[String], folder: &str, path: &str) -> String {
    let mut text = argv.join(" ");
    let separators = |it: char| it.is_whitespace() || ";&|".contains(it);
    for word in argv.iter().flat_map(|word| word.split(separators)) {
        let folders = [folder].into_iter().chain(path.split(':').filter(|_| !word.contains('/')));
        let file = folders.map(|folder| Path::new(folder).join(word)).find(|file| file.is_file());
        let script = file.and_then(|file| read_script(&file)).unwrap_or_default();
        for line in script.lines().filter(|line| is_action(line)) {
            text.extend(["\n", line]);
        }
    }
    text
}

/// Whether a script's line may run something. A comment does not, nor does `echo "$@"`.
fn is_action(line: &str) -> bool {
    let only_prints = ["echo ", "printf "].iter().any(|word| line.contains(word))
        && !["exec ", "&&", "||"].iter().any(|word| line.contains(word))
        && !line.trim_end_matches([';', '}', ' ']).contains(';');
    !line.trim_start().starts_with('#') && !only_prints
}

/// The start of a file, unless it is a compiled program.
fn read_script(file: &Path) -> Option<String> {
    let mut file = fs::File::open(file).ok()?.take(4);
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    if bytes == b"\x7fELF" {
        return None;
    }
    file.set_limit(MAX_SCRIPT_BYTES);
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: &str = "sh,-c,sleep infinity";

    fn words(text: &str) -> Vec<String> {
        text.split_terminator(',').map(Into::into).collect()
    }

    /// Each of `running` is the child of the one before it.
    fn chain(running: &[&str]) -> Vec<Process> {
        let process = |(argv, id): (&&str, u32)| Process {
            id,
            parent: id - 1,
            argv: words(argv),
            is_busy: false,
        };
        running.iter().zip(2..).map(process).collect()
    }

    #[test]
    fn the_wait_lasts_only_while_a_hand_over_can_still_come() {
        let passes = "sh,-c,migrate; exec \"$@\",-";
        let holding = format!("{passes},{DEFAULT}");
        let wrapped = format!("tini,{passes},serve,80");
        let loops = "sh,-c,while sleep 9; do :; done";
        for (entrypoint, command, running, is_pending) in [
            (passes, DEFAULT, &[&*holding, "migrate"][..], true),
            (passes, DEFAULT, &[DEFAULT, "/bin/sleep,infinity"], false),
            (passes, DEFAULT, &[""], true),
            (passes, DEFAULT, &["another-server"], false),
            (passes, "serve,80", &[&wrapped, "migrate"], true),
            (passes, "serve,80", &[&wrapped, "serve,80"], false),
            (passes, "sh,-c,seed; sleep infinity", &["sh,-c,seed; sleep infinity", "seed"], true),
            (loops, DEFAULT, &[&format!("{loops},{DEFAULT}"), "sleep,9"], false),
            ("sh,-c,seed; tail -f /dev/null", DEFAULT, &["seed"], true),
            ("", "sh,-c,seed; exec sleep infinity", &["seed"], true),
            ("", "serve,80", &["serve,80"], false),
        ] {
            let start = StartCommand {
                entrypoint: words(entrypoint),
                command: words(command),
                folder: "/nowhere".into(),
            };
            let found = HandOver::of(&start, "/nowhere").is_pending(&chain(running));
            assert_eq!(found, is_pending, "{entrypoint} {command} {running:?}");
        }
    }

    #[test]
    fn a_line_that_only_prints_its_arguments_is_no_hand_over() {
        let lines =
            ["log() { echo \"$@\"; }", " # exec \"$@\"", "echo up; \"$@\"", "gosu dev \"$@\""];
        assert_eq!(lines.map(is_action), [false, false, true, true]);
    }

    #[test]
    fn what_only_waits_for_a_keep_alive_needs_no_time_to_start() {
        let mut processes = chain(&["tini", DEFAULT, "sleep,infinity"]);
        processes.push(Process { id: 9, parent: 3, argv: words("server"), is_busy: false });
        assert_eq!(Vec::from_iter(workers(processes).iter().map(|it| it.id)), [9]);
    }
}
