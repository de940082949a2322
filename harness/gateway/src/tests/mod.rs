//! The gateway as an agent and a provider see it. `samples/` holds replies of a llama.cpp server,
//! and the same answer written in Gemini's format.

mod coding_agents;
mod config;
mod costs;
mod faults;
mod forwarding;
mod gemini;
mod limits;
mod listing;
mod logging;
mod metering;
mod organizers;
mod other_paths;
mod replaying;
mod request_checks;
mod retrying;
mod sdks;
mod spending;
mod support;
