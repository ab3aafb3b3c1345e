//! Submits and waits, with wgpu's errors caught.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::util::StagingBelt;
use wgpu::{ErrorFilter, PollType, SubmissionIndex};

use crate::{GpuError, Stats};

/// Enough that the device never waits for the host.
const MAX_IN_FLIGHT: usize = 4;

/// The size of a staging buffer for uploads, and how much of them one submit carries. Running out of staging memory
/// would lose the device.
const STAGING_BYTES: usize = 1 << 20;
const MAX_STAGED_BYTES: usize = 8 << 20;
/// What an upload counts for at the least, since its command keeps a buffer alive.
const UPLOAD_OVERHEAD: usize = 4096;

thread_local! {
    /// For each thread, or the waits of a loader's workers would be taken off the training loop's time.
    pub(crate) static WAITED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The uploads since the last submit, in staging buffers that come back when they have been copied.
struct Uploads {
    belt: StagingBelt,
    copies: Option<wgpu::CommandEncoder>,
    bytes: usize,
}

pub(crate) struct Queue {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub stats: Mutex<Stats>,
    in_flight: Mutex<VecDeque<SubmissionIndex>>,
    uploads: Mutex<Uploads>,
    lost: Arc<OnceLock<String>>,
    /// lavapipe's `submit` blocks until the one before has run. Waiting for that first lets the time count as a wait.
    blocks_in_submit: bool,
}

impl Queue {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let (stats, in_flight, lost) = Default::default();
        let belt = StagingBelt::new(device.clone(), STAGING_BYTES as u64);
        let uploads = Mutex::new(Uploads { belt, copies: None, bytes: 0 });
        let blocks_in_submit = device.adapter_info().driver == "llvmpipe";
        Self { blocks_in_submit, queue, device, stats, in_flight, uploads, lost }
    }

    /// Only for devices that tenure opens: there is one callback, and a user's device may have its own.
    pub fn watch_for_loss(&self) {
        let lost = self.lost.clone();
        self.device.set_device_lost_callback(move |reason, message| drop(lost.set(format!("{message} ({reason:?})"))));
    }

    /// Counts the device as lost. wgpu may go on after a failed upload or submit, but without writes that were reported
    /// as made.
    fn give_up(&self, cause: impl ToString) -> GpuError {
        GpuError::Lost(self.lost.get_or_init(|| cause.to_string()).clone())
    }

    /// Runs `calls` and gives their result with the first error that wgpu raised in them.
    pub fn scoped<T>(&self, calls: impl FnOnce() -> T) -> (T, Option<wgpu::Error>) {
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let [internal, validation, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let result = calls();
        let errors = [memory, validation, internal].map(|scope| pollster::block_on(scope.pop()));
        (result, errors.into_iter().flatten().next())
    }

    /// Like [`Self::scoped`], and also fails on a lost device, which no scope reports.
    pub fn checked<T>(&self, calls: impl FnOnce() -> T) -> Result<T, GpuError> {
        let (result, error) = self.scoped(calls);
        match self.lost.get() {
            Some(reason) => Err(GpuError::Lost(reason.clone())),
            None => error.map_or(Ok(result), |error| Err(GpuError::wgpu(error))),
        }
    }

    /// Has `bytes` at the start of `buffer` for all work submitted from now on.
    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<(), GpuError> {
        for (offset, piece) in (0..).step_by(STAGING_BYTES).zip(bytes.chunks(STAGING_BYTES)) {
            let mut uploads = self.uploads.lock();
            let Uploads { belt, copies, bytes: staged } = &mut *uploads;
            let size = wgpu::BufferSize::new(piece.len() as u64).expect("a chunk is not empty");
            let stage = || {
                let encoder = copies.get_or_insert_with(|| self.device.create_command_encoder(&Default::default()));
                belt.write_buffer(encoder, buffer, offset, size).copy_from_slice(piece);
            };
            // The belt panics if it cannot get a staging buffer.
            let outcome =
                self.checked(|| catch_unwind(AssertUnwindSafe(stage))).map_err(|error| self.give_up(error))?;
            outcome.map_err(|_| self.give_up("it had no staging memory for an upload"))?;
            *staged += piece.len().max(UPLOAD_OVERHEAD);
            if *staged >= MAX_STAGED_BYTES {
                drop(uploads);
                self.submit(|_| {})?;
                self.throttle()?;
            }
        }
        Ok(())
    }

    /// Submits what `record` encodes, after all earlier uploads.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<SubmissionIndex, GpuError> {
        self.submit_part(false, record)
    }

    /// Like [`Self::submit`]. One that `continues` the one before counts with it as one in flight.
    pub fn submit_part(
        &self,
        continues: bool,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<SubmissionIndex, GpuError> {
        let commands = self.checked(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            encoder.finish()
        });
        // The part before may have overwritten inputs.
        let commands = commands.map_err(|error| if continues { self.give_up(error) } else { error })?;
        if self.blocks_in_submit {
            self.wait_until_in_flight(0)?;
        }
        let mut uploads = self.uploads.lock();
        let index = self.checked(|| {
            uploads.belt.finish();
            let index = self
                .queue
                .submit(uploads.copies.take().map(wgpu::CommandEncoder::finish).into_iter().chain([commands]));
            uploads.belt.recall();
            index
        });
        let index = index.map_err(|error| self.give_up(error))?;
        uploads.bytes = 0;
        drop(uploads);
        let index = index.ok_or_else(|| self.give_up("it took no more work"))?;
        let mut in_flight = self.in_flight.lock();
        if continues {
            in_flight.pop_back();
        }
        in_flight.push_back(index.clone());
        drop(in_flight);
        self.stats.lock().submits += 1;
        Ok(index)
    }

    pub fn poll(&self, how: PollType) -> Result<(), GpuError> {
        // `poll` panics if the device is lost while it waits.
        let polled = self.checked(|| catch_unwind(AssertUnwindSafe(|| self.device.poll(how))))?;
        polled.map_err(|_| self.give_up("it stopped while work was running"))?.map(drop).map_err(GpuError::wgpu)
    }

    /// Runs `wait` and counts its time as spent on the device.
    pub fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = tracing::debug_span!("wait").in_scope(wait);
        WAITED.set(WAITED.get() + start.elapsed());
        result
    }

    pub fn wait(&self, index: SubmissionIndex) -> Result<(), GpuError> {
        self.waiting(|| self.poll(PollType::Wait { submission_index: Some(index), timeout: None }))
    }

    pub fn throttle(&self) -> Result<(), GpuError> {
        self.wait_until_in_flight(MAX_IN_FLIGHT)
    }

    fn wait_until_in_flight(&self, most: usize) -> Result<(), GpuError> {
        let mut in_flight = self.in_flight.lock();
        let excess = in_flight.len().saturating_sub(most);
        let newest_excess = in_flight.drain(..excess).next_back();
        drop(in_flight);
        newest_excess.map_or(Ok(()), |index| self.wait(index))
    }

    pub fn submit_uploads(&self) -> Result<(), GpuError> {
        let has_uploads = self.uploads.lock().bytes > 0;
        if has_uploads { self.submit(|_| {}).map(drop) } else { Ok(()) }
    }

    pub fn drain(&self) -> Result<(), GpuError> {
        self.submit_uploads()?;
        self.in_flight.lock().clear();
        self.waiting(|| self.poll(PollType::wait_indefinitely()))
    }
}
