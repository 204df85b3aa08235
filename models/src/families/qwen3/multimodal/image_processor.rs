//! From a decoded image to the patches that the vision tower takes.

use antiphon_actors::Failure;
use antiphon_actors::encoder::{MultimodalItem, fingerprint};
use anyhow::{Result, ensure};
use image::imageops::{FilterType, resize};
use image::{ImageBuffer, Rgb};
use serde::Deserialize;

use super::VisionConfig;

/// The model's processor refuses anything more oblong.
const MAX_ASPECT_RATIO: usize = 200;

/// preprocessor_config.json
#[derive(Deserialize)]
#[serde(default)]
pub struct Preprocessing {
    image_mean: [f32; 3],
    image_std: [f32; 3],
    min_pixels: Option<usize>,
    max_pixels: Option<usize>,
    /// The newer spelling of the two above.
    size: Option<Size>,
}

/// Despite their names, both are areas.
#[derive(Clone, Copy, Default, Deserialize)]
struct Size {
    shortest_edge: Option<usize>,
    longest_edge: Option<usize>,
}

impl Default for Preprocessing {
    fn default() -> Self {
        Self { image_mean: [0.5; 3], image_std: [0.5; 3], min_pixels: None, max_pixels: None, size: None }
    }
}

/// How many patches there are in time, down and across.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Grid {
    pub frames: usize,
    pub rows: usize,
    pub columns: usize,
    /// A square of this many patches a side becomes one row of the prompt.
    pub merge: usize,
}

impl Grid {
    /// Each patch's row and column in one frame, in the order that keeps every square together.
    pub fn patches(self) -> impl Iterator<Item = (usize, usize)> {
        let Self { rows, columns, merge, .. } = self;
        (0..rows * columns).map(move |index| {
            let (square, within) = (index / (merge * merge), index % (merge * merge));
            (
                square / (columns / merge) * merge + within / merge,
                square % (columns / merge) * merge + within % merge,
            )
        })
    }

    pub fn prompt_rows(self) -> usize {
        self.frames * self.rows * self.columns / (self.merge * self.merge)
    }
}

/// The input of one image item. It stays in bytes, since a conversation keeps it.
pub struct ImagePatches {
    pub grid: Grid,
    /// `[patch][colour][y][x]`
    pub planes: Vec<u8>,
    image_processor: ImageProcessor,
}

impl ImagePatches {
    /// `[patch][colour][time][y][x]`, normalised. A still image is repeated in time.
    pub fn values(&self) -> impl Iterator<Item = f32> {
        let ImageProcessor { patch, repeats, mean, deviation, .. } = self.image_processor;
        self.planes.chunks(patch * patch).zip((0..3).cycle()).flat_map(move |(plane, colour)| {
            let normalise = move |&byte| (f32::from(byte) / 255.0 - mean[colour]) / deviation[colour];
            (0..repeats).flat_map(move |_| plane.iter().map(normalise))
        })
    }
}

/// The height and the width of an image item, in rows of the prompt.
pub fn image_grid(item: &MultimodalItem) -> Option<[usize; 2]> {
    let grid = item.payload.get::<ImagePatches>()?.grid;
    Some([grid.rows / grid.merge, grid.columns / grid.merge])
}

#[derive(Clone, Copy)]
pub struct ImageProcessor {
    patch: usize,
    merge: usize,
    repeats: usize,
    mean: [f32; 3],
    deviation: [f32; 3],
    min_pixels: usize,
    max_pixels: usize,
}

impl ImageProcessor {
    /// Larger images are shrunk to `max_pixels`, or to the model's own limit if that is lower.
    pub fn new(config: &VisionConfig, preprocessing: Preprocessing, max_pixels: usize) -> Result<Self> {
        let (patch, merge, repeats) =
            (config.patch_size, config.spatial_merge_size, config.temporal_patch_size);
        ensure!(patch * merge * repeats > 0, "the vision tower's patch sizes must not be 0");
        let Size { shortest_edge, longest_edge } = preprocessing.size.unwrap_or_default();
        let max_pixels = max_pixels.min(preprocessing.max_pixels.or(longest_edge).unwrap_or(usize::MAX));
        let min_pixels = preprocessing.min_pixels.or(shortest_edge).unwrap_or(0).min(max_pixels);
        let (mean, deviation) = (preprocessing.image_mean, preprocessing.image_std);
        Ok(Self { patch, merge, repeats, mean, deviation, min_pixels, max_pixels })
    }

    /// The most rows of a prompt that one image can fill. Rounding a thin one's short side up may pass the
    /// limit on pixels, but only with a single line of squares.
    pub fn max_rows(&self) -> usize {
        let squares = self.max_pixels.div_ceil((self.patch * self.merge).pow(2));
        let enlarged = self.min_pixels.div_ceil((self.patch * self.merge).pow(2));
        squares.max(4 * enlarged).max(2 * MAX_ASPECT_RATIO)
    }

    /// The nearest size in whole squares that is within the limits and keeps the shape.
    fn fit(&self, sides: [usize; 2]) -> [usize; 2] {
        let square = self.patch * self.merge;
        let scaled = |factor: f64, round: fn(f64) -> f64| {
            sides.map(|side| round(side as f64 / factor / square as f64) as usize * square)
        };
        let ([width, height], area) = (scaled(1.0, f64::round_ties_even), (sides[0] * sides[1]) as f64);
        let fitted = match width * height {
            pixels if pixels > self.max_pixels => scaled((area / self.max_pixels as f64).sqrt(), f64::floor),
            pixels if pixels < self.min_pixels => scaled((area / self.min_pixels as f64).sqrt(), f64::ceil),
            _ => [width, height],
        };
        fitted.map(|side| side.max(square))
    }

    pub fn preprocess(&self, width: usize, height: usize, rgb: &[u8]) -> Result<MultimodalItem, Failure> {
        let shaped = width.min(height) > 0 && width.max(height) <= MAX_ASPECT_RATIO * width.min(height);
        let image = ImageBuffer::<Rgb<u8>, _>::from_raw(width as u32, height as u32, rgb).filter(|_| shaped);
        let image = image.ok_or_else(|| {
            Failure::Invalid(format!(
                "an image of {width} x {height} pixels is too thin: one side may be {MAX_ASPECT_RATIO} times the other"
            ))
        })?;
        let ([width, height], patch) = (self.fit([width, height]), self.patch);
        // Across and then down, rounding to bytes between the two, as the model's processor does.
        let across = resize(&image, width as u32, image.height(), FilterType::CatmullRom);
        let fitted = resize(&across, width as u32, height as u32, FilterType::CatmullRom).into_raw();
        let grid = Grid { frames: 1, rows: height / patch, columns: width / patch, merge: self.merge };
        let mut planes = Vec::with_capacity(fitted.len());
        for (row, column) in grid.patches() {
            for (colour, y) in (0..3).flat_map(|colour| (0..patch).map(move |y| (colour, y))) {
                let line = &fitted[3 * ((row * patch + y) * width + column * patch) + colour..];
                planes.extend(line.iter().step_by(3).take(patch));
            }
        }
        Ok(self.item(grid, planes))
    }

    /// The item for an image that another process cut into `rows` x `columns` patches.
    pub fn item_of_patches(&self, rows: usize, columns: usize, planes: Vec<u8>) -> Result<MultimodalItem> {
        let is_whole = |side: usize| side > 0 && side.is_multiple_of(self.merge);
        let bytes = rows.saturating_mul(columns).saturating_mul(3 * self.patch * self.patch);
        ensure!(
            is_whole(rows) && is_whole(columns) && bytes == planes.len(),
            "{} bytes are not {rows} x {columns} patches of this model",
            planes.len()
        );
        let grid = Grid { frames: 1, rows, columns, merge: self.merge };
        ensure!(
            grid.prompt_rows() <= self.max_rows(),
            "the picture has {} rows, and thinker.image_pixels allows {} here",
            grid.prompt_rows(),
            self.max_rows()
        );
        Ok(self.item(grid, planes))
    }

    fn item(&self, grid: Grid, planes: Vec<u8>) -> MultimodalItem {
        MultimodalItem::new(
            fingerprint(("image", grid, &planes)),
            grid.prompt_rows(),
            ImagePatches { grid, planes, image_processor: *self },
        )
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn no_image_has_more_rows_than_the_tower_holds() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let max_pixels = 1 << random.random_range(12..23);
            let (mean, deviation) = ([0.5; 3], [0.5; 3]);
            let image_processor = ImageProcessor {
                patch: 16,
                merge: 2,
                repeats: 2,
                mean,
                deviation,
                min_pixels: 3136,
                max_pixels,
            };
            let short = 2_f64.powf(random.random_range(0.0..12.0)) as usize;
            let long = (short as f64 * 200_f64.powf(random.random())) as usize;
            let [width, height] = image_processor.fit([short, long]);
            assert!(width % 32 == 0 && height % 32 == 0 && width > 0, "{short} x {long}");
            assert!(width * height / 1024 <= image_processor.max_rows(), "{short} x {long} in {max_pixels}");
        }
    }
}
