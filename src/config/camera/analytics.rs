//! A camera's `[….zone.NAME]`, `[….line.NAME]` and `[….ignore.NAME]` tables.

use super::named::{Named, NamedTable};
use super::plan::CameraPlan;
use super::points::{InsidePoint, Points};
use crate::analytics::ground::Ground;
use crate::analytics::settings::{AnalyticsSettings, Anchor, Filter, IgnoreSettings, LineSettings, ZoneSettings};
use crate::capture::is_pictures;
use crate::capture::settings::{Address, SourceSettings};
use crate::config::model::{ModelPlan, check_labels_if_known, check_reported_labels};
use crate::config::{size_range, within};
use crate::output::check_name;
use crate::types::geometry::SizeRange;
use crate::types::result::Task;
use anyhow::{Context, Result, bail, ensure};
use jiff::civil::Time;
use serde::Deserialize;
use std::sync::Arc;
use std::time::Duration;

/// The limit for each of one camera's zones, lines and ignored areas.
const MAX_TABLES: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZoneTable {
    points: Points,
    model: Option<String>,
    labels: Option<Vec<String>>,
    anchor: Option<Anchor>,
    min_size: Option<f32>,
    max_size: Option<f32>,
    dwell_s: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LineTable {
    points: Points,
    inside: InsidePoint,
    model: Option<String>,
    labels: Option<Vec<String>>,
    anchor: Option<Anchor>,
    min_size: Option<f32>,
    max_size: Option<f32>,
    reset_at: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IgnoreTable {
    points: Points,
    model: Option<String>,
    labels: Option<Vec<String>>,
    anchor: Option<Anchor>,
    min_size: Option<f32>,
    max_size: Option<f32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `points` and `metres`")]
pub struct GroundTable {
    points: Points,
    metres: Vec<[f64; 2]>,
}

/// The keys of a camera that are about tracks and events.
pub struct AnalyticsKeys<'a> {
    pub track: Option<bool>,
    pub appearance: Option<bool>,
    pub frame_events: Option<bool>,
    pub snapshots: bool,
    pub ground: Option<&'a GroundTable>,
    pub zones: &'a Named<ZoneTable>,
    pub lines: &'a Named<LineTable>,
    pub ignored: &'a Named<IgnoreTable>,
}

impl AnalyticsKeys<'_> {
    pub fn check(self, camera: &CameraPlan, models: &[ModelPlan]) -> Result<AnalyticsSettings> {
        let has_tables = self.zones.len() + self.lines.len() + self.ignored.len() > 0;
        let wants_events = has_tables
            || self.snapshots
            || camera.clips.is_some()
            || self.ground.is_some()
            || self.frame_events == Some(true);
        if !self.track.unwrap_or_else(|| wants_events || !is_photo_collection(&camera.source)) {
            ensure!(!wants_events, "zones, lines, events and their snapshots need tracks; leave out `track = false`");
            return Ok(AnalyticsSettings::default());
        }
        let own = models.iter().filter(|model| camera.models.contains(&model.name));
        let detectors = Detectors(own.filter(|model| model.settings.preset.task() == Task::Detection).collect());
        let mut settings = AnalyticsSettings::whole_frame(&detectors.names());
        if !self.zones.is_empty() || self.frame_events == Some(false) {
            let zones = check_each("zone", self.zones, |name, table| table.check(name, &detectors))?;
            settings.zones.retain(|it| self.frame_events == Some(true) && !self.zones.contains_key(&it.name));
            settings.zones.extend(zones);
        }
        settings.lines = check_each("line", self.lines, |name, table| table.check(name, &detectors))?;
        settings.ignored = check_each("ignore", self.ignored, |name, table| table.check(name, &detectors))?;
        let fit = |table: &GroundTable| Ground::fit(&table.points.distinct()?, &table.metres);
        settings.region = camera.view.region;
        settings.ground = self.ground.map(fit).transpose().context("`ground`")?;
        Ok(AnalyticsSettings { snapshots: self.snapshots, ignores_colours: self.appearance == Some(false), ..settings })
    }
}

/// Whether the source is a set of unrelated photos, where tracking makes no sense. Pictures with `fps` or `realtime`
/// count as a video, and so does a single picture that loops.
fn is_photo_collection(source: &SourceSettings) -> bool {
    let Address::Path(path) = &source.address else { return false };
    source.fps.is_none() && !source.realtime && is_pictures(path) && (path.is_dir() || !source.looped)
}

fn check_each<T, S>(kind: &str, tables: &Named<T>, check: impl Fn(&str, &T) -> Result<S>) -> Result<Vec<S>> {
    ensure!(tables.len() <= MAX_TABLES, "there are {} `{kind}` tables; the limit is {MAX_TABLES}", tables.len());
    let checked = |(name, NamedTable(table)): (&String, &NamedTable<T>)| {
        check_name(name).and_then(|()| check(name, table)).with_context(|| format!("{kind} {name:?}"))
    };
    tables.iter().map(checked).collect()
}

impl ZoneTable {
    fn check(&self, name: &str, detectors: &Detectors) -> Result<ZoneSettings> {
        Ok(ZoneSettings {
            name: name.into(),
            points: self.points.polygon()?,
            filter: detectors.filter(
                &self.model,
                &self.labels,
                self.anchor,
                size_range(self.min_size, self.max_size)?,
            )?,
            dwell: within("dwell_s", self.dwell_s, 0.1..=1e7)?.map(Duration::from_secs_f64),
            is_implied: false,
        })
    }
}

impl LineTable {
    fn check(&self, name: &str, detectors: &Detectors) -> Result<LineSettings> {
        let points = self.points.segment()?;
        let time_of_day = |text: &str| {
            let time = ["%H:%M", "%H:%M:%S"].into_iter().find_map(|form| Time::strptime(form, text.trim()).ok());
            time.with_context(|| format!("reset_at is {text:?}; it must be a time from \"00:00\" to \"23:59\""))
        };
        Ok(LineSettings {
            name: name.into(),
            points,
            inside: self.inside.beside(points)?,
            filter: detectors.filter(
                &self.model,
                &self.labels,
                self.anchor,
                size_range(self.min_size, self.max_size)?,
            )?,
            reset_at: self.reset_at.as_deref().map(time_of_day).transpose()?,
        })
    }
}

impl IgnoreTable {
    fn check(&self, name: &str, detectors: &Detectors) -> Result<IgnoreSettings> {
        let filter = detectors.filter(
            &self.model,
            &self.labels,
            self.anchor.or(Some(Anchor::Center)),
            size_range(self.min_size, self.max_size)?,
        )?;
        Ok(IgnoreSettings { name: name.into(), points: self.points.polygon()?, filter })
    }
}

/// The detectors that run on one camera.
struct Detectors<'a>(Vec<&'a ModelPlan>);

impl Detectors<'_> {
    fn names(&self) -> Vec<String> {
        self.0.iter().map(|model| model.name.clone()).collect()
    }

    fn filter(
        &self,
        model: &Option<String>,
        labels: &Option<Vec<String>>,
        anchor: Option<Anchor>,
        sizes: SizeRange,
    ) -> Result<Filter> {
        let listed = self.names().join(", ");
        let model = match (model, &self.0[..]) {
            (_, []) => bail!("none of the camera's models is a detector; add one to its `models`"),
            (None, [only]) => only,
            (None, [first, ..]) => bail!(
                "the camera has several detectors ({listed}); say which one counts, as in model = {:?}",
                first.name
            ),
            (Some(name), all) => all
                .iter()
                .find(|model| model.name == *name)
                .with_context(|| format!("model is {name:?}; it must be one of the camera's detectors: {listed}"))?,
        };
        if let Some(labels) = labels {
            check_labels(model, labels)?;
        }
        let anchor = anchor.unwrap_or(model.default_anchor());
        Ok(Filter { model: model.name.clone(), labels: labels.clone().unwrap_or_default(), anchor, sizes })
    }
}

fn check_labels(model: &ModelPlan, labels: &[String]) -> Result<()> {
    ensure!(!labels.is_empty(), "`labels` is empty; leave it out to count every label");
    check_labels_if_known(model, labels)
}

/// Checks the labels of the zones, lines, ignored areas, alerts and blurs that use `model`, once it has loaded. The
/// labels of a prebuilt engine may be unknown until then.
pub fn check_areas_on<'a>(
    model: &ModelPlan,
    known: &[Arc<str>],
    cameras: impl IntoIterator<Item = &'a CameraPlan>,
) -> Result<()> {
    for CameraPlan { name: camera, analytics, blur, .. } in cameras {
        let hidden = Vec::from_iter(blur.iter().flat_map(|blur| blur.labels_of(&model.name)).cloned());
        check_reported_labels(model, &hidden, known).with_context(|| format!("[camera.{camera}]: `blur`"))?;
        for alert in &analytics.alerts {
            let wanted =
                alert.answers.iter().map(|(cascade, labels)| (cascade, labels)).chain([(&alert.model, &alert.labels)]);
            let mut own = wanted.filter(|(name, _)| **name == model.name);
            own.try_for_each(|(_, labels)| check_reported_labels(model, labels, known))
                .with_context(|| format!("[alert.{}]", alert.name))?;
        }
        let zones = analytics.zones.iter().map(|it| ("zone", &it.name, &it.filter));
        let lines = analytics.lines.iter().map(|it| ("line", &it.name, &it.filter));
        let ignored = analytics.ignored.iter().map(|it| ("ignore", &it.name, &it.filter));
        for (kind, name, filter) in
            zones.chain(lines).chain(ignored).filter(|(_, _, filter)| filter.model == model.name)
        {
            check_reported_labels(model, &filter.labels, known)
                .with_context(|| format!("[camera.{camera}]: {kind} {name:?}"))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Plan;

    #[test]
    fn a_label_that_the_loaded_model_turns_out_to_lack_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("perch.toml");
        let line = "points = [[0.5, 0], [0.5, 1]]\ninside = [1, 1]";
        let tables = "[model.m]\nsource = 'yolox-nano'\n[camera.a]\nsource = 'demo'\n[camera.a.line.door]";
        std::fs::write(&path, format!("{tables}\n{line}\nlabels = ['person']")).unwrap();
        let plan = Plan::read(&path).unwrap();
        let check = |label: &str| check_areas_on(&plan.models[0], &[label.into()], &plan.cameras);
        check("Person").unwrap();
        assert_eq!(
            format!("{:#}", check("people").unwrap_err()),
            "[camera.a]: line \"door\": the model m has no label \"person\"; the only label is \"people\""
        );
    }
}
