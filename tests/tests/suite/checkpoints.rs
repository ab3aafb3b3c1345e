//! Stopping and resuming a run.

use std::path::Path;

use tenure::prelude::*;
use tenure::{ErrorKind, Result};
use tenure_tests::{assert_within, device, noise, values};

struct Run {
    model: Sequential,
    adam: AdamW,
    scaler: GradScaler,
    loader: Loader<(Tensor, Tensor)>,
    steps: u32,
}

impl Run {
    fn new(seed: u64, device: &Device) -> Result<Self> {
        manual_seed(seed);
        let model = Sequential::new().then(Linear::new(3, 4, device)).then(BatchNorm::new(4, device));
        let model = model.then(Dropout::new(0.3)).then(Linear::new(4, 1, device));
        let mut parameters = model.parameters();
        let last = parameters.split_off(4);
        let mut adam = AdamW::new(parameters, 0.1)?.with_schedule(Schedule::cosine(20, 0.0).with_warm_up(2))?;
        adam.add_group(last, 0.03, Default::default())?;
        let loader = Loader::new((noise(&[12, 3], device), noise(&[12, 1], device)), 4)?;
        Ok(Self { model, adam, scaler: GradScaler::new(true, device), loader, steps: 0 })
    }

    fn checkpoint(&mut self) -> Checkpoint<'_> {
        let parts = Checkpoint::new().module("model", &mut self.model).optimizer("adam", &mut self.adam);
        parts.scaler("scaler", &mut self.scaler).loader("loader", &mut self.loader).value("steps", &mut self.steps)
    }

    /// Trains for four epochs in all, and gives every number that it then has.
    fn finish(&mut self, mut after_step: impl FnMut(&mut Self) -> Result<()>) -> Result<Vec<Vec<f64>>> {
        let _precision = autocast(true);
        while self.loader.epochs_done() < 4 {
            for batch in self.loader.epoch() {
                let (x, y) = batch?;
                self.adam.zero_grad();
                self.scaler.backward(&self.model.forward(&x).mse_loss(&y, Reduction::Mean))?;
                self.scaler.step(&mut self.adam)?;
                self.steps += 1;
                after_step(self)?;
            }
        }
        self.numbers()
    }

    fn numbers(&self) -> Result<Vec<Vec<f64>>> {
        let counts = vec![self.steps.into(), self.scaler.scale()?.into(), self.adam.scheduled_lr()];
        self.model.state_dict().iter().map(|named| values(named)).chain([Ok(counts)]).collect()
    }
}

#[test]
fn a_run_resumed_after_any_step_is_bit_for_bit_the_unbroken_one() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let path = |step: u32| folder.path().join(step.to_string());
    let unbroken = Run::new(0, &device)?.finish(|_| Ok(()))?;
    let save = |run: &mut Run| {
        let path = path(run.steps);
        run.checkpoint().save(path)
    };
    let mut saving = Run::new(0, &device)?;
    save(&mut saving)?;
    assert_eq!(saving.finish(save)?, unbroken);
    for step in 0..=12 {
        let mut resumed = Run::new(1, &device)?;
        resumed.checkpoint().load(path(step))?;
        assert_eq!(resumed.finish(|_| Ok(()))?, unbroken, "from step {step}");
    }
    Ok(())
}

/// The file is that of `Run::new(0)` after seven steps, on an adapter with f16. It must never be written again.
#[test]
fn a_file_of_format_1_opens_and_goes_on() -> Result<()> {
    let mut run = Run::new(1, &device())?;
    run.checkpoint().load(Path::new(env!("CARGO_MANIFEST_DIR")).join("data/format-1.safetensors"))?;
    assert_eq!(
        (run.steps, run.loader.epochs_done(), run.adam.scheduled_lr()),
        (7, 2, 0.1 * Schedule::cosine(20, 0.0).with_warm_up(2).factor(7))
    );
    let first = |run: &Run| run.model.parameters()[0].select(0, 0);
    assert_within(&first(&run), &[0.49372175, -0.31917232, -0.70202690], 1e-7, "as saved");
    run.finish(|_| Ok(()))?;
    assert_eq!(run.steps, 12);
    assert_within(&first(&run), &[0.5863, -0.2976, -0.6646], 0.01, "at the end");
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_is_refused_by_name_and_changes_nothing() -> Result<()> {
    let (device, file) = (device(), tempfile::NamedTempFile::new().unwrap());
    let (mut saved, mut run, path) = (Run::new(0, &device)?, Run::new(1, &device)?, file.path());
    saved.finish(|_| Ok(()))?;
    saved.checkpoint().save(path)?;
    let (good, before) = (std::fs::read(path).unwrap(), run.numbers()?);
    let changes = [
        (r#"format":"1""#, r#"format":"9""#, "format \"9\""),
        ("adamw", "other", "state of \"other\""),
        ("0.bias\\", "0.skew\\", "in the place of"),
        ("adam.0.1", "adam.0.7", "is missing"),
        (r#"samples\":12"#, r#"samples\":13"#, "saved with"),
        (r#"\"steps\":12}"#, r#"\"other\":12}"#, "the parts"),
        ("tenure.random", "tenure.rundom", "damaged"),
    ];
    for (old, new, cause) in changes {
        let mut bytes = good.clone();
        let at = bytes.windows(old.len()).position(|window| window == old.as_bytes()).expect(old);
        bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
        std::fs::write(path, bytes).unwrap();
        let error = run.checkpoint().load(path).unwrap_err();
        let says = |part| error.to_string().contains(part);
        assert!(error.kind() == ErrorKind::File && says(cause) && says(path.to_str().unwrap()), "{error}");
    }
    saved.model.save(path)?;
    assert!(run.checkpoint().load(path).unwrap_err().to_string().contains("not a checkpoint"));
    assert_eq!((run.numbers()?, run.loader.epochs_done()), (before, 0));
    assert!(Checkpoint::new().value("best", &mut f64::INFINITY.clone()).save(path).is_err());
    Ok(())
}

#[test]
fn a_loader_resumes_within_an_epoch_until_its_iterator_is_dropped() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut run = Run::new(0, &device())?;
    let left_after_loading = |run: &mut Run| {
        run.checkpoint().load(file.path()).map(|()| (run.loader.epochs_done(), run.loader.epoch().len()))
    };
    let mut epoch = run.loader.epoch();
    assert_eq!(epoch.by_ref().count(), 3);
    run.checkpoint().save(file.path())?;
    assert_eq!(left_after_loading(&mut run)?, (0, 0), "what follows the loop is still to run");

    assert_eq!(run.loader.epoch().take(1).count(), 1);
    run.checkpoint().save(file.path())?;
    let mut stale = run.loader.epoch();
    assert_eq!(left_after_loading(&mut run)?, (2, 3));
    assert!(stale.next().unwrap().is_err());
    Ok(())
}
