//! The GPU tests, a module for each family. Every device runs under validation.

mod harness;
