//! A package index on loopback, with packages that the tests make.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::process::Command;

use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;

use crate::downloads::server::{Reply, Server};
use crate::support::Run;

/// One release of a package, as one file.
#[derive(Clone)]
pub struct Release {
    pub name: String,
    pub version: &'static str,
    pub file: String,
    pub content: Vec<u8>,
}

impl Release {
    /// A wheel with one module of the package's name. `metadata` has more lines for its `METADATA`.
    pub fn wheel(name: &str, version: &'static str, code: &str, metadata: &str) -> Self {
        let info = format!("{name}-{version}.dist-info");
        let metadata =
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}\n");
        let content = zip_of(&[
            (format!("{name}.py"), code),
            (format!("{info}/METADATA"), &metadata),
            (format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"),
            (format!("{info}/RECORD"), ""),
        ]);
        Self {
            name: name.into(),
            version,
            file: format!("{name}-{version}-py3-none-any.whl"),
            content,
        }
    }

    /// An sdist of version 1, whose backend is this `code` and `requires` these packages.
    pub fn sdist(name: &str, code: &str, requires: &str) -> Self {
        let project = format!(
            "[build-system]\nrequires = [{requires}]\nbuild-backend = 'backend'\nbackend-path = ['.']"
        );
        let content = zip_of(&[
            (format!("{name}-1/pyproject.toml"), &project),
            (format!("{name}-1/backend.py"), code),
        ]);
        Self { name: name.into(), version: "1", file: format!("{name}-1.zip"), content }
    }

    pub fn hash(&self) -> String {
        format!("{:x}", Sha256::digest(&self.content))
    }
}

fn zip_of(files: &[(String, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, text) in files {
        zip.start_file(path, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub struct Index(pub Server);

impl Index {
    pub fn of(releases: &[Release]) -> Self {
        let mut pages = BTreeMap::<_, Vec<u8>>::new();
        for release @ Release { name, file, content, .. } in releases {
            let link = format!("<a href=\"/{file}#sha256={}\">{file}</a>", release.hash());
            pages.entry(format!("/simple/{name}/")).or_default().extend(link.bytes());
            pages.insert(format!("/{file}"), content.clone());
        }
        Self(Server::http(move |request| match pages.get(&request.path) {
            Some(page) if request.path.ends_with('/') => {
                Reply::ok(page.clone()).with("Content-Type", "text/html")
            }
            Some(file) if request.method == "GET" => Reply::ok(file.clone()),
            _ => Reply::status(404),
        }))
    }

    /// Runs drydock on a machine whose only index this is.
    pub fn run(&self, mut drydock: Command) -> Run {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PIP_")) {
            drydock.env_remove(name);
        }
        drydock.envs([
            ("PIP_CONFIG_FILE", "/dev/null"),
            ("PIP_RETRIES", "0"),
            ("no_proxy", self.0.host),
        ]);
        Run::of(drydock.env("PIP_INDEX_URL", format!("{}/simple", self.0.url)))
    }
}
