//! Checks for tests of your own ops and models.
//!
//! ```
//! use tenure::prelude::*;
//! use tenure::testing::{Tolerance, assert_close, check_gradients};
//!
//! let x = Tensor::randn([3, 4], &Device::best()?);
//! assert_close(&x.softmax(1), &x.log_softmax(1).exp());
//! check_gradients(|inputs| inputs[0].softmax(1), &[&x], Tolerance::GRADIENT)?;
//! # Ok::<(), tenure::Error>(())
//! ```

use crate::{DType, Generator, GradOptions, Result, Tensor, as_op, enable_grad, ensure, grad, with_default_generator};

/// The elements of each input that [`check_gradients`] tries.
const MAX_PROBES: usize = 64;
/// The step of its differences. `f32` rounding swamps one that is much smaller.
const STEP: f32 = 1.0 / 128.0;

/// Two numbers are close if they differ by at most `absolute + relative * |expected|`.
///
/// ```
/// # use tenure::prelude::*;
/// use tenure::testing::{Tolerance, check_close};
///
/// let one = Tensor::ones([2], &Device::best()?);
/// assert!(check_close(&(&one * 1.01), &one, Tolerance::F32).is_err());
/// check_close(&(&one * 1.01), &one, Tolerance { relative: 0.02, absolute: 0.0 })?;
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// The share of the expected number.
    pub relative: f64,
    /// What is allowed besides.
    pub absolute: f64,
}

impl Tolerance {
    /// No difference at all.
    pub const EXACT: Self = Self { relative: 0.0, absolute: 0.0 };
    /// For `f32` results, which two adapters may round differently.
    pub const F32: Self = Self { relative: 1e-5, absolute: 1e-5 };
    /// For `f16` results.
    pub const F16: Self = Self { relative: 2e-3, absolute: 1e-4 };
    /// For gradients against finite differences in `f32`.
    pub const GRADIENT: Self = Self { relative: 1e-2, absolute: 1e-3 };

    /// An infinity is close only to itself, and a NaN to nothing.
    fn allows(self, found: f64, expected: f64) -> bool {
        found == expected
            || (expected.is_finite() && (found - expected).abs() <= self.absolute + self.relative * expected.abs())
    }
}

fn numbers(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(match tensor.dtype()?.is_float() {
        true => tensor.to_vec::<f32>()?.into_iter().map(f64::from).collect(),
        false => tensor.to_dtype(DType::I32).to_vec::<i32>()?.into_iter().map(f64::from).collect(),
    })
}

/// The index of the element at `position` in row-major order.
fn index(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|dim| position / shape[dim + 1..].iter().product::<usize>() % shape[dim]).collect()
}

/// Fails, and names the worst element, unless the two have one shape, one dtype and close elements. They may be on
/// different devices.
#[track_caller]
pub fn check_close(found: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Result<()> {
    as_op("check_close", || {
        let (shape, dtype) = (expected.shape()?, expected.dtype()?);
        ensure!(found.shape()? == shape, Shape, "the shape is {:?}, and should be {shape:?}", found.shape()?);
        ensure!(found.dtype()? == dtype, DType, "the dtype is {}, and should be {dtype}", found.dtype()?);
        let (found, expected) = (numbers(found)?, numbers(expected)?);
        let wrong = (0..found.len()).filter(|&at| !tolerance.allows(found[at], expected[at]));
        let gap = |at: usize| (found[at] - expected[at]).abs();
        let Some(worst) = wrong.clone().max_by(|&a, &b| gap(a).total_cmp(&gap(b))) else { return Ok(()) };
        let (count, all, place) = (wrong.count(), found.len(), index(worst, &shape));
        let message = format!(
            "{count} of {all} elements differ; the worst, {place:?}, is {:.9e} and should be {:.9e}",
            found[worst], expected[worst]
        );
        Err(crate::Error::new(crate::ErrorKind::Argument, message))
    })
}

/// [`check_close`] with the tolerance of the dtype.
///
/// # Panics
///
/// If that fails.
#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor) {
    let tolerance = match expected.dtype() {
        Ok(DType::F32) => Tolerance::F32,
        Ok(DType::F16) => Tolerance::F16,
        _ => Tolerance::EXACT,
    };
    if let Err(error) = check_close(found, expected, tolerance) {
        panic!("{error}");
    }
}

/// Fails, and names an element, unless backward through `function` agrees with finite differences at `inputs`.
///
/// The result is weighted with fixed random numbers, and up to 64 elements of each `f32` input are moved by up to 1/64.
/// So keep the inputs about 1 in size, and that far from any kink. Each call of `function` gets the same random state.
#[track_caller]
pub fn check_gradients(function: impl Fn(&[Tensor]) -> Tensor, inputs: &[&Tensor], tolerance: Tolerance) -> Result<()> {
    let (_tracked, random) = (enable_grad(), with_default_generator(|generator| generator.clone()));
    let leaves = |inputs: &[&Tensor]| -> Vec<_> {
        let leaf = |input: &&Tensor| {
            if input.dtype().is_ok_and(|dtype| dtype == DType::F32) {
                input.detach().clone().with_grad()
            } else {
                input.detach().clone()
            }
        };
        inputs.iter().map(leaf).collect()
    };
    let evaluate = |inputs: &[Tensor]| {
        with_default_generator(|generator| *generator = random.clone());
        function(inputs)
    };
    let start = leaves(inputs);
    let output = evaluate(&start);
    let seed = Generator::new(0).randn(output.shape()?, &output.device()?);
    let weights = numbers(&seed)?;
    let options = GradOptions { grad_outputs: &[&seed], retain_graph: true, allow_unused: true, create_graph: false };
    let is_checked = |(_, input): &(usize, &Tensor)| input.requires_grad().is_ok_and(|flag| flag);
    ensure!(
        start.iter().enumerate().any(|input| is_checked(&input)),
        DType,
        "no input is f32, so there is nothing to check"
    );

    for (which, input) in start.iter().enumerate().filter(is_checked) {
        let slopes = numbers(&grad(&[&output], &[input], options)?[0])?;
        let (elements, shape, device) = (input.to_vec::<f32>()?, input.shape()?, input.device()?);
        // At random, since even steps through a square matrix would try only its diagonal.
        let shuffled = Generator::new(0).randperm(elements.len(), &device);
        for at in
            shuffled.narrow(0, 0, elements.len().min(MAX_PROBES)).to_vec::<i32>()?.into_iter().map(|at| at as usize)
        {
            let moved = |steps: f32| -> Result<f64> {
                let (mut elements, mut inputs) = (elements.clone(), inputs.to_vec());
                elements[at] += steps * STEP;
                let changed = Tensor::from_vec(elements, &shape, &device);
                inputs[which] = &changed;
                Ok(numbers(&evaluate(&leaves(&inputs)))?
                    .iter()
                    .zip(&weights)
                    .map(|(result, weight)| result * weight)
                    .sum())
            };
            // The five-point rule, whose error is of the fourth order in the step.
            let difference =
                (8.0 * (moved(1.0)? - moved(-1.0)?) - (moved(2.0)? - moved(-2.0)?)) / f64::from(12.0 * STEP);
            ensure!(
                tolerance.allows(slopes[at], difference),
                Argument,
                "for element {:?} of input {which}, backward gives {:.6} and finite differences {difference:.6}",
                index(at, &shape),
                slopes[at]
            );
        }
    }
    Ok(())
}
