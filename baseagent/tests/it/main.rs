//! All of baseagent's integration tests, in one binary because linking is slow.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail as tests do")]

mod command;
mod config;
mod conversation;
mod deadline;
mod harness;
mod long_runs;
mod mcp;
mod model_server;
mod patches;
mod pipeline;
mod providers;
mod rig;
mod tool_cases;

macro_rules! on_this_machine {
    ($($case:ident)*) => {$(
        #[tokio::test]
        async fn $case() {
            tool_cases::$case(&tool_cases::Bench::new(rig::local(), "").await).await;
        }
    )*};
}

tool_cases::each_case!(on_this_machine);
