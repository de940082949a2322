//! Packages on Harbor's hosted hub. Only Harbor's own program downloads them.

use drydock_core::text::shell_word;

/// Whether `name` is a package's, such as `org/name` or `org/name@ref`.
pub fn is_package(name: &str) -> bool {
    let bare = name.split_once('@').map_or(name, |(bare, _)| bare);
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    bare.split_once('/').is_some_and(|(org, name)| is_part(org) && is_part(name))
}

/// The `name` in `org/name@ref`.
pub fn short_name(package: &str) -> &str {
    package.split(['/', '@']).nth(1).unwrap_or(package)
}

/// The command that downloads `package` into a new folder inside `folder`.
pub fn download_command(package: &str, folder: &str) -> String {
    format!("harbor download {} -o {}", shell_word(package), shell_word(folder))
}

/// The error that says how to download and run `package`.
pub fn refusal(package: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{package} is a package on Harbor's hub, which drydock does not download from. \
         Download it with Harbor, and run the folder:\n  {}\n  drydock run {} -a oracle",
        download_command(package, "datasets"),
        shell_word(&format!("datasets/{}", short_name(package))),
    )
}
