//! Rebuilds this crate when the Python driver, which it embeds, gains or loses a file.

fn main() {
    println!("cargo::rerun-if-changed=../driver");
}
