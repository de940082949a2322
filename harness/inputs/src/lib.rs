//! Turns users' files into checked values: tasks, submissions and challenges.
//!
//! Nothing here starts a container or runs a submission's code.

pub mod challenge;
pub mod git;
pub mod submission;
pub mod task;
pub mod variables;
