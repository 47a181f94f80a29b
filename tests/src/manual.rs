//! Makes a doc test of every Rust sample in the README and the manual.

macro_rules! pages {
    ($($page:ident),*) => {$(
        #[doc = include_str!(concat!("../../docs/", stringify!($page), ".md"))]
        mod $page {}
    )*};
}

#[doc = include_str!("../../README.md")]
mod readme {}

pages!(
    architecture,
    cells,
    command,
    convolution,
    gpus,
    integration,
    kernels,
    limits,
    mixers,
    models,
    operations,
    pytorch,
    recurrent,
    training
);
