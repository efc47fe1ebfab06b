//! Makes a frame's detections from those of its tiles.
//!
//! A box that ends at a tile's inner edge is a piece. Pieces that continue each other in neighbouring tiles are joined.
//! Then the boxes are taken from the most trusted down, and each removes its duplicates and its pieces.

use super::layout::Tile;
use super::pieces;
use crate::types::geometry::{Rect, Size};
use crate::types::result::Detection;
use crate::vision::decode::{Selection, Thresholds};

/// A box that ends within this share of a tile's size from its edge may go on beyond it.
const EDGE_MARGIN: f32 = 0.02;
/// Two pieces are of one object if they overlap this much within the area that both their tiles show.
const JOIN_IOU: f32 = 0.6;
/// A joined box ranks below a box of the same score that some tile saw whole.
const JOINED_RANK: f32 = 0.6;
/// The score of a piece that stays a piece is multiplied by this, since its box is probably wrong.
const PIECE_SCORE: f32 = 0.5;
/// Boxes from different tiles are duplicates above this overlap, or above the model's `iou` if that is lower.
const MAX_DUPLICATE_IOU: f32 = 0.6;
/// A piece belongs to a box that holds this share of it.
const PIECE_SHARE: f32 = 0.7;

struct Candidate<'a> {
    /// It stays in its tile's list until the end, because a detection is large.
    detection: &'a mut Detection,
    /// `None` if it was joined from several.
    tile: Option<usize>,
    /// Whether it is cut at the left, top, right and bottom.
    cuts: [bool; 4],
    rank: f32,
}

impl Candidate<'_> {
    fn is_piece(&self) -> bool {
        self.cuts != [false; 4]
    }

    /// The least that a box's [`reaches`] must be for it to meet this one, which rules out most pairs cheaply. An
    /// oriented box rules out none, because its corners can lie beyond its `rect`.
    fn least_reaches(&self) -> [f32; 4] {
        let [left, top, right, bottom] = reaches(self.detection.rect);
        if self.detection.corners.is_some() { [f32::NEG_INFINITY; 4] } else { [-right, -bottom, -left, -top] }
    }

    /// The upright box of what lies in `area`. For a slanting object that is much less than its box has there.
    fn rect_within(&self, area: Rect) -> Rect {
        self.detection.corners.map_or_else(|| self.detection.rect.clipped_to(area), |it| it.bounds_within(area))
    }
}

/// Left, top, right and bottom, with the first two negated, so that further out is always more.
fn reaches(rect: Rect) -> [f32; 4] {
    [-rect.x, -rect.y, rect.x + rect.width, rect.y + rect.height]
}

/// It has no branches, so that all four sides are compared in one instruction.
fn is_at_least(reaches: &[f32; 4], least: &[f32; 4]) -> bool {
    (0..4).fold(true, |all, side| all & (reaches[side] >= least[side]))
}

/// Sorts by a group and then by a value, and keeps the order of equals. Plain numbers sort several times as fast as
/// what they stand for, and a 4K frame has hundreds of boxes.
fn sorted_indices(keys: impl Iterator<Item = (u32, f32)>) -> Vec<usize> {
    let number = |((group, value), index): ((u32, f32), u32)| {
        let ordered = if value.is_sign_negative() { !value.to_bits() } else { value.to_bits() | 1 << 31 };
        u128::from(group) << 64 | u128::from(ordered) << 32 | u128::from(index)
    };
    let mut numbers = Vec::from_iter(keys.zip(0..).map(number));
    numbers.sort_unstable();
    numbers.iter().map(|&number| number as u32 as usize).collect()
}

/// `found` has the detections of each of `tiles`. A box that is whole, and that no other tile has too, is unchanged.
pub fn merge(
    tiles: &[Tile],
    mut found: Vec<Vec<Detection>>,
    frame: Size,
    selection: &Selection,
    thresholds: Thresholds,
) -> Vec<Detection> {
    let outer = reaches(tiles[0].rect);
    let count = found.iter().map(Vec::len).sum();
    let mut candidates = Vec::with_capacity(count);
    let mut cut = Vec::with_capacity(count);
    for (index, (tile, detections)) in tiles.iter().zip(&mut found).enumerate() {
        let edges = reaches(tile.rect);
        let margin = EDGE_MARGIN * tile.rect.width.max(tile.rect.height);
        for detection in detections {
            let own = reaches(detection.rect);
            let cuts = std::array::from_fn(|side| (edges[side] < outer[side]) & (own[side] > edges[side] - margin));
            let candidate = Candidate { tile: Some(index), cuts, rank: detection.score, detection };
            (if candidate.is_piece() { &mut cut } else { &mut candidates }).push(candidate);
        }
    }
    for mut candidate in join(tiles, cut) {
        if candidate.is_piece() {
            candidate.detection.score *= PIECE_SCORE;
            candidate.rank *= PIECE_SCORE;
            if candidate.detection.score < selection.min_score(candidate.detection.class, thresholds) {
                continue;
            }
        }
        candidates.push(candidate);
    }

    let mut kept = suppress(&candidates, selection.is_agnostic, thresholds.iou.min(MAX_DUPLICATE_IOU));
    kept.retain(|&index| selection.sizes.admits(candidates[index].detection.rect, frame));
    let by_score = sorted_indices(kept.iter().map(|&index| (0, -candidates[index].detection.score)));
    by_score.into_iter().take(selection.top_k).map(|at| std::mem::take(candidates[kept[at]].detection)).collect()
}

/// Two pieces that may be of one object, by their indices.
struct Link {
    sureness: f32,
    first: usize,
    second: usize,
}

/// `cut` is sorted by class, and then from left to right.
fn links(tiles: &[Tile], cut: &[Candidate]) -> Vec<Link> {
    let boxes = Vec::from_iter(cut.iter().map(|it| (it.detection.class, reaches(it.detection.rect))));
    let mut links = Vec::new();
    for (first, a) in cut.iter().enumerate() {
        let (class, [_, _, right, _]) = boxes[first];
        let least = a.least_reaches();
        let later = (first + 1..).zip(&boxes[first + 1..]);
        let may_touch = later.take_while(|(_, (other_class, other))| *other_class == class && -other[0] < right);
        for (second, _) in may_touch.filter(|(_, (_, other))| is_at_least(other, &least)) {
            let b = &cut[second];
            let [own, other] = [a, b].map(|piece| tile_of(tiles, piece));
            if own.level == other.level && own != other {
                let shared = own.rect.clipped_to(other.rect);
                let iou = a.rect_within(shared).iou(b.rect_within(shared));
                links.extend((iou >= JOIN_IOU).then_some(Link { sureness: a.rank.min(b.rank) * iou, first, second }));
            }
        }
    }
    links
}

fn tile_of<'a>(tiles: &'a [Tile], piece: &Candidate) -> &'a Tile {
    &tiles[piece.tile.expect("a piece comes from one tile")]
}

fn join<'a>(tiles: &[Tile], cut: Vec<Candidate<'a>>) -> Vec<Candidate<'a>> {
    let order = sorted_indices(cut.iter().map(|it| (it.detection.class, it.detection.rect.x)));
    let mut unsorted = Vec::from_iter(cut.into_iter().map(Some));
    let cut = Vec::from_iter(order.into_iter().filter_map(|index| unsorted[index].take()));
    let links = links(tiles, &cut);
    // A group of pieces is a chain, which is known by its first.
    let mut first_of = Vec::from_iter(0..cut.len());
    let mut next = vec![None; cut.len()];
    fn chain(next: &[Option<usize>], first: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(first), |&index| next[index])
    }
    // The surest links come first. An object has one piece in a tile, which keeps a row of neighbours apart.
    for index in sorted_indices(links.iter().map(|link| (0, -link.sureness))) {
        let (kept, added) = (first_of[links[index].first], first_of[links[index].second]);
        if chain(&next, kept).all(|a| chain(&next, added).all(|b| cut[a].tile != cut[b].tile)) {
            chain(&next, added).for_each(|index| first_of[index] = kept);
            let last = chain(&next, kept).last().unwrap_or(kept);
            next[last] = Some(added);
        }
    }
    let mut cut = Vec::from_iter(cut.into_iter().map(Some));
    let mut members = Vec::new();
    let mut joined = Vec::with_capacity(cut.len());
    for first in (0..cut.len()).filter(|&index| first_of[index] == index) {
        members.clear();
        members.extend(chain(&next, first).filter_map(|index| cut[index].take()));
        joined.extend(if members.len() == 1 { members.pop() } else { made_one(tiles, &mut members) });
    }
    joined
}

/// The joined object takes the place of the last of its pieces.
fn made_one<'a>(tiles: &[Tile], members: &mut Vec<Candidate<'a>>) -> Option<Candidate<'a>> {
    let cuts = std::array::from_fn(|side| {
        let reach = |piece: &Candidate| reaches(piece.detection.rect)[side];
        members.iter().max_by(|a, b| reach(a).total_cmp(&reach(b))).is_some_and(|outermost| outermost.cuts[side])
    });
    let whole = pieces::join(&Vec::from_iter(members.iter().map(|it| (&*it.detection, tile_of(tiles, it).rect))));
    let detection = members.pop()?.detection;
    *detection = whole;
    Some(Candidate { tile: None, cuts, rank: JOINED_RANK * detection.score, detection })
}

/// How much of `piece` lies inside `whole`. Oriented boxes are compared in the direction of `whole`.
fn share_inside(piece: &Detection, whole: &Detection) -> f32 {
    match piece.corners.zip(whole.corners) {
        Some((piece, whole)) => piece.bounds_along(whole).share_inside(whole.bounds_along(whole)),
        None => piece.rect.share_inside(whole.rect),
    }
}

/// Returns the indices of those that stay. The model has already dealt with the overlaps within each tile.
fn suppress(candidates: &[Candidate], is_agnostic: bool, iou: f32) -> Vec<usize> {
    let group = |candidate: &Candidate| if is_agnostic { 0 } else { candidate.detection.class };
    let mut kept = Vec::<usize>::with_capacity(candidates.len());
    // The boxes of the last of `kept`, which are in the current group. They lie together so that the search is quick.
    let mut boxes = Vec::with_capacity(candidates.len());
    for index in sorted_indices(candidates.iter().map(|it| (group(it), -it.rank))) {
        let candidate = &candidates[index];
        if kept.last().is_some_and(|&last| group(&candidates[last]) != group(candidate)) {
            boxes.clear();
        }
        let is_part = candidate.is_piece() || candidate.tile.is_none();
        let (own, least) = (&candidate.detection, candidate.least_reaches());
        let alike = boxes.iter().zip(&kept[kept.len() - boxes.len()..]);
        let is_known = alike.filter(|(other, _)| is_at_least(other, &least)).any(|(_, &better)| {
            let better = &candidates[better];
            (better.tile.is_none() || better.tile != candidate.tile)
                && (better.detection.overlap(own) > iou || is_part && share_inside(own, better.detection) > PIECE_SHARE)
        });
        if !is_known {
            boxes.push(reaches(own.rect));
            kept.push(index);
        }
    }
    kept
}
