//! Gives dispatches their bind groups and their parameters.

use std::num::{NonZeroU64, NonZeroUsize};

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;
use tenure_compile::Dispatch;

use crate::pipelines::{Parameters, Pipeline};
use crate::queue::Queue;
use crate::{Buffer, GpuError};

const MAX_BIND_GROUPS: NonZeroUsize = NonZeroUsize::new(16384).unwrap();
/// No device wants uniform offsets aligned to more.
pub(crate) const UNIFORM_ALIGNMENT: usize = 256;

/// wgpu treats equal layouts as one, so a bind group serves every pipeline that binds these ranges in this way.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// The buffer, offset, size and writability of each binding.
    ranges: SmallVec<[(u64, u64, u64, bool); 8]>,
    uniform_bytes: Option<NonZeroU64>,
}

pub(crate) struct Bindings {
    groups: LruCache<Key, wgpu::BindGroup, FxBuildHasher>,
    /// Holds the parameters of one submit that do not travel as immediates.
    uniforms: Option<wgpu::Buffer>,
}

impl Bindings {
    pub fn new() -> Self {
        Self { groups: LruCache::with_hasher(MAX_BIND_GROUPS, FxBuildHasher), uniforms: None }
    }

    /// Drops the bind groups that keep `buffers` alive.
    pub fn forget(&mut self, buffers: Vec<u64>) {
        if !buffers.is_empty() {
            let buffers: FxHashSet<_> = buffers.into_iter().collect();
            self.retain(|key| !key.ranges.iter().any(|range| buffers.contains(&range.0)));
        }
    }

    fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        for _ in 0..self.groups.len() {
            if let Some((key, group)) = self.groups.pop_lru().filter(|(key, _)| keep(key)) {
                self.groups.put(key, group);
            }
        }
    }

    /// Sends the parameters of the next submit. They land after all earlier submits have read theirs.
    pub fn upload_uniforms(&mut self, queue: &Queue, words: &[u32]) -> Result<(), GpuError> {
        let size = size_of_val(words) as u64;
        if self.uniforms.as_ref().map_or(0, wgpu::Buffer::size) < size {
            let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST;
            let size = size.next_power_of_two().max(1 << 16);
            let descriptor =
                wgpu::BufferDescriptor { label: Some("parameters"), size, usage, mapped_at_creation: false };
            self.uniforms = Some(queue.checked(|| queue.device.create_buffer(&descriptor))?);
            self.retain(|key| key.uniform_bytes.is_none());
            queue.stats.lock().buffers_created += 1;
        }
        match &self.uniforms {
            Some(buffer) => queue.write(buffer, bytemuck::cast_slice(words)),
            None => Ok(()),
        }
    }

    pub fn group(
        &mut self,
        queue: &Queue,
        dispatch: &Dispatch,
        pipeline: &Pipeline,
        slots: &[Buffer],
    ) -> Result<wgpu::BindGroup, GpuError> {
        let uniform_bytes = (dispatch.words.len() * size_of::<u32>()).next_multiple_of(UNIFORM_ALIGNMENT);
        let uniform_bytes =
            NonZeroU64::new(uniform_bytes as u64).filter(|_| pipeline.parameters == Parameters::Uniform);
        let ranges =
            dispatch.bindings.iter().map(|range| (slots[range.slot].id(), range.offset, range.size, range.writable));
        let create = || {
            let storage = dispatch
                .bindings
                .iter()
                .map(|range| (slots[range.slot].raw(), range.offset, NonZeroU64::new(range.size)));
            let uniform = self.uniforms.as_ref().zip(uniform_bytes).map(|(buffer, size)| (buffer, 0, Some(size)));
            let entry = |(binding, (buffer, offset, size))| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size }),
            };
            let entries: Vec<_> = (0..).zip(storage.chain(uniform)).map(entry).collect();
            queue.stats.lock().bind_groups_created += 1;
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout, entries: &entries };
            queue.checked(|| queue.device.create_bind_group(&descriptor))
        };
        self.groups.try_get_or_insert(Key { ranges: ranges.collect(), uniform_bytes }, create).cloned()
    }
}
