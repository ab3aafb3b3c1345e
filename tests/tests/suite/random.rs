//! Random numbers.

use tenure::prelude::*;
use tenure::{Generator, Result};
use tenure_tests::{assert_within, device, device_variants, values};

#[test]
fn the_bits_are_those_of_threefry() -> Result<()> {
    // The seed whose first key is 0, for which Random123 publishes the words of counter 0.
    let seed = 0x0e21_7c1e_66c8_8cc3;
    let first = Generator::new(seed).rand([1], &device()).item::<f32>()?;
    assert_eq!(first, (0x6b20_0159u32 >> 8) as f32 / (1 << 24) as f32);
    Ok(())
}

#[test]
fn a_seed_gives_the_same_numbers_on_every_variant_and_thread() -> Result<()> {
    let draw = |device: Device| {
        manual_seed(5);
        values(&Tensor::cat(&[Tensor::rand([1001], &device), Tensor::rand([7], &device)], 0)).unwrap()
    };
    let first = draw(device());
    assert_ne!(first[..7], first[1001..]);
    std::thread::scope(|scope| {
        for (variant, device) in device_variants() {
            let first = &first;
            scope.spawn(move || assert_eq!(draw(device), *first, "{variant}"));
        }
    });
    Ok(())
}

#[test]
fn draws_have_their_distributions_and_do_not_correlate() -> Result<()> {
    let (device, mut generator, count) = (device(), Generator::new(1), 1_000_000);
    let (a, b, normal) =
        (generator.rand([count], &device), generator.rand([count], &device), generator.randn([count], &device));
    assert!(a.amin((), false).item::<f32>()? >= 0.0 && a.amax((), false).item::<f32>()? < 1.0);
    assert_within(&a.mean_all(), &[0.5], 0.002, "mean");
    for other in [b, a.roll(1, 0), a.roll(64, 0), a.roll(256, 0)] {
        assert_within(&(((&a - 0.5) * (other - 0.5)).mean_all() * 12.0), &[0.0], 0.005, "correlation");
    }
    let moments = [1, 2, 3].map(|power| normal.pow(power).mean_all());
    assert_within(&Tensor::stack(&moments, 0), &[0.0, 1.0, 0.0], 0.012, "moments");

    let dice = generator.randint(-1..5, [60_000], &device);
    assert_within(&(dice + 1).one_hot(6).mean(0, false), &[1.0 / 6.0; 6], 0.006, "dice");
    let wide = generator.randint(0..1_500_000_000, [100_000], &device);
    assert_within(&wide.lt(600_000_000).mean_all(), &[0.4], 0.006, "a range near the limit");
    Ok(())
}

#[test]
fn dropout_keeps_the_mean_and_its_gradient_follows_the_mask() -> Result<()> {
    manual_seed(2);
    let (x, mut dropout) = (Tensor::ones([100_000], &device()).with_grad(), Dropout::new(0.25));
    let dropped = dropout.forward(&x);
    dropped.sum_all().backward()?;
    assert_within(&dropped.eq(0).mean_all(), &[0.25], 0.005, "share dropped");
    assert_within(&dropped.mean_all(), &[1.0], 0.007, "mean");
    assert_eq!(values(&x.grad()?.unwrap())?, values(&dropped)?);
    dropout.eval();
    assert_eq!(values(&dropout.forward(&x))?, values(&x)?);
    Ok(())
}

/// Mesa 22.3 never finished compiling a kernel whose address came from a random number of its own making.
#[test]
fn one_random_index_can_be_drawn_and_used_in_the_same_kernel() -> Result<()> {
    let device = device();
    let table = Tensor::arange(17, &device).unsqueeze(1).repeat([1, 8]);
    let draw = || Generator::new(3).randint(0..17, [1], &device);
    let index = values(&draw())?[0];
    assert_eq!(values(&table.index_select(0, &draw()))?, [index; 8]);
    assert_eq!(values(&table.zeros_like().index_add(0, &draw(), &table.narrow(0, 1, 1)).argmax(0, false))?, [index; 8]);
    Ok(())
}
