//! The pictures that the example saves.

use std::path::Path;

use anyhow::{Context, Result};
use image::imageops::{self, FilterType};
use image::{Rgb, RgbImage};
use tenure::prelude::*;

use crate::idx::Images;

/// The side of one image in a picture.
const TILE: u32 = 56;
/// From one image of a grid to the next.
const PITCH: u32 = TILE + 12;
const TILES_ACROSS: u32 = 12;
const PALETTE: [[u8; 3]; 10] = [
    [80, 150, 255],
    [255, 150, 40],
    [70, 200, 90],
    [240, 60, 60],
    [180, 120, 255],
    [170, 120, 80],
    [255, 140, 210],
    [220, 220, 220],
    [220, 220, 50],
    [50, 220, 230],
];

pub fn save(picture: RgbImage, path: &Path) -> Result<()> {
    picture.save(path).with_context(|| format!("cannot write {}", path.display()))
}

/// One image, enlarged, in shades of `colour`.
fn tile(pixels: &[f32], [rows, columns]: [usize; 2], colour: [u8; 3]) -> RgbImage {
    let shade =
        |x, y| Rgb(colour.map(|channel| (f32::from(channel) * pixels[y as usize * columns + x as usize]) as u8));
    imageops::resize(&RgbImage::from_fn(columns as u32, rows as u32, shade), TILE, TILE, FilterType::Nearest)
}

/// Images side by side, in reading order.
pub fn grid(images: &Tensor, size: [usize; 2]) -> Result<RgbImage> {
    let pixels = images.to_vec::<f32>()?;
    let images = pixels.chunks(size[0] * size[1]);
    let mut picture = RgbImage::new(TILES_ACROSS * PITCH, (images.len() as u32).div_ceil(TILES_ACROSS) * PITCH);
    for (place, image) in (0..).zip(images) {
        let (x, y) = (place % TILES_ACROSS * PITCH + 6, place / TILES_ACROSS * PITCH + 6);
        imageops::replace(&mut picture, &tile(image, size, [255; 3]), x.into(), y.into());
    }
    Ok(picture)
}

/// The coordinates of each row of `points` along the two directions in which they spread most, from 0 to 1.
fn principal_plane(points: &Tensor) -> Result<Tensor> {
    let mut rest = points - points.mean(0, true);
    let mut coordinates = Vec::new();
    for _ in 0..2 {
        let scatter = rest.t().matmul(&rest);
        let mut direction = Tensor::randn([points.size(1)?, 1], &points.device()?);
        for _ in 0..50 {
            let stretched = scatter.matmul(&direction);
            direction = &stretched / stretched.vector_norm(2.0, (), false);
        }
        let along = rest.matmul(&direction);
        rest = rest - along.matmul(&direction.t());
        coordinates.push(along);
    }
    let plane = Tensor::cat(&coordinates, 1);
    let shifted = &plane - plane.amin(0, true);
    Ok(&shifted / shifted.amax(0, true))
}

/// The latents of `set` in a plane, coloured by class. Below them is each class's mean image in its colour.
pub fn plane(latents: &Tensor, images: &Tensor, set: &Images) -> Result<RgbImage> {
    let side = TILE * PALETTE.len() as u32;
    let mut picture = RgbImage::new(side, side + TILE);
    let dot_size = if set.labels.len() > 2000 { 2 } else { 5 };
    let classes: Vec<_> = set.labels.iter().map(|&label| i32::from(label) % PALETTE.len() as i32).collect();
    let places = (principal_plane(latents)? * f64::from(side - 20) + 8.0).to_vec::<f32>()?;
    for (place, &class) in places.chunks(2).zip(&classes) {
        let dot = RgbImage::from_pixel(dot_size, dot_size, Rgb(PALETTE[class as usize]));
        imageops::replace(&mut picture, &dot, place[0] as i64, place[1] as i64);
    }
    let members = Tensor::from_slice(&classes, [classes.len()], &images.device()?).one_hot(PALETTE.len()).t();
    let means = (members.matmul(images) / members.sum(1, true)).to_vec::<f32>()?;
    for ((mean, colour), place) in means.chunks(set.size[0] * set.size[1]).zip(PALETTE).zip(0..) {
        imageops::replace(&mut picture, &tile(mean, set.size, colour), (place * TILE).into(), side.into());
    }
    Ok(picture)
}
