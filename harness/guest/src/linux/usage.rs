//! What the container has used, from its cgroup (v2, else v1).

fn number(file: &str, prefix: &str) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(prefix)?.parse().ok())
}

pub fn peak_memory_bytes() -> Option<u64> {
    number("memory.peak", "").or_else(|| number("memory/memory.max_usage_in_bytes", ""))
}

pub fn cpu_seconds() -> Option<f64> {
    let v2 = number("cpu.stat", "usage_usec ").map(|micros| micros as f64 / 1e6);
    v2.or_else(|| number("cpuacct/cpuacct.usage", "").map(|nanos| nanos as f64 / 1e9))
}
