//! `--plot`: the loss curves as SVG.

use std::io::{self, Write};

use crate::progress::{History, mean};

const SIZE: [f64; 2] = [800.0, 450.0];
/// The corners of the area with the curves.
const LEFT: f64 = 64.0;
const RIGHT: f64 = SIZE[0] - 32.0;
const TOP: f64 = 48.0;
const BOTTOM: f64 = SIZE[1] - 52.0;
/// Longer runs are averaged down to this.
const MOST_POINTS: usize = 700;
const TRAINING_COLOUR: &str = "#2563eb";
const VALIDATION_COLOUR: &str = "#ea580c";

/// A step and a loss.
type Point = (f64, f64);

pub fn write(svg: &mut dyn Write, title: &str, history: &History) -> io::Result<()> {
    let run = history.steps().div_ceil(MOST_POINTS).max(1);
    let training = history.losses.chunks(run).enumerate();
    let training = training.map(|(at, losses)| (at * run + losses.len(), mean(losses)));
    let point = |(step, loss): (usize, f32)| (step as f64, f64::from(loss));
    let training: Vec<Point> = training.map(point).collect();
    let validation: Vec<Point> =
        history.validations().chain(history.last_validation).map(point).collect();

    let losses = || training.iter().chain(&validation).map(|&(_, loss)| loss);
    let (lowest, highest) = (losses().reduce(f64::min), losses().reduce(f64::max));
    let x = Axis::new(0.0, history.steps().max(5) as f64, [LEFT, RIGHT]);
    let y = Axis::new(lowest.unwrap_or(0.0), highest.unwrap_or(1.0), [BOTTOM, TOP]);

    let [width, height] = SIZE;
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
    for (_, at) in y.ticks() {
        writeln!(svg, r##"<path d="M{LEFT} {at:.1}H{RIGHT}" stroke="#ddd"/>"##)?;
    }
    let mut text = |x: f64, y: f64, anchor: &str, colour: &str, text: &str| {
        let text = escape(text);
        writeln!(
            svg,
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" fill="{colour}">{text}</text>"#
        )
    };
    text(LEFT, TOP - 20.0, "start", "black", &format!("Loss in nats a token on {title}"))?;
    text(RIGHT, TOP + 18.0, "end", TRAINING_COLOUR, "training")?;
    text(RIGHT, TOP + 36.0, "end", VALIDATION_COLOUR, "validation")?;
    text((LEFT + RIGHT) / 2.0, BOTTOM + 40.0, "middle", "black", "step")?;
    x.ticks().try_for_each(|(label, at)| text(at, BOTTOM + 20.0, "middle", "black", &label))?;
    y.ticks().try_for_each(|(label, at)| text(LEFT - 8.0, at + 4.0, "end", "black", &label))?;

    let place = |&(step, loss): &Point| (x.place(step), y.place(loss));
    for (points, colour) in [(&training, TRAINING_COLOUR), (&validation, VALIDATION_COLOUR)] {
        let points: String =
            points.iter().map(place).map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        writeln!(
            svg,
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#
        )?;
    }
    for (x, y) in validation.iter().map(place) {
        writeln!(svg, r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{VALIDATION_COLOUR}"/>"#)?;
    }
    writeln!(svg, "</svg>")
}

/// A range that starts and ends on round ticks.
struct Axis {
    /// The first and the last tick, in units of `spacing`.
    ticks: [f64; 2],
    spacing: f64,
    pixels: [f64; 2],
}

impl Axis {
    fn new(low: f64, high: f64, pixels: [f64; 2]) -> Self {
        let rough = (high - low).max(1e-2 * high).max(1e-2) / 8.0;
        let power = 10f64.powf(rough.log10().floor());
        let round = [1.0, 2.0, 5.0].map(|digit| digit * power);
        let spacing = round.into_iter().find(|&round| round >= rough).unwrap_or(10.0 * power);
        let first = (low / spacing).floor();
        Self { ticks: [first, (high / spacing).ceil().max(first + 1.0)], spacing, pixels }
    }

    fn place(&self, value: f64) -> f64 {
        let ([first, last], [start, end]) = (self.ticks, self.pixels);
        start + (end - start) * (value / self.spacing - first) / (last - first)
    }

    fn ticks(&self) -> impl Iterator<Item = (String, f64)> {
        let decimals = (-self.spacing.log10()).ceil() as usize;
        let values =
            (self.ticks[0] as i64..=self.ticks[1] as i64).map(|tick| tick as f64 * self.spacing);
        values.map(move |value| (format!("{value:.decimals$}"), self.place(value)))
    }
}

/// XML has no way to write most control characters.
fn escape(text: &str) -> String {
    let text = text.replace(char::is_control, "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
