//! Leaves Terminus's own terminal out of the processes that a trial is flagged for.

/// Takes Terminus's own terminal out of the command lines of what an agent has left running.
pub fn without_own_terminal(mut processes: Vec<String>) -> Vec<String> {
    const SHELLS: [&str; 5] = ["bash --login", "/bin/bash", "sh -c /bin/bash", "cat", ""];
    const TOOLS: [&str; 3] = ["tmux new-session ", "sh -c cat > /logs/agent/", "asciinema rec "];
    if processes.iter().any(|line| line.starts_with(TOOLS[0])) {
        processes
            .retain(|line| !SHELLS.contains(&&**line) && !TOOLS.iter().any(|it| line.contains(it)));
    }
    processes
}
