//! End-to-end tests through the public API, as one binary so that it is linked once.

mod alias_model;
mod attention;
mod autograd;
mod convolution;
mod corpus;
mod costs;
mod errors;
mod kernels;
mod limits;
mod ownership;
mod precision;
mod random;
mod random_graphs;
mod raw_access;
mod sequences;
mod sorting;
mod training;
mod weights;
