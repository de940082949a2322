//! What was left out of a submission's folder, and why.

/// A file or folder that is in an agent's folder, but is no part of the agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeftOut {
    /// Its path in the agent's folder. The path of a folder ends in `/`.
    pub path: String,
    /// Why it was left out.
    pub reason: Reason,
}

/// Why a file or folder was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Reason {
    /// It is of a kind that no submission has, whatever its source.
    #[strum(to_string = "keys, caches and the like")]
    Always,
    /// It is a task or a part of one, or a task links to it.
    #[strum(to_string = "belongs to a task")]
    Task,
    /// It is a job's folder.
    #[strum(to_string = "a job's folder")]
    Job,
    /// git ignores it.
    #[strum(to_string = "ignored by git")]
    GitIgnored,
}

impl LeftOut {
    /// Whether the file at `path` is this, or is inside it.
    pub(super) fn covers(&self, path: &str) -> bool {
        path == self.path || (self.path.ends_with('/') && path.starts_with(&self.path))
    }

    /// Ends a message about a file that the agent needs, and that this covers.
    pub(super) fn explanation(&self) -> String {
        let Self { path, reason } = self;
        match reason {
            Reason::GitIgnored => {
                format!("git ignores {path}; to keep it, add the line `!/{path}` to .gitignore")
            }
            _ => format!("{path} is no part of a submission ({reason}); move the file"),
        }
    }
}
