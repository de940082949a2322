//! Samples how much CPU time the container's processes want, and how much they get.
//!
//! A thread wants a CPU while it is runnable. The kernel keeps no such total for a container under
//! cgroup v1, so the guest counts the runnable threads now and then.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use drydock_guest::CpuShare;
use rustix::process::Pid;
use rustix::thread::sched_getaffinity;
use tokio::time::Instant;

use super::cgroup;

/// A sample says nothing about a time that is further from it than this.
const MAX_INTERVAL: Duration = Duration::from_secs(3);
/// Bounds the cost of a sample in a container with very many threads.
const MAX_THREADS: usize = 1000;

#[derive(Default)]
pub struct Sampler {
    pub total: CpuShare,
    latest: Option<Sample>,
}

struct Sample {
    at: Instant,
    cpu_seconds: f64,
    machine: (u64, u64),
    wanted_cpus: f64,
}

impl Sampler {
    /// Takes a sample. No more than `reserved_cpus` count as wanted.
    pub fn sample(&mut self, reserved_cpus: f64) {
        let (Some(cpu_seconds), Some(machine)) = (cgroup::cpu_seconds(), machine_ticks()) else {
            return;
        };
        let at = Instant::now();
        self.add(Sample { at, cpu_seconds, machine, wanted_cpus: wanted_cpus(reserved_cpus) });
    }

    fn add(&mut self, sample: Sample) {
        let Sample { at, cpu_seconds, machine, .. } = sample;
        if let Some(earlier) = self.latest.as_ref().filter(|it| at - it.at < MAX_INTERVAL) {
            // Starved work is runnable at both ends of an interval. A program that only starts up
            // or wakes briefly is runnable at one.
            let wanted_cpus = earlier.wanted_cpus.min(sample.wanted_cpus);
            self.total.wanted_seconds += wanted_cpus * (at - earlier.at).as_secs_f64();
            self.total.given_seconds += cpu_seconds - earlier.cpu_seconds;
            if wanted_cpus > 0.0 {
                self.total.machine_idle_ticks += machine.0.saturating_sub(earlier.machine.0);
                self.total.machine_ticks += machine.1.saturating_sub(earlier.machine.1);
            }
        }
        self.latest = Some(sample);
    }
}

/// The whole machine's idle CPU time and total CPU time, in the kernel's ticks.
fn machine_ticks() -> Option<(u64, u64)> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    let fields = stat.lines().next()?.split_whitespace().skip(1).take(8);
    let ticks: Vec<u64> = fields.flat_map(str::parse).collect();
    Some((ticks.get(3)? + ticks.get(4)?, ticks.iter().sum()))
}

/// How many CPUs the runnable threads could use now. A thread that has pinned itself to some CPUs
/// does not count, since it chose to wait for those.
fn wanted_cpus(reserved_cpus: f64) -> f64 {
    let cpus_of = |thread| sched_getaffinity(thread).map_or(0, |allowed| allowed.count());
    let all_cpus = cpus_of(None);
    let wants_any_cpu = |(thread, folder): &(Pid, PathBuf)| {
        // The state follows the thread's name, which is in parentheses and may hold some too.
        let stat = fs::read(folder.join("stat")).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        after_name.starts_with(b" R") && cpus_of(Some(*thread)) >= all_cpus
    };
    let processes = numbered("/proc".into()).filter(|(pid, _)| !pid.is_init());
    let threads = processes.flat_map(|(_, process)| numbered(process.join("task")));
    let runnable =
        threads.take(MAX_THREADS).filter(wants_any_cpu).take(reserved_cpus.ceil() as usize);
    reserved_cpus.min(runnable.count() as f64)
}

/// The processes or threads that a folder of `/proc` lists.
fn numbered(folder: PathBuf) -> impl Iterator<Item = (Pid, PathBuf)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        Some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?, entry.path()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds wanted by work that has these many runnable threads, at one second after another.
    fn wanted_seconds(runnable: &[f64]) -> f64 {
        let (mut sampler, start) = (Sampler::default(), Instant::now());
        for (second, &wanted_cpus) in (0..).zip(runnable) {
            let at = start + Duration::from_secs(second);
            sampler.add(Sample { at, cpu_seconds: 0.0, machine: (0, 0), wanted_cpus });
        }
        sampler.total.wanted_seconds
    }

    #[test]
    fn a_brief_wake_does_not_count_as_a_wait_for_a_cpu() {
        assert_eq!(wanted_seconds(&[1.0, 0.0, 0.0, 1.0, 0.0]), 0.0);
        assert_eq!(wanted_seconds(&[0.0, 2.0, 2.0, 1.0, 1.0]), 4.0);
    }
}
