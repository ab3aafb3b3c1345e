//! Seeded random programs: fused plans against the interpreter, and gradients against its finite differences.

use fastrand::Rng;
use tenure::prelude::*;
use tenure::{PadMode, Result};
use tenure_tests::{assert_within, device_variants, interpreter, rounds, values};

/// Sizes on both sides of the vector width and of the kernels' thresholds.
const SIZES: &[usize] = &[1, 2, 3, 4, 4, 5, 8, 8, 12, 16, 33, 36, 68, 130];
const MAX_ELEMENTS: usize = 20_000;

struct Program {
    rng: Rng,
    device: Device,
    leaves: Vec<Tensor>,
    tensors: Vec<Tensor>,
}

impl Program {
    fn size(&mut self) -> usize {
        *self.rng.choice(SIZES).unwrap()
    }

    fn leaf(&mut self, shape: &[usize]) -> Tensor {
        let elements = (0..shape.iter().product()).map(|_| self.rng.f32() * 2.0 - 1.0).collect();
        self.leaves.push(Tensor::from_vec(elements, shape, &self.device).with_grad());
        self.leaves.last().unwrap().share()
    }

    /// An earlier tensor that broadcasts to `shape`, or a new one.
    fn partner(&mut self, shape: &[usize]) -> Tensor {
        let fits = self.tensors.iter().filter(|tensor| tensor.expand(shape).check().is_ok());
        match self.rng.choice(fits.collect::<Vec<_>>()).map(Tensor::share) {
            Some(tensor) if self.rng.u8(..4) > 0 => tensor,
            _ => {
                let shape: Vec<_> = shape.iter().map(|&size| if self.rng.u8(..3) == 0 { 1 } else { size }).collect();
                self.leaf(&shape)
            }
        }
    }

    fn indices(&mut self, count: usize, bound: usize) -> Tensor {
        Tensor::from_vec((0..count).map(|_| self.rng.i32(0..bound as i32)).collect(), [count], &self.device)
    }

    fn step(&mut self, x: &Tensor) -> Result<Tensor> {
        let shape = x.shape()?;
        let axis = self.rng.usize(..shape.len());
        let (dim, size, fresh) = (axis as isize, shape[axis], self.size());
        let start = self.rng.usize(..size);
        let length = self.rng.usize(1..=size - start);
        Ok(match self.rng.u8(..24) {
            0 => x.tanh(),
            1 => x.sin() * 1.5,
            2 => x.gelu() - x.sigmoid(),
            3 | 4 => x + self.partner(&shape),
            5 | 6 => x.tanh() * self.partner(&shape),
            7 => x / (self.partner(&shape).square() + 1.0),
            8 => x.transpose(dim, -1),
            9 => x.narrow(dim, start as isize, length),
            10 => x.slice(dim, start as isize.., 2),
            11 => x.reshape((-1, size)),
            12 => x.unsqueeze(0).expand([&[self.rng.usize(2..5)], &shape[..]].concat()),
            13 => x.mean(dim, self.rng.bool() || shape.len() == 1),
            14 => x.softmax(dim) * size,
            15 => (x - x.mean(dim, true)) * (x.var(dim, 0.0, true) + 0.5).rsqrt(),
            16 => x.linear(&self.leaf(&[fresh, shape[shape.len() - 1]]), None) / shape[shape.len() - 1].isqrt(),
            17 if shape.len() > 1 && shape[shape.len() - 1] < 40 => x.transpose(-1, -2).matmul(x).tanh(),
            18 => Tensor::cat(&[x, &self.partner(&shape).expand_as(x)], dim),
            19 => x.index_select(dim, &self.indices(fresh.min(12), size)),
            20 => x.index_add(dim, &self.indices(length, size), &x.narrow(dim, start as isize, length)),
            21 => x.cumsum(dim) / size.isqrt(),
            22 => x.flip(dim).pad([1, 2], PadMode::Replicate),
            _ => {
                let copy = x.clone();
                let source = if self.rng.bool() { copy.narrow(dim, 0, length) } else { x.narrow(dim, 0, length).sin() };
                copy.narrow(dim, start as isize, length).mul_(source.tanh())?;
                copy
            }
        })
    }

    /// A random program, of whose results a random few are kept.
    fn new(seed: u64, device: &Device) -> Result<Self> {
        let mut program =
            Self { rng: Rng::with_seed(seed), device: device.clone(), leaves: Vec::new(), tensors: Vec::new() };
        let shape = [program.size(), program.size(), program.rng.usize(1..4)];
        let rank = program.rng.usize(1..=3);
        let first = program.leaf(&shape[..rank]);
        program.tensors.push(first.tanh());
        while program.tensors.len() < 14 {
            let recent = program.tensors.len().saturating_sub(3)..;
            let input = program.rng.choice(&program.tensors[recent]).unwrap().share();
            let result = program.step(&input)?;
            if result.numel()? <= MAX_ELEMENTS && result.dim()? <= 5 {
                program.tensors.push(result);
            }
        }
        let last = program.tensors.pop();
        program.tensors.retain(|_| program.rng.u8(..4) == 0);
        program.tensors.extend(last);
        Ok(program)
    }

    fn loss(&self) -> Tensor {
        self.tensors.iter().fold(Tensor::scalar(0.0, &self.device), |total, tensor| total + tensor.sin().mean_all())
    }
}

fn check(seed: u64, variant: &str, device: &Device) -> Result<()> {
    let (mut program, context) = (Program::new(seed, device)?, format!("seed {seed} with {variant}"));
    let loss = program.loss();
    let forward = Tensor::trace(&[&loss], device)?;
    loss.backward()?;
    let gradients = program.leaves.iter().map(Tensor::grad).collect::<Result<Vec<_>>>()?;

    let results: Vec<_> = program.tensors.iter().chain(gradients.iter().flatten()).collect();
    let trace = Tensor::trace(&results, device)?;
    device.flush()?;
    for (result, wanted) in results.into_iter().zip(interpreter::evaluate(&trace, &interpreter::inputs(&trace))) {
        assert_within(result, &wanted, 1e-4, &context);
    }

    let inputs = interpreter::inputs(&forward);
    for (leaf, gradient) in program.leaves.iter().zip(&gradients) {
        let (elements, Some(gradient)) = (values(leaf)?, gradient) else { continue };
        // A leaf of one element is a constant of the trace rather than an input.
        let Some(input) = inputs.iter().position(|input| *input == elements) else { continue };
        let direction: Vec<_> = elements.iter().map(|_| program.rng.f64() - 0.5).collect();
        let [ahead, behind] = [1e-6, -1e-6].map(|step| {
            let mut moved = inputs.clone();
            moved[input].iter_mut().zip(&direction).for_each(|(element, along)| *element += step * along);
            interpreter::evaluate(&forward, &moved)[0][0]
        });
        let terms: Vec<_> = values(gradient)?.iter().zip(&direction).map(|(slope, along)| slope * along).collect();
        let (slope, scale) = (terms.iter().sum::<f64>(), terms.iter().map(|term| term.abs()).sum::<f64>());
        let difference = (ahead - behind) / 2e-6;
        assert!(
            (slope - difference).abs() <= 1e-3 * scale + 1e-6,
            "{context}: the gradient gives {slope}, differences {difference}"
        );
    }
    Ok(())
}

#[test]
fn random_programs_match_the_interpreter_and_finite_differences() -> Result<()> {
    let count = rounds(16, 100) as u64;
    for (first, (variant, device)) in (0..).step_by(1_000_000).zip(device_variants()) {
        (first..first + count).try_for_each(|seed| check(seed, variant, &device))?;
    }
    Ok(())
}
