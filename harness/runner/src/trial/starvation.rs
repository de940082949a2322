//! Tells from the kernel's counters whether the machine starved a trial.
//!
//! An agent cannot imitate a lack of CPU. If it sleeps, it wants none. If it crowds itself out, in either
//! of its containers, the trial still gets its CPU time. And the machine must have been busy.

use std::time::Duration;

use drydock_core::{Cause, Failure};
use drydock_guest::{CpuShare, ResourceReading};

use super::limits::Allotment;

/// A trial is starved if it got less than this share of the CPU time that it wanted and was due,
const STARVED_BELOW: f64 = 0.6;
/// if the difference is at least this share of what it was due in all,
const MIN_SHORTFALL: f64 = 0.15;
/// and if the machine was idle for less than this share of the time.
const MAX_IDLE: f64 = 0.2;
/// A process that is killed for memory below this share of the limit was not killed by the limit.
const NEAR_MEMORY_LIMIT: f64 = 0.75;

/// Judges work that ran out of time after `elapsed`, with the `share` of all its containers.
pub fn of_cpu(share: CpuShare, reserved_cpus: f64, elapsed: Duration) -> Option<Failure> {
    let reserved = reserved_cpus * elapsed.as_secs_f64();
    let wanted = share.wanted_seconds.min(reserved);
    let given = share.given_seconds;
    let was_busy = (share.machine_idle_ticks as f64) < MAX_IDLE * share.machine_ticks as f64;
    (was_busy && given < STARVED_BELOW * wanted && wanted - given >= MIN_SHORTFALL * reserved).then(
        || {
            Cause::Starved.because(format!(
                "time ran out while the machine was too busy: the trial got {given:.1} s of the \
             {wanted:.1} s of CPU time that it wanted and was due; lower -n, or stop other work"
            ))
        },
    )
}

pub fn of_memory(reading: &ResourceReading, allotment: &Allotment) -> Option<Failure> {
    let peak_mb = reading.peak_memory_bytes? >> 20;
    let limit_mb = allotment.limits.memory_mb;
    (reading.killed_for_memory && (peak_mb as f64) < NEAR_MEMORY_LIMIT * limit_mb as f64).then(
        || {
            Cause::Starved.because(format!(
                "the machine ran out of memory, and killed a process when the container had used \
             {peak_mb} of its {limit_mb} MB; lower -n, or stop other work"
            ))
        },
    )
}

#[cfg(test)]
mod tests {
    use drydock_core::Limits;

    use super::*;

    #[test]
    fn only_work_that_a_busy_machine_kept_waiting_is_starved() {
        for (case, wanted_seconds, given_seconds, machine_idle_ticks, is_starved) in [
            ("one of six on two cores", 10.0, 3.3, 0, true),
            ("asleep on a busy machine", 0.0, 0.0, 0, false),
            ("awake only at the end", 1.0, 0.1, 0, false),
            ("got its share", 10.0, 9.0, 0, false),
            ("its two containers compete", 20.0, 10.0, 0, false),
            ("held itself back on an idle machine", 10.0, 3.3, 500, false),
        ] {
            let share =
                CpuShare { wanted_seconds, given_seconds, machine_idle_ticks, machine_ticks: 1000 };
            assert_eq!(of_cpu(share, 1.0, Duration::from_secs(10)).is_some(), is_starved, "{case}");
        }
    }

    #[test]
    fn a_kill_near_the_limit_is_not_the_machine_s() {
        let limits = Limits { cpus: 1.0, memory_mb: 1000, processes: 16 };
        let allotment = Allotment { reserved: limits, limits, storage_mb: None, shm_mb: None };
        for (killed_for_memory, peak_mb, is_starved) in
            [(true, 300, true), (true, 990, false), (false, 300, false)]
        {
            let peak_memory_bytes = Some(peak_mb << 20);
            let reading =
                ResourceReading { killed_for_memory, peak_memory_bytes, ..Default::default() };
            assert_eq!(of_memory(&reading, &allotment).is_some(), is_starved, "{peak_mb}");
        }
    }
}
