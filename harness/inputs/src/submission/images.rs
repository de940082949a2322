//! Checks the images that a submission names against a challenge's rules.

use drydock_core::{BASE_IMAGE, Rules, same_image};

use super::refusal::{LoadError, excerpt, refuse};

/// Refuses an image that is not listed. `place` is where the submission names it.
pub(super) fn check_image(rules: &Rules, place: &str, image: &str) -> Result<(), LoadError> {
    let mut listed = vec![BASE_IMAGE];
    listed.extend(rules.images.iter().map(String::as_str));
    if rules.allows_any_image() || listed.iter().any(|listed| same_image(listed, image)) {
        return Ok(());
    }
    let image = excerpt(image);
    let listed = listed.join(", ");
    refuse!(ImageNotAllowed, "{place}: the image `{image}` is not allowed; the rules list {listed}")
}
