/// The type in which products multiply.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Precision {
    #[default]
    F32,
    /// Mixed precision, if the adapter has f16.
    F16,
}
