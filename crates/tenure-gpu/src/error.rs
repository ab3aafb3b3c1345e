use tenure_compile::PlanError;

/// What can go wrong between a plan and its results.
#[derive(Clone, Debug, thiserror::Error)]
pub enum GpuError {
    /// The system offers no adapter at all.
    #[error(
        "no GPU adapter was found. Install your GPU's Vulkan, Metal or DirectX 12 driver, or software Vulkan \
         (on Debian or Ubuntu: `apt install mesa-vulkan-drivers libvulkan1`); if WGPU_BACKEND is set, check it too"
    )]
    NoAdapter,
    /// No adapter has the name that was asked for.
    #[error("no adapter's name contains {wanted:?}; the adapters are {found:?}")]
    NoSuchAdapter {
        /// What was asked for.
        wanted: String,
        /// The names that there are.
        found: Vec<String>,
    },
    /// An environment variable has a value that means nothing.
    #[error("{name} is {value:?}; it must be one of {allowed:?}")]
    Setting {
        /// The variable.
        name: &'static str,
        /// What it holds.
        value: String,
        /// What it may hold.
        allowed: Vec<&'static str>,
    },
    /// The work is past a limit of the device.
    #[error(transparent)]
    Limit(#[from] PlanError),
    /// A buffer could not be allocated.
    #[error(
        "the device is out of memory: {wanted} bytes were asked for, with {live} bytes in use{}",
        limit.map(|limit| format!(" and a limit of {limit}")).unwrap_or_default()
    )]
    OutOfMemory {
        /// The size of the buffer.
        wanted: u64,
        /// What live buffers hold.
        live: u64,
        /// The limit that the program set.
        limit: Option<u64>,
        /// If it was for a graph, the bytes of all that graph's buffers, each with a node that it holds.
        needs: Vec<(usize, u64)>,
    },
    /// In the guarded mode, a kernel reached outside a tensor.
    #[error("dispatch {dispatch}, a {family} kernel, reached item {index} of {length}; this is a fault in tenure")]
    OutOfBounds {
        /// The kind of kernel.
        family: &'static str,
        /// Its position in its plan.
        dispatch: usize,
        /// The item, which may be a vector.
        index: u32,
        /// The items that the tensor has.
        length: u32,
    },
    /// A user's shader was refused.
    #[error("{0}")]
    Shader(String),
    /// The device is gone, and its buffers with it.
    #[error("the device was lost: {0}")]
    Lost(String),
    /// Any other error of wgpu or the driver.
    #[error("wgpu reported an error: {0}")]
    Wgpu(String),
}

impl GpuError {
    pub(crate) fn wgpu(error: impl std::fmt::Display) -> Self {
        Self::Wgpu(error.to_string())
    }
}
