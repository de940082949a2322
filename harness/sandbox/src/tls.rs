//! The cryptography behind this crate's TLS clients and servers.

use rustls::crypto::CryptoProvider;

#[allow(deprecated, reason = "ring builds in seconds, and the alternative in minutes")]
pub fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes [`provider`] the process's default, for libraries that take no other.
pub fn install_provider() {
    // This fails only if a provider is installed already, and any of them will do.
    let _ = provider().install_default();
}
