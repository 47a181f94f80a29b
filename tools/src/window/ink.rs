//! Lines, dots and text, as the coloured rectangles that `picture.wgsl` draws.

use std::convert::Infallible;

use embedded_graphics::mono_font::ascii::FONT_7X13;
use embedded_graphics::mono_font::{MonoFont, MonoTextStyle};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::text::{Alignment, Baseline, Text, TextStyleBuilder};

const FONT: &MonoFont<'static> = &FONT_7X13;
const WORDS_A_RECTANGLE: usize = 3;

/// Places are in points, each `scale` pixels wide.
pub struct Ink {
    words: Vec<u32>,
    scale: i32,
}

impl Ink {
    /// Many times what the chart's text needs. More is left out.
    pub const MOST_WORDS: usize = WORDS_A_RECTANGLE << 14;

    pub fn new(scale: i32) -> Self {
        Self { words: Vec::new(), scale }
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    pub fn rectangles(&self) -> u32 {
        (self.words.len() / WORDS_A_RECTANGLE) as u32
    }

    pub fn rectangle(&mut self, corner: [i32; 2], size: [i32; 2], colour: Rgb888) {
        let pack = |pair: [i32; 2]| {
            let [low, high] = pair.map(|points| u16::try_from(points * self.scale).ok());
            Some(u32::from(low?) | u32::from(high?) << 16)
        };
        let colour = u32::from_le_bytes([colour.r(), colour.g(), colour.b(), u8::MAX]);
        if let (Some(corner), Some(size), true) =
            (pack(corner), pack(size), self.words.len() < Self::MOST_WORDS)
        {
            self.words.extend([corner, size, colour]);
        }
    }

    pub fn text_width(text: &str) -> i32 {
        text.len() as i32 * FONT.character_size.width as i32
    }

    /// `y` is the middle of the line.
    pub fn text(&mut self, text: &str, [x, y]: [i32; 2], alignment: Alignment, colour: Rgb888) {
        let place = TextStyleBuilder::new().alignment(alignment).baseline(Baseline::Middle).build();
        let Ok(_) =
            Text::with_text_style(text, Point::new(x, y), MonoTextStyle::new(FONT, colour), place)
                .draw(self);
    }
}

impl OriginDimensions for Ink {
    fn size(&self) -> Size {
        Size::new_equal(u16::MAX.into())
    }
}

impl DrawTarget for Ink {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        for Pixel(at, colour) in pixels {
            self.rectangle([at.x, at.y], [1, 1], colour);
        }
        Ok(())
    }
}
