//! The user's own package indexes, which stand in for the public ones upstream.
//!
//! A request for the public index is redirected to an alias, whose paths are as deep as the mirror's.
//! So the mirror's relative links work, and neither its address nor its login enters a container.

use std::time::Duration;

use drydock_core::host::{self, Command, Stderr};
use reqwest::{Method, Url};
use tokio::sync::OnceCell;

use super::package_hosts::host_of;

/// Stands for each part of the mirror's path, which may hold a token.
const HIDDEN_PART: &str = "-mirror-";

struct Index {
    /// The public index, which ends in a slash.
    public: &'static str,
    alias: &'static str,
    /// Its files are in a folder beside its pages, and not below them.
    has_files_beside: bool,
    /// The variables that may name a mirror. The first that is set counts.
    variables: &'static [&'static str],
    /// A command that prints the mirror, if a settings file names one.
    command: &'static [&'static str],
}

const INDEXES: [Index; 2] = [
    Index {
        public: "https://pypi.org/simple/",
        alias: "pypi.mirror.drydock.invalid",
        has_files_beside: true,
        variables: &["PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"],
        command: &["python3", "-m", "pip", "config", "list"],
    },
    Index {
        public: "https://registry.npmjs.org/",
        alias: "npm.mirror.drydock.invalid",
        has_files_beside: false,
        variables: &["npm_config_registry", "NPM_CONFIG_REGISTRY"],
        command: &[],
    },
];

/// They are looked up when an index is first asked for, since that may start pip.
#[derive(Default)]
pub struct Mirrors(OnceCell<Vec<(&'static Index, Url)>>);

/// Where a request goes.
pub enum Route {
    Send(Url),
    Redirect(String),
}

impl Mirrors {
    /// Looks the mirrors up, if `url` is an index's.
    pub async fn load_for(&self, url: &Url) {
        let is_index =
            |index: &Index| url.as_str().starts_with(index.public) || host_of(url) == index.alias;
        if INDEXES.iter().any(is_index) {
            self.0.get_or_init(mirrors_of_user).await;
        }
    }

    pub async fn route(&self, method: &Method, url: &Url) -> Route {
        self.load_for(url).await;
        let mirrors = self.0.get().into_iter().flatten();
        let mut routes = mirrors.filter_map(|(index, mirror)| route_to(index, mirror, method, url));
        routes.next().unwrap_or_else(|| Route::Send(url.clone()))
    }

    /// The public index whose mirror is at `url`.
    pub fn index_at(&self, url: &Url) -> Option<Url> {
        let (index, _) =
            self.0.get()?.iter().find(|(_, mirror)| mirror.origin() == url.origin())?;
        index.public.parse().ok()
    }
}

/// Where a request goes, if it is for `index` or its `mirror`.
fn route_to(index: &Index, mirror: &Url, method: &Method, url: &Url) -> Option<Route> {
    let real = Vec::from_iter(mirror.path_segments()?.filter(|part| !part.is_empty()));
    if let Some(rest) = url.as_str().strip_prefix(index.public) {
        let hidden = format!("{HIDDEN_PART}/").repeat(real.len());
        return Some(Route::Redirect(format!("https://{}/{hidden}{rest}", index.alias)));
    }
    if host_of(url) != index.alias && url.origin() != mirror.origin() {
        return None;
    }
    // The login is for reading the mirror and the files beside it, and for nothing else on its server.
    let own = &real[..real.len().saturating_sub(usize::from(index.has_files_beside))];
    let asked = Vec::from_iter(url.path_segments()?);
    let hidden = asked.iter().take(real.len()).take_while(|part| **part == HIDDEN_PART).count();
    let path = [&real[..hidden], &asked[hidden..]].concat();
    let mut target = mirror.clone();
    target.set_path(&path.join("/"));
    target.set_query(url.query());
    if !method.is_safe() || !path.starts_with(own) {
        target.set_path(url.path());
        target.set_username("").and(target.set_password(None)).ok()?;
    }
    Some(Route::Send(target))
}

/// The public index whose alias is at `url`.
pub fn index_behind_alias(url: &Url) -> Option<Url> {
    INDEXES.iter().find(|index| index.alias == host_of(url))?.public.parse().ok()
}

async fn mirrors_of_user() -> Vec<(&'static Index, Url)> {
    let mut mirrors = Vec::new();
    for index in &INDEXES {
        let Some(text) = configured(index).await else { continue };
        let mirror = Url::parse(&format!("{}/", text.trim().trim_end_matches('/'))).ok();
        let is_usable = |it: &Url| it.scheme().starts_with("http") && it.as_str() != index.public;
        mirrors.extend(mirror.filter(is_usable).map(|mirror| (index, mirror)));
    }
    mirrors
}

async fn configured(index: &Index) -> Option<String> {
    let is_set = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(value) = index.variables.iter().find_map(is_set) {
        return Some(value);
    }
    let (program, arguments) = index.command.split_first()?;
    let mut command = Command::new(program);
    // `python3 -m` would run a `pip.py` in the current folder.
    command.args(arguments).current_dir("/");
    let listed = host::output(&mut command, Stderr::Capture, Duration::from_secs(30)).await.ok()?;
    let (_, value) = listed.stdout.lines().rev().find_map(|it| it.split_once(".index-url="))?;
    Some(value.trim_matches('\'').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_s_login_and_path_are_used_only_to_read_that_mirror() {
        let mirror = "https://me:pw@m.test/token/simple/".parse().unwrap();
        let alias = "https://pypi.mirror.drydock.invalid";
        for (method, url, expected) in [
            ("GET", "https://pypi.org/simple/a/", "ALIAS/-mirror-/-mirror-/a/"),
            ("GET", "ALIAS/-mirror-/-mirror-/a/", "https://me:pw@m.test/token/simple/a/"),
            ("GET", "ALIAS/-mirror-/files/a.whl", "https://me:pw@m.test/token/files/a.whl"),
            ("GET", "https://m.test/token/files/a.whl", "https://me:pw@m.test/token/files/a.whl"),
            ("GET", "ALIAS/other/simple/a/", "https://m.test/other/simple/a/"),
            ("PUT", "ALIAS/-mirror-/a", "https://m.test/-mirror-/a"),
        ] {
            let url = url.replace("ALIAS", alias).parse().unwrap();
            let target =
                match route_to(&INDEXES[0], &mirror, &method.parse().unwrap(), &url).unwrap() {
                    Route::Send(target) => target.to_string(),
                    Route::Redirect(target) => target,
                };
            assert_eq!(target, expected.replace("ALIAS", alias));
        }
    }
}
