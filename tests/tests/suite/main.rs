//! End-to-end tests through the public API, as one binary so that it is linked once.

mod alias_model;
mod attention;
mod autograd;
mod checkpoints;
mod convolution;
mod corpus;
mod costs;
mod data;
mod errors;
mod kernels;
mod limits;
mod ownership;
mod precision;
mod printing;
mod random;
mod random_graphs;
mod raw_access;
mod sequences;
mod sorting;
mod training;
mod weights;
