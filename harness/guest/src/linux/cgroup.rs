//! Reads the container's counters from its cgroup: from the files of cgroup v2, or else of v1.

/// The number that follows `prefix` in a cgroup file.
fn value(file: &str, prefix: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
}

pub fn peak_memory_bytes() -> Option<u64> {
    value("memory.peak", "").or_else(|| value("memory/memory.max_usage_in_bytes", ""))
}

pub fn cpu_seconds() -> Option<f64> {
    let v2 = value("cpu.stat", "usage_usec ").map(|micros| micros as f64 / 1e6);
    v2.or_else(|| value("cpuacct/cpuacct.usage", "").map(|nanos| nanos as f64 / 1e9))
}

pub fn has_refused_a_process() -> bool {
    value("pids.events", "max ").or_else(|| value("pids/pids.events", "max ")) > Some(0)
}
