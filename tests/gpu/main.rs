//! The GPU tests, a module for each family. Every device runs under validation.

mod argmax;
mod cross_entropy;
mod dropout;
mod embedding;
mod faults;
mod fused;
mod harness;
mod host;
mod large_grids;
mod layer_norm;
mod limits;
mod matmul;
mod nn;
mod optimise;
mod own_kernels;
mod recurrent;
mod repeatable;
mod scan;
mod softmax;
mod strided;
