//! A submission in any language: agent.toml names a command and where it runs.

use std::io::Read;
use std::path::Path;

use drydock_core::{Rules, is_base_image, text};
use serde::Deserialize;

use super::dockerfile::{self, check_image};
use super::ignored;
use super::kind::{Image, Kind};
use super::left_out::Reason;
use super::refusal::{Code, LoadError, excerpt, refuse};
use super::snapshot::{self, Snapshot};

pub const MANIFEST: &str = "agent.toml";

/// Where the submission is in its container.
const MOUNT: &str = "/workspace/agent/";

/// The first bytes of programs for other systems.
const FOREIGN_MAGIC: [(&[u8], &str); 3] =
    [(b"MZ\x90", "Windows"), (b"\xcf\xfa\xed\xfe", "macOS"), (b"\xca\xfe\xba\xbe", "macOS")];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Manifest {
    command: Vec<String>,
    image: Option<String>,
}

/// Checks `agent.toml` and the image. It also repairs scripts and makes the program executable, in
/// the snapshot.
pub fn inspect(snapshot: &Snapshot, rules: &Rules) -> Result<Kind, LoadError> {
    let Manifest { mut command, image } =
        snapshot.parse(MANIFEST, Code::InvalidManifest, text::read_toml)?;
    if command.first().is_none_or(|program| program.trim().is_empty())
        || command.iter().any(|word| word.contains('\0'))
    {
        return Err(invalid("`command` must list a program and its arguments, like [\"./run\"]"));
    }
    let image = image_of(snapshot, image, rules)?;
    check_nothing_needed_is_left_out(snapshot, &command, &image)?;
    let paths = command.iter().filter_map(|word| submission_path(word));
    for path in paths.filter(|path| snapshot.has(path)) {
        repair_script(&snapshot.root().join(path))?;
    }

    let program = &mut command[0];
    match submission_path(program) {
        Some(path) if snapshot.has(&path) => {
            make_runnable(snapshot, &path)?;
            *program = format!("./{path}");
        }
        // A bare name is looked up on the image's PATH.
        Some(path) if program.contains(['/', '\\']) => return Err(missing(snapshot, &path)),
        _ if program.contains(' ') && !program.starts_with('/') => {
            return Err(invalid(r#"give each word of `command` its own quotes: ["sh", "run.sh"]"#));
        }
        _ => {}
    }
    Ok(Kind::Program { command, image })
}

/// The path of the program that the `agent.toml` in `folder` starts, if that file does not exist
/// yet. A bad `agent.toml` gives `None`: loading the submission reports it.
pub fn unbuilt(folder: &Path) -> Option<String> {
    let Manifest { command, .. } = text::read_toml(&folder.join(MANIFEST)).ok()?;
    let path = submission_path(command.first().filter(|program| program.contains('/'))?)?;
    (!folder.join(&path).is_file()).then_some(path)
}

/// Refuses a command whose program is in the agent's folder but was left out, such as a binary that
/// git ignores. If the program comes from the image, the same goes for the script that it is given.
fn check_nothing_needed_is_left_out(
    snapshot: &Snapshot,
    command: &[String],
    image: &Image,
) -> Result<(), LoadError> {
    let program = &command[0];
    if submission_path(program).is_some_and(|path| snapshot.has(&path)) {
        return Ok(());
    }
    let needed = if *image == Image::Dockerfile {
        // The build may make the script, or put the program on the PATH.
        [Some(program).filter(|program| program.contains('/')), None]
    } else {
        [Some(program), command[1..].iter().find(|word| !word.starts_with('-'))]
    };
    for path in needed.into_iter().flatten().filter_map(|word| submission_path(word)) {
        let found = snapshot.left_out.iter().find(|it| it.covers(&path));
        // Files of the other kind are missing from a ZIP too, and both must get one verdict.
        if let Some(found) = found.filter(|it| it.reason != Reason::Always) {
            let path = excerpt(&path);
            let why = found.explanation();
            refuse!(MissingProgram, "{MANIFEST} needs {path}, which is left out: {why}");
        }
    }
    Ok(())
}

fn invalid(fault: &str) -> LoadError {
    Code::InvalidManifest.because(format!("{MANIFEST}: {fault}"))
}

fn image_of(snapshot: &Snapshot, named: Option<String>, rules: &Rules) -> Result<Image, LoadError> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
            && !name.contains("..")
    };
    match (named, snapshot.has(dockerfile::FILE)) {
        (Some(_), true) => Err(invalid("it has an `image` and there is a Dockerfile; keep one")),
        (Some(name), _) if !is_name(&name) => {
            Err(invalid(&format!("`{}` is not the name of an image", excerpt(&name))))
        }
        (Some(name), _) if is_base_image(&name) => Ok(Image::Base),
        (Some(name), _) => check_image(rules, MANIFEST, &name).map(|()| Image::Named(name)),
        (None, true) => dockerfile::inspect(snapshot, rules).map(|()| Image::Dockerfile),
        (None, false) => Ok(Image::Base),
    }
}

/// The path inside the submission that a word of the command names, if it can name one.
fn submission_path(word: &str) -> Option<String> {
    snapshot::clean_path(word.strip_prefix(MOUNT).unwrap_or(word)).ok()
}

fn missing(snapshot: &Snapshot, path: &str) -> LoadError {
    let hint = if ignored::by_path(path, |_| false) {
        "; that place is left out of submissions, so move it"
    } else if snapshot.has("Cargo.toml") {
        "; `drydock agent pack` builds a Rust agent into a ZIP that can be checked and run"
    } else if path.contains(' ') {
        "; give each word of `command` its own quotes"
    } else {
        ""
    };
    Code::MissingProgram
        .because(format!("{MANIFEST} starts {}, which is not there{hint}", excerpt(path)))
}

fn make_runnable(snapshot: &Snapshot, path: &str) -> Result<(), LoadError> {
    let file = snapshot.root().join(path);
    let start = first_bytes(&file)?;
    if let Some((_, system)) = FOREIGN_MAGIC.iter().find(|(magic, _)| start.starts_with(magic)) {
        refuse!(InvalidEntrypoint, "{path} is built for {system}, and agents run on Linux");
    }
    Ok(snapshot::set_mode(&file, true)?)
}

/// Removes the byte order mark and the CRLF line endings that Windows editors give a `#!` script.
fn repair_script(file: &Path) -> Result<(), LoadError> {
    let start = first_bytes(file)?;
    let is_script =
        String::from_utf8_lossy(&start).trim_start_matches('\u{feff}').starts_with("#!");
    // A script with binary data after it is left as it is.
    if is_script && let Ok(script) = String::from_utf8(fs_err::read(file)?) {
        let script = script.trim_start_matches('\u{feff}');
        let from_windows = script.split('\n').next().is_some_and(|line| line.ends_with('\r'));
        let lines = script.split('\n');
        let lines = lines.map(|line| if from_windows { line.trim_end_matches('\r') } else { line });
        fs_err::write(file, lines.collect::<Vec<_>>().join("\n"))?;
    }
    Ok(())
}

fn first_bytes(file: &Path) -> Result<Vec<u8>, LoadError> {
    let mut start = Vec::new();
    fs_err::File::open(file)?.take(8).read_to_end(&mut start)?;
    Ok(start)
}
