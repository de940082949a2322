//! The cryptography behind every HTTPS client.

/// Comes before the first client is made. Later calls do nothing.
pub fn prepare() {
    #[allow(deprecated, reason = "ring builds in seconds, and the alternative in minutes")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
