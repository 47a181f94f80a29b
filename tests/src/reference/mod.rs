//! Each operation in plain f64, from its definition. None shares code with the engine.
