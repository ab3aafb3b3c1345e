//! Moves data between the host and a device, in bounded chunks: running out of staging memory would lose the device.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wgpu::{BufferAsyncError, PollType, SubmissionIndex};

use crate::queue::Queue;
use crate::run::Runner;
use crate::{Buffer, Gpu, GpuError};

const CHUNK_BYTES: usize = 16 << 20;
/// A sleeping thread wakes later than a short kernel ends, so a read polls for this long first.
const SPIN: Duration = Duration::from_micros(200);

impl Gpu {
    /// A buffer that holds `bytes` for all work submitted from now on.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer, GpuError> {
        let capacity = self.capacity(bytes.len() as u64)?;
        let buffer = {
            let mut runner = self.runner.lock();
            let buffer = runner.storage(self, capacity)?;
            runner.forget_retired(self);
            buffer
        };
        self.queue.write(buffer.raw(), if self.model.is_some() { &[] } else { bytes })?;
        Ok(buffer)
    }

    /// Waits for a range of `buffer`, and hands it to `sink` piece by piece.
    pub fn download(&self, buffer: &Buffer, bytes: Range<u64>, mut sink: impl FnMut(&[u32])) -> Result<(), GpuError> {
        for start in bytes.clone().step_by(CHUNK_BYTES) {
            let size = (bytes.end - start).min(CHUNK_BYTES as u64);
            if self.model.is_some() {
                sink(&vec![0; size as usize / 4]);
                continue;
            }
            let transfer = self.start_download(&mut self.runner.lock(), buffer, start..start + size)?;
            transfer.read(&mut sink)?;
        }
        Ok(())
    }

    pub(crate) fn start_download(
        &self,
        runner: &mut Runner,
        buffer: &Buffer,
        bytes: Range<u64>,
    ) -> Result<Transfer, GpuError> {
        let size = bytes.end - bytes.start;
        let staging = runner.staging(self, size)?;
        let copy = |encoder: &mut wgpu::CommandEncoder| {
            encoder.copy_buffer_to_buffer(buffer.raw(), bytes.start, staging.raw(), 0, size)
        };
        self.queue.submit(copy).map(|submission| Transfer::new(self, staging, size, submission))
    }
}

/// A copy into a staging buffer. It is mapped only if someone asks for it.
pub struct Transfer {
    queue: Arc<Queue>,
    staging: Buffer,
    bytes: u64,
    submission: SubmissionIndex,
    /// A software adapter needs the core that spinning would take.
    spins: bool,
    mapping: Option<Receiver<Result<(), BufferAsyncError>>>,
}

impl Transfer {
    pub(crate) fn new(gpu: &Gpu, staging: Buffer, bytes: u64, submission: SubmissionIndex) -> Self {
        let spins = gpu.info.device_type != wgpu::DeviceType::Cpu;
        Self { queue: gpu.queue.clone(), staging, bytes, submission, spins, mapping: None }
    }

    /// Waits for the words, and hands them to `read`.
    pub fn read<T>(mut self, read: impl FnOnce(&[u32]) -> T) -> Result<T, GpuError> {
        self.arrive(true)?;
        self.consume(read)
    }

    /// Whether the data is mapped, which it always is after waiting.
    fn arrive(&mut self, wait: bool) -> Result<bool, GpuError> {
        let queue = &self.queue;
        let mapping = match &mut self.mapping {
            Some(mapping) => mapping,
            unrequested => {
                let (sender, receiver) = sync_channel(1);
                let notify = move |result| drop(sender.send(result));
                queue.checked(|| self.staging.raw().map_async(wgpu::MapMode::Read, ..self.bytes, notify))?;
                unrequested.insert(receiver)
            }
        };
        let look = || queue.poll(PollType::Poll).map(|()| mapping.try_recv().ok());
        let spin = || {
            let start = Instant::now();
            let mut looks = std::iter::repeat_with(look).take_while(|_| start.elapsed() < SPIN);
            looks.find_map(Result::transpose).transpose()
        };
        let mut outcome = match (wait, self.spins) {
            (false, _) => look()?,
            (true, true) => queue.waiting(spin)?,
            (true, false) => None,
        };
        if wait && outcome.is_none() {
            queue.wait(self.submission.clone())?;
            // The callback may be running in another thread's poll.
            outcome = Some(mapping.recv().unwrap_or(Err(BufferAsyncError)));
        }
        Ok(outcome.transpose().map_err(GpuError::wgpu)?.is_some())
    }

    fn consume<T>(&mut self, read: impl FnOnce(&[u32]) -> T) -> Result<T, GpuError> {
        let result =
            read(bytemuck::cast_slice(&self.staging.raw().get_mapped_range(..self.bytes).map_err(GpuError::wgpu)?));
        self.queue.checked(|| self.staging.raw().unmap())?;
        self.mapping = None;
        Ok(result)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        // A buffer that is mapped, or about to be, cannot serve another submit.
        if self.mapping.is_some() {
            self.staging.expose();
        }
    }
}

enum Progress {
    Underway(Transfer),
    Done(Result<Vec<u32>, GpuError>),
}

/// Results that the submit which computed them also copied towards the host.
pub struct Readback(Mutex<Progress>);

impl Readback {
    pub(crate) fn new(transfer: Transfer) -> Self {
        Self(Mutex::new(Progress::Underway(transfer)))
    }

    /// Hands the words to `read`. Without `wait`, gives `None` if the device has not got there yet.
    pub fn read<T>(&self, wait: bool, read: impl FnOnce(&[u32]) -> T) -> Result<Option<T>, GpuError> {
        let mut progress = self.0.lock();
        if let Progress::Underway(transfer) = &mut *progress {
            match transfer.arrive(wait) {
                Ok(false) => {}
                arrived => *progress = Progress::Done(arrived.and_then(|_| transfer.consume(<[u32]>::to_vec))),
            }
        }
        match &*progress {
            Progress::Underway(_) => Ok(None),
            Progress::Done(words) => Ok(Some(read(words.as_ref().map_err(GpuError::clone)?))),
        }
    }
}
