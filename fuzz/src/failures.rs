//! Fuzzes what a task's tests print, from which drydock takes the names of those that failed.

use std::path::Path;

use drydock_core::failing_tests;

/// Checks that the description is one short line.
pub fn check(input: &[u8]) {
    let printed = String::from_utf8_lossy(input);
    if let Some(line) = failing_tests::describe(&printed, Path::new("/dev/null")) {
        assert!(line.chars().count() <= 400 && !line.contains('\n'), "{line}");
    }
}
