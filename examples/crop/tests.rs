//! Runs the crop example on small pictures, and checks the pixels that it writes.

use std::fs::File;

use image::codecs::jpeg::JpegEncoder;
use image::{GenericImageView, ImageBuffer, ImageEncoder, Rgb, RgbImage, RgbaImage};

use super::*;

/// Gives the first crop and the gradient of the picture that `save` writes.
fn crop_file(save: impl Fn(&Path), words: &str) -> Result<[DynamicImage; 2]> {
    let folder = tempfile::tempdir()?;
    let (path, out) = (folder.path().join("picture.png"), folder.path().join("out"));
    save(&path);
    run(&[path.into(), out.clone().into()].into_iter().chain(words.split(' ').map(Into::into)).collect::<Vec<_>>())?;
    Ok([image::open(out.join("crop-0.png"))?, image::open(out.join("gradient.png"))?])
}

fn crop(picture: &DynamicImage, words: &str) -> [DynamicImage; 2] {
    crop_file(|path| picture.save(path).unwrap(), words).unwrap()
}

#[test]
fn a_box_at_its_own_size_is_copied_in_every_colour_type() {
    let colour =
        |x: u32, y: u32| Rgba([x * 9001 + 3, y * 7001 + 5, x * y * 1001, 65535 - x * 5001].map(|value| value as u16));
    let wide = DynamicImage::from(ImageBuffer::from_fn(7, 6, colour));
    let pictures: [DynamicImage; 8] = [
        wide.to_luma8().into(),
        wide.to_luma_alpha8().into(),
        wide.to_rgb8().into(),
        wide.to_rgba8().into(),
        wide.to_luma16().into(),
        wide.to_luma_alpha16().into(),
        wide.to_rgb16().into(),
        wide,
    ];
    for picture in pictures {
        let ([crop, _], expected) = (crop(&picture, "4x3 1,2,5,5"), picture.crop_imm(1, 2, 4, 3));
        assert_eq!((crop.color(), crop.dimensions(), crop.as_bytes()), (picture.color(), (4, 3), expected.as_bytes()));
    }
}

#[test]
fn the_gradient_is_brighter_under_a_smaller_box() {
    let [_, gradient] = crop(&RgbImage::new(4, 2).into(), "1x1 0,0,2,2 3,1,4,2");
    assert_eq!(gradient.as_bytes(), [128, 128, 0, 0, 128, 128, 0, 255]);
}

#[test]
fn a_transparent_pixel_lends_no_colour() {
    let picture = RgbaImage::from_raw(2, 1, vec![255, 0, 0, 200, 0, 255, 0, 0]).unwrap();
    assert_eq!(crop(&picture.into(), "1x1 0,0,2,1")[0].as_bytes(), [255, 0, 0, 100]);
}

#[test]
fn boxes_are_in_the_picture_as_exif_turns_it() {
    // A JPEG whose name says PNG. It is stored with its left half white, which is the top once turned clockwise.
    let save = |path: &Path| {
        let mut encoder = JpegEncoder::new_with_quality(File::create(path).unwrap(), 100);
        encoder.set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".to_vec()).unwrap();
        encoder.encode_image(&RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]))).unwrap();
    };
    let [crop, gradient] = crop_file(save, "1x2 0,0,16,32").unwrap();
    assert_eq!((crop.as_bytes(), gradient.dimensions()), (&[255, 255, 255, 0, 0, 0][..], (16, 32)));
}

#[test]
fn mistakes_are_named() {
    let error = |words| crop_file(|path| std::fs::write(path, "text").unwrap(), words).unwrap_err().to_string();
    assert_eq!(error("0x4 0,0,1,1"), "`0x4` is not a size such as 224x224");
    assert_eq!(error("4x4 3,0,1,1"), "`3,0,1,1` is not a box x1,y1,x2,y2 with x1 < x2 and y1 < y2");
    assert!(error("4x4").starts_with("usage: "));
    assert!(error("4x4 0,0,1,1").starts_with("cannot read "));
}
