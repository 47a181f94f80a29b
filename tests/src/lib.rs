//! The f64 references and the harness of the GPU tests.
