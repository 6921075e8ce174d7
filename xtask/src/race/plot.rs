//! One curve in one mode, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::modes::Mode;
use super::results::{Contender, Key, size_name};
use super::score::Score;

const SIZE: (u32, u32) = (960, 560);
const FONT: &str = "sans-serif";
/// Colours that colour-blind readers can tell apart.
const LINES: [(Contender, &str, RGBColor); 5] = [
    (Contender::OmpiOb1, "Open MPI, ob1 and sm", RGBColor(230, 159, 0)),
    (Contender::OmpiUcx, "Open MPI, UCX", RGBColor(213, 94, 0)),
    (Contender::Farside, "Farside, owned", RGBColor(0, 114, 178)),
    (Contender::FarsideBorrowed, "Farside, borrowed", RGBColor(86, 180, 233)),
    (Contender::FarsideLibrary, "Farside, library", RGBColor(0, 158, 115)),
];

/// `None` if nobody was seen in this mode. A bar spans the quartiles.
pub(super) fn draw(score: &Score<'_>, curve: Key, mode: Mode) -> Result<Option<String>> {
    let lines = LINES.map(|(by, name, color)| {
        let points = (3..=22).filter_map(|power| {
            Some((power, score.summary(Key { size: 1 << power, by, ..curve }, mode)?))
        });
        (name, color, points.collect::<Vec<_>>())
    });
    let medians = lines.iter().flat_map(|(.., points)| points).map(|(_, point)| point.median);
    let Some((low, high)) = medians.clone().reduce(f64::min).zip(medians.reduce(f64::max)) else {
        return Ok(None);
    };

    let floor = mode.floor().map(|floor| format!(", {mode} mode (floor {floor:.0} ns)"));
    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
    canvas.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&canvas)
        .caption(curve.title() + &floor.unwrap_or_default(), (FONT, 22))
        .margin(25)
        .x_label_area_size(45)
        .y_label_area_size(85)
        .build_cartesian_2d(3..22, (low / 1.5..high * 1.5).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(BLACK.mix(0.04))
        .bold_line_style(BLACK.mix(0.12))
        .x_max_light_lines(1)
        .label_style((FONT, 15))
        .x_label_formatter(&|&power| size_name(1_u32 << power))
        .y_label_formatter(&|&value| curve.case.unit().show(value))
        .x_desc("message size")
        .draw()?;

    for (name, color, points) in lines.into_iter().filter(|(.., points)| !points.is_empty()) {
        let stroke = color.stroke_width(2);
        let bars = points.iter().map(|&(power, point)| {
            PathElement::new([(power, point.quartiles.0), (power, point.quartiles.1)], color)
        });
        chart.draw_series(bars)?;
        let medians = points.iter().map(|&(power, point)| (power, point.median));
        chart.draw_series(medians.clone().map(|at| Circle::new(at, 3, color.filled())))?;
        chart
            .draw_series(LineSeries::new(medians, stroke))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], stroke));
    }
    let corner = SeriesLabelPosition::UpperLeft;
    chart.configure_series_labels().position(corner).label_font((FONT, 15)).draw()?;
    canvas.present()?;
    drop((chart, canvas));
    Ok(Some(svg))
}
