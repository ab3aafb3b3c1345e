//! Saves one checkpoint after another to the path that it is given, until it is killed or a save fails.

use anyhow::{Context, Result};
use tenure::prelude::*;
use tenure_tests::SAVED_ELEMENTS;

fn main() -> Result<()> {
    let (path, device) = (std::env::args_os().nth(1).context("give it a path")?, Device::best()?);
    for mut number in (2..).map(f64::from) {
        let mut weight = Tensor::from_vec(vec![number as f32; SAVED_ELEMENTS], [SAVED_ELEMENTS], &device);
        Checkpoint::new().module("weight", &mut weight).value("number", &mut number).save(&path)?;
        println!("saved");
    }
    Ok(())
}
