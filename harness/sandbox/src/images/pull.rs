//! Whether drydock may pull images.

use anyhow::{Result, bail};
use drydock_core::text;

/// Fails if `DRYDOCK_NO_PULL` is set. `name` is the image that would have to be pulled.
pub fn check_may_pull(name: &str) -> Result<()> {
    if std::env::var_os("DRYDOCK_NO_PULL").is_some_and(|value| !value.is_empty() && value != "0") {
        bail!("the image {} is not here, and DRYDOCK_NO_PULL is set", text::printable(name));
    }
    Ok(())
}
