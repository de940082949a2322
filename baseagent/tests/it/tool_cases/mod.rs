//! Test cases for every tool. They run on any environment that has a POSIX shell: baseagent's tests
//! run them on this machine, and drydock's tests include this folder to run them in containers.

mod files;
mod searches;
mod shell;

use baseagent::{Config, Output, Registry};
use drydock_bridge::{Environment, Exec, Handshake, ReadFile, WriteFile};
use serde_json::Value;

pub use self::files::*;
pub use self::searches::*;
pub use self::shell::*;

/// Calls the macro `$with` with the names of all cases, so that it can make a test of each.
macro_rules! each_case {
    ($with:ident) => {
        $with! {
            shell_gives_output_and_exit_code
            shell_keeps_its_folder_and_nothing_else
            shell_cuts_long_output_but_not_the_exit_code
            shell_goes_to_the_background_at_its_timeout
            script_calls_tools_where_there_is_python
            plan_is_kept_and_nobody_is_asked
            read_pages_through_a_file
            read_says_what_odd_files_are
            pictures_are_scaled_and_pdfs_paged
            odd_names_work_in_every_tool
            edit_is_exact_and_keeps_other_bytes
            patch_keeps_endings_modes_and_bytes
            grep_has_three_modes_and_real_patterns
            search_takes_globs_and_puts_newest_first
            list_shows_kinds_and_depths
        }
    };
}
pub(crate) use each_case;

/// A tool registry whose working directory is a new, empty folder.
pub struct Bench {
    pub registry: Registry,
    pub environment: Environment,
    pub folder: String,
}

impl Bench {
    /// `settings` is a configuration file's text. Without any, every tool is on.
    pub async fn new(environment: Environment, settings: &str) -> Self {
        let settings = if settings.is_empty() { "tools.enable = ['all']" } else { settings };
        let file = tempfile::tempdir().unwrap();
        std::fs::write(file.path().join("baseagent.toml"), settings).unwrap();
        Self::with(environment, &Config::discover(file.path()).unwrap(), Handshake::default()).await
    }

    pub async fn with(environment: Environment, config: &Config, handshake: Handshake) -> Self {
        let made = environment.call(Exec::new("cd \"$(mktemp -d)\" && pwd -P")).await.unwrap();
        let folder = made.stdout.text().trim().to_owned();
        let handshake = Handshake { workdir: folder.clone(), ..handshake };
        let registry = Registry::open(environment.clone(), &handshake, config).await.unwrap();
        Self { registry, environment, folder }
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Output {
        self.registry.call(tool, &arguments.to_string()).await.unwrap()
    }

    /// Makes a call that must succeed, and returns the text that the model would read.
    pub async fn ok(&self, tool: &str, arguments: Value) -> String {
        let output = self.call(tool, arguments).await;
        assert!(!output.failed, "{tool}: {output}");
        output.to_string()
    }

    /// Makes a call that must fail, with `saying` in its message.
    pub async fn fails(&self, tool: &str, arguments: Value, saying: &str) {
        let output = self.call(tool, arguments).await;
        assert!(output.failed && output.to_string().contains(saying), "not `{saying}`: {output}");
    }

    /// Runs a command in the folder directly, without any tool.
    pub async fn sh(&self, command: &str) -> String {
        let exec = Exec { cwd: Some(self.folder.clone()), ..Exec::new(command) };
        let output = self.environment.call(exec).await.unwrap();
        assert_eq!(output.exit_code, Some(0), "{command}: {output:?}");
        output.stdout.text().into_owned()
    }

    pub async fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        let (path, data) = (format!("{}/{name}", self.folder), content.as_ref().into());
        self.environment.call(WriteFile { path, data, ..WriteFile::default() }).await.unwrap();
    }

    pub async fn get(&self, name: &str) -> Vec<u8> {
        let read = ReadFile { path: format!("{}/{name}", self.folder), ..ReadFile::default() };
        self.environment.call(read).await.unwrap().data.0
    }
}
