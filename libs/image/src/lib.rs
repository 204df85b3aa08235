//! Image files in, upright RGB out.

use std::io::Cursor;

use antiphon_actors::encoder::Raw;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the image is not a PNG, JPEG or WebP file")]
    Format,
    #[error("the image has {0} x {1} pixels, and the limit is {2} in all (limits.image_pixels)")]
    TooLarge(u32, u32, u64),
    #[error("the image cannot be read: {0}")]
    Damaged(#[from] image::ImageError),
}

/// The picture as a viewer would show it on a white page. The bytes decide the format.
pub fn decode(file: &[u8], most_pixels: u64) -> Result<Raw, ImageError> {
    let Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)) = image::guess_format(file)
    else {
        return Err(ImageError::Format);
    };
    let mut decoder = ImageReader::with_format(Cursor::new(file), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > most_pixels {
        return Err(ImageError::TooLarge(width, height, most_pixels));
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    let (width, height) = (picture.width() as usize, picture.height() as usize);
    let rgb = if picture.has_alpha() {
        picture.into_rgba8().pixels().flat_map(|pixel| over_white(pixel.0)).collect()
    } else {
        picture.into_rgb8().into_raw()
    };
    Ok(Raw::Image { width, height, rgb })
}

fn over_white([red, green, blue, alpha]: [u8; 4]) -> [u8; 3] {
    [red, green, blue].map(|value| 255 - ((u32::from(255 - value) * u32::from(alpha) + 127) / 255) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RED: [u8; 3] = [200, 30, 30];
    const BLUE: [u8; 3] = [30, 60, 220];

    fn decode(file: &[u8]) -> Result<Raw, ImageError> {
        super::decode(file, 52_000_000)
    }

    /// One of those that `tests/images/make.py` draws: 32 x 16 when upright, in two halves.
    fn file(name: &str) -> Vec<u8> {
        std::fs::read(format!("{}/../../tests/images/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    }

    #[test]
    fn an_image_as_people_save_it_gives_the_picture_that_they_see() {
        let cases = [
            ("plain.png", RED, BLUE),
            ("palette.png", RED, BLUE),
            ("turned.png", RED, BLUE),
            ("turned.jpg", RED, BLUE),
            ("turned.webp", RED, BLUE),
            ("progressive.jpg", RED, BLUE),
            ("cmyk.jpg", RED, BLUE),
            ("animated.webp", RED, BLUE),
            ("alpha.png", [227, 142, 142], [255; 3]),
            ("alpha.webp", [227, 142, 142], [255; 3]),
            ("grey.jpg", [64; 3], [192; 3]),
            ("grey16.png", [64; 3], [192; 3]),
        ];
        for (name, left, right) in cases {
            let Ok(Raw::Image { width: 32, height: 16, rgb }) = decode(&file(name)) else { panic!("{name}") };
            assert_eq!(rgb.len(), 32 * 16 * 3, "{name}");
            for (column, expected) in [(4, left), (27, right)] {
                let found = &rgb[(8 * 32 + column) * 3..][..3];
                assert!(
                    found.iter().zip(expected).all(|(found, expected)| found.abs_diff(expected) <= 4),
                    "{name}: {found:?}"
                );
            }
        }
    }

    #[test]
    fn too_many_pixels_are_refused_from_the_header_alone() {
        let mut jpeg = file("grey.jpg");
        let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
        jpeg[frame + 5..][..4].copy_from_slice(&[8000u16.to_be_bytes(); 2].concat());
        assert!(matches!(decode(&jpeg), Err(ImageError::TooLarge(8000, 8000, _))));
    }

    #[test]
    fn other_formats_and_damaged_files_are_refused() {
        for other in [&b""[..], b"GIF89a\x01\0\x01\0", b"<svg/>"] {
            assert!(matches!(decode(other), Err(ImageError::Format)));
        }
        for name in ["plain.png", "turned.jpg", "alpha.webp"] {
            assert!(matches!(decode(&file(name)[..40]), Err(ImageError::Damaged(_))), "{name}");
        }
    }
}
