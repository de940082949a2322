//! Turns users' files into checked values: tasks, submissions and challenges.
//!
//! Nothing here starts a container or runs a submission's code.
//!
//! | module | reads | start at |
//! | --- | --- | --- |
//! | [`dataset`] | folders of tasks, registries and manifests | [`dataset::TaskSelection`] |
//! | [`task`] | a task's folder, in Harbor's format | [`task::Task::load`] |
//! | [`submission`] | an agent's folder, ZIP or repository | [`submission::Submission::load`] |
//! | [`challenge`] | `challenge.toml` and its folder of submissions | [`challenge::intake`] |
//! | [`variables`] | the environment, `--env-file` and `.env` | [`variables::VariableSources`] |
//! | [`withheld`] | the fingerprints that a job stores for its secrets | [`withheld::without_secrets`] |
//! | [`git`] | one commit of a repository | [`git::checkout`] |

mod cache;
pub mod challenge;
pub mod dataset;
mod document;
mod files;
pub mod git;
pub mod job_file;
pub mod mcp;
pub mod skills;
pub mod submission;
pub mod task;
pub mod variables;
pub mod withheld;
