//! baseagent's own cases for each of its tools, in real containers.

#[path = "../../../baseagent/tests/it/tool_cases/mod.rs"]
mod cases;

use crate::support::{Flavor, with_container};

fn every_case(flavor: Flavor) {
    with_container(flavor, async |environment| {
        macro_rules! in_turn {
            ($($case:ident)*) => {$(
                Box::pin(cases::$case(&cases::Bench::new(environment.clone(), "").await)).await;
            )*};
        }
        cases::each_case!(in_turn);
    });
}

#[test]
#[ignore = "needs a container engine"]
fn on_debian() {
    every_case(Flavor::Debian);
}

#[test]
#[ignore = "needs a container engine"]
fn on_busybox() {
    every_case(Flavor::BusyBox);
}
