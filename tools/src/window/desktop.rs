//! The window and its events. Training owns the thread, so events are pumped between its steps.

use std::time::Duration;

use anyhow::{Context, Result};
use winit::application::ApplicationHandler;
use winit::dpi::LogicalSize;
use winit::error::OsError;
use winit::event::WindowEvent;
use winit::event_loop::{ActiveEventLoop, EventLoop};
use winit::keyboard::NamedKey;
use winit::platform::pump_events::EventLoopExtPumpEvents;
use winit::window::{Window, WindowId};

pub struct Desktop {
    events: EventLoop<()>,
    handler: Handler,
}

#[derive(Default)]
struct Handler {
    opened: Option<Result<Window, OsError>>,
    is_closed: bool,
}

impl Desktop {
    pub fn open() -> Result<(Self, Window)> {
        // winit's own message starts with a place in its source.
        let events = EventLoop::new().ok().context(
            "--window found no display to open a window on; set DISPLAY, or use --plot instead",
        )?;
        let mut desktop = Self { events, handler: Handler::default() };
        desktop.pump();
        let opened = desktop.handler.opened.take().context("the desktop did not start")?;
        Ok((desktop, opened.context("cannot open a window")?))
    }

    pub fn is_closed(&mut self) -> bool {
        self.pump();
        self.handler.is_closed
    }

    fn pump(&mut self) {
        self.events.pump_app_events(Some(Duration::ZERO), &mut self.handler);
    }
}

impl ApplicationHandler for Handler {
    fn resumed(&mut self, events: &ActiveEventLoop) {
        let attributes = Window::default_attributes()
            .with_title("vkseq train")
            .with_inner_size(LogicalSize::new(800, 560));
        self.opened = Some(events.create_window(attributes));
    }

    fn window_event(&mut self, _: &ActiveEventLoop, _: WindowId, event: WindowEvent) {
        self.is_closed |= match event {
            WindowEvent::CloseRequested | WindowEvent::Destroyed => true,
            WindowEvent::KeyboardInput { event, is_synthetic: false, .. } => {
                event.state.is_pressed() && event.logical_key == NamedKey::Escape
            }
            _ => false,
        };
    }
}
