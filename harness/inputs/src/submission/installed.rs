//! Makes a submission of a class that is in no folder of the user's: a stock agent, or a class of an
//! installed package. A job keeps and resumes it like any other.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use drydock_core::host::{self, Command, Stderr};
use drydock_core::{OrLog, Rules, text};

use super::harbor::{self, StockAgent};
use super::load::Submission;
use super::python::{self, Class};
use super::scratch::Scratch;

/// Copies a package of the host's Python into a folder, without importing it.
const COPY_PACKAGE: &str = include_str!("copy_package.py");
/// Its exit code if there is no such package.
const NOT_INSTALLED: i32 = 65;
const TIME_LIMIT: Duration = Duration::from_secs(120);
const REQUIREMENTS: &str = "requirements.txt";

/// An agent that `-a` names without a folder.
#[derive(Clone, Copy)]
pub enum Installed<'a> {
    /// One of Harbor's agents, by its name.
    Stock(StockAgent),
    /// `package.module:Class`.
    Class(&'a str),
}

impl<'a> Installed<'a> {
    /// Reads the value of `-a`.
    pub fn parse(source: &'a str) -> Option<Self> {
        let class = || Class::parse(source).is_ok().then_some(Self::Class(source));
        StockAgent::named(source).map(Self::Stock).or_else(class)
    }

    /// Whether `folder` has the module of this class itself.
    pub fn is_in(self, folder: &Path) -> bool {
        let Self::Class(class) = self else { return false };
        python::entry_files(Class::parse(class).ok()).iter().any(|file| folder.join(file).is_file())
    }

    /// Whether its code is Harbor's own.
    pub fn is_stock(self) -> bool {
        matches!(self, Self::Stock(_))
            || matches!(self, Self::Class(it) if it.starts_with("harbor."))
    }

    /// The name that results give it.
    pub fn name(self) -> &'a str {
        match self {
            Self::Stock(agent) => agent.name,
            Self::Class(class) => class.rsplit(':').next().unwrap_or(class),
        }
    }

    /// Writes its files in a new folder. If it `has_its_python`, as it does in an image of the
    /// user's choice, a package that is not found here is taken to be there.
    pub fn write(self, has_its_python: bool) -> Result<Scratch> {
        let folder = Scratch::new()?;
        let entry_module = match self {
            Self::Stock(agent) => agent.entry_module(),
            Self::Class(class) => format!("from {} as Agent\n", class.replace(':', " import ")),
        };
        match self {
            Self::Class(class) if !self.is_stock() => {
                find_package(class, folder.path(), has_its_python)?;
            }
            _ => fs_err::write(folder.path().join(REQUIREMENTS), harbor::pinned_requirements())?,
        }
        fs_err::write(folder.path().join(format!("{ENTRY_MODULE}.py")), entry_module)?;
        Ok(folder)
    }

    /// Loads what [`Self::write`] wrote, or a job's copy of that.
    pub fn load(self, folder: &Path) -> Result<Submission> {
        let class = format!("{ENTRY_MODULE}:Agent");
        let submission = Submission::load(&folder.to_string_lossy(), &Rules::own(), Some(&class))?;
        Ok(submission.renamed(self.name()))
    }
}

/// The module that starts the agent. An installed package may well be named `agent`.
const ENTRY_MODULE: &str = "drydock_agent";

/// Puts the package of `class` in `folder`, or the requirements that will bring it.
fn find_package(class: &str, folder: &Path, has_its_python: bool) -> Result<()> {
    let module = class.split(':').next().unwrap_or(class);
    let package = module.split('.').next().unwrap_or(module);
    let mut python = Command::new("python3");
    python.args(["-c", COPY_PACKAGE, package]).arg(folder);
    let copied = host::output_blocking(&mut python, Stderr::Capture, TIME_LIMIT);
    if let Some(copied) = copied.or_log("asking python3 for a package")
        && copied.status.code() != Some(NOT_INSTALLED)
    {
        let why = text::last_lines(copied.stderr.as_bytes(), 1).unwrap_or_default();
        ensure!(copied.status.success(), "the installed package {package} cannot be copied: {why}");
    } else if Path::new(REQUIREMENTS).is_file() {
        fs_err::copy(REQUIREMENTS, folder.join(REQUIREMENTS))
            .context("reading the requirements")?;
    } else if !has_its_python {
        let file = module.replace('.', "/");
        bail!(
            "there is no {file}.py here, and this machine's python3 has no package {package}; \
             install it, or list it in a {REQUIREMENTS} here"
        );
    }
    Ok(())
}
