//! Artifacts: out of the task container, into the trial's folder, and on to a separate verifier.
//!
//! The saved copy is safe to have on this machine: it has plain modes and no link that leads out of
//! it, and it is sealed, so it holds no credential. A verifier gets the files as they were.

mod links;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use drydock_bridge::{Allowance, Changes, Downloaded, Kind, MakeDir, Remove, Stat, Symlink};
use drydock_core::secret::{Redactions, Sealer, Stream, Unsealer};
use drydock_core::{Blame, Failure, OrLog};
use drydock_inputs::task::{Artifact, Step};
use drydock_sandbox::{ROOT, Sandbox};
use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

use self::links::{Contents, Link};
use super::attributes::{self, Attributes, path_of, unprivileged_verifier};
use super::setup::visit_services;
use crate::copy::rewrite;

/// The limit on one step's artifacts from the task's container, and again on those of its services.
const ALLOWANCE: Allowance = Allowance { bytes: 1 << 30, entries: 50_000 };
/// The service that is the task's container.
const MAIN: &str = "main";
/// Beside the folder `artifacts`: its [`Originals`], sealed.
const ORIGINALS_FILE: &str = "artifacts.json";

/// How the files were in the container, where their copy differs.
#[derive(Default, Serialize, Deserialize)]
struct Originals {
    attributes: Vec<Attributes>,
    /// The path and the target of each link that stays inside its artifact, but does so by an
    /// absolute path. Its copy has a relative one.
    absolute_links: Vec<(String, String)>,
    outward_links: Vec<Link>,
}

/// Saves the artifacts that exist in `folder`, and returns what it had to leave out of them.
///
/// Those of the task's container come first. Then the other services' hooks run, and their artifacts
/// follow. `is_last_use` says that nothing more will run in the task's container.
pub async fn collect(
    sandbox: &Sandbox,
    step: &Step,
    folder: &Path,
    is_last_use: bool,
) -> Result<Vec<String>, Failure> {
    let mut collector = Collector::new(step, folder);
    let mut contents = Contents::default();
    for artifact in step.artifacts.iter().filter(|artifact| service_of(artifact) == MAIN) {
        collector.add(sandbox, artifact, &mut contents).await?;
    }
    // The agent must not be able to crowd out what the services have recorded.
    collector.allowance = ALLOWANCE;
    let services = visit_services(sandbox, step, is_last_use).await?;
    for artifact in step.artifacts.iter().filter(|artifact| service_of(artifact) != MAIN) {
        let name = service_of(artifact);
        // Nothing of the agent's may pass for what another service holds, or be mixed into it.
        collector.make_room(artifact)?;
        // The agent may have brought a service down. The tests then judge its missing artifact.
        let why = match services.get(name) {
            None => "it is not running".to_owned(),
            Some(service) => match collector.add(service, artifact, &mut Contents::default()).await
            {
                Ok(()) => continue,
                Err(failure) if failure.blame() == Blame::Agent => failure.message,
                Err(failure) => return Err(failure),
            },
        };
        collector.left_out.push(format!("{} of the service {name}: {why}", artifact.source));
    }
    collector.finish()
}

fn service_of(artifact: &Artifact) -> &str {
    artifact.service.as_deref().unwrap_or(MAIN)
}

struct Collector<'a> {
    step: &'a Step,
    folder: &'a Path,
    allowance: Allowance,
    sealer: Option<Sealer>,
    saved: Vec<&'a Artifact>,
    originals: Originals,
    left_out: Vec<String>,
}

impl<'a> Collector<'a> {
    fn new(step: &'a Step, folder: &'a Path) -> Self {
        Self {
            step,
            folder,
            allowance: ALLOWANCE,
            sealer: Sealer::new(),
            saved: Vec::new(),
            originals: Originals::default(),
            left_out: Vec::new(),
        }
    }

    async fn add(
        &mut self,
        sandbox: &Sandbox,
        artifact: &'a Artifact,
        contents: &mut Contents,
    ) -> Result<(), Failure> {
        let source = &artifact.source;
        let stat = Stat { no_follow: true, user: Some(ROOT.into()), ..Stat::new(source) };
        let root = match sandbox.try_call(stat, Duration::ZERO).await? {
            Ok(None) => return Ok(()),
            root => root.unwrap_or_default(),
        };
        // One artifact may lie inside another, and is then saved once.
        let local = saved_at(artifact, self.folder);
        let is_covered =
            |outer: &&Artifact| place_in(outer, artifact).is_some() && outer.exclude.is_empty();
        if local.exists() && self.saved.iter().any(is_covered) {
            return Ok(());
        }
        let inner = Vec::from_iter(self.saved.iter().filter_map(|inner| place_in(artifact, inner)));
        let excluded = exclusions(artifact)?;
        let wanted = |path: &str| !excluded.is_match(path) && !inner.contains(&Path::new(path));
        let seal = || self.sealer.as_ref().map(Sealer::file);
        let changes =
            Changes { content: &|_| seal().map(rewrite), names: &|it| rename(it, seal()) };
        let allowance = &mut self.allowance;
        let download = sandbox.environment.download_changed(
            source,
            &local,
            Some(ROOT),
            allowance,
            &wanted,
            changes,
        );
        let Downloaded { entries, outward_links, skipped } = sandbox.transfer(download).await?;
        self.saved.push(artifact);
        self.left_out.extend(skipped.iter().map(|it| format!("{}: {}", it.path, it.reason)));

        let outward_links = outward_links.into_iter().map(|it| (path_of(source, &it), it.target));
        if self.step.separate.is_none() {
            let left_out = outward_links
                .map(|(path, _)| format!("{path}: the link points outside the folder"));
            self.left_out.extend(left_out);
            return Ok(());
        }
        let own_link = root.filter(|_| local.is_file()).map(|root| (source.clone(), root.target));
        for (path, target) in Vec::from_iter(outward_links.chain(own_link)) {
            let Some(target) = target else { continue };
            let content = contents.hash(sandbox, &path).await?;
            self.originals.outward_links.push(Link {
                has_copy: path == *source,
                path,
                target,
                content,
            });
        }
        for entry in entries {
            // As in Harbor, an artifact's own folder arrives open to all, unless it was made private.
            let is_open_root =
                entry.path.is_empty() && entry.kind == Kind::Dir && entry.mode & 0o005 == 0o005;
            if !is_open_root {
                self.originals.attributes.push(Attributes::of(source, &entry));
            }
            if let Some(target) = entry.target.clone().filter(|target| target.starts_with('/')) {
                self.originals.absolute_links.push((path_of(source, &entry), target));
            }
        }
        Ok(())
    }

    /// Removes what the task's container gave at the place of another service's `artifact`, and any
    /// link on the way there.
    fn make_room(&mut self, artifact: &Artifact) -> std::io::Result<()> {
        let overlaps = |path: &str| {
            Path::new(path).starts_with(&artifact.source)
                || Path::new(&artifact.source).starts_with(path)
        };
        self.originals.absolute_links.retain(|(path, _)| !overlaps(path));
        self.originals.outward_links.retain(|link| !overlaps(&link.path));
        self.originals.attributes.retain(|it| !Path::new(&it.path).starts_with(&artifact.source));
        let local = saved_at(artifact, self.folder);
        let is_around = |outer: &&Artifact| local.starts_with(saved_at(outer, self.folder));
        if !self.saved.iter().filter(|outer| service_of(outer) == MAIN).any(is_around) {
            return Ok(());
        }
        let way = Vec::from_iter(local.ancestors().take_while(|path| *path != self.folder));
        for path in way.into_iter().rev() {
            match path.symlink_metadata() {
                Ok(found) if !found.is_dir() => fs_err::remove_file(path)?,
                Ok(_) if path == local => fs_err::remove_dir_all(path)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Vec<String>, Failure> {
        let Originals { attributes, outward_links, .. } = &self.originals;
        if !attributes.is_empty() || !outward_links.is_empty() {
            let json = serde_json::to_vec(&self.originals).map_err(anyhow::Error::from)?;
            let sealed = pass(json, self.sealer.as_ref().map(Sealer::file));
            fs_err::write(self.folder.join(ORIGINALS_FILE), sealed)?;
        }
        self.sealer.map_or(Ok(()), |sealer| sealer.finish(self.folder))?;
        Ok(self.left_out)
    }
}

/// Puts each saved artifact back at its own path, and returns the links that it had to leave out.
pub async fn restore(
    verifier: &Sandbox,
    step: &Step,
    folder: &Path,
) -> Result<Vec<String>, Failure> {
    let unsealer = Redactions::load(folder)?.as_ref().map(Redactions::unsealer).transpose()?;
    let unseal = || unsealer.as_ref().map(Unsealer::file);
    let changes =
        Changes { content: &|_| unseal().map(rewrite), names: &|it| rename(it, unseal()) };
    let mut sources = Vec::new();
    let (of_main, of_services): (Vec<_>, Vec<_>) =
        step.artifacts.iter().partition(|artifact| service_of(artifact) == MAIN);
    for artifact in of_main.iter().chain(&of_services) {
        let saved = saved_at(artifact, folder);
        let is_around = |outer: &&Artifact| Path::new(&artifact.source).starts_with(&outer.source);
        if service_of(artifact) != MAIN && of_main.iter().any(is_around) {
            let path = artifact.source.clone();
            verifier.call(Remove { path, recursive: true, user: Some(ROOT.into()) }).await?;
        }
        if saved.is_dir() {
            verifier.reset_folder(&artifact.source).await?;
        } else if saved.exists() {
            open_parent(verifier, step, &artifact.source).await?;
        } else {
            continue;
        }
        let upload =
            verifier.environment.upload_changed(&saved, &artifact.source, Some(ROOT), changes);
        verifier.transfer(upload).await?;
        sources.push(artifact.source.as_str());
    }

    let file = folder.join(ORIGINALS_FILE);
    if !file.exists() {
        return Ok(Vec::new());
    }
    let mut originals: Originals = serde_json::from_slice(&pass(fs_err::read(&file)?, unseal()))
        .with_context(|| format!("{} is damaged", file.display()))?;
    // Since the trial ran, the task may have come to name other artifacts.
    let is_restored = |path: &str| sources.iter().any(|source| Path::new(path).starts_with(source));
    originals.attributes.retain(|it| is_restored(&it.path));
    originals.absolute_links.retain(|(path, _)| is_restored(path));
    originals.outward_links.retain(|it| is_restored(&it.path));
    for (path, target) in originals.absolute_links {
        let link = Symlink { path, target, user: Some(ROOT.into()) };
        verifier.try_call(link, Duration::ZERO).await?.or_log("restoring a link");
    }
    // These come after all the files, so that no file is written through one.
    let links = Vec::from_iter(&originals.outward_links);
    let refused = links::restore(verifier, links, &sources, !step.tests.is_empty()).await?;
    attributes::apply(verifier, step, &originals.attributes).await?;
    let why = "the link does not lead to the same file in the verifier";
    Ok(refused.iter().filter(|it| !it.has_copy).map(|it| format!("{}: {why}", it.path)).collect())
}

/// Lets the tests write beside the file `source`, as they can in Harbor. A folder of the image stays
/// as it is for tests that run as root, which may count on it being closed to other users.
async fn open_parent(verifier: &Sandbox, step: &Step, source: &str) -> Result<(), Failure> {
    let Some((parent, _)) = source.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) else {
        return Ok(());
    };
    let found = verifier.call(Stat { user: Some(ROOT.into()), ..Stat::new(parent) }).await?;
    if found.is_none() || unprivileged_verifier(step, verifier).is_some() {
        let mode = Some(found.map_or(0, |found| found.mode) | 0o777);
        verifier.call(MakeDir { path: parent.into(), mode, user: Some(ROOT.into()) }).await?;
    }
    Ok(())
}

/// An artifact's `exclude`. As in tar, a pattern matches at any depth unless it starts with `./`.
fn exclusions(artifact: &Artifact) -> anyhow::Result<GlobSet> {
    let patterns = artifact.exclude.iter().map(|pattern| pattern.trim_end_matches('/'));
    let globs = patterns.flat_map(|pattern| match pattern.strip_prefix("./") {
        Some(anchored) => Glob::new(anchored),
        // tar matches against `./cache`, so `*/cache` covers the top level too.
        None => Glob::new(&format!("**/{}", pattern.trim_start_matches("*/"))),
    });
    Ok(GlobSet::new(globs)?)
}

/// Where `inner` lies in `outer`, if it does so both in the container and in the saved copy.
fn place_in<'a>(outer: &Artifact, inner: &'a Artifact) -> Option<&'a Path> {
    let place = Path::new(&inner.source).strip_prefix(&outer.source).ok()?;
    let saved = |artifact| saved_at(artifact, Path::new(""));
    (service_of(outer) == service_of(inner) && saved(outer).join(place) == saved(inner))
        .then_some(place)
}

fn saved_at(artifact: &Artifact, folder: &Path) -> PathBuf {
    let source = artifact.source.trim_start_matches('/');
    folder.join("artifacts").join(artifact.destination.as_deref().unwrap_or(source))
}

/// Seals or unseals `bytes`, if there is a `stream` to do that.
fn pass(bytes: Vec<u8>, stream: Option<Stream>) -> Vec<u8> {
    match stream {
        Some(mut stream) => stream.push(&bytes, true),
        None => bytes,
    }
}

fn rename(path: &Path, stream: Option<Stream>) -> PathBuf {
    OsString::from_vec(pass(path.as_os_str().as_bytes().to_vec(), stream)).into()
}
