//! Runs each target on its seeds, with no fuzzer, so that a target cannot fall out of date unseen.

use std::fs;
use std::path::Path;

#[test]
fn every_target_passes_its_seeds() {
    for (name, check) in [
        ("bridge", drydock_fuzz::bridge::check as fn(&[u8])),
        ("failures", drydock_fuzz::failures::check),
        ("frames", drydock_fuzz::frames::check),
        ("job", drydock_fuzz::job::check),
        ("metering", drydock_fuzz::metering::check),
        ("patch", drydock_fuzz::patch::check),
        ("reward", drydock_fuzz::reward::check),
        ("screening", drydock_fuzz::screening::check),
    ] {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
        for seed in fs::read_dir(seeds).unwrap() {
            let seed = seed.unwrap().path();
            println!("{}", seed.display());
            check(&fs::read(seed).unwrap());
        }
    }
}
