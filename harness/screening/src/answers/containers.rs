//! Opens archives and compressed streams. What is damaged gives as much as can be read.

use std::io::{Cursor, Read};

use flate2::bufread::{DeflateDecoder, GzDecoder};
use memchr::memmem;

use super::encodings::is_text;
use super::layers::Layer;

const GZIP: &[u8] = b"\x1f\x8b\x08";
const ZIP: &[u8] = b"PK\x03\x04";
/// What a member or a stream costs even if it is empty, which bounds their number.
const MIN_COST: usize = 256;
const MAX_NAME_CHARS: usize = 100;

fn is_tar(content: &[u8]) -> bool {
    content.get(257..262) == Some(b"ustar")
}

fn is_zlib(content: &[u8]) -> bool {
    matches!(content, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..])
}

pub fn is_archive(content: &[u8]) -> bool {
    content.starts_with(ZIP) || is_tar(content)
}

/// Whether `content` begins as one of the formats that [`unpack`] knows.
pub fn is_packed(content: &[u8]) -> bool {
    is_archive(content) || is_zlib(content) || content.starts_with(GZIP)
}

/// What is packed in `content`. It stops as soon as it has more than `limit` bytes.
pub fn unpack(content: &[u8], limit: usize) -> Vec<Layer> {
    let mut unpacked = Unpacked { layers: Vec::new(), left: limit + 1 };
    if is_tar(content) {
        unpacked.tar(content);
        return unpacked.layers;
    }
    if memmem::find(content, ZIP).is_some() {
        unpacked.zip(content);
    }
    // zlib's header is too short to look for, except at the start of the content or of a string.
    let after_quotes = memchr::memchr2_iter(b'"', b'\'', content).map(|quote| quote + 1);
    let mut read_to = 0;
    for start in std::iter::once(0).chain(after_quotes) {
        if start >= read_to && is_zlib(&content[start..]) && unpacked.left > 0 {
            // Skipping the header skips the checksum too, and a wrong one would lose the content.
            let mut decoder = DeflateDecoder::new(&content[start + 2..]);
            unpacked.read("zlib", &mut decoder);
            read_to = content.len() - decoder.into_inner().len();
        }
    }
    if !is_text(content) && inflates_to_text(content) {
        unpacked.read("deflate", DeflateDecoder::new(content));
    }
    // A gzip stream may follow another, or be embedded in a program.
    let mut rest = content;
    while let Some(start) = memmem::find(rest, GZIP).filter(|_| unpacked.left > 0) {
        let mut decoder = GzDecoder::new(&rest[start..]);
        unpacked.read("gzip", &mut decoder);
        let unread = decoder.into_inner().len().min(rest.len() - start - GZIP.len());
        rest = &rest[rest.len() - unread..];
    }
    unpacked.layers
}

/// Bare deflate has no header to know it by.
fn inflates_to_text(content: &[u8]) -> bool {
    let mut start = [0; 32];
    DeflateDecoder::new(content).read_exact(&mut start).is_ok() && is_text(&start)
}

struct Unpacked {
    layers: Vec<Layer>,
    left: usize,
}

impl Unpacked {
    fn read(&mut self, step: &str, reader: impl Read) {
        let mut content = Vec::new();
        // After an error, `content` has what came before it.
        _ = reader.take(self.left as u64).read_to_end(&mut content);
        self.left = self.left.saturating_sub(content.len().max(MIN_COST));
        self.layers.push(Layer { step: step.chars().take(MAX_NAME_CHARS).collect(), content });
    }

    fn zip(&mut self, content: &[u8]) {
        let Ok(mut archive) = zip::ZipArchive::new(Cursor::new(content)) else { return };
        let names = Vec::from_iter(archive.file_names()).join("\n");
        for index in 0..archive.len() {
            if self.left == 0 {
                return;
            }
            if let Ok(member) = archive.by_index(index) {
                let name = member.name().to_owned();
                self.read(&name, member);
            }
        }
        self.read("the names of its files", names.as_bytes());
    }

    fn tar(&mut self, content: &[u8]) {
        let mut archive = tar::Archive::new(content);
        let mut names = String::new();
        for member in archive.entries().into_iter().flatten().map_while(Result::ok) {
            if self.left == 0 {
                return;
            }
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            self.read(&name, member);
            names.extend([&name, "\n"]);
        }
        self.read("the names of its files", names.as_bytes());
    }
}
