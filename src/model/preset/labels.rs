//! Gives a model's classes their labels, and says which of them are reported.

use super::hints::Hints;
use super::{Family, OutputLayout, Overrides, Preset};
use crate::model::labels::{COCO_80, COCO_91, PASCAL_VOC, imagenet};
use crate::types::text::suggest_or_list;
use crate::vision::decode::{ClassFilter, Selection, numbered_label};
use anyhow::{Result, bail, ensure};
use std::sync::Arc;

const BACKGROUND: &str = "background";
/// What TensorFlow's files of labels have in the place of class 0.
const PLACEHOLDERS: [&str; 4] = ["", "???", "N/A", "unlabeled"];
const DEFAULT_TOP_CLASSES: usize = 5;

pub(super) fn shared(names: &[impl AsRef<str>]) -> Vec<Arc<str>> {
    names.iter().map(|name| name.as_ref().into()).collect()
}

fn is_background(label: &str) -> bool {
    label.trim_matches('_').eq_ignore_ascii_case(BACKGROUND)
}

impl Preset {
    /// The labels from the config, or else those from the model's metadata.
    pub(super) fn stated_labels<'a>(&'a self, hints: &'a Hints) -> Option<&'a Vec<String>> {
        self.labels.as_ref().or(hints.names.as_ref())
    }

    /// One label for each class. A background class that comes last gets none.
    pub(super) fn labels_for(&self, layout: &OutputLayout, hints: &Hints) -> Result<Vec<Arc<str>>> {
        let Some(classes) = layout.classes else {
            if let Some((given, own)) = self.labels.as_ref().zip(hints.names.as_ref()) {
                let (given, own) = (given.len(), own.len());
                ensure!(given == own, "`labels` has {given} names, but the model's metadata has {own}");
            }
            let counts_from_one = layout.background == Some(0);
            let default = match self.family {
                Family::TensorFlow => &COCO_91[1..],
                // COCO has no oriented boxes.
                _ if self.is_oriented() => &[],
                _ => &COCO_80,
            };
            let mut labels = self.stated_labels(hints).map_or_else(|| shared(default), |it| shared(it));
            let is_placeholder = |label: &Arc<str>| is_background(label) || PLACEHOLDERS.contains(&&**label);
            if counts_from_one && !labels.first().is_some_and(is_placeholder) {
                labels.insert(0, BACKGROUND.into());
            }
            return Ok(labels);
        };
        if self.family == Family::Text {
            return self.characters(classes, hints);
        }
        // RF-DETR has one more class than it was trained with.
        let spare = layout.background.or((self.family == Family::RfDetr).then(|| classes - 1));
        let real = classes - usize::from(spare.is_some());
        let placed = |mut labels: Vec<Arc<str>>| {
            match spare {
                Some(0) if labels.len() == real => labels.insert(0, BACKGROUND.into()),
                Some(_) if labels.len() == real => {}
                _ if labels.len() != classes => return None,
                _ => {}
            }
            Some(labels)
        };
        if let Some(names) = &self.labels {
            let Some(labels) = placed(shared(names)) else {
                let beside = if layout.background == Some(0) { " beside the background" } else { "" };
                bail!("`labels` has {} names, but the model has {real} classes{beside}", names.len());
            };
            // Otherwise the real classes would have the wrong names, or never be reported.
            let class = labels.iter().rposition(|label| is_background(label)).filter(|&class| class > 0);
            if let (Some(0), Some(class)) = (layout.background, class) {
                bail!(
                    "`labels` would call class {class} the background, which is class 0; name the model's other \
                     classes, of which it has {real}"
                );
            }
            return Ok(labels);
        }
        let known = hints.names.iter().map(|names| shared(names)).chain(self.default_labels(classes)).find_map(placed);
        let last_is_background = layout.background.is_some_and(|background| background > 0);
        let name = |class| if layout.background == Some(class) { BACKGROUND.into() } else { numbered_label(class) };
        Ok(known.unwrap_or_else(|| (0..classes - usize::from(last_is_background)).map(name).collect()))
    }

    /// The labels of the public data sets that such a model is likely to have been trained on.
    pub(super) fn default_labels(&self, classes: usize) -> Vec<Vec<Arc<str>>> {
        match self.family {
            Family::Yolox | Family::RtDetr | Family::YoloNas | Family::Nanodet | Family::Picodet | Family::Custom => {
                vec![shared(&COCO_80)]
            }
            Family::Yunet => vec![shared(&["face"])],
            Family::Yolo(super::yolo::ExtraColumns::Keypoints) => vec![shared(&["person"])],
            Family::Yolo(_) => vec![shared(&COCO_80)],
            Family::Detr | Family::TensorFlow => vec![shared(&COCO_91)],
            Family::RfDetr if classes == COCO_91.len() => vec![shared(&COCO_91)],
            Family::Ssd if classes == COCO_91.len() => vec![shared(&COCO_91[1..])],
            Family::Ssd if classes == PASCAL_VOC.len() => vec![shared(&PASCAL_VOC)],
            Family::Ssd if classes == 1 + COCO_80.len() => vec![shared(&COCO_80)],
            Family::Classifier if classes == 1001 => {
                vec![[BACKGROUND].into_iter().chain(imagenet()).map(Arc::from).collect()]
            }
            Family::Classifier => vec![imagenet().map(Arc::from).collect()],
            Family::Segmenter => vec![shared(&PASCAL_VOC), shared(&[BACKGROUND, "foreground"])],
            Family::RfDetr | Family::Ssd | Family::Text | Family::Raw => Vec::new(),
        }
    }

    /// Copies `other`'s thresholds, filters and tiles. A running model can change these without being loaded again.
    pub fn copy_filters_from(&mut self, other: &Self) {
        let Overrides { top_k, min_scores, only, except, rename, sizes, tiling, .. } = other.overrides.clone();
        self.thresholds = other.thresholds;
        self.overrides.has_min_score = other.overrides.has_min_score;
        self.overrides = Overrides { top_k, min_scores, only, except, rename, sizes, tiling, ..self.overrides.clone() };
    }

    pub fn selection(&self, labels: &[Arc<str>], background: Option<usize>) -> Result<Selection> {
        let overrides = &self.overrides;
        let lowercase: Vec<_> = labels.iter().map(|label| label.to_lowercase()).collect();
        let renamed = self.renamed(labels, &lowercase)?;
        let unlabelled_filter = if overrides.only.is_some() { ClassFilter::Excluded } else { ClassFilter::Default };
        let default = |(class, label): (usize, &String)| {
            let is_named_background = self.family == Family::Segmenter && is_background(label);
            if background == Some(class) || is_named_background { ClassFilter::Excluded } else { unlabelled_filter }
        };
        let mut class_filters: Vec<_> = lowercase.iter().enumerate().map(default).collect();
        let mut change = |key: &str, name: &str, change: &dyn Fn(ClassFilter) -> ClassFilter| {
            let wanted = name.trim().to_lowercase();
            // A class answers to its own label and to the one that it is reported as.
            let is_named = |class: &usize| {
                lowercase[*class] == wanted || renamed.get(*class).is_some_and(|(_, new)| new.to_lowercase() == wanted)
            };
            let classes = Vec::from_iter((0..labels.len()).filter(is_named));
            ensure!(!classes.is_empty(), no_such_label(key, name, labels));
            classes.into_iter().for_each(|class| class_filters[class] = change(class_filters[class]));
            Ok(())
        };
        overrides.only.iter().flatten().try_for_each(|name| change("only", name, &|_| ClassFilter::Default))?;
        overrides.except.iter().try_for_each(|name| change("except", name, &|_| ClassFilter::Excluded))?;
        for (name, &score) in &overrides.min_scores {
            change("min_scores", name, &|class_filter| {
                if class_filter == ClassFilter::Excluded { class_filter } else { ClassFilter::MinScore(score) }
            })?;
        }
        let default_top = if self.family == Family::Classifier { DEFAULT_TOP_CLASSES } else { usize::MAX };
        Ok(Selection {
            class_filters,
            unlabelled_filter,
            top_k: overrides.top_k.unwrap_or(default_top),
            background,
            renamed,
            sizes: overrides.sizes,
            is_agnostic: overrides.is_agnostic,
        })
    }

    /// Classes that end up with one label become one class, so that two boxes on one object suppress each other.
    fn renamed(&self, labels: &[Arc<str>], lowercase: &[String]) -> Result<Vec<(u32, Arc<str>)>> {
        let mut new_names = vec![None; if self.overrides.rename.is_empty() { 0 } else { labels.len() }];
        for (old, new) in &self.overrides.rename {
            let wanted = old.trim().to_lowercase();
            ensure!(lowercase.contains(&wanted), no_such_label("rename", old, labels));
            let own = new_names.iter_mut().zip(lowercase).filter(|(_, label)| **label == wanted);
            own.for_each(|(name, _)| *name = Some(new.trim()));
        }
        let reported = |class: usize| {
            let Some(new) = new_names[class] else { return (class as u32, Arc::clone(&labels[class])) };
            let wanted = new.to_lowercase();
            let kept = (0..labels.len()).find(|&other| new_names[other].is_none() && lowercase[other] == wanted);
            let first = new_names.iter().position(|name| *name == Some(new)).unwrap_or(class);
            kept.map_or_else(|| (first as u32, new.into()), |kept| (kept as u32, Arc::clone(&labels[kept])))
        };
        Ok((0..new_names.len()).map(reported).collect())
    }
}

fn no_such_label(key: &str, name: &str, labels: &[Arc<str>]) -> String {
    let advice = suggest_or_list("label", name, labels.iter().map(|label| &**label));
    format!("`{key}` has {name:?}, but the model has no such label; {advice}")
}
