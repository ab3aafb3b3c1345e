//! Batches of sequences of different lengths, and recurrent layers over them.

mod packed;
mod packing;
mod recurrent;

pub use packed::PackedSequence;
pub use recurrent::RecurrentCell;
