//! The two kinds of submission.

/// How a submission is started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A Python class, which drydock's driver starts.
    Python {
        /// `module:Class`.
        class: String,
        /// One checked requirement a line, or `None` if there are none.
        requirements: Option<String>,
    },
    /// A program in any language, which `agent.toml` names.
    Program {
        /// The program and its arguments. A relative path starts at the submission's root.
        command: Vec<String>,
        /// The image that it runs in.
        image: Image,
    },
}

/// The image that a program runs in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Image {
    /// drydock's base image.
    Base,
    /// The image that `agent.toml` names.
    Named(String),
    /// Built from the Dockerfile at the submission's root.
    Dockerfile,
}
