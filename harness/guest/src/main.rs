//! PID 1 of every container: serves drydock over standard input and output, and exits when they
//! close, which ends the container.

#[cfg(target_os = "linux")]
mod linux;

fn main() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return linux::main();
    #[cfg(not(target_os = "linux"))]
    Err(std::io::Error::other("the guest runs in Linux containers only"))
}
