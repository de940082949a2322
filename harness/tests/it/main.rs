//! Tests of the real command, against real containers. Those that need an engine are ignored by
//! plain `cargo test`, and run by `scripts/test`.
//!
//! A test names its suites in brackets, as in `#[ignore = "needs a container engine [docker, podman]"]`.
//! With no brackets it runs on Docker alone. `scripts/test --help` has the rules.

#![allow(clippy::unwrap_used, reason = "a test may panic, and so may its helpers")]

mod agent_command;
mod agent_files;
mod attacks;
mod authors;
mod bad_input;
mod baseagent_tools;
mod builds;
mod challenges;
mod conformance;
mod daily_loop;
mod datasets;
mod downloads;
mod engines;
mod faults;
mod gates;
mod gpus;
mod harbor_cases;
mod harbor_models;
mod harbor_options;
mod installed;
mod job_files;
mod jobs;
mod kept_agents;
mod kubernetes;
mod limits;
mod log;
mod matrix;
mod misbehaving;
mod models;
mod outcomes;
mod platforms;
mod python_agent;
mod python_projects;
mod released_jobs;
mod reports;
mod rewards;
mod runtimes;
mod screening;
mod season;
mod secrets;
mod stock_agents;
mod support;
mod tampering;
mod task_features;
mod viewer;
mod vm;
