//! Maps the picture to flat ground, and measures objects' speeds on it.

use super::shapes::{self, Point};
use crate::types::geometry::{Rect, Size};
use crate::types::result::GroundState;
use anyhow::{Context, Result, ensure};
use std::collections::VecDeque;
use std::time::Duration;

const MAX_POINTS: usize = 64;
/// A point may miss its given place by this share of the points' spread on the ground.
const MAX_MISFIT: f64 = 0.1;
/// Near the horizon a pixel spans any distance. This is how many times as far away as the points an object may be.
const MAX_DEPTH: f64 = 20.0;
/// A speed is that of the line through the positions of this long. It averages out a stride, and the jitter of a box.
const SPEED_WINDOW: Duration = Duration::from_millis(1500);
const MIN_SPEED_SPAN: Duration = Duration::from_millis(450);
const MIN_SPEED_SAMPLES: usize = 3;

/// A homography from fractions of the upright frame to metres.
#[derive(Clone, Debug, PartialEq)]
pub struct Ground {
    /// The points that it was fitted to, each with its place in metres.
    pub marks: Vec<(Point, [f64; 2])>,
    /// It maps from `picture` to `metres`, and its ninth entry is 1.
    matrix: [f64; 8],
    picture: Normalisation,
    metres: Normalisation,
}

/// Centres some points and scales them to a unit spread, which keeps the equations well conditioned.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Normalisation {
    centre: [f64; 2],
    spread: f64,
}

impl Normalisation {
    fn of(points: &[[f64; 2]]) -> Self {
        let mean = |value: &dyn Fn(&[f64; 2]) -> f64| points.iter().map(value).sum::<f64>() / points.len() as f64;
        let centre = [0, 1].map(|axis| mean(&|point| point[axis]));
        Self { centre, spread: mean(&|point| (point[0] - centre[0]).hypot(point[1] - centre[1])) }
    }

    fn apply(self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| (point[axis] - self.centre[axis]) / self.spread)
    }
}

impl Ground {
    pub fn fit(points: &[Point], metres: &[[f64; 2]]) -> Result<Self> {
        ensure!(
            points.len() == metres.len(),
            "there are {} `points` and {} `metres`; give one place for each point",
            points.len(),
            metres.len()
        );
        ensure!(
            (4..=MAX_POINTS).contains(&points.len()),
            "it needs from 4 to {MAX_POINTS} `points`, and has {}",
            points.len()
        );
        ensure!(metres.iter().flatten().all(|value| value.abs() < 1e8), "`metres` has a number that is no distance");
        let marks = points.iter().copied().zip(metres.iter().copied()).collect();
        let points = Vec::from_iter(points.iter().map(|point| point.map(f64::from)));
        let [picture, on_ground] = [&points, metres].map(Normalisation::of);
        let pairs =
            Vec::from_iter(points.iter().zip(metres).map(|(from, to)| (picture.apply(*from), on_ground.apply(*to))));
        let in_line = "three or more of the points lie in one line, in the picture or on the ground; spread them out";
        let (seen, placed): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        ensure!(has_quadrilateral(&seen) && has_quadrilateral(&placed), in_line);
        let equations = pairs.iter().flat_map(|&([x, y], [u, v])| {
            [[x, y, 1.0, 0.0, 0.0, 0.0, -u * x, -u * y, u], [0.0, 0.0, 0.0, x, y, 1.0, -v * x, -v * y, v]]
        });
        let no_plane = "the points fit no flat ground; they must be in the same order in the picture and on the ground";
        let ground = Self { marks, matrix: least_squares(equations).context(no_plane)?, picture, metres: on_ground };
        let mut worst = (0.0, 0);
        for (number, (point, place)) in (1..).zip(points.iter().zip(metres)) {
            let fitted = ground.place_of(*point).context(no_plane)?;
            let misfit = (fitted[0] - place[0]).hypot(fitted[1] - place[1]);
            worst = if misfit > worst.0 { (misfit, number) } else { worst };
        }
        let (misfit, number) = worst;
        ensure!(
            misfit <= MAX_MISFIT * on_ground.spread,
            "the points fit no flat ground; point {number} is {misfit:.1} m from where the best fit puts it"
        );
        Ok(ground)
    }

    /// `None` at and above the horizon.
    fn place_of(&self, point: [f64; 2]) -> Option<[f64; 2]> {
        let [x, y] = self.picture.apply(point);
        let m = &self.matrix;
        let nearness = m[6] * x + m[7] * y + 1.0;
        let along = |axis: usize| (m[3 * axis] * x + m[3 * axis + 1] * y + m[3 * axis + 2]) / nearness;
        (nearness > 1.0 / MAX_DEPTH)
            .then(|| [0, 1].map(|axis| along(axis) * self.metres.spread + self.metres.centre[axis]))
    }
}

/// Whether four of the points have no three in one line.
fn has_quadrilateral(points: &[[f64; 2]]) -> bool {
    const MIN_AREA: f32 = 0.01;
    let is_triangle = |corners: [usize; 3]| shapes::area(&corners.map(|at| points[at].map(|it| it as f32))) > MIN_AREA;
    let fits = |a, b, c, d| [[a, b, d], [a, c, d], [b, c, d]].into_iter().all(is_triangle);
    (0..points.len())
        .any(|a| (0..a).any(|b| (0..b).any(|c| is_triangle([a, b, c]) && (0..c).any(|d| fits(a, b, c, d)))))
}

/// Each equation is eight coefficients and their sum. It solves the normal equations by Gauss-Jordan elimination.
fn least_squares(equations: impl Iterator<Item = [f64; 9]>) -> Option<[f64; 8]> {
    let mut rows = [[0.0; 9]; 8];
    for equation in equations {
        for (row, factor) in rows.iter_mut().zip(equation) {
            row.iter_mut().zip(equation).for_each(|(sum, value)| *sum += factor * value);
        }
    }
    // The matrix is symmetric and positive, so it needs no choice of pivots.
    for pivot in 0..8 {
        let divisor = Some(rows[pivot][pivot]).filter(|divisor| *divisor > 1e-10)?;
        let unit = rows[pivot].map(|value| value / divisor);
        rows = rows.map(|row| std::array::from_fn(|column| row[column] - row[pivot] * unit[column]));
        rows[pivot] = unit;
    }
    Some(rows.map(|row| row[8]))
}

/// One track's recent places.
#[derive(Default)]
pub struct Path {
    places: VecDeque<(Duration, [f64; 2])>,
    pub latest: Option<GroundState>,
}

impl Path {
    /// The object stands at the middle of the bottom of its box.
    pub fn observe(&mut self, ground: &Ground, rect: Rect, size: Size, time: Duration) {
        let [width, height] = [size.width, size.height].map(|side| side as f32);
        let foot = [(rect.x + rect.width / 2.0) / width, (rect.y + rect.height) / height];
        let Some(place) = ground.place_of(foot.map(f64::from)) else { return self.latest = None };
        // A box that the frame cuts off moves more slowly than its object, which therefore keeps its last speed.
        let is_cut = rect.x < 1.0 || rect.x + rect.width > width - 1.0 || rect.y + rect.height > height - 1.0;
        if !is_cut {
            self.places.push_back((time, place));
            while self.places.len() > MIN_SPEED_SAMPLES && time.saturating_sub(self.places[0].0) > SPEED_WINDOW {
                self.places.pop_front();
            }
        }
        self.latest = Some(GroundState { position_m: place, speed_kmh: self.speed_kmh() });
    }

    fn speed_kmh(&self) -> Option<f32> {
        let (first, origin) = *self.places.front()?;
        if self.places.len() < MIN_SPEED_SAMPLES || self.places.back()?.0.saturating_sub(first) < MIN_SPEED_SPAN {
            return None;
        }
        let seconds = || self.places.iter().map(|(time, _)| time.saturating_sub(first).as_secs_f64());
        let mean = seconds().sum::<f64>() / self.places.len() as f64;
        let variance: f64 = seconds().map(|time| (time - mean).powi(2)).sum();
        let slope = |axis: usize| {
            seconds()
                .zip(&self.places)
                .map(|(time, (_, place))| (time - mean) * (place[axis] - origin[axis]))
                .sum::<f64>()
                / variance
        };
        Some((slope(0).hypot(slope(1)) * 3.6) as f32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where a camera that is 5 m up, with its horizon at y = 0.2, sees a place.
    fn seen([x, z]: [f64; 2]) -> Point {
        [(0.5 + x / z) as f32, (0.2 + 5.0 / z) as f32]
    }

    const ROAD: [[f64; 2]; 5] = [[-3.0, 10.0], [3.0, 10.0], [3.0, 40.0], [-3.0, 40.0], [1.0, 15.0]];

    #[test]
    fn a_steady_car_has_its_true_place_and_speed_and_the_sky_has_none() {
        let ground = Ground::fit(&ROAD.map(seen), &ROAD).unwrap();
        let mut path = Path::default();
        for frame in 0..30 {
            let place = [1.0, 50.0 - f64::from(frame)];
            let [x, y] = seen(place).map(|fraction| fraction * 1000.0);
            path.observe(
                &ground,
                Rect::new(x - 20.0, y - 30.0, 40.0, 30.0),
                Size::new(1000, 1000),
                Duration::from_millis(100) * frame,
            );
            let GroundState { position_m, speed_kmh } = path.latest.unwrap();
            assert!((position_m[0] - place[0]).hypot(position_m[1] - place[1]) < 0.01);
            assert_eq!(speed_kmh.map(f32::round), (frame >= 5).then_some(36.0));
        }
        assert_eq!([ground.place_of([0.5, 0.2]), ground.place_of([0.5, 0.1])], [None; 2]);
    }

    #[test]
    fn points_that_fit_no_plane_are_refused() {
        let changed = |count: usize, index: usize, place| {
            let mut metres = ROAD;
            metres[index] = place;
            Ground::fit(&ROAD.map(seen)[..count], &metres[..count]).unwrap_err().to_string()
        };
        assert!(changed(4, 2, [0.0, 10.0]).contains("in one line"));
        assert!(changed(4, 2, [-9.0, 30.0]).contains("same order"));
        assert!(changed(5, 4, [1.0, 30.0]).contains("no flat ground"));
        assert!(changed(3, 0, ROAD[0]).contains("from 4"));
        assert!(changed(4, 0, [f64::NAN, 0.0]).contains("no distance"));
    }
}
