//! Finds the cause in the output of a build that failed.

use drydock_core::{excerpt, text};

const LINES: usize = 15;
/// Docker's older builder refuses `COPY a b .`, which many Dockerfiles have.
const OLDER_BUILDER_S_COPY_ERROR: &str = "with more than one source file, the destination must be";

/// How the failing step ended, and then an excerpt of what it printed.
pub fn cause(log: &str) -> Option<String> {
    // Docker's older builder shows a command's standard error in red.
    let log = &log.replace("\x1b[91m", "").replace("\x1b[0m", "");
    let (error, printed) = of_buildkit(log).or_else(|| of_other_builder(log))?;
    let printed = excerpt::of_failure(printed.join("\n").as_bytes(), LINES);
    let mut error = text::abridge(error, 300);
    if log.contains(OLDER_BUILDER_S_COPY_ERROR) {
        error += "; BuildKit accepts this, so install Docker's buildx plugin";
    }
    Some(Vec::from_iter([error].into_iter().chain(printed)).join("\n"))
}

/// Whether this [`cause`] says that Podman missed a layer. That can happen to any build while
/// another image is being removed: <https://github.com/containers/buildah/issues/5674>.
pub fn lost_a_layer(cause: &str) -> bool {
    cause.lines().next().is_some_and(|error| error.ends_with(": layer not known"))
}

/// BuildKit starts each line with its step's number, and what a command prints with the time too, as
/// in `#5 0.21 no such file`. It ends with the step's source, which says nothing of the cause.
fn of_buildkit(log: &str) -> Option<(&str, Vec<&str>)> {
    let (step, error) = log.lines().rev().find_map(|line| {
        let (step, rest) = line.split_once(' ')?;
        Some((step, rest.strip_prefix("ERROR: ").filter(|_| step.starts_with('#'))?))
    })?;
    let printed = log.lines().filter_map(|line| {
        let (seconds, rest) = line.strip_prefix(step)?.strip_prefix(' ')?.split_once(' ')?;
        seconds.parse::<f64>().is_ok().then_some(rest)
    });
    Some((error, printed.collect()))
}

/// Podman and Docker's older builder announce each step, and end with their own error.
fn of_other_builder(log: &str) -> Option<(&str, Vec<&str>)> {
    let mut lines = log.lines().rev().filter(|line| !line.trim().is_empty());
    let error = lines.next()?;
    let starts_with = |line: &str, starts: [&str; 2]| starts.iter().any(|it| line.starts_with(it));
    let of_step = lines.take_while(|line| !starts_with(line, ["Step ", "STEP "]));
    let printed = of_step.filter(|line| !starts_with(line, [" ---> ", "Removing intermediate"]));
    let mut printed = Vec::from_iter(printed);
    printed.reverse();
    Some((error, printed))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_podman_s_own_error_can_say_that_it_lost_a_layer() {
        let lost = |log| super::lost_a_layer(&super::cause(log).unwrap());
        assert!(lost("STEP 2/2: RUN x\nCOMMIT t\nError: creating image: layer not known\n"));
        assert!(!lost("STEP 2/2: RUN x\nError: x: layer not known\nError: exit status 1\n"));
    }

    #[test]
    fn what_only_the_older_builder_refuses_names_buildkit() {
        let log = "Step 4/6 : COPY a b .\nWhen using COPY with more than one source file, the destination \
                   must be a directory and end with a /\n";
        assert!(super::cause(log).unwrap().contains("install Docker's buildx plugin"));
    }

    #[test]
    fn the_cause_is_what_the_failing_step_printed() {
        let source = "   3 | >>> true && \\\n".repeat(20);
        let log = format!(
            "#5 [2/2] RUN x\n#5 0.21 x: not found\n#50 0.3 another stage\n\
             #5 ERROR: exit code: 127\n------\n{source}ERROR: failed to solve\n"
        );
        assert_eq!(super::cause(&log).unwrap(), "exit code: 127\nx: not found");
        let log = "old\nStep 2/2\n ---> 12\n\x1b[91mx: not found\n\x1b[0mRemoving intermediate container\ncode 127\n";
        assert_eq!(super::cause(log).unwrap(), "code 127\nx: not found");
    }
}
