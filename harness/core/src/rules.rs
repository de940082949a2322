//! What an organizer allows: a challenge's `[rules]` table.

use serde::{Deserialize, Deserializer, Serialize};
use smart_default::SmartDefault;

const MIB: u64 = 1 << 20;
/// The image that agents run in unless they name another.
pub const BASE_IMAGE: &str = "drydock-base";
const ANY_IMAGE: &str = "*";

/// The limits for each kind of submission, and the images that programs may start from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// The images that are allowed in addition to the base image. `"*"` allows any.
    pub images: Vec<String>,
    /// The limits for a Python agent.
    #[serde(deserialize_with = "python_limits")]
    #[default(SizeLimits::PYTHON)]
    pub python: SizeLimits,
    /// The limits for an agent with an `agent.toml`.
    #[serde(deserialize_with = "program_limits")]
    #[default(SizeLimits::PROGRAM)]
    pub program: SizeLimits,
}

impl Rules {
    /// The rules for a user's own agent: any image, and limits that only catch an accident.
    pub fn own() -> Self {
        let images = vec![ANY_IMAGE.to_owned()];
        Self { images, python: SizeLimits::GENEROUS, program: SizeLimits::GENEROUS }
    }

    /// Whether `images` holds `"*"`.
    pub fn allows_any_image(&self) -> bool {
        self.images.iter().any(|image| image == ANY_IMAGE)
    }
}

/// Whether `image` names the [`BASE_IMAGE`].
pub fn is_base_image(image: &str) -> bool {
    same_image(image, BASE_IMAGE)
}

/// Whether two names mean the same image. For example, `alpine` is the same as
/// `docker.io/library/alpine:latest`.
pub fn same_image(one: &str, other: &str) -> bool {
    fn short(name: &str) -> &str {
        let official = name.strip_prefix("docker.io/library/").filter(|rest| !rest.contains('/'));
        let name = official.unwrap_or(name);
        name.strip_suffix(":latest").unwrap_or(name)
    }
    short(one) == short(other)
}

/// The limits on the files of one kind of submission.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SizeLimits {
    /// The size of the ZIP.
    pub max_zip_bytes: u64,
    /// The total size of the files.
    pub max_unpacked_bytes: u64,
    /// The number of files.
    pub max_files: usize,
    /// The number of parts in a path, including the file's own name.
    pub max_depth: usize,
    /// The number of characters in one part of a path.
    pub max_name_length: usize,
    /// The unpacked size divided by the packed size, for each file of a ZIP.
    pub max_ratio: u64,
    /// Whether the submission may hold archives, such as JARs and wheels.
    pub allow_nested_archives: bool,
}

impl SizeLimits {
    /// The same limits as in the Agent Challenge.
    const PYTHON: Self = Self {
        max_zip_bytes: MIB,
        max_unpacked_bytes: 20 * MIB,
        max_files: 200,
        max_depth: 12,
        max_name_length: 180,
        max_ratio: 100,
        allow_nested_archives: false,
    };

    /// Large enough for a static binary or a JAR.
    const PROGRAM: Self = Self {
        max_zip_bytes: 64 * MIB,
        max_unpacked_bytes: 256 * MIB,
        max_files: 2000,
        allow_nested_archives: true,
        ..Self::PYTHON
    };

    const GENEROUS: Self = Self {
        max_zip_bytes: 1024 * MIB,
        max_unpacked_bytes: 2048 * MIB,
        max_files: 50_000,
        max_depth: 64,
        max_name_length: 255,
        max_ratio: 2000,
        allow_nested_archives: true,
    };

    /// Whether a file with these two sizes is within `max_ratio`.
    pub fn allows_ratio(&self, unpacked: u64, packed: u64) -> bool {
        unpacked <= packed.saturating_mul(self.max_ratio)
    }
}

/// The limits as `challenge.toml` gives them. A key that is left out keeps the default for that
/// kind of submission.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Overrides {
    max_zip_bytes: Option<u64>,
    max_unpacked_bytes: Option<u64>,
    max_files: Option<usize>,
    max_depth: Option<usize>,
    max_name_length: Option<usize>,
    max_ratio: Option<u64>,
    allow_nested_archives: Option<bool>,
}

impl Overrides {
    fn apply_to(self, base: SizeLimits) -> SizeLimits {
        SizeLimits {
            max_zip_bytes: self.max_zip_bytes.unwrap_or(base.max_zip_bytes),
            max_unpacked_bytes: self.max_unpacked_bytes.unwrap_or(base.max_unpacked_bytes),
            max_files: self.max_files.unwrap_or(base.max_files),
            max_depth: self.max_depth.unwrap_or(base.max_depth),
            max_name_length: self.max_name_length.unwrap_or(base.max_name_length),
            max_ratio: self.max_ratio.unwrap_or(base.max_ratio),
            allow_nested_archives: self.allow_nested_archives.unwrap_or(base.allow_nested_archives),
        }
    }
}

fn python_limits<'de, D: Deserializer<'de>>(table: D) -> Result<SizeLimits, D::Error> {
    Ok(Overrides::deserialize(table)?.apply_to(SizeLimits::PYTHON))
}

fn program_limits<'de, D: Deserializer<'de>>(table: D) -> Result<SizeLimits, D::Error> {
    Ok(Overrides::deserialize(table)?.apply_to(SizeLimits::PROGRAM))
}
