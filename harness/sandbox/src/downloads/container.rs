//! Leads a container's programs to the cache, and makes them trust its certificates.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use drydock_bridge::{ReadFile, Remove, Stat, WriteFile};
use drydock_core::{Failure, Reach, Variables, VerifierAccess};
use drydock_guest::StopCommands;

use super::authority::Authority;
use super::proxy::Proxy;
use super::record::Trust;
use super::session::Session;
use super::{apt, connections};
use crate::proxy::proxy_variables;
use crate::sandbox::{ROOT, Sandbox};

/// Where distributions keep their certificates: the file that programs read, and the folder from
/// which an update of the certificates rebuilds that file.
const SYSTEM_STORES: [(&str, &str); 3] = [
    ("/etc/ssl/certs/ca-certificates.crt", "/usr/local/share/ca-certificates"),
    ("/etc/pki/tls/certs/ca-bundle.crt", "/etc/pki/ca-trust/source/anchors"),
    ("/etc/ssl/ca-bundle.pem", "/etc/pki/trust/anchors"),
];
/// These name a file of certificates for installers that bring their own.
const INSTALLER_VARIABLES: [&str; 5] =
    ["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "SSL_CERT_FILE"];
/// These also overrule a test that trusts a certificate of its own, as with `session.verify`.
const OVERRIDING_VARIABLES: [&str; 4] =
    ["CARGO_HTTP_CAINFO", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"];
/// These turn off requests that change no result, and that cannot be replayed.
const QUIET_VARIABLES: [(&str, &str); 4] = [
    ("HF_HUB_DISABLE_XET", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("npm_config_audit", "false"),
    ("npm_config_update_notifier", "false"),
];

/// A container in which the cache is being served.
#[derive(Default)]
pub struct Served {
    is_listening: bool,
    has_apt_settings: bool,
}

impl Session {
    /// Notes the state of the task container's packages, before a step gives it a network.
    pub async fn watch_packages(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        let last_change = apt::last_change(sandbox).await?;
        let noted = &mut self.state().packages_changed_at;
        *noted = noted.or(last_change);
        Ok(())
    }

    /// Whether the task container may have installed packages that the record's lists do not know.
    async fn has_newer_packages(&self, sandbox: &Sandbox) -> Result<bool, Failure> {
        let noted = self.state().packages_changed_at;
        let has_changed = noted.is_some() && noted != apt::last_change(sandbox).await?;
        self.state().saw_newer_packages |= has_changed;
        Ok(has_changed)
    }

    /// Serves the cache in `sandbox` until its phase ends. The variables that lead programs to it
    /// are added to `variables`, which are the tests' own.
    pub async fn serve(
        self: &Arc<Self>,
        sandbox: &Sandbox,
        is_task_container: bool,
        access: VerifierAccess,
        variables: &mut Variables,
    ) -> Result<Served, Failure> {
        let tests = variables.clone();
        let mut set = |name: &str, value: &str| {
            variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        };
        let own =
            |name: &str| tests.get(name).or(sandbox.env.get(name)).filter(|it| !it.is_empty());
        let is_proxy = |name: &str| own(name).or(own(&name.to_uppercase())).is_some();
        let has_proxy = ["http_proxy", "https_proxy", "all_proxy"].into_iter().any(is_proxy);
        if has_proxy && access.reach != Reach::NamedHosts {
            return Ok(Served::default());
        }
        let may_go_out = access.reach != Reach::Record;
        let has_newer_packages = is_task_container && self.has_newer_packages(sandbox).await?;
        let container = sandbox.dialer();
        let proxy =
            Arc::new(Proxy { session: self.clone(), access, container, has_newer_packages });
        let port = sandbox.listen(0, move |it| connections::serve(proxy.clone(), it)).await?;
        proxy_variables(sandbox, port).await?.iter().for_each(|(name, value)| set(name, value));
        let trust = self.tls().trust;
        if trust == Trust::Unchanged {
            return Ok(Served { is_listening: true, has_apt_settings: false });
        }

        let certificate = format!("\n{}", Authority::get()?.pem());
        let bundle = add_to_system(sandbox, &certificate, may_go_out).await?;
        let mut own_files = BTreeSet::new();
        for name in INSTALLER_VARIABLES.into_iter().chain(OVERRIDING_VARIABLES) {
            let is_wanted = trust == Trust::Overriding || INSTALLER_VARIABLES.contains(&name);
            match own(name) {
                Some(file) => _ = own_files.insert(file.as_str()),
                None if is_wanted => set(name, bundle),
                None => {}
            }
        }
        for file in own_files.into_iter().filter(|file| *file != bundle) {
            if exists(sandbox, file).await? {
                write(sandbox, file, certificate.clone(), true).await?;
            }
        }
        let quiet = QUIET_VARIABLES.into_iter().filter(|(name, _)| own(name).is_none());
        quiet.for_each(|(name, value)| set(name, value));

        // A file also works under sudo, which drops variables.
        let has_apt_settings = exists(sandbox, apt::SETTINGS_FOLDER).await?;
        if has_apt_settings {
            write(sandbox, apt::SETTINGS_FILE, apt::settings(port), false).await?;
        }
        Ok(Served { is_listening: true, has_apt_settings })
    }
}

impl Served {
    /// Closes the proxy, and removes what would lead a later step or a saved container to it.
    pub async fn end(self, sandbox: &Sandbox) -> Result<(), Failure> {
        if self.is_listening {
            sandbox.call_guest(StopCommands {}).await?;
        }
        if self.has_apt_settings {
            let user = Some(ROOT.into());
            let remove = Remove { path: apt::SETTINGS_FILE.into(), recursive: false, user };
            _ = sandbox.try_call(remove, Duration::ZERO).await?;
        }
        Ok(())
    }
}

/// Adds a certificate to the system's store, and returns the file that programs read.
async fn add_to_system(
    sandbox: &Sandbox,
    certificate: &str,
    may_go_out: bool,
) -> Result<&'static str, Failure> {
    let mut found = None;
    for store in SYSTEM_STORES {
        if found.is_none() && exists(sandbox, store.0).await? {
            found = Some(store);
        }
    }
    let (bundle, sources) = found.unwrap_or(SYSTEM_STORES[0]);
    let mut added = certificate.to_owned();
    // Installers are about to lose the certificates that they bring, and need some for other hosts.
    if found.is_none() && may_go_out {
        added += &tokio::task::spawn_blocking(certificates_of_host).await.unwrap_or_default();
    }
    write(sandbox, &format!("{sources}/drydock.crt"), certificate.to_owned(), false).await?;
    if write(sandbox, bundle, added.clone(), true).await? {
        return Ok(bundle);
    }
    // The file system is read-only, so only the variables can lead programs to a copy.
    let read = ReadFile { path: bundle.into(), user: Some(ROOT.into()), ..ReadFile::default() };
    let system = sandbox.try_call(read, Duration::ZERO).await?.unwrap_or_default();
    let copy = "/dev/shm/drydock-certificates.pem";
    write(sandbox, copy, system.data.text().into_owned() + &added, false).await?;
    Ok(copy)
}

fn certificates_of_host() -> String {
    let as_pem = |certificate| {
        let encoded = BASE64_STANDARD.encode(certificate);
        let lines = Vec::from_iter(encoded.as_bytes().chunks(64).map(String::from_utf8_lossy));
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    rustls_native_certs::load_native_certs().certs.into_iter().map(as_pem).collect()
}

async fn exists(sandbox: &Sandbox, path: &str) -> Result<bool, Failure> {
    let stat = Stat { user: Some(ROOT.into()), ..Stat::new(path) };
    Ok(matches!(sandbox.try_call(stat, Duration::ZERO).await?, Ok(Some(_))))
}

/// Says whether the container allowed it. If it did not, that shows when a client needs the file.
async fn write(sandbox: &Sandbox, path: &str, text: String, append: bool) -> Result<bool, Failure> {
    let user = Some(ROOT.into());
    let write = WriteFile { path: path.into(), data: text.into(), append, mode: None, user };
    Ok(sandbox.try_call(write, Duration::ZERO).await?.is_ok())
}
