//! Takes buckets from the device, through the ranks and back. While this thread sums one, the device computes and sends
//! the next, and a second thread uploads the one before.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use tenure_core::{Device, Download, Result, Tensor};

use super::link::Link;
use super::wire::{Parcel, Reducer, Uploaded, decode};
use super::{ExchangeStats, disagreement};

pub(super) struct Pipeline {
    parcels: Vec<Parcel>,
    reducer: Reducer,
    to_upload: Sender<(Parcel, Device)>,
    uploaded: Receiver<(Parcel, Uploaded, Duration)>,
}

impl Pipeline {
    /// Its thread lasts as long as it does, since wgpu keeps a little memory for every thread that it has seen.
    pub fn new() -> Result<Self> {
        let ((to_upload, jobs), (done, uploaded)) = (channel::<(Parcel, Device)>(), channel());
        let upload = move || {
            for (parcel, device) in jobs {
                let (start, waited) = (Instant::now(), device.stats().waited);
                let bucket = parcel.upload(&device);
                let time = start.elapsed().saturating_sub(device.stats().waited - waited);
                drop(device);
                let _ = done.send((parcel, bucket, time));
            }
        };
        let started = std::thread::Builder::new().name("tenure-upload".into()).spawn(upload);
        started.map_err(|error| disagreement(format!("cannot start a thread: {error}")))?;
        Ok(Self { parcels: Vec::new(), reducer: Reducer::default(), to_upload, uploaded })
    }

    /// The mean over the ranks of each bucket that `pack` gives. `formats` has each one's length and whether it travels
    /// as `f16`. An error on any rank is an error on all.
    pub fn average(
        &mut self,
        link: &mut Link,
        device: &Device,
        formats: &[(usize, bool)],
        pack: impl FnOnce() -> Result<Vec<Tensor>>,
        stats: &mut ExchangeStats,
    ) -> Result<Vec<Tensor>> {
        let mut spare = std::mem::take(&mut self.parcels).into_iter();
        let parcel = |&(len, half): &(usize, bool)| {
            let fits = |parcel: &Parcel| matches!(parcel, Parcel::Half { .. }) == half;
            let mut parcel = spare.next().filter(fits).unwrap_or_else(|| Parcel::new(half));
            parcel.resize(len);
            parcel
        };
        let parcels: Vec<_> = formats.iter().map(parcel).collect();
        let encode = || Ok(parcels.iter().zip(pack()?).flat_map(|(parcel, bucket)| parcel.encode(bucket)).collect());
        let (downloads, check) = link.agree("exchange", Download::start(device, encode))?;

        let (mut downloads, mut sent) = (downloads.into_iter(), 0);
        let reduced: Result<()> = parcels.into_iter().try_for_each(|mut parcel| {
            let copy = |to: &mut [u8], from: &[u8]| timed(&mut stats.readback, || to.copy_from_slice(from));
            link.agree("exchange", parcel.receive(&mut downloads, copy))?;
            timed(&mut stats.reduce, || self.reducer.average(link, &mut parcel));
            stats.bytes += parcel.bytes() as u64;
            sent += usize::from(self.to_upload.send((parcel, device.clone())).is_ok());
            Ok(())
        });
        let mut buckets = Vec::new();
        for (parcel, bucket, time) in self.uploaded.iter().take(sent) {
            self.parcels.push(parcel);
            buckets.push(decode(bucket));
            stats.upload += time;
        }
        stats.exchanges += 1;
        reduced?;
        let complete = (buckets.len() == formats.len())
            .then_some(())
            .ok_or_else(|| disagreement("its upload thread ended".into()));
        let outcome = complete.and_then(|()| check()).and_then(|()| buckets.iter().try_for_each(Tensor::check));
        link.agree("exchange", outcome).map(|()| buckets)
    }
}

fn timed(total: &mut Duration, work: impl FnOnce()) {
    let start = Instant::now();
    work();
    *total += start.elapsed();
}
