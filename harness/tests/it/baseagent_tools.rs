//! baseagent's own cases for each of its tools, in real containers.

#[path = "../../../baseagent/tests/it/tool_cases/mod.rs"]
mod cases;

/// Makes two tests of each case, such as `list_shows_kinds_and_depths::on_busybox`. Each has a new
/// container.
macro_rules! in_containers {
    ($($case:ident)*) => {$(
        mod $case {
            use super::cases;
            use crate::support::{Flavor, with_container};

            fn run(flavor: Flavor) {
                with_container(flavor, async |environment| {
                    cases::$case(&cases::Bench::new(environment, "").await).await;
                });
            }

            #[test]
            #[ignore = "needs a container engine"]
            fn on_debian() {
                run(Flavor::Debian);
            }

            #[test]
            #[ignore = "needs a container engine"]
            fn on_busybox() {
                run(Flavor::BusyBox);
            }
        }
    )*};
}

cases::each_case!(in_containers);
