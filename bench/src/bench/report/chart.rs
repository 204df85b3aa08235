//! Lines and dots on two axes, as an SVG that stands alone or inside a page, in light or dark colours.

use minijinja::HtmlEscape;

use super::{figure, printable};

const WIDTH: f64 = 720.0;
const LEFT: f64 = 68.0;
const RIGHT: f64 = WIDTH - 32.0;
const MARGIN: f64 = 24.0;
const PLOT_HEIGHT: f64 = 260.0;
const LEGEND_LINE: f64 = 22.0;
/// Generous for the legend's font, which is the reader's.
const CHARACTER_WIDTH: f64 = 7.2;
const LONGEST_LABEL_CHARS: usize = 70;
const COLOURS: usize = 6;
/// A line with more points has no markers.
const MOST_MARKERS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Line,
    Dashes,
    /// A line without markers.
    Steps,
    Dots,
    /// Around the points where something went wrong.
    Rings,
}

pub struct Series {
    pub label: String,
    pub colour: usize,
    pub mark: Mark,
    pub points: Vec<[f64; 2]>,
}

pub struct Chart {
    pub title: String,
    pub x_label: &'static str,
    pub y_label: &'static str,
    /// Whether x counts things, and so has no fractions.
    pub counts: bool,
    pub series: Vec<Series>,
}

impl Chart {
    /// Absent if there is nothing to draw.
    pub fn svg(&self) -> Option<String> {
        let series: Vec<_> = self.series.iter().filter(|series| !series.points.is_empty()).collect();
        let largest = |axis: usize| {
            series.iter().flat_map(|series| &series.points).map(|point| point[axis]).reduce(f64::max)
        };
        let (across, up) =
            (Axis::up_to(largest(0)?, 10.0, self.counts), Axis::up_to(largest(1)?, 6.0, false));
        let (legend, legend_bottom) = legend(&series);
        let (top, bottom) = (legend_bottom + 24.0, legend_bottom + 24.0 + PLOT_HEIGHT);
        let height = bottom + 60.0;
        let place =
            |[x, y]: [f64; 2]| [LEFT + across.share(x) * (RIGHT - LEFT), bottom - up.share(y) * PLOT_HEIGHT];

        let mut parts = vec![
            format!(
                r#"<svg xmlns="http://www.w3.org/2000/svg" class="chart" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img" aria-label="{}">"#,
                escaped(&self.title)
            ),
            format!("<style>{}</style>", include_str!("chart.css")),
            format!(
                r#"<rect class="card" x=".5" y=".5" width="{}" height="{}" rx="12"/>"#,
                WIDTH - 1.0,
                height - 1.0
            ),
            text("title", [MARGIN, 34.0], &self.title),
            text("faint", [MARGIN, 55.0], self.y_label),
            text("faint middle", [(LEFT + RIGHT) / 2.0, bottom + 42.0], self.x_label),
            legend,
        ];
        for tick in up.ticks() {
            let [_, y] = place([0.0, tick]);
            parts.push(format!(r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#));
            parts.push(text("faint end", [LEFT - 10.0, y + 4.0], &figure(tick)));
        }
        for tick in across.ticks() {
            let [x, _] = place([tick, 0.0]);
            parts.push(format!(r#"<path class="grid" d="M{x:.1} {bottom}v5"/>"#));
            parts.push(text("faint middle", [x, bottom + 21.0], &figure(tick)));
        }
        parts.push(format!(r#"<path class="grid" d="M{LEFT} {top}V{bottom}"/>"#));
        for series in series {
            let (path, mut markers): (Vec<_>, _) =
                (series.points.iter().copied().map(place).collect(), String::new());
            if matches!(series.mark, Mark::Dots | Mark::Rings) || path.len() <= MOST_MARKERS {
                let tip = |[x, y]: [f64; 2]| format!("{}: {} at {}", series.label, figure(y), figure(x));
                markers = series
                    .points
                    .iter()
                    .map(|&point| marker(series.mark, place(point), &tip(point)))
                    .collect();
            }
            parts.push(drawn(series, &path, &markers));
        }
        Some(parts.join("\n") + "\n</svg>")
    }
}

/// The keys, in as many lines as they need, and the last line's height.
fn legend(series: &[&Series]) -> (String, f64) {
    let ([mut x, mut y], mut keys) = ([MARGIN, 82.0], String::new());
    for series in series {
        let label: String = series.label.chars().take(LONGEST_LABEL_CHARS).collect();
        let width = 30.0 + label.chars().count() as f64 * CHARACTER_WIDTH;
        if x > MARGIN && x + width > WIDTH - MARGIN {
            [x, y] = [MARGIN, y + LEGEND_LINE];
        }
        keys += &drawn(
            series,
            &[[x, y - 4.5], [x + 24.0, y - 4.5]],
            &marker(series.mark, [x + 12.0, y - 4.5], &label),
        );
        keys += &text("key", [x + 30.0, y], &label);
        x += width + 12.0;
    }
    (keys, y)
}

fn drawn(series: &Series, path: &[[f64; 2]], markers: &str) -> String {
    let points: Vec<_> = path.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
    let line = |class| format!(r#"<polyline class="{class}" points="{}"/>"#, points.join(" "));
    let line = match series.mark {
        Mark::Line | Mark::Steps => line("solid"),
        Mark::Dashes => line("dashed"),
        Mark::Dots | Mark::Rings => String::new(),
    };
    format!(r#"<g class="colour{}">{line}{markers}</g>"#, series.colour % COLOURS)
}

fn marker(mark: Mark, [x, y]: [f64; 2], tip: &str) -> String {
    let (class, radius) = match mark {
        Mark::Line => ("full", 4.0),
        Mark::Dashes => ("hollow", 3.5),
        Mark::Steps => return String::new(),
        Mark::Dots => ("dot", 3.0),
        Mark::Rings => ("ring", 8.0),
    };
    format!(
        r#"<circle class="{class}" cx="{x:.1}" cy="{y:.1}" r="{radius}"><title>{}</title></circle>"#,
        escaped(tip)
    )
}

fn text(class: &str, [x, y]: [f64; 2], content: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, escaped(content))
}

fn escaped(text: &str) -> String {
    HtmlEscape(&printable(text)).to_string()
}

/// From zero, in round steps.
struct Axis {
    step: f64,
    steps: u32,
}

impl Axis {
    fn up_to(largest: f64, most_steps: f64, whole: bool) -> Self {
        let least = (largest / most_steps).clamp(if whole { 1.0 } else { 0.01 }, 1e15);
        let magnitude = 10f64.powf(least.log10().floor());
        let step =
            magnitude * [1.0, 2.0, 5.0].into_iter().find(|round| round * magnitude >= least).unwrap_or(10.0);
        Self { step, steps: (largest / step).ceil().clamp(1.0, most_steps) as u32 }
    }

    fn share(&self, value: f64) -> f64 {
        (value / (self.step * f64::from(self.steps))).clamp(0.0, 1.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (0..=self.steps).map(|step| self.step * f64::from(step))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_covers_its_values_in_round_steps() {
        let ticks = |largest, whole| Axis::up_to(largest, 6.0, whole).ticks().collect::<Vec<_>>();
        assert_eq!(ticks(6180.0, false), [0.0, 2000.0, 4000.0, 6000.0, 8000.0]);
        assert_eq!(ticks(2.0, false), [0.0, 0.5, 1.0, 1.5, 2.0]);
        assert_eq!(ticks(2.0, true), [0.0, 1.0, 2.0]);
        assert_eq!(ticks(0.0, true), [0.0, 1.0]);
        assert_eq!(ticks(f64::MAX, false).len(), 7);
    }
}
