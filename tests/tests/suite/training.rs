//! Modules, optimizers and the loader.

use tenure::prelude::*;
use tenure::{ErrorKind, Result};
use tenure_tests::{assert_close, assert_within, device, grad_of, values, vector};

#[derive(Module)]
struct Tied {
    embed: Embedding,
    blocks: Vec<Sequential>,
    head: Linear,
    scale: Tensor,
    width: usize,
    #[module(skip)]
    reduction: Reduction,
}

impl Tied {
    fn new(device: &Device) -> Self {
        let embed = Embedding::new(5, 4, device);
        let head = Linear { weight: embed.weight.share(), bias: None };
        let blocks = vec![
            Sequential::new().then(Linear::new(4, 4, device)).then(Tanh).then(Linear::new(4, 4, device).without_bias()),
        ];
        Self {
            embed,
            blocks,
            head,
            scale: Tensor::ones([4], device).view([1, 4]),
            width: 4,
            reduction: Reduction::Mean,
        }
    }

    fn loss(&self) -> Result<Tensor> {
        let tokens = Tensor::arange(self.width, &self.scale.device()?);
        Ok(self
            .head
            .forward(&(self.blocks[0].forward(&self.embed.forward(&tokens)) * &self.scale))
            .cross_entropy(&(&tokens + 1), self.reduction))
    }

    fn step(&self, adam: &mut Adam) -> Result<f64> {
        let loss = self.loss()?;
        adam.zero_grad();
        loss.backward()?;
        adam.step()?;
        Ok(loss.item::<f32>()?.into())
    }
}

#[test]
fn parameters_have_pytorchs_names_and_tied_ones_come_once() {
    let model = Tied::new(&device());
    let names: Vec<_> = model.parameters().into_iter().map(|parameter| parameter.name).collect();
    assert_eq!(names, ["embed.weight", "blocks.0.0.weight", "blocks.0.0.bias", "blocks.0.2.weight"]);
    assert_eq!(model.buffers()[0].name, "scale");
}

#[test]
fn a_model_that_moves_in_mid_run_trains_on_as_if_it_had_not() -> Result<()> {
    let (first, second) = (device(), device());
    let train = |interrupt: &dyn Fn(&mut Tied, &mut Adam) -> Result<()>| -> Result<(Tied, f64)> {
        manual_seed(3);
        let mut model = Tied::new(&first);
        let mut adam = Adam::new(model.parameters(), 0.05)?;
        let start = (0..3).map(|_| model.step(&mut adam)).collect::<Result<Vec<_>>>()?[0];
        interrupt(&mut model, &mut adam)?;
        let end = (0..3).map(|_| model.step(&mut adam)).collect::<Result<Vec<_>>>()?[2];
        assert!(end < start, "the loss went from {start} to {end}");
        Ok((model, end))
    };
    let (_, unmoved) = train(&|_, _| Ok(()))?;
    let moved = [
        train(&|model, _| model.to_device(&second))?,
        train(&|model, adam| adam.to_device(&second).and(model.to_device(&second)))?,
    ];
    for (model, loss) in moved {
        assert!((loss - unmoved).abs() < 1e-5, "{loss} against {unmoved}");
        assert!(model.head.weight.is(&model.embed.weight));
        assert!(
            model
                .parameters()
                .iter()
                .all(|parameter| parameter.is_leaf().unwrap() && parameter.device().unwrap() == second)
        );
    }
    Ok(())
}

#[test]
fn an_optimizer_refuses_what_could_not_learn() -> Result<()> {
    let device = device();
    let model = Tied::new(&device);
    assert!(Sgd::new([&(&*model.embed.weight * 2.0)], 0.1).is_err_and(|error| error.to_string().contains("no leaf")));
    assert!(Sgd::new(model.parameters(), f64::NAN).is_err_and(|error| error.kind() == ErrorKind::Argument));
    assert!(Sgd::new(Relu.parameters(), 0.1).is_err());

    let before = values(&model.embed.weight)?;
    model.embed.weight.sum_all().backward()?;
    let mut sgd = Sgd::new(model.parameters(), 0.5)?;
    assert!(sgd.step().is_err_and(|error| error.to_string().contains("blocks.0.0.bias")));
    assert_eq!(values(&model.embed.weight)?, before);
    sgd.allow_unused().step()?;
    assert_close(&model.embed.weight, &before.iter().map(|value| value - 0.5).collect::<Vec<_>>());
    assert_eq!(model.embed.weight.last_writer()?.unwrap().op, "step");
    Ok(())
}

#[test]
fn adam_follows_its_formula_and_a_parameter_listed_twice_steps_once() -> Result<()> {
    let weight = Param::new(vector(&[1.0, -2.0], &device()));
    let mut adam = Adam::new([&weight, &weight], 0.1)?;
    let mut model = [1.0, -2.0].map(|start: f64| (start, 0.0, 0.0));
    for step in 1..=6 {
        adam.zero_grad();
        weight.square().sum_all().backward()?;
        adam.step()?;
        for (x, mean, square) in &mut model {
            (*mean, *square) = (0.9 * *mean + 0.2 * *x, 0.999 * *square + 0.004 * *x * *x);
            *x -= 0.1 * *mean / (1.0 - 0.9f64.powi(step)) / ((*square / (1.0 - 0.999f64.powi(step))).sqrt() + 1e-8);
        }
    }
    assert_within(&weight, &model.map(|state| state.0), 1e-6, "weights");
    Ok(())
}

#[test]
fn an_epoch_has_every_sample_once_in_a_seeded_order() -> Result<()> {
    let device = device();
    let samples = || (Tensor::arange(10, &device), Tensor::arange(20, &device).view([10, 2]));
    let order = |loader: &mut Loader<(Tensor, Tensor)>| -> Result<Vec<Vec<i32>>> {
        let labels = |batch: Result<(Tensor, Tensor)>| {
            let (labels, rows) = batch?;
            assert_eq!(values(&(&labels * 2))?, values(&rows.select(1, 0))?);
            labels.to_vec()
        };
        loader.epoch().map(labels).collect()
    };
    let mut loader = Loader::new(samples(), 4)?.seeded(1);
    let (first, second) = (order(&mut loader)?, order(&mut loader)?);
    assert_eq!(first.iter().map(Vec::len).collect::<Vec<_>>(), [4, 4, 2]);
    assert_ne!(first, second);
    assert_eq!(first, order(&mut Loader::new(samples(), 4)?.seeded(1))?);
    let mut seen = first.concat();
    seen.sort_unstable();
    assert_eq!(seen, (0..10).collect::<Vec<_>>());
    assert_eq!(order(&mut Loader::new(samples(), 4)?.in_order().drop_last())?, [[0, 1, 2, 3], [4, 5, 6, 7]]);
    assert!(Loader::new((samples().0, Tensor::arange(9, &device)), 4).is_err());
    Ok(())
}

#[test]
fn updates_of_two_parameters_on_one_storage_add_up_on_any_device() -> Result<()> {
    let first = Param::new(Tensor::zeros([2, 2], &device()));
    let mut pair = [Param::new(first.t()), first];
    let mut sgd = Sgd::new(pair.parameters(), 1.0)?;
    for wanted in [-11.0, -22.0] {
        sgd.zero_grad();
        (pair[0].sum_all() + pair[1].sum_all() * 10.0).backward()?;
        sgd.step()?;
        pair.iter().for_each(|parameter| assert_close(parameter, &[wanted; 4]));
        pair.to_device(&device())?;
    }
    Ok(())
}

#[test]
fn groups_have_their_own_rates_and_follow_one_schedule() -> Result<()> {
    let device = device();
    let [a, b] = [(); 2].map(|()| Param::new(Tensor::zeros([1], &device)));
    let mut sgd = Sgd::new([&a], 1.0)?.with_schedule(Schedule::step(1, 0.5).with_warm_up(2))?;
    assert!(sgd.add_group([&b, &a], 1.0, Default::default()).is_err());
    assert_eq!(sgd.add_group([&b], 10.0, Default::default())?, 1);
    for rate in [0.5, 1.0, 1.0, 0.5, 0.25] {
        assert_eq!(sgd.scheduled_lr(), rate);
        sgd.zero_grad();
        (&*a + &b).sum_all().backward()?;
        sgd.step()?;
    }
    assert_close(&Tensor::cat(&[&*a, &b], 0), &[-3.25, -32.5]);
    let cosine = Schedule::cosine(6, 0.5).with_warm_up(2);
    assert_eq!([2, 4, 6, 9].map(|done| cosine.factor(done)), [1.0, 0.75, 0.5, 0.5]);
    Ok(())
}

#[test]
fn accumulated_gradients_are_those_of_the_whole_batch_and_can_be_clipped() -> Result<()> {
    let device = device();
    let (layer, x) = (Linear::new(3, 2, &device), tenure_tests::noise(&[8, 3], &device));
    layer.forward(&x).square().mean_all().backward()?;
    let whole = grad_of(&layer.weight).clone();
    layer.zero_grad();
    x.chunk(4, 0)?.iter().try_for_each(|part| (layer.forward(part).square().mean_all() / 4).backward())?;
    tenure::optim::clip_grad_value_(layer.parameters(), 0.01)?;
    tenure_tests::assert_alike(&grad_of(&layer.weight), &whole.clamp(-0.01, 0.01), "gradients");
    Ok(())
}
