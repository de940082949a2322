//! Reads Dockerfiles.

/// The images that a Dockerfile's `FROM` lines name. Earlier stages, and names that hold a
/// variable, are left out.
pub fn parents(dockerfile: &str) -> Vec<String> {
    let mut stages = vec!["scratch".to_owned()];
    let mut parents = Vec::new();
    for line in dockerfile.trim_start_matches('\u{feff}').lines() {
        let words: Vec<_> =
            line.split_whitespace().filter(|word| !word.starts_with("--")).collect();
        if let [instruction, image, rest @ ..] = words.as_slice()
            && instruction.eq_ignore_ascii_case("from")
            && rest.first().is_none_or(|word| word.eq_ignore_ascii_case("as"))
        {
            if !stages.contains(&image.to_lowercase()) && !image.contains(['$', '\\']) {
                parents.push((*image).to_owned());
            }
            stages.extend(rest.get(1).map(|stage| stage.to_lowercase()));
        }
    }
    parents
}

#[cfg(test)]
mod tests {
    #[test]
    fn parents_are_images_not_stages_or_python_imports() {
        let dockerfile = "\u{feff}FROM --platform=linux/amd64 a:1 AS Build\r\nRUN python <<E\nfrom os import path\nE\nfrom build\nFROM scratch\nFROM $X\nFROM b";
        assert_eq!(super::parents(dockerfile), ["a:1", "b"]);
    }
}
