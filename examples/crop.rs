//! Crops boxes out of a PNG or JPEG with `roi_align`, and draws the gradient of the crops' sum.
//!
//! ```text
//! cargo run --release --example crop -- photo.jpg crops 224x224 40,30,300,260 310.5,80,420,190
//! ```
//!
//! writes `crops/crop-0.png`, `crops/crop-1.png` and `crops/gradient.png`. A box is `x1,y1,x2,y2`, in pixels of the
//! picture as a viewer shows it. Crops keep the picture's channels and depth.

use std::error::Error;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use gatherfuse::ndarray::{Array2, Array4, ArrayView3, ArrayView4};
use gatherfuse::ops::{roi_align, roi_align_backward};
use image::{ColorType, DynamicImage, GrayImage, ImageDecoder, ImageReader, ImageResult, Luma, Rgba, Rgba32FImage};

#[cfg(test)]
#[path = "crop/tests.rs"]
mod tests;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One sample for each pixel that a bin spans, so that shrinking does not alias.
const ADAPTIVE: i64 = -1;

fn main() -> ExitCode {
    match run(&std::env::args_os().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(words: &[OsString]) -> Result<()> {
    let [path, folder, size, boxes @ ..] = words else { return Err(usage()) };
    let (path, folder, size) = (Path::new(path), Path::new(folder), parse_size(&size.to_string_lossy())?);
    let rois: Vec<_> = boxes.iter().map(|text| parse_box(&text.to_string_lossy())).collect::<Result<_>>()?;
    if rois.is_empty() {
        return Err(usage());
    }
    let picture = open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let rois = Array2::from(rois);
    let (crops, gradient) = (crops(&picture, &rois, size)?, gradient(&picture, &rois, size)?);

    std::fs::create_dir_all(folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
    let crops = crops.into_iter().enumerate().map(|(number, crop)| (format!("crop-{number}.png"), crop));
    for (name, picture) in crops.chain([("gradient.png".into(), gradient.into())]) {
        let path = folder.join(name);
        picture.save(&path).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(())
}

fn crops(picture: &DynamicImage, rois: &Array2<f32>, size: [usize; 2]) -> Result<Vec<DynamicImage>> {
    // Weighting by alpha keeps the colour of a transparent pixel out of its neighbours.
    let mut pixels = picture.to_rgba32f();
    pixels.pixels_mut().for_each(|Rgba([r, g, b, a])| [*r, *g, *b] = [*r, *g, *b].map(|value| value * *a));
    // The kernel takes any strides, so interleaved pixels need no copy.
    let shape = (1, pixels.height() as usize, pixels.width() as usize, 4);
    let input = ArrayView4::from_shape(shape, pixels.as_raw())?.permuted_axes([0, 3, 1, 2]);
    let crops = roi_align(input, rois, size, 1.0, ADAPTIVE, true).run()?;
    Ok(crops.outer_iter().map(|crop| to_picture(crop, picture.color())).collect())
}

/// How much each pixel adds to the crops. Brightness is the square root, so that large boxes show beside small ones.
fn gradient(picture: &DynamicImage, rois: &Array2<f32>, size: [usize; 2]) -> Result<GrayImage> {
    let ones = Array4::<f32>::ones((rois.nrows(), 1, size[0], size[1]));
    let shape = [1, 1, picture.height() as usize, picture.width() as usize];
    let gradient = roi_align_backward(&ones, shape, rois, size, 1.0, ADAPTIVE, true).run()?;
    let most = gradient.fold(f32::MIN_POSITIVE, |most, &value| most.max(value));
    let shade = |x, y| Luma([(255.0 * (gradient[[0, 0, y as usize, x as usize]] / most).sqrt()).round() as u8]);
    Ok(GrayImage::from_fn(picture.width(), picture.height(), shade))
}

fn to_picture(crop: ArrayView3<f32>, colour: ColorType) -> DynamicImage {
    let pixel = |x, y| {
        let [r, g, b, a] = [0, 1, 2, 3].map(|channel| crop[[channel, y as usize, x as usize]]);
        let weight = if colour.has_alpha() && a > 0.0 { a } else { 1.0 };
        Rgba([r / weight, g / weight, b / weight, a])
    };
    let picture = DynamicImage::from(Rgba32FImage::from_fn(crop.dim().2 as u32, crop.dim().1 as u32, pixel));
    match colour {
        ColorType::L8 => picture.to_luma8().into(),
        ColorType::La8 => picture.to_luma_alpha8().into(),
        ColorType::Rgb8 => picture.to_rgb8().into(),
        ColorType::Rgba8 => picture.to_rgba8().into(),
        ColorType::L16 => picture.to_luma16().into(),
        ColorType::La16 => picture.to_luma_alpha16().into(),
        ColorType::Rgb16 => picture.to_rgb16().into(),
        _ => picture.to_rgba16().into(),
    }
}

/// The picture, turned as its EXIF data says.
fn open(path: &Path) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

fn usage() -> Box<dyn Error> {
    "usage: crop PICTURE FOLDER WIDTHxHEIGHT X1,Y1,X2,Y2...".into()
}

/// Gives the height, then the width.
fn parse_size(text: &str) -> Result<[usize; 2]> {
    match text.split_once('x').map(|(width, height)| (width.parse::<u16>(), height.parse::<u16>())) {
        Some((Ok(width @ 1..), Ok(height @ 1..))) => Ok([height.into(), width.into()]),
        _ => Err(format!("`{text}` is not a size such as 224x224").into()),
    }
}

/// Gives a row of `rois`, for the only image of the batch.
fn parse_box(text: &str) -> Result<[f32; 5]> {
    let number = |text: &str| text.trim().parse::<f32>().ok().filter(|value| value.is_finite());
    match text.split(',').map(number).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[x1, y1, x2, y2]) if x1 < x2 && y1 < y2 => Ok([0.0, x1, y1, x2, y2]),
        _ => Err(format!("`{text}` is not a box x1,y1,x2,y2 with x1 < x2 and y1 < y2").into()),
    }
}
