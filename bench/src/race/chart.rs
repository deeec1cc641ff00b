//! The table as a picture: a panel for each workload, with a bar for each system.

use anyhow::Result;
use plotters::prelude::*;
use yizhan_workloads::Workload;

use super::Row;
use crate::figures::figure;

const PANEL_WIDTH: i32 = 470;
const LABEL_WIDTH: i32 = 160;
const BAR_WIDTH: f64 = 250.0;
const LINE: i32 = 17;
const OURS: RGBColor = RGBColor(0xC2, 0x41, 0x0C);
const PEER: RGBColor = RGBColor(0x47, 0x69, 0x8C);
const LIMIT: RGBColor = RGBColor(0xC4, 0xC4, 0xC4);

pub fn draw(rows: &[Row]) -> Result<String> {
    // Each panel goes under the shorter of two columns.
    let (mut heights, mut panels) = ([LINE; 2], Vec::new());
    for rows in rows.chunk_by(|a, b| a.workload == b.workload) {
        let column = usize::from(heights[1] < heights[0]);
        panels.push((LINE + column as i32 * PANEL_WIDTH, heights[column], rows));
        heights[column] += (rows.len() as i32 + 3) * LINE;
    }
    let (mut svg, size) = (String::new(), (2 * PANEL_WIDTH + LINE, heights[0].max(heights[1])));
    let page =
        SVGBackend::with_string(&mut svg, (size.0 as u32, size.1 as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let font = |size: i32| ("sans-serif", size).into_font();
    for (left, top, rows) in panels {
        let (workload, is_paced) =
            (rows[0].workload, matches!(rows[0].workload, Workload::Paced(_)));
        let unit = if is_paced { "p99 in ms; less is better" } else { "thousands a second" };
        page.draw(&Text::new(format!("{workload}: {unit}"), (left, top), font(19)))?;
        let value = |row: &Row| match &row.median().details {
            Some(details) if is_paced => details.p99_us as f64 / 1e3,
            _ => row.median().rate / 1e3,
        };
        let most = rows.iter().map(value).fold(0.0, f64::max);
        for (row, y) in rows.iter().zip((top + LINE * 3 / 2..).step_by(LINE as usize)) {
            let (system, start) = (row.system, left + LABEL_WIDTH);
            let end = start + (BAR_WIDTH * value(row) / most).ceil() as i32;
            let colour = if system.is_ours() {
                OURS
            } else if system.is_limit() {
                LIMIT
            } else {
                PEER
            };
            page.draw(&Text::new(system.to_string(), (left, y + 2), font(15)))?;
            page.draw(&Rectangle::new([(start, y), (end, y + LINE - 4)], colour.filled()))?;
            page.draw(&Text::new(figure(value(row)), (end + 5, y + 2), font(15)))?;
        }
    }
    page.present()?;
    drop(page);
    Ok(svg)
}
