//! Chooses the file that a shape is saved to, and checks the config that results.

use super::{Edit, Kind, alerts, file, nested_table};
use crate::config::layers::{Layers, site_path};
use crate::config::{CameraPlan, Plan};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::PathBuf;
use toml_edit::{Array, DocumentMut, Item, Table, Value};

const NEW_SITE_FILE: &str =
    "# What belongs to this site. A deploy leaves this file alone, and the live page saves to it.\n";

/// The file that edits go to: the site file if the device has one or takes deploys, and otherwise the config.
pub struct Target {
    pub path: PathBuf,
    /// With any byte-order mark.
    pub text: String,
    layers: Layers,
    is_site: bool,
}

impl Target {
    pub fn of(layers: Layers) -> Result<Self> {
        let is_site = layers.site.is_some() || layers.device()?.deploy_key_file.is_some();
        let path = if is_site { site_path(&layers.path) } else { layers.path.clone() };
        let text = if is_site && layers.site.is_none() { NEW_SITE_FILE.into() } else { file::read(&path)? };
        Ok(Self { path, text, layers, is_site })
    }

    /// The camera as the files have it now, which may be ahead of what is running.
    pub fn camera(&self, name: &str) -> Result<CameraPlan> {
        let camera = Plan::check(&self.layers)?.cameras.into_iter().find(|camera| camera.name == name);
        camera.with_context(|| format!("the config has no camera {name:?}"))
    }

    /// Returns the file's new text, if that makes a valid config.
    pub fn edited(&self, edit: &Edit) -> Result<String> {
        let edited = if self.is_site { self.edited_site(edit)? } else { edit.applied_to(&self.text)? };
        let before = self.layers.parse::<serde_json::Value>()?;
        let edited = alerts::kept(&before, edit, edited)?;
        let mut layers = self.layers.clone();
        let layer = if self.is_site { layers.site.insert(String::new()) } else { &mut layers.config };
        *layer = edited.trim_start_matches('\u{feff}').into();
        // The config's own error would say that there is no such shape, while the user can still see it.
        let orphan = alerts::watching(&before, edit).next().filter(|_| edit.drawing.is_none());
        Plan::check(&layers).map_err(|error| match orphan {
            Some(alert) => anyhow!("the alert {alert:?} watches it; first remove that alert from the config"),
            None => error,
        })?;
        Ok(edited)
    }

    pub fn write(&self, text: &str) -> Result<()> {
        let is_forbidden = self.is_site && self.layers.path.metadata().is_ok_and(|it| it.permissions().readonly());
        ensure!(!is_forbidden, "{} is marked read-only; `chmod u+w` allows saving", self.layers.path.display());
        let write =
            || if self.path.exists() { file::replace(&self.path, text) } else { file::create(&self.path, text) };
        write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn edited_site(&self, edit: &Edit) -> Result<String> {
        let key = edit.kind.key();
        let (old, new) = edit.keys();
        let path = &["camera", &edit.camera, key][..if edit.kind.is_named() { 3 } else { 2 }];
        let at = |layers: &Layers, path: &[&str]| {
            anyhow::Ok(path.iter().fold(&layers.parse::<serde_json::Value>()?, |table, key| &table[key]).clone())
        };
        ensure!(at(&self.layers, &path[..2])?.is_object(), "the config has no camera {:?}", edit.camera);
        let is_taken = new != old && !at(&self.layers, path)?[new].is_null();
        ensure!(!is_taken, "the config has the {} already", edit.kind.with_name(new));
        let inherited = at(&self.layers.without_site(), path)?[old].clone();
        let not_a_table = || format!("`{key}` of the camera {:?} must be a table", edit.camera);
        let change = |document: &mut DocumentMut| {
            let group = nested_table(document, path).with_context(not_a_table)?;
            let was_removed = group.get(old).is_some_and(Item::is_bool);
            for name in [old, new] {
                if group.get(name).is_some_and(Item::is_bool) {
                    group.remove(name);
                }
            }
            let is_only_inherited = !was_removed && !group.contains_key(old);
            match inherited.as_object().filter(|_| is_only_inherited && edit.drawing.is_some()) {
                // The site's table replaces the inherited one whole, so it starts with that one's keys.
                Some(keys) => {
                    let mut table = Table::new();
                    for (key, value) in keys {
                        table.insert(key, Item::Value(value.to_string().parse()?));
                    }
                    edit.add(table, document)?;
                }
                None if edit.drawing.is_none() && !inherited.is_null() => drop(group.remove(old)),
                None => edit.change(document)?,
            }
            if !inherited.is_null() && (edit.drawing.is_none() || new != old) {
                // `false` removes only a table, so the region is set to the whole frame instead.
                let nothing =
                    if edit.kind == Kind::Region { Array::from_iter([0, 0, 1, 1]).into() } else { Value::from(false) };
                nested_table(document, path).with_context(not_a_table)?.insert(old, Item::Value(nothing));
            }
            Ok(())
        };
        super::changed(&self.text, change)
    }
}
