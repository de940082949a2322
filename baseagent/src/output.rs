//! The result of a tool call.

use std::fmt;

use crate::picture::Picture;
use crate::{ToolError, picture};

/// What a call gives the model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    /// The result. Its middle is cut if it is too long.
    pub text: String,
    /// A short last line that is never cut, such as an exit code.
    pub footer: String,
    /// The call failed, and `text` says why.
    pub failed: bool,
    /// A command's exit code, for scripts.
    pub(crate) exit_code: Option<i32>,
    /// How many bytes the environment already left out of the middle of `text`.
    pub(crate) omitted_bytes: u64,
    pub(crate) pictures: Vec<Picture>,
}

impl Output {
    /// A result that is just `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Sets the footer, which is shown in brackets on the last line.
    pub fn with_footer(self, footer: impl Into<String>) -> Self {
        Self { footer: footer.into(), ..self }
    }

    /// The picture in `bytes`, with a caption such as `NAME: 640x480 pixels`.
    pub(crate) async fn picture(name: &str, bytes: Vec<u8>) -> Result<Self, ToolError> {
        let fitted = tokio::task::spawn_blocking(|| picture::fit(bytes));
        let (picture, size) = fitted.await.map_err(ToolError::new)?.map_err(|error| {
            format!("{name} cannot be read as a PNG, JPEG, GIF, WebP, BMP or PNM picture: {error}")
        })?;
        Ok(Self { pictures: vec![picture], ..Self::new(format!("{name}: {size}")) })
    }

    pub(crate) fn failure(message: impl fmt::Display) -> Self {
        Self { failed: true, ..Self::new(format!("Error: {message}")) }
    }
}

/// The text that the model reads. It is never empty, because some providers refuse an empty result.
impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.text.as_str(), self.footer.as_str()) {
            (text, "") if text.trim().is_empty() => f.write_str("[no output]"),
            (text, "") => f.write_str(text),
            ("", footer) => write!(f, "[{footer}]"),
            (text, footer) => write!(f, "{}\n[{footer}]", text.strip_suffix('\n').unwrap_or(text)),
        }
    }
}
