//! Where things go in the window, and its axes and captions. The data stays on the device.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::text::Alignment;
use vkseq::Tensor;

use super::ink::Ink;
use crate::progress::Progress;

pub const BACKGROUND: [f32; 4] = [0.06, 0.07, 0.09, 1.0];
const CAPTION: Rgb888 = Rgb888::new(220, 220, 220);
const LABEL: Rgb888 = Rgb888::new(150, 150, 150);
const GRID: Rgb888 = Rgb888::new(44, 44, 44);
const VALIDATION: Rgb888 = Rgb888::new(255, 225, 90);

// In points.
const LEFT: i32 = 48;
const RIGHT: i32 = 24;
const LINE: i32 = 24;
const POINT_SPACING: i32 = 2;
/// Times the steps that the device remembers, this must fit in the shader's 32 bits.
const MOST_POINTS: i32 = 2048;

/// As `picture.wgsl` declares them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Params {
    chart: [f32; 4],
    map: [f32; 4],
    window: [f32; 2],
    loss_range: [f32; 2],
    first_step: u32,
    steps: u32,
    points: u32,
    ring: u32,
    times: u32,
    units: u32,
    time_stride: u32,
    line_width: f32,
}

pub struct Chart {
    pub params: Params,
    pub ink: Ink,
}

#[derive(Clone, Copy)]
struct Panel {
    top: i32,
    width: i32,
    height: i32,
}

/// As many of the first steps of `hidden` as one binding holds.
pub fn bindable(hidden: &Tensor) -> vkseq::Result<Tensor> {
    let step_bytes = hidden.strides()[0].unsigned_abs() * hidden.dtype().size();
    let fitting = hidden.device().capabilities().binding_bytes / step_bytes;
    hidden.slice(0, ..fitting.min(hidden.shape()[0]))
}

impl Chart {
    pub fn new(progress: &Progress<'_>, hidden: &Tensor, pixels: [u32; 2], scale: f64) -> Self {
        let scale = (scale.round() as i32).max(1);
        let [width, height] = pixels.map(|pixels| pixels as i32 / scale);
        let (width, height) = ((width - LEFT - RIGHT).max(1), ((height - 4 * LINE) / 2).max(1));
        let [chart, map] =
            [LINE + 8, 3 * LINE + 8 + height].map(|top| Panel { top, width, height });

        let ring = progress.losses.len();
        let steps = progress.steps.saturating_sub(ring)..progress.steps;
        let known = progress.history.losses.get(steps.start..).unwrap_or_default();
        let losses = loss_range(known.iter().chain(&progress.history.valid_losses).copied());
        let (times, units) = (hidden.shape()[0], hidden.shape()[2]);

        let mut ink = Ink::new(scale);
        chart.draw_axes(&mut ink, progress, &steps, &losses);
        let train_loss = progress.history.train_loss().map(|loss| format!(": {loss:.3}"));
        chart.caption(
            &mut ink,
            &format!("training loss{}", train_loss.unwrap_or_default()),
            &format!("step {} of {}", progress.steps, progress.last_step),
        );
        map.caption(
            &mut ink,
            "hidden state: blue -1, orange +1",
            &format!("{units} units across, {times} tokens down"),
        );
        let params = Params {
            chart: chart.in_pixels(scale),
            map: map.in_pixels(scale),
            window: pixels.map(|pixels| pixels as f32),
            loss_range: [losses.start, losses.end],
            first_step: (steps.start % ring) as u32,
            steps: steps.len() as u32,
            points: steps.len().min((width / POINT_SPACING).min(MOST_POINTS) as usize) as u32,
            ring: ring as u32,
            times: times as u32,
            units: units as u32,
            time_stride: hidden.strides()[0] as u32,
            line_width: 2.0 * scale as f32,
        };
        Self { params, ink }
    }

    /// Of the ink, the curve and the heat map.
    pub fn instances(&self) -> [u32; 3] {
        [self.ink.rectangles(), self.params.points.saturating_sub(1), 1]
    }
}

impl Panel {
    fn in_pixels(self, scale: i32) -> [f32; 4] {
        [LEFT, self.top, self.width, self.height].map(|points| (points * scale) as f32)
    }

    /// The second part is left out where it would run into the first.
    fn caption(self, ink: &mut Ink, left: &str, right: &str) {
        let y = self.top - LINE / 2 - 2;
        ink.text(left, [LEFT, y], Alignment::Left, CAPTION);
        if Ink::text_width(left) + LINE + Ink::text_width(right) <= self.width {
            ink.text(right, [LEFT + self.width, y], Alignment::Right, LABEL);
        }
    }

    fn draw_axes(
        self,
        ink: &mut Ink,
        progress: &Progress<'_>,
        steps: &Range<usize>,
        losses: &Range<f32>,
    ) {
        let x = |step: usize| {
            LEFT + (self.width as usize * (step - steps.start) / steps.len().max(1)) as i32
        };
        let y = |loss: f32| {
            self.top
                + (self.height as f32 * (losses.end - loss) / (losses.end - losses.start)) as i32
        };
        for loss in ticks(losses.start.into()..losses.end.into(), self.height / 40, 0.1) {
            ink.rectangle([LEFT, y(loss as f32)], [self.width, 1], GRID);
            ink.text(&format!("{loss:.1}"), [LEFT - 8, y(loss as f32)], Alignment::Right, LABEL);
        }
        for step in ticks(steps.start as f64..steps.end as f64, self.width / 100, 1.0) {
            let x = x(step as usize);
            ink.rectangle([x, self.top], [1, self.height], GRID);
            ink.text(
                &step.to_string(),
                [x, self.top + self.height + LINE / 2],
                Alignment::Center,
                LABEL,
            );
        }
        let validations =
            Vec::from_iter(progress.history.validations().filter(|&(step, _)| step >= steps.start));
        for &(step, loss) in
            validations.iter().rev().step_by(1 + validations.len() / self.width as usize)
        {
            ink.rectangle([x(step) - 5, y(loss) - 5], [10, 10], VALIDATION);
        }
        if let Some((_, loss)) = validations.last() {
            let corner = [LEFT + self.width - 8, self.top + LINE / 2];
            ink.text(&format!("validation: {loss:.3}"), corner, Alignment::Right, VALIDATION);
        }
    }
}

/// Whole halves around the losses that the host has seen, which are a few steps behind the curve's.
fn loss_range(losses: impl Iterator<Item = f32>) -> Range<f32> {
    let finite = losses.filter(|loss| loss.is_finite()).map(|loss| (loss, loss));
    let (least, most) = finite.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0.0, 5.0));
    (2.0 * least - 0.2).floor().max(0.0) / 2.0..(2.0 * most + 0.01).ceil() / 2.0
}

/// At most `most` + 1 multiples of 1, 2 or 5 times a power of ten, at least `finest` apart.
fn ticks(range: Range<f64>, most: i32, finest: f64) -> impl Iterator<Item = f64> {
    let least = ((range.end - range.start) / f64::from(most.max(1))).max(finest);
    let power = 10f64.powf(least.log10().floor());
    let gap = [1.0, 2.0, 5.0].map(|factor| factor * power).into_iter().find(|&gap| gap >= least);
    let gap = gap.unwrap_or(10.0 * power);
    let multiples = (range.start / gap).ceil() as u64..=(range.end / gap).floor() as u64;
    multiples.map(move |multiple| multiple as f64 * gap)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_inside_the_range() {
        assert_eq!(Vec::from_iter(ticks(30.0..1234.0, 5, 1.0)), [500.0, 1000.0]);
        assert_eq!(Vec::from_iter(ticks(0.0..2.0, 8, 1.0)), [0.0, 1.0, 2.0]);
        assert_eq!(Vec::from_iter(ticks(1.5..3.0, 4, 0.1)), [1.5, 2.0, 2.5, 3.0]);
    }

    #[test]
    fn the_loss_axis_is_never_empty_and_ignores_what_is_not_finite() {
        assert_eq!(loss_range([2.3, f32::NAN, 4.1, f32::INFINITY].into_iter()), 2.0..4.5);
        assert_eq!(loss_range([0.0].into_iter()), 0.0..0.5);
        assert!(!loss_range(std::iter::empty()).is_empty());
    }
}
