//! Pictures, checked and scaled to what a model accepts.

use std::io::Cursor;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use image::{DynamicImage, ImageFormat, ImageReader, ImageResult, Limits};

/// The longest side in pixels. Providers scale down larger pictures anyway.
const MAX_SIDE: u32 = 1568;
/// A PNG over this size is sent as a JPEG.
const MAX_BYTES: usize = 1 << 20;
const MAX_DECODED_BYTES: u64 = 256 << 20;
const PIXELS_PER_TOKEN: usize = 750;

/// A PNG or a JPEG that is known to decode. A broken picture would stay in the conversation and
/// make every later request fail.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Picture {
    pub format: ImageFormat,
    pub bytes: Arc<[u8]>,
    pub tokens: usize,
}

impl Picture {
    pub(crate) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    /// The picture as a `data:` URL.
    pub(crate) fn url(&self) -> String {
        format!("data:{};base64,{}", self.format.to_mime_type(), self.base64())
    }
}

/// Decodes a picture, and scales and re-encodes it where a provider needs that. Also returns its
/// size in words, such as `640x480 pixels`.
pub(crate) fn fit(mut bytes: Vec<u8>) -> ImageResult<(Picture, String)> {
    let mut format = image::guess_format(&bytes)?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(&bytes), format);
    reader.limits(limits);
    let mut image = reader.decode()?;

    let mut size = format!("{}x{} pixels", image.width(), image.height());
    let too_large = image.width().max(image.height()) > MAX_SIDE;
    if too_large {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
        size += &format!(", shown at {}x{}", image.width(), image.height());
    }
    let accepted = matches!(format, ImageFormat::Png | ImageFormat::Jpeg);
    if too_large || !accepted || bytes.len() > MAX_BYTES {
        (format, bytes) = (ImageFormat::Png, encode(&image, ImageFormat::Png)?);
    }
    if bytes.len() > MAX_BYTES {
        (format, bytes) = (ImageFormat::Jpeg, encode(&image.to_rgb8().into(), ImageFormat::Jpeg)?);
    }
    let tokens = ((image.width() * image.height()) as usize).div_ceil(PIXELS_PER_TOKEN);
    Ok((Picture { format, bytes: bytes.into(), tokens }, size))
}

fn encode(image: &DynamicImage, format: ImageFormat) -> ImageResult<Vec<u8>> {
    let mut bytes = Cursor::new(Vec::new());
    image.write_to(&mut bytes, format)?;
    Ok(bytes.into_inner())
}
