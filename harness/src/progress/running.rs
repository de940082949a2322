//! The lines under the progress bar: what each running trial is doing.

use std::collections::BTreeMap;
use std::time::Instant;

use drydock_core::{Phase, Usage, text};

/// The terminal's lines that are left for the bar and for what came before it.
const OTHER_LINES: usize = 6;
const MAX_NAME_WIDTH: usize = 36;

#[derive(Default)]
pub struct RunningTrials(BTreeMap<String, Running>);

struct Running {
    phase: Phase,
    since: Instant,
    commands: u64,
    last_command: String,
    usage: Usage,
}

impl Running {
    /// A step is one call to the model or, for an agent that makes none, one command.
    fn step(&self) -> u64 {
        if self.usage.calls > 0 { self.usage.calls } else { self.commands }
    }

    /// Its time, its step and its cost.
    fn figures(&self) -> [String; 3] {
        let seconds = self.since.elapsed().as_secs();
        let step = (self.step() > 0).then(|| format!("step {}", self.step()));
        [
            format!("{}:{:02}", seconds / 60, seconds % 60),
            step.unwrap_or_default(),
            self.usage.cost_usd.map(text::dollars).unwrap_or_default(),
        ]
    }
}

impl RunningTrials {
    pub fn enter(&mut self, trial: String, phase: Phase) {
        match self.0.get_mut(&trial) {
            Some(running) if phase != Phase::Starting => running.phase = phase,
            _ => {
                let (last_command, usage) = Default::default();
                let running =
                    Running { phase, since: Instant::now(), commands: 0, last_command, usage };
                self.0.insert(trial, running);
            }
        }
    }

    pub fn start_command(&mut self, trial: &str, command: String) {
        if let Some(running) = self.0.get_mut(trial) {
            running.commands += 1;
            running.last_command = command;
        }
    }

    pub fn update_usage(&mut self, trial: &str, usage: Usage) {
        if let Some(running) = self.0.get_mut(trial) {
            running.usage = usage;
        }
    }

    pub fn remove(&mut self, trial: &str) {
        self.0.remove(trial);
    }

    /// As many trials as fit on a terminal of this size. Each line starts with a line break.
    pub fn lines(&self, width: usize, height: usize) -> String {
        let room = height.saturating_sub(OTHER_LINES).max(1);
        let name = |trial| text::abridge(&one_line(trial), MAX_NAME_WIDTH);
        let listed = self.0.iter().take(room).map(|(trial, it)| (name(trial), it.figures(), it));
        let listed = Vec::from_iter(listed);
        let name_width = listed.iter().map(|it| it.0.chars().count()).max().unwrap_or(0);
        let widths =
            [0, 1, 2].map(|column| listed.iter().map(|it| it.1[column].len()).max().unwrap_or(0));
        let mut lines = String::new();
        for (name, figures, running) in &listed {
            let mut line = format!("  {:<9}{name:<name_width$}", running.phase);
            for (figure, width) in figures.iter().zip(widths).filter(|(_, width)| *width > 0) {
                line += &format!("  {figure:>width$}");
            }
            if running.phase == Phase::Agent && running.commands > 0 {
                line += &format!("  $ {}", one_line(&running.last_command));
            }
            lines += &format!(
                "\n{}",
                console::truncate_str(line.trim_end(), width.saturating_sub(1), "…")
            );
        }
        if self.0.len() > room {
            lines += &format!("\n  and {} more", self.0.len() - room);
        }
        lines
    }
}

fn one_line(untrusted: &str) -> String {
    text::printable(&Vec::from_iter(untrusted.split_whitespace()).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_stays_text_on_one_line_and_the_list_fits_the_terminal() {
        let mut trials = RunningTrials::default();
        for name in ["a__1", "b__1", "c__1"] {
            trials.enter(name.to_owned(), Phase::Starting);
        }
        trials.enter("a__1".to_owned(), Phase::Agent);
        trials.start_command("a__1", format!("echo\n\u{1b}[2J {}", "界".repeat(90)));
        trials.update_usage("a__1", Usage { calls: 7, cost_usd: Some(1.5), ..Usage::default() });
        let shown = trials.lines(70, OTHER_LINES + 2);
        let lines = Vec::from_iter(shown.lines().skip(1));
        assert!(
            lines[0].contains("  step 7  $1.50  $ echo ") && lines[0].ends_with('…'),
            "{shown}"
        );
        assert!(!shown.contains('\u{1b}') && console::measure_text_width(lines[0]) < 70, "{shown}");
        assert!(lines[1].starts_with("  starting b__1"), "{shown}");
        assert_eq!(lines[2..], ["  and 1 more"]);
    }
}
