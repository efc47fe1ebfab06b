//! Segmentation masks: which cells to request from a back end, and how its answer maps onto the frame.

mod polygons;
mod runs;

pub use polygons::polygons;
pub use runs::runs;

use super::fault::OutputFault;
use crate::types::geometry::{Rect, Size};
use crate::types::postprocess::coverage::{Cells, Coverage};
use crate::types::postprocess::head::{ClassMap, MapKind};
use crate::types::postprocess::readout::{MaskQuery, MaskReadout, OutputQuery, Readout, Window};
use crate::types::preprocess::placement::Placement;
use crate::types::result::{Findings, Mask, MaskForm, Segment};
use std::sync::Arc;

/// A mask's grid of cells, which covers the whole input tensor, in the frame's coordinates.
struct Grid {
    size: Size,
    x: f32,
    y: f32,
    cell_width: f32,
    cell_height: f32,
}

impl Grid {
    fn new(size: Size, placement: &Placement) -> Self {
        let Rect { x, y, width, height } = placement.tensor_in_frame();
        Self { size, x, y, cell_width: width / size.width as f32, cell_height: height / size.height as f32 }
    }

    /// Left, top, right and bottom, in cells.
    fn edges(&self, rect: Rect) -> [f32; 4] {
        let (left, top) = ((rect.x - self.x) / self.cell_width, (rect.y - self.y) / self.cell_height);
        [left, top, left + rect.width / self.cell_width, top + rect.height / self.cell_height]
    }

    /// The cells whose centres lie within `margin` cells of `rect`. There is always at least one.
    fn window(&self, rect: Rect, margin: f32) -> Window {
        let span = |from: f32, to: f32, len: u32| {
            let first = ((from - margin).round() as u32).min(len - 1);
            (first, ((to + margin).round() as u32).clamp(first + 1, len) - first)
        };
        let [left, top, right, bottom] = self.edges(rect);
        let (left, width) = span(left, right, self.size.width);
        let (top, height) = span(top, bottom, self.size.height);
        Window { left, top, width, height }
    }

    fn coverage(&self, cells: Cells, window: Window, bounds: Rect, frame: Size) -> Coverage {
        let (x, y) = (self.x + window.left as f32 * self.cell_width, self.y + window.top as f32 * self.cell_height);
        let place = Rect::new(x, y, window.width as f32 * self.cell_width, window.height as f32 * self.cell_height);
        Coverage { cells, size: Size::new(window.width, window.height), place, bounds, frame }
    }
}

pub fn map_query(map: &ClassMap, placement: &Placement, min_score: f32, wants_cells: bool) -> OutputQuery {
    let logit = || (min_score / (1.0 - min_score)).ln().clamp(f32::MIN, f32::MAX);
    OutputQuery {
        min_score: if map.kind == MapKind::Logit { logit() } else { min_score },
        iou: 0.0,
        wants_cells: wants_cells.into(),
        window: Grid::new(map.size, placement).window(placement.bounds(), 0.0),
    }
}

/// Lists the classes that cover any cell, largest area first. `name` returns a class's number and label, or `None` to
/// leave it out.
pub fn segments(
    map: &ClassMap,
    readout: &Readout,
    placement: &Placement,
    name: impl Fn(usize) -> Option<(u32, Arc<str>)>,
    segments: &mut Vec<Segment>,
) -> Result<(), OutputFault> {
    segments.clear();
    let Some((0, counts)) = readout.counts.split_last() else {
        return Err(if matches!(map.kind, MapKind::ClassIds(_)) {
            OutputFault::UnknownClass
        } else {
            OutputFault::NotFinite
        });
    };
    let grid = Grid::new(map.size, placement);
    let bounds = placement.bounds();
    let window = grid.window(bounds, 0.0);
    let cells: Option<Arc<[_]>> = (!readout.cells.is_empty()).then(|| readout.cells[..].into());
    let visible_fraction = bounds.area() / placement.frame.pixels() as f32;
    for (index, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
        let Some((class, label)) = name(index) else { continue };
        let cells = cells.clone().map(|cells| Cells::OfClass(cells, index as u16));
        let coverage = cells.map(|cells| grid.coverage(cells, window, bounds, placement.frame));
        let mask = Mask { area: visible_fraction * count as f32 / window.len() as f32, coverage, ..Mask::default() };
        segments.push(Segment { label, class, mask });
    }
    segments.sort_by(|a, b| b.mask.area.total_cmp(&a.mask.area));
    Ok(())
}

pub fn object_query(cells: Size, placement: &Placement, rect: Rect, picture: usize, row: u32) -> MaskQuery {
    let grid = Grid::new(cells, placement);
    // The margin holds the cells that pixels at the box's edge are interpolated from.
    let around = grid.window(rect, 1.0);
    let visible = grid.window(placement.bounds(), 0.499);
    // Cells that cover only padding are left out, as they are in Ultralytics' masks at the frame's resolution.
    let (left, top) = (around.left.max(visible.left), around.top.max(visible.top));
    let width = (around.left + around.width).min(visible.left + visible.width).saturating_sub(left).max(1);
    let height = (around.top + around.height).min(visible.top + visible.height).saturating_sub(top).max(1);
    MaskQuery { picture: picture as u32, row, window: Window { left, top, width, height }, edges: grid.edges(rect) }
}

pub fn object_mask(
    cells: Size,
    placement: &Placement,
    rect: Rect,
    query: &MaskQuery,
    readout: &MaskReadout,
) -> Result<Mask, OutputFault> {
    let grid = Grid::new(cells, placement);
    let area = readout.area * grid.cell_width * grid.cell_height / placement.frame.pixels() as f32;
    let coverage = || grid.coverage(Cells::Values(readout.cells[..].into()), query.window, rect, placement.frame);
    let mask = Mask { area, coverage: (!readout.cells.is_empty()).then(coverage), ..Mask::default() };
    if area.is_finite() { Ok(mask) } else { Err(OutputFault::NotFinite) }
}

/// Adds polygons or a run-length encoding, as `form` says, to each mask that has its `coverage`.
pub fn add_shapes(findings: &mut Findings, form: MaskForm) {
    let add = |mask: &mut Mask| add_shape(mask, form);
    match findings {
        Findings::Detections(detections) => detections.iter_mut().filter_map(|it| it.mask.as_deref_mut()).for_each(add),
        Findings::Segments(segments) => segments.iter_mut().map(|it| &mut it.mask).for_each(add),
        Findings::Classes(_) | Findings::Text(_) | Findings::Tensors(_) => {}
    }
}

pub fn add_shape(mask: &mut Mask, form: MaskForm) {
    match (form, &mask.coverage) {
        (MaskForm::Polygons, Some(coverage)) if mask.polygons.is_none() => mask.polygons = Some(polygons(coverage)),
        (MaskForm::Rle, Some(coverage)) if mask.rle.is_none() => mask.rle = Some(runs::rle(coverage)),
        _ => {}
    }
}

#[cfg(test)]
mod tests;
