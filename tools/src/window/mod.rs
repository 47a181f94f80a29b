//! `vkseq train --window`: an application with a device and a swapchain of its own, which the engine
//! adopts. It draws from the engine's buffers, on the queue that trains.

#![allow(unsafe_code)]

mod chart;
mod context;
mod desktop;
mod ink;
mod pipelines;
mod renderer;
mod surface;
mod swapchain;

use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;

use crate::progress::Observer;
use crate::session::{Options, Session};
use context::Context;
use desktop::Desktop;
use renderer::Renderer;
use surface::Surface;

/// Runs `train` on the window's device, with an observer that draws, and that breaks on closing.
pub fn show<'a, T>(
    options: &Options,
    files: impl IntoIterator<Item = &'a PathBuf>,
    train: impl FnOnce(&Session, &mut Observer<'_>) -> Result<T>,
) -> Result<T> {
    // Each of these outlives the ones after it, also on an error.
    let (mut desktop, window) = Desktop::open()?;
    let surface = Surface::new(&window, &options.device_options())?;
    let context = Context::new(&surface, &options.device_options())?;
    // SAFETY: the session and all that is made from it go before the context.
    let mut session = options.open_with(files, |options| unsafe { context.lend(options) })?;
    let mut renderer = Renderer::new(&context, &session.device)?;

    let result = train(&session, &mut |progress| {
        surface.instance.log.check()?;
        if desktop.is_closed() || renderer.draw(&window, progress)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
        Ok(ControlFlow::Continue(()))
    });
    // RenderDoc takes its thumbnail from the swapchain, and crashes if that is gone.
    let captured = session.capture.finish();
    let result = result?;
    captured?;
    drop(renderer);
    session.close()?;
    drop(context);
    let log = surface.instance.log.clone();
    drop(surface);
    log.check()?;
    Ok(result)
}
