use std::fmt;
use std::sync::{Arc, OnceLock};

use tenure_gpu::GpuError;

use crate::Site;

/// Returns an error of the named kind from the current op, unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)*)));
        }
    };
}

/// An error of the named kind from the current op.
macro_rules! error {
    ($kind:ident, $($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)*))
    };
}

/// The result of anything that looks at a tensor or changes one.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// fn rows(x: &Tensor) -> tenure::Result<usize> {
///     x.size(0)
/// }
/// assert!(rows(&Tensor::scalar(1.0, &device)).is_err());
/// # Ok::<(), tenure::Error>(())
/// ```
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cause of an [`Error`].
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::ones([2, 3], &device);
/// assert_eq!(x.matmul(&x).check().unwrap_err().kind(), tenure::ErrorKind::Shape);
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Sizes or ranks do not fit.
    Shape,
    /// A dim is out of range or repeated.
    Dim,
    /// An op does not take this dtype.
    DType,
    /// The operands are on different devices.
    Device,
    /// An index is out of range.
    Index,
    /// Strides cannot express a view.
    View,
    /// A write to a leaf that requires grad, with grad mode on.
    InplaceLeaf,
    /// A write to a tensor in which several elements are one in memory.
    Overlap,
    /// A gradient was asked of something that no history leads to.
    NoHistory,
    /// An earlier backward freed what this one needs.
    GraphFreed,
    /// A write that a strict scope or a lease forbids, or whose history could not be kept.
    Aliasing,
    /// Any other argument is out of its range.
    Argument,
    /// A tensor is past a limit of tenure or of the device.
    Limit,
    /// A user's WGSL was refused.
    Shader,
    /// A file cannot be read or written, or does not hold what it should.
    File,
    /// A dataset failed to give a sample, or panicked.
    Data,
    /// An op made a NaN within [`find_nan`](crate::find_nan).
    Nan,
    /// The ranks of a job disagree, or another one failed.
    Distributed,
    /// No suitable adapter was found.
    NoAdapter,
    /// The device has no memory left.
    OutOfMemory,
    /// wgpu or the driver failed.
    Gpu,
}

/// What went wrong, in which op, and at which line of the caller.
///
/// ```
/// # use tenure::prelude::*;
/// # let device = Device::best()?;
/// let x = Tensor::ones([2, 3], &device);
/// let error = x.matmul(&x).relu().to_vec::<f32>().unwrap_err();
/// assert!(error.to_string().starts_with("`matmul` at "));
/// # Ok::<(), tenure::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    site: Option<Site>,
    /// What could be found out only once the op had ended.
    postscript: OnceLock<String>,
}

impl Error {
    /// An error of the op that is running, if any is (see [`as_op`](crate::as_op)).
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), site: Site::running(), postscript: OnceLock::new() }))
    }

    /// The same error, with what it is about before its message.
    #[must_use]
    pub fn within(&self, subject: impl fmt::Display) -> Self {
        let (message, postscript) = (format!("{subject}: {}", self.0.message), self.0.postscript.clone());
        Self(Arc::new(Details { message, postscript, ..*self.0 }))
    }

    pub(crate) fn add_postscript(&self, text: String) {
        let _ = self.0.postscript.set(text);
    }

    /// What went wrong, without the op and the line.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Its cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The op that failed and the line that called it.
    pub fn site(&self) -> Option<Site> {
        self.0.site
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.site.map_or(Ok(()), |site| write!(f, "{site}: "))?;
        write!(f, "{}{}", self.0.message, self.0.postscript.get().map_or("", String::as_str))
    }
}

// `main` and `unwrap` print errors with `Debug`.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        let kind = match error {
            GpuError::NoAdapter | GpuError::NoSuchAdapter { .. } => ErrorKind::NoAdapter,
            GpuError::Setting { .. } => ErrorKind::Argument,
            GpuError::Limit(_) => ErrorKind::Limit,
            GpuError::OutOfMemory { .. } => ErrorKind::OutOfMemory,
            GpuError::Shader(_) => ErrorKind::Shader,
            GpuError::Lost(_) | GpuError::Wgpu(_) | GpuError::OutOfBounds { .. } => ErrorKind::Gpu,
        };
        Self::new(kind, error.to_string())
    }
}
