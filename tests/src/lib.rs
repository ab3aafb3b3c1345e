//! What the end-to-end tests share, and the runner of conformance files.

pub mod conformance;
