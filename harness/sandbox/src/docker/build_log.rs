//! Finds the cause in the output of a build that failed.

use drydock_core::text;

const LINES: usize = 15;

/// How the failing step ended, and then the last lines that it printed.
///
/// BuildKit starts each line with its step's number, as in `#5 0.21 no such file`. It ends with the
/// step's source, which is as long as the step and says nothing of the cause. Other builders end
/// with the cause.
pub fn cause(log: &str) -> Option<String> {
    let failed = log.lines().rev().find_map(|line| {
        let (step, rest) = line.split_once(' ')?;
        Some((step, rest.strip_prefix("ERROR: ").filter(|_| step.starts_with('#'))?))
    });
    let Some((step, error)) = failed else { return text::last_lines(log.as_bytes(), LINES) };
    let of_step = log.lines().filter_map(|line| line.strip_prefix(step)?.strip_prefix(' '));
    let printed = Vec::from_iter(of_step.filter_map(printed_by_command)).join("\n");
    let printed = text::last_lines(printed.as_bytes(), LINES);
    Some(Vec::from_iter([text::abridge(error, 160)].into_iter().chain(printed)).join("\n"))
}

/// What a command prints has a time before it. The builder's own lines have none.
fn printed_by_command(line: &str) -> Option<&str> {
    let (seconds, rest) = line.split_once(' ')?;
    seconds.parse::<f64>().is_ok().then_some(rest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_cause_is_what_the_failing_step_printed() {
        let source = "   3 | >>> true && \\\n".repeat(20);
        let log = format!(
            "#5 [2/2] RUN x\n#5 0.21 x: not found\n#50 0.3 another stage\n\
             #5 ERROR: exit code: 127\n------\n{source}ERROR: failed to solve\n"
        );
        assert_eq!(super::cause(&log).unwrap(), "exit code: 127\nx: not found");
        assert_eq!(super::cause("Step 2/2\nx: not found\n").unwrap(), "Step 2/2\nx: not found");
    }
}
