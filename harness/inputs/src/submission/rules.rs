//! Holds a submission's images to a challenge's rules.

use drydock_core::rules::{BASE_IMAGE, Rules, same_image};

use super::{Code, LoadError, refusal::excerpt};

/// Refuses an image that is not listed. `place` is where the submission names it.
pub(super) fn admit_image(rules: &Rules, place: &str, image: &str) -> Result<(), LoadError> {
    let listed: Vec<_> =
        [BASE_IMAGE].into_iter().chain(rules.images.iter().map(String::as_str)).collect();
    if rules.allows_any_image() || listed.iter().any(|listed| same_image(listed, image)) {
        return Ok(());
    }
    Err(Code::ImageNotAllowed.because(format!(
        "{place}: the image `{}` is not allowed; the rules list {}",
        excerpt(image),
        listed.join(", ")
    )))
}
