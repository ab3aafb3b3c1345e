//! Seeded random programs of views, writes, drops, reads and backward, against a model that copies everything.
//!
//! In the model each element of a base carries its derivative with respect to every leaf element, worked out at the
//! moment of each op. Nothing is saved, so nothing can be spoiled.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use tenure::prelude::*;
use tenure::{ErrorKind, GradMode, Result};
use tenure_graph::Layout;
use tenure_tests::{assert_within, device};

const SIDE: usize = 4;
const LEAVES: usize = 2;
type Slopes = [f64; LEAVES * SIDE * SIDE];
const FLAT: Slopes = [0.0; LEAVES * SIDE * SIDE];

struct History {
    slopes: Vec<Slopes>,
    requires_grad: bool,
    is_leaf: bool,
}

#[derive(Clone)]
struct Model {
    storage: Rc<RefCell<Vec<f64>>>,
    history: Rc<RefCell<History>>,
    /// Into the storage and the history alike.
    layout: Layout,
}

impl Model {
    fn new(shape: &[usize], elements: Vec<(f64, Slopes)>, requires_grad: bool) -> Self {
        let (values, slopes) =
            elements.into_iter().map(|(value, slopes)| (value, if requires_grad { slopes } else { FLAT })).unzip();
        let history = Rc::new(RefCell::new(History { slopes, requires_grad, is_leaf: false }));
        Self { storage: Rc::new(RefCell::new(values)), history, layout: Layout::contiguous(shape) }
    }

    fn requires_grad(&self) -> bool {
        self.history.borrow().requires_grad
    }

    fn elements(&self) -> Vec<(f64, Slopes)> {
        self.layout.positions().map(|at| (self.storage.borrow()[at], self.history.borrow().slopes[at])).collect()
    }

    fn detach(&self) -> Self {
        let history = History { slopes: vec![FLAT; self.storage.borrow().len()], requires_grad: false, is_leaf: false };
        Self { history: Rc::new(RefCell::new(history)), ..self.clone() }
    }

    fn write(&self, elements: Vec<(f64, Slopes)>, source_requires_grad: bool, tracked: bool) {
        let mut history = self.history.borrow_mut();
        history.requires_grad |= tracked && source_requires_grad;
        for (at, (value, slopes)) in self.layout.positions().zip(elements) {
            self.storage.borrow_mut()[at] = value;
            if tracked {
                history.slopes[at] = slopes;
            }
        }
    }
}

/// A function's value and its two partial derivatives.
type Function = fn(f64, f64) -> [f64; 3];
const ADD: Function = |a, b| [a + b, 1.0, 1.0];
const MUL: Function = |a, b| [a * b, b, a];
const TANH: Function = |a, _| [a.tanh(), 1.0 - a.tanh().powi(2), 0.0];
const SECOND: Function = |_, b| [b, 0.0, 1.0];

fn combine(function: Function, a: &Model, b: &Model) -> Vec<(f64, Slopes)> {
    let one = |((a, along_a), (b, along_b)): ((f64, Slopes), (f64, Slopes))| {
        let [value, by_a, by_b] = function(a, b);
        (value, std::array::from_fn(|leaf| by_a * along_a[leaf] + by_b * along_b[leaf]))
    };
    a.elements().into_iter().zip(b.elements()).map(one).collect()
}

fn view(rng: &mut Rng, tensor: &Tensor, model: &Model) -> (Tensor, Model) {
    let dim = rng.usize(..2);
    let size = model.layout.shape[dim];
    let (length, start) = (size.div_ceil(2), rng.usize(..=size / 2));
    let (tensor, layout) = match rng.u8(..3) {
        0 => (tensor.t(), model.layout.transpose(0, 1)),
        1 => (tensor.slice(dim as isize, .., 2), model.layout.slice(dim, 0, length, 2)),
        _ => (tensor.narrow(dim as isize, start as isize, length), model.layout.slice(dim, start, length, 1)),
    };
    (tensor, Model { layout, ..model.clone() })
}

fn run(seed: u64, flush_percent: u8, device: &Device) -> Result<()> {
    let (mut rng, mut flushes) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let context = format!("seed {seed}, flushing after {flush_percent}% of the steps");
    let mut live: Vec<(Tensor, Model)> = Vec::new();
    for leaf in 0..LEAVES {
        let values: Vec<_> = (0..SIDE * SIDE).map(|_| rng.f32() - 0.5).collect();
        let element = |(at, &value): (usize, &f32)| {
            (value.into(), std::array::from_fn(|other| f64::from(other == leaf * SIDE * SIDE + at)))
        };
        let model = Model::new(&[SIDE, SIDE], values.iter().enumerate().map(element).collect(), true);
        model.history.borrow_mut().is_leaf = true;
        live.push((Tensor::from_vec(values, [SIDE, SIDE], device).with_grad(), model));
    }
    let mut gradients = FLAT;
    let check_values = |(tensor, model): &(Tensor, Model)| {
        assert_eq!(tensor.requires_grad().unwrap(), model.requires_grad(), "{context}");
        assert_within(tensor, &model.elements().iter().map(|element| element.0).collect::<Vec<_>>(), 1e-4, &context);
    };

    for _ in 0..40 {
        let chosen = rng.usize(..live.len());
        let (mut x, model) = (live[chosen].0.share(), live[chosen].1.clone());
        let alike: Vec<_> = live.iter().filter(|other| other.1.layout.shape == model.layout.shape).collect();
        let (y, other) = rng.choice(alike).map(|(tensor, model)| (tensor.share(), model.clone())).unwrap();
        let (action, tracked) = (rng.u8(..16), rng.u8(..4) > 0);
        let _mode = GradMode::set(tracked || action < 3);
        let computed = |tensor, function, other: &Model| {
            (
                tensor,
                Model::new(
                    &model.layout.shape,
                    combine(function, &model, other),
                    tracked && (model.requires_grad() || other.requires_grad()),
                ),
            )
        };
        match action {
            0..3 => live.push(view(&mut rng, &x, &model)),
            3 => live.push((x.detach(), model.detach())),
            4 => live.push(computed(&x * &y, MUL, &other)),
            5 => live.push(computed(&x + &y, ADD, &other)),
            6 => live.push(computed(x.tanh(), TANH, &model)),
            7 => live.push(computed(x.clone(), SECOND, &model)),
            8..12 => {
                let (result, function, source) = match action {
                    8 => (x.add_(&y), ADD, &other),
                    9 => (x.mul_(&y), MUL, &other),
                    10 => (x.copy_(&y), SECOND, &other),
                    _ => (x.tanh_(), TANH, &model),
                };
                let is_refused = tracked && model.history.borrow().is_leaf;
                assert_eq!(
                    result.map_err(|error| error.kind()),
                    if is_refused { Err(ErrorKind::InplaceLeaf) } else { Ok(()) },
                    "{context}"
                );
                if !is_refused {
                    model.write(combine(function, &model, source), source.requires_grad(), tracked);
                }
            }
            12 if chosen >= LEAVES => drop(live.swap_remove(chosen)),
            13 if flush_percent > 0 => check_values(&live[chosen]),
            _ if model.requires_grad() => {
                x.backward_with(Some(&x.ones_like()), true)?;
                model.elements().iter().for_each(|(_, slopes)| {
                    gradients.iter_mut().zip(slopes).for_each(|(total, slope)| *total += slope)
                });
            }
            _ => {}
        }
        if flushes.u8(..100) < flush_percent {
            device.flush()?;
        }
    }
    for ((leaf, _), wanted) in live.iter().zip(gradients.chunks(SIDE * SIDE)) {
        assert_within(&leaf.grad()?.unwrap_or_else(|| leaf.zeros_like()), wanted, 1e-4, &context);
    }
    live.iter().for_each(check_values);
    Ok(())
}

#[test]
fn aliasing_matches_a_model_that_copies_everything_wherever_flushes_fall() -> Result<()> {
    let (device, count) = (device(), tenure_tests::rounds(40, 500) as u64);
    (0..count)
        .try_for_each(|seed| [0, 15, 100].into_iter().try_for_each(|flush_percent| run(seed, flush_percent, &device)))
}
