//! The files that `drydock init`, `drydock agent new` and `drydock task new` write.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use include_dir::{Dir, DirEntry, include_dir};

use super::ignored;

static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/../templates/python-agent");
static TASK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../templates/task");
static PROJECT_FOLDERS: [(&str, Dir); 7] = [
    ("", include_dir!("$CARGO_MANIFEST_DIR/../templates/project")),
    ("agent", include_dir!("$CARGO_MANIFEST_DIR/../../examples/echo-agent")),
    ("submissions", include_dir!("$CARGO_MANIFEST_DIR/../../examples/challenge/submissions")),
    ("tasks/clean-inventory", include_dir!("$CARGO_MANIFEST_DIR/../../tasks/clean-inventory")),
    ("tasks/fix-permissions", include_dir!("$CARGO_MANIFEST_DIR/../../tasks/fix-permissions")),
    ("tasks/hello-world", include_dir!("$CARGO_MANIFEST_DIR/../../tasks/hello-world")),
    ("tasks/summarize-logs", include_dir!("$CARGO_MANIFEST_DIR/../../tasks/summarize-logs")),
];

// Only these parts of the crates are embedded, so that a developer's `.env` in a crate is not.
static RUST_FOLDERS: [(&str, Dir); 4] = [
    ("", include_dir!("$CARGO_MANIFEST_DIR/../templates/rust-agent")),
    ("baseagent/src", include_dir!("$CARGO_MANIFEST_DIR/../../baseagent/src")),
    ("baseagent/prompts", include_dir!("$CARGO_MANIFEST_DIR/../../baseagent/prompts")),
    ("bridge/src", include_dir!("$CARGO_MANIFEST_DIR/../bridge/src")),
];
const RUST_FILES: &[(&str, &str)] = &[
    ("baseagent/Cargo.toml", include_str!("../../../../baseagent/Cargo.toml")),
    ("baseagent/baseagent.example.toml", EXAMPLE_SETTINGS),
    ("bridge/Cargo.toml", include_str!("../../../bridge/Cargo.toml")),
    ("Cargo.lock", include_str!("../../../../Cargo.lock")),
    ("LICENSE", include_str!("../../../../LICENSE")),
    ("clippy.toml", include_str!("../../../../clippy.toml")),
    ("rustfmt.toml", include_str!("../../../../rustfmt.toml")),
    (".gitignore", "/target/\n/results/\n.env\n"),
];
const EXAMPLE_SETTINGS: &str = include_str!("../../../../baseagent/baseagent.example.toml");
const WORKSPACE: &str = include_str!("../../../../Cargo.toml");

/// The files of a new agent or task.
pub struct Template {
    files: Vec<(PathBuf, Vec<u8>)>,
}

impl Template {
    /// Tasks, an agent and a challenge, none of which needs a model.
    pub fn project() -> Self {
        let empty = Self { files: Vec::new() };
        PROJECT_FOLDERS.iter().fold(empty, |template, (path, dir)| template.with_folder(path, dir))
    }

    /// A small task that passes its own check.
    pub fn task() -> Self {
        Self { files: Vec::new() }.with_folder("", &TASK)
    }

    /// One Python file with a tool loop.
    pub fn python() -> Self {
        let ignored = b"/results/\n.env\n.venv/\n__pycache__/\n";
        Self { files: vec![(".gitignore".into(), ignored.into())] }.with_folder("", &PYTHON)
    }

    /// A cargo workspace with the sources of baseagent and the bridge.
    pub fn rust() -> Self {
        let files = RUST_FILES.iter().map(|(path, text)| (path.into(), text.as_bytes().into()));
        let workspace = ("Cargo.toml".into(), workspace_manifest().into_bytes());
        let template = Self { files: files.chain([workspace]).collect() };
        RUST_FOLDERS.iter().fold(template, |template, (path, dir)| template.with_folder(path, dir))
    }

    /// Each file's path and content.
    pub(crate) fn into_files(self) -> Vec<(PathBuf, Vec<u8>)> {
        self.files
    }

    /// Writes the files into `folder`, or none of them if one is already there.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut paths = self.files.iter().map(|(path, _)| folder.join(path));
        if let Some(taken) = paths.find(|path| path.symlink_metadata().is_ok()) {
            bail!("{} already exists; choose another folder", taken.display());
        }
        for (path, content) in &self.files {
            let path = folder.join(path);
            fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
            fs_err::File::create_new(path)?.write_all(content)?;
        }
        Ok(())
    }

    fn with_folder(mut self, under: &str, folder: &Dir) -> Self {
        for entry in folder.entries() {
            match entry {
                _ if ignored::by_path(&entry.path().to_string_lossy(), |_| false) => {}
                DirEntry::Dir(folder) => self = self.with_folder(under, folder),
                DirEntry::File(file) => {
                    self.files.push((Path::new(under).join(file.path()), file.contents().into()));
                }
            }
        }
        self
    }
}

/// drydock's own workspace manifest, cut down to baseagent and the bridge.
fn workspace_manifest() -> String {
    let is_drydock_s = |line: &str| {
        ["[workspace]", "[profile.release", "[profile.guest]"].iter().any(|it| line.starts_with(it))
    };
    let shared = WORKSPACE.split("\n\n").filter(|table| !table.lines().any(is_drydock_s));
    let head = "[workspace]\nresolver = \"3\"\nmembers = [\"baseagent\", \"bridge\"]";
    let release = "[profile.release]\nstrip = true";
    let tables =
        Vec::from_iter([head].into_iter().chain(shared.map(str::trim_end)).chain([release]));
    tables.join("\n\n").replace("harness/bridge", "bridge") + "\n"
}
