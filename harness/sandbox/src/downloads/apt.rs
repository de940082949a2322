//! What apt needs in order to work with a record.

use std::time::Duration;

use drydock_bridge::Stat;
use drydock_core::Failure;
use hyper::header::USER_AGENT;

use super::request::Recordable;
use crate::sandbox::{ROOT, Sandbox};

pub const SETTINGS_FOLDER: &str = "/etc/apt/apt.conf.d";
/// Its name sorts last, so that it wins over the image's settings.
pub const SETTINGS_FILE: &str = "/etc/apt/apt.conf.d/zz-drydock";
const INSTALLED_PACKAGES: &str = "/var/lib/dpkg/status";

/// apt's lists expire within weeks, and a record outlasts them. The other two only save time, and
/// Debian's and Ubuntu's own images have them already.
const OPTIONS: &str = r#"Acquire::Check-Valid-Until "false";
Acquire::Languages "none";
DPkg::Options:: "--force-unsafe-io";
"#;

/// The text of [`SETTINGS_FILE`], for a proxy at this port.
pub fn settings(port: u16) -> String {
    format!(
        "{OPTIONS}\
         Acquire::http::Proxy \"http://127.0.0.1:{port}\";\n\
         Acquire::https::Proxy \"http://127.0.0.1:{port}\";\n"
    )
}

/// When a package was last installed or removed, in Unix nanoseconds. `None` if there is no dpkg.
pub async fn last_change(sandbox: &Sandbox) -> Result<Option<i64>, Failure> {
    let stat = Stat { user: Some(ROOT.into()), ..Stat::new(INSTALLED_PACKAGES) };
    let entry = sandbox.try_call(stat, Duration::ZERO).await?.ok().flatten();
    Ok(entry.map(|entry| entry.modified_ns))
}

/// Whether apt is asking for one of a repository's lists, and not for a package.
pub fn is_for_list(request: &Recordable) -> bool {
    let client = request.headers.get(USER_AGENT);
    let is_apt = client.is_some_and(|name| name.as_bytes().starts_with(b"Debian APT"));
    is_apt && !request.url.path().ends_with(".deb")
}
