//! Loading from a dataset on worker threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tenure::data::{Dataset, SampleError, Shaped};
use tenure::prelude::*;
use tenure::{ErrorKind, Result};
use tenure_tests::device;

/// Each sample is its number and some of its seed. Two samples fail.
#[derive(Default)]
struct Numbers {
    faulty: bool,
    reads: Arc<AtomicUsize>,
}

impl Dataset for Numbers {
    type Sample = (i32, Shaped<i32>);

    fn len(&self) -> usize {
        50
    }

    fn sample(&self, index: usize, seed: u64) -> Result<Self::Sample, SampleError> {
        self.reads.fetch_add(1, Relaxed);
        match index {
            5 if self.faulty => Err("the disk is gone".into()),
            9 if self.faulty => panic!("a bug in {index}"),
            _ => Ok((index as i32, Shaped(vec![seed as i32; 2], vec![1, 2]))),
        }
    }
}

#[test]
fn any_number_of_workers_gives_the_same_batches_and_each_epoch_new_ones() -> Result<()> {
    let device = device();
    let epochs = |workers| {
        let mut loader = Loader::from_dataset(Numbers::default(), 8, &device)?.seeded(3).workers(workers);
        let read = |batch: Result<(Tensor, Tensor)>| {
            batch.and_then(|(index, noise)| Ok([index.to_vec::<i32>()?, noise.to_vec()?]))
        };
        loader.epoch().chain(loader.epoch()).map(read).collect::<Result<Vec<_>>>()
    };
    let batches = epochs(1)?;
    assert_eq!([epochs(3)?, epochs(100)?], [batches.clone(), batches.clone()]);
    let column = |epoch: usize, field: usize| {
        let mut all: Vec<_> = batches[7 * epoch..][..7].iter().flat_map(|batch| batch[field].clone()).collect();
        all.sort_unstable();
        all
    };
    assert!(column(0, 0).into_iter().eq(0..50) && column(1, 0) == column(0, 0));
    assert!(batches[0][0] != batches[7][0] && column(0, 1) != column(1, 1));
    Ok(())
}

#[test]
fn an_error_or_a_panic_is_that_of_its_batch() -> Result<()> {
    let device = device();
    let mut loader = Loader::from_dataset(Numbers { faulty: true, ..Numbers::default() }, 4, &device)?.in_order();
    let errors: Vec<_> = loader.epoch().map(Result::err).collect();
    assert_eq!(errors.iter().flatten().map(|error| error.kind()).collect::<Vec<_>>(), [ErrorKind::Data; 2]);
    assert!(errors[1].as_ref().unwrap().to_string().contains("sample 5: the disk is gone"));
    assert!(errors[2].as_ref().unwrap().to_string().contains("sample 9: it panicked: a bug in 9"));

    let mut ragged = Loader::from_dataset(vec![vec![1], vec![2, 3]], 2, &device)?;
    assert!(ragged.epoch().next().unwrap().unwrap_err().to_string().contains("use `Sequence`"));
    Ok(())
}

#[test]
fn workers_read_only_a_little_ahead_and_end_with_the_epoch() -> Result<()> {
    let dataset = Numbers::default();
    let reads = dataset.reads.clone();
    let mut loader = Loader::from_dataset(dataset, 2, &device())?.workers(2);
    drop(loader.epoch().next().unwrap()?);
    drop(loader);
    assert_eq!(Arc::strong_count(&reads), 1);
    assert!(reads.load(Relaxed) <= 10, "{reads:?}");
    Ok(())
}
