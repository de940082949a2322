//! The fuzz targets, one to a module. Each `check` runs one of drydock's parsers on any input, and
//! panics if a property that must always hold does not.

pub mod bridge;
mod download;
pub mod failures;
pub mod frames;
pub mod job;
pub mod metering;
pub mod patch;
pub mod reward;
pub mod screening;
mod support;
