//! The rules for one object: which detections may match it, when it is confirmed, and when it is dropped.
//!
//! A cost is the natural logarithm of the odds that a detection is a new object rather than this one. A detection can
//! match only if its cost is below zero.

use super::Track;
use super::appearance::{Look, MAX_BONUS};
use super::embedding::UsualDistances;
use super::kalman::KalmanFilter;
use super::observations::{Observation, Observations};
use crate::types::geometry::Rect;
use crate::types::result::Detection;
use std::time::Duration;

/// Subtracted from every cost. It is the log odds in favour of an object that was in the last frame, against a new one.
const MATCH_BONUS: f32 = 2.0;
/// Added if the object was missed in the last frame.
const MISSED_COST: f32 = 2.0;
/// Added over the first second of being hidden, in proportion to how busy the scene is. Where new objects appear often,
/// a hidden one must match more closely.
const BUSY_HIDDEN_COST: f32 = 2.0;
/// An unconfirmed object's costs are scaled toward zero by this factor, so that a confirmed object wins a detection
/// that both could match.
const UNCONFIRMED_WEIGHT: f32 = 0.3;
/// Added for a detection of strength 0, and in proportion for stronger ones.
const WEAK_SCORE_COST: f32 = 2.0;
/// Added for a change of 1 in strength since the object's last detection, and in proportion for smaller changes.
const SCORE_CHANGE_COST: f32 = 1.0;
/// A hidden object has a second prediction: that it stopped where it was last seen. This is added for matching that
/// one.
const STOPPED_COST: f32 = 5.5;
/// The second prediction is used only after the object has been unseen this long. Until then the first one covers it.
const TRY_STOPPED_AFTER_S: f32 = 0.5;
/// A box of another class can match only if it overlaps the predicted box this much. It also costs extra, so that a box
/// of the object's own class is preferred.
const OTHER_CLASS_IOU: f32 = 0.6;
const OTHER_CLASS_COST: f32 = 2.0;
/// After a long outage anything may stand in an object's place, so it has to be clearly alike. A cost of appearance
/// above `OUTAGE_LOOK_COST` then counts this many times over.
const OUTAGE_LOOK_WEIGHT: f32 = 4.0;
const OUTAGE_LOOK_COST: f32 = -3.0;
/// A box has stayed where it was if it overlaps its last one this much.
const STAYED_IOU: f32 = 0.85;
/// Caps the lead of an object's class in the vote, so that another class can replace it within about this many frames.
const MAX_CLASS_LEAD: u8 = 30;

/// The evidence that confirms an object. A detection adds the square of its strength, so an average score adds 1.
const EVIDENCE_NEEDED: f32 = 1.5;
/// Each detection adds at least enough evidence to confirm an object in this time, however low its score. That minimum
/// is capped at half of the evidence needed.
const MAX_CONFIRMATION_S: f32 = 0.75;
/// An unconfirmed object is dropped once it has been hidden this long, and for at least two frames.
const UNCONFIRMED_TIMEOUT_S: f32 = 0.15;
/// How long a confirmed object may be hidden and keep its id.
const HIDDEN_TIMEOUT_S: f32 = 5.0;
/// An object that was standing still may be hidden for longer, by this fraction of the time that it stood.
const STILL_BONUS_FRACTION: f32 = 0.1;
/// The limit on the sum of those two times.
const MAX_HIDDEN_TIMEOUT_S: f32 = 30.0;
/// An object is standing still while its box overlaps the box where it stopped by this much.
const STILL_IOU: f32 = 0.5;
/// A track counts as standing after it has been still for this long, or while it is slower than this many of its own
/// sizes a second.
const STANDING_AFTER_S: f32 = 2.0;
const STANDING_SPEED: f32 = 0.2;
/// Something that passes in front of a standing object shrinks its box. It goes on standing while this share of the
/// box lies where it stood.
const STANDING_SHARE: f32 = 0.85;
/// A hidden object is behind another one if this share of its expected box lies in that one's.
const BEHIND_SHARE: f32 = 0.3;
/// A track is sure while the mean of about this many of its latest scores reaches `SURE_SCORE`, or is `SURE_MARGIN`
/// above the lowest score that the tracker has seen.
const MEAN_SCORE_HITS: u32 = 10;
const SURE_SCORE: f32 = 0.5;
const SURE_MARGIN: f32 = 0.2;
/// A gap between frames adds at most this much to the time hidden, because the object may have been in view throughout.
const MAX_GAP_S: f32 = 2.0;
/// After this many detections an object is settled: its filter has a usable velocity.
const HITS_TO_SETTLE: u32 = 4;
/// A settled object whose last detection was strong keeps its estimated box through a miss of this length.
const COAST_S: f32 = 0.1;

pub struct TrackedObject {
    /// The track's id is 0 until the object is confirmed.
    pub track: Track,
    pub filter: KalmanFilter,
    look: Look,
    /// Whether there has been a long outage since it was last detected.
    is_after_outage: bool,
    hits: u32,
    mean_score: f32,
    evidence: f32,
    /// The strength of its last detection.
    strength: f32,
    class_lead: u8,
    /// The number of frames in a row that missed it.
    misses: u32,
    /// The time since it was last detected.
    unseen_s: f32,
    /// The part of `unseen_s` that counts toward dropping it.
    hidden_s: f32,
    /// The box where it last stopped, and how long it has stood there.
    still_rect: Rect,
    still_s: f32,
}

impl TrackedObject {
    pub fn new(observation: &Observation, detection: &Detection, at: Duration, is_first_frame: bool) -> Self {
        let Detection { class, score, rect, .. } = *detection;
        let track = Track {
            id: 0,
            class,
            label: detection.label.clone(),
            score,
            rect,
            estimate: Some(rect),
            first_rect: rect,
            expected: rect,
            is_standing: false,
            stood: None,
            is_behind_another: false,
            is_sure: false,
            last_seen: at,
            detection: Some(observation.index),
        };
        let strength = observation.strength;
        // An object in the very first frame did not appear suddenly, so it is less likely to be a false detection.
        let evidence = strength * strength + f32::from(is_first_frame);
        let filter = KalmanFilter::new(rect);
        Self {
            track,
            filter,
            look: Look::default(),
            is_after_outage: false,
            hits: 1,
            mean_score: score,
            evidence,
            strength,
            class_lead: 1,
            misses: 0,
            unseen_s: 0.0,
            hidden_s: 0.0,
            still_rect: rect,
            still_s: 0.0,
        }
    }

    /// That it stood still before an outage does not mean that it is only hidden now.
    pub fn note_outage(&mut self) {
        self.is_after_outage = true;
        self.track.is_standing = false;
    }

    pub fn predict(&mut self, seconds: f32) {
        self.filter.predict(seconds);
        self.unseen_s += seconds;
    }

    /// The observations that could be this object, with the costs of their boxes. `busyness` runs from 0, where new objects are
    /// rare, to 1, where they are common.
    pub fn candidates<'a>(
        &'a self,
        observations: &'a Observations,
        busyness: f32,
    ) -> impl Iterator<Item = (usize, f32)> {
        let missed =
            if self.misses > 0 { MISSED_COST + BUSY_HIDDEN_COST * busyness * self.hidden_s.min(1.0) } else { 0.0 };
        let penalty = missed - MATCH_BONUS - self.look_bonus();
        let moving = self.filter.prediction().with_penalty(penalty);
        let gate = moving.gate();
        let stopped = (self.unseen_s > TRY_STOPPED_AFTER_S)
            .then(|| KalmanFilter::new(self.track.rect).prediction().with_penalty(penalty + STOPPED_COST));
        let predictions = [
            gate.map(|gate| (moving, gate, self.filter.rect())),
            stopped.and_then(|prediction| prediction.gate().map(|gate| (prediction, gate, self.track.rect))),
        ];
        predictions.into_iter().flatten().flat_map(move |(prediction, gate, expected)| {
            observations.within(gate).filter_map(move |(index, observation)| {
                let class = match observation.class == self.track.class {
                    true => 0.0,
                    false if expected.iou(observation.rect) >= OTHER_CLASS_IOU => OTHER_CLASS_COST,
                    false => return None,
                };
                let score = WEAK_SCORE_COST * (1.0 - observation.strength)
                    + SCORE_CHANGE_COST * (observation.strength - self.strength).abs();
                Some((index, prediction.cost(observation.measurement) + class + score))
            })
        })
    }

    /// The gates must hold every box that the best appearance could make a match. `full_cost` takes this bonus back.
    fn look_bonus(&self) -> f32 {
        if self.look.is_known() { MAX_BONUS } else { 0.0 }
    }

    /// The cost of one of the `candidates`, with its appearance.
    pub fn full_cost(&self, (index, cost): (usize, f32), observations: &Observations, usual: &UsualDistances) -> f32 {
        let observation = &observations.all[index];
        let look = observations.appearance(observation).and_then(|seen| self.look.cost(seen, usual));
        let weight = if self.track.id == 0 { UNCONFIRMED_WEIGHT } else { 1.0 };
        weight * (cost + look.map_or(0.0, |look| self.weigh_look(look, observation)) + self.look_bonus())
    }

    fn weigh_look(&self, cost: f32, observation: &Observation) -> f32 {
        if self.is_after_outage && cost > OUTAGE_LOOK_COST {
            return OUTAGE_LOOK_WEIGHT * (cost - OUTAGE_LOOK_COST);
        }
        // If a lone box stays where it was from one frame to the next, it is the light that has changed.
        let has_stayed =
            self.misses == 0 && observation.is_clear && self.track.rect.iou(observation.rect) >= STAYED_IOU;
        if has_stayed { cost.min(0.0) } else { cost }
    }

    /// Samples its distance from its own detection, which is at `index` among the observations, and from a neighbour.
    pub fn sample_distances(&self, observations: &Observations, index: usize, usual: &mut UsualDistances) {
        let distance = |it: &Observation| self.look.distance(observations.appearance(it).filter(|_| it.is_clear)?);
        let Some(own) = distance(&observations.all[index]) else { return };
        usual.to_itself.add(own);
        let others = observations.all[index + 1..].iter().chain(&observations.all[..index]);
        if let Some(other) = others.filter(|it| it.class == self.track.class).find_map(distance) {
            usual.to_another.add(other);
        }
    }

    /// Takes in how the object's detection in this frame looks and scores.
    pub fn learn(&mut self, observations: &Observations, observation: &Observation, seconds: f32) {
        if let Some(appearance) = observations.appearance(observation) {
            self.look.learn(appearance, observation.is_clear, seconds);
        }
        self.mean_score += (self.track.score - self.mean_score) / self.hits.min(MEAN_SCORE_HITS) as f32;
        self.track.is_sure = self.mean_score >= SURE_SCORE.min(observations.lowest_score + SURE_MARGIN);
    }

    pub fn mark_seen(&mut self, observation: &Observation, detection: &Detection, at: Duration, seconds: f32) {
        self.filter.correct(observation.measurement);
        self.hits = self.hits.saturating_add(1);
        self.strength = observation.strength;
        let min_evidence = EVIDENCE_NEEDED * (seconds / MAX_CONFIRMATION_S).min(0.5);
        self.evidence += min_evidence.max(self.strength * self.strength);
        if self.still_rect.iou(detection.rect) >= STILL_IOU {
            self.still_s += seconds;
        } else {
            self.still_rect = detection.rect;
            self.still_s = 0.0;
        }
        let stood = self.track.stood.filter(|&stood| detection.rect.share_inside(stood) >= STANDING_SHARE);
        self.track.stood = (self.still_s >= STANDING_AFTER_S).then_some(self.still_rect).or(stood);
        self.is_after_outage = false;
        self.misses = 0;
        self.unseen_s = 0.0;
        self.hidden_s = 0.0;
        self.vote_on_class(detection);
        let track = &mut self.track;
        track.score = detection.score;
        track.rect = detection.rect;
        track.estimate = Some(self.filter.rect());
        track.expected = self.filter.rect();
        track.is_standing = track.stood.is_some() || self.filter.speed() < STANDING_SPEED;
        track.is_behind_another = false;
        track.last_seen = at;
        track.detection = Some(observation.index);
    }

    /// Updates the track's class by Boyer and Moore's majority vote, with a capped lead.
    fn vote_on_class(&mut self, detection: &Detection) {
        if detection.class == self.track.class {
            self.class_lead = (self.class_lead + 1).min(MAX_CLASS_LEAD);
        } else if self.class_lead > 0 {
            self.class_lead -= 1;
        } else {
            self.track.class = detection.class;
            self.track.label = detection.label.clone();
            self.class_lead = 1;
        }
    }

    pub fn mark_missed(&mut self, observations: &Observations, seconds: f32) {
        self.misses = self.misses.saturating_add(1);
        self.hidden_s += seconds.min(MAX_GAP_S);
        let coasts = self.hidden_s <= COAST_S && self.hits >= HITS_TO_SETTLE && self.strength >= 0.5;
        self.track.detection = None;
        self.track.expected = self.filter.rect();
        self.track.is_behind_another = observations.covers(self.track.expected, BEHIND_SHARE, None);
        self.track.estimate = coasts.then(|| self.filter.rect());
    }

    pub fn is_settled_and_visible(&self) -> bool {
        self.misses == 0 && self.hits >= HITS_TO_SETTLE
    }

    pub fn is_newly_confirmed(&self) -> bool {
        self.track.id == 0 && self.evidence >= EVIDENCE_NEEDED
    }

    pub fn has_expired(&self) -> bool {
        if self.track.id == 0 {
            self.misses > 1 && self.hidden_s > UNCONFIRMED_TIMEOUT_S
        } else {
            self.hidden_s > (HIDDEN_TIMEOUT_S + STILL_BONUS_FRACTION * self.still_s).min(MAX_HIDDEN_TIMEOUT_S)
        }
    }
}
