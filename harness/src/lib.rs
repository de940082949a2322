//! drydock runs AI agents on tasks in offline containers and scores them.

mod digest;
mod gateway;
mod git;
mod submission;
mod subprocess;
mod text;
mod trajectory;
