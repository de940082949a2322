//! Fuzzes job files.

use drydock_inputs::job_file::JobFile;

/// Checks that files are loaded, or refused with a message that names one.
///
/// The input is up to three YAML files, with a NUL between them.
pub fn check(input: &[u8]) {
    // That key has other files read, and one such as a terminal would never end.
    if String::from_utf8_lossy(input).contains("extra_instruction_paths") {
        return;
    }
    let folder = tempfile::tempdir().expect("a temporary folder");
    let write = |(index, text)| {
        let path = folder.path().join(format!("job-{index}.yaml"));
        std::fs::write(&path, text).expect("room for a file");
        path
    };
    let files = Vec::from_iter(input.split(|byte| *byte == 0).take(3).enumerate().map(write));
    if let Err(error) = JobFile::load(&files) {
        assert!(error.to_string().contains("job-"), "{error:#}");
    }
}
