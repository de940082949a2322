//! The gateway as an agent and a provider see it. `samples/` holds replies of a llama.cpp server.

mod coding_agents;
mod config;
mod faults;
mod forwarding;
mod limits;
mod logging;
mod metering;
mod replaying;
mod request_checks;
mod retrying;
mod spending;
mod support;
