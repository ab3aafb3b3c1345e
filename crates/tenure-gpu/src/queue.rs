//! Submits and waits, with wgpu's errors caught.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use wgpu::{ErrorFilter, PollType, SubmissionIndex};

use crate::{GpuError, Stats};

/// Enough that the device never waits for the host.
const MAX_IN_FLIGHT: usize = 4;

pub(crate) struct Queue {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub stats: Mutex<Stats>,
    in_flight: Mutex<VecDeque<SubmissionIndex>>,
    /// What uploads since the last submit hold in wgpu's staging memory.
    pub staged_bytes: Mutex<usize>,
    lost: Arc<OnceLock<String>>,
    /// lavapipe's `submit` blocks until the one before has run. Waiting for that first lets the time count as a wait.
    blocks_in_submit: bool,
}

impl Queue {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let (stats, in_flight, staged_bytes, lost) = Default::default();
        let blocks_in_submit = device.adapter_info().driver == "llvmpipe";
        Self { blocks_in_submit, queue, device, stats, in_flight, staged_bytes, lost }
    }

    /// Only for devices that tenure opens: there is one callback, and a user's device may have its own.
    pub fn watch_for_loss(&self) {
        let lost = self.lost.clone();
        self.device.set_device_lost_callback(move |reason, message| drop(lost.set(format!("{message} ({reason:?})"))));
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

    /// Submits what `record` encodes, after all earlier uploads.
    pub fn submit(&self, record: impl FnOnce(&mut wgpu::CommandEncoder)) -> Result<SubmissionIndex, GpuError> {
        let commands = self.checked(|| {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            encoder.finish()
        })?;
        if self.blocks_in_submit {
            self.wait_until_in_flight(0)?;
        }
        let index = self.checked(|| self.queue.submit([commands]))?;
        let index = index.ok_or_else(|| GpuError::Lost("it took no more work".into()))?;
        self.in_flight.lock().push_back(index.clone());
        self.stats.lock().submits += 1;
        *self.staged_bytes.lock() = 0;
        Ok(index)
    }

    pub fn poll(&self, how: PollType) -> Result<(), GpuError> {
        // `poll` panics if the device is lost while it waits.
        let polled = self.checked(|| catch_unwind(AssertUnwindSafe(|| self.device.poll(how))))?;
        polled
            .map_err(|_| GpuError::Lost("it stopped while work was running".into()))?
            .map(drop)
            .map_err(GpuError::wgpu)
    }

    /// Runs `wait` and counts its time as spent on the device.
    pub fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = wait();
        self.stats.lock().waited += start.elapsed();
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

    pub fn drain(&self) -> Result<(), GpuError> {
        if *self.staged_bytes.lock() > 0 {
            self.submit(|_| {})?;
        }
        self.in_flight.lock().clear();
        self.waiting(|| self.poll(PollType::wait_indefinitely()))
    }
}
