//! Adds, changes, renames or removes one shape in a config's text, and leaves every other byte as it was.

mod alerts;
mod drawing;
pub mod file;
mod precondition;
mod target;
mod unsaved;
mod values;

pub use drawing::{Drawing, Kind};
pub use precondition::{Precondition, Stale, Verdict};
pub use target::Target;
pub use unsaved::Unsaved;

use anyhow::{Context, Result, anyhow, ensure};
use toml_edit::{DocumentMut, Item, Table, TableLike};

#[derive(Clone, Debug)]
pub struct Edit {
    pub camera: String,
    pub kind: Kind,
    /// It is empty for the region and the ground.
    pub name: String,
    /// Another name for the shape to have from now on.
    pub rename: Option<String>,
    /// `None` removes the shape.
    pub drawing: Option<Drawing>,
}

impl Edit {
    pub fn check(&self) -> Result<()> {
        let key = self.kind.key();
        ensure!(!self.kind.is_named() || !self.name.is_empty(), "`name` is missing, and each {key} needs one");
        ensure!(self.kind.is_named() || self.name.is_empty() && self.rename.is_none(), "the {key} has no name");
        ensure!(self.rename.is_none() || self.drawing.is_some(), "what is deleted cannot be renamed");
        self.drawing.iter().try_for_each(|drawing| drawing.check_keys(self.kind))
    }

    fn applied_to(&self, text: &str) -> Result<String> {
        changed(text, |document| self.change(document))
    }

    /// The shape's key in its [`Self::group`], before and after the edit.
    fn keys(&self) -> (&str, &str) {
        let old = if self.kind.is_named() { &self.name } else { self.kind.key() };
        (old, self.rename.as_deref().unwrap_or(old))
    }

    fn change(&self, document: &mut DocumentMut) -> Result<()> {
        let (old, new) = self.keys();
        let group = self.group(document)?.as_table_like_mut().expect("a group is a table");
        let absent = || format!("the config has no {}", self.kind.with_name(&self.name));
        let Some(drawing) = &self.drawing else { return group.remove(old).map(drop).with_context(absent) };
        if self.kind == Kind::Region {
            values::set(group, old, Some(drawing.region()?));
            return Ok(());
        }
        if new != old {
            ensure!(!group.contains_key(new), "the config has the {} already", self.kind.with_name(new));
            let table = group.remove(old).with_context(absent)?;
            group.insert(new, table);
        }
        match group.get_mut(new).and_then(Item::as_table_like_mut) {
            Some(table) => drawing.write(table),
            None => self.add(Table::new(), document)?,
        }
        Ok(())
    }

    /// Adds the drawing as a new table, with the keys that `table` has already.
    fn add(&self, mut table: Table, document: &mut DocumentMut) -> Result<()> {
        let last_comments = document.trailing().as_str().unwrap_or_default().to_owned();
        self.drawing.iter().for_each(|drawing| drawing.write(&mut table));
        // The new table goes at the very end. Anywhere else, it could capture commented-out keys that belong to the
        // table before it.
        table.set_position(Some(isize::MAX));
        table.decor_mut().set_prefix(format!("{}\n", with_final_newline(last_comments.trim_end())));
        let group = self.group(document)?;
        group.as_table_like_mut().expect("a group is a table").insert(self.keys().1, Item::Table(table));
        if group.is_table() {
            document.set_trailing("");
        }
        Ok(())
    }

    /// The table that holds the shape. For a named one it is the camera's table of that kind, which is added if it has
    /// none. Otherwise it is the camera's own.
    fn group<'a>(&self, document: &'a mut DocumentMut) -> Result<&'a mut Item> {
        let key = self.kind.key();
        let camera = document.get_mut("camera").and_then(|cameras| cameras.as_table_like_mut()?.get_mut(&self.camera));
        let camera = camera.filter(|camera| camera.is_table_like());
        let camera = camera.with_context(|| format!("the config has no camera {:?}", self.camera))?;
        if !self.kind.is_named() {
            return Ok(camera);
        }
        let camera = camera.as_table_like_mut().expect("it is a table");
        add_implicit_table(camera, key);
        let group = camera.get_mut(key).filter(|group| group.is_table_like());
        group.with_context(|| format!("`{key}` of the camera {:?} must be a table", self.camera))
    }
}

/// Adds the tables on the way that are missing. `None` if one of the keys holds something else.
fn nested_table<'a>(document: &'a mut DocumentMut, path: &[&str]) -> Option<&'a mut dyn TableLike> {
    path.iter().try_fold(document.as_table_mut() as &mut dyn TableLike, |parent, key| {
        add_implicit_table(parent, key);
        parent.get_mut(key)?.as_table_like_mut()
    })
}

fn changed(text: &str, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<String> {
    let (byte_order_mark, text) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let plain = text.replace("\r\n", "\n");
    // The library's own message quotes the line, which may hold a password.
    let mut document: DocumentMut =
        plain.parse().map_err(|_| anyhow!("the config is not valid TOML now; `perch validate` says where"))?;
    change(&mut document)?;
    Ok(byte_order_mark.to_owned() + &spliced(text, &document.to_string()))
}

/// Unless `key` is there already. Such a table has no header of its own.
fn add_implicit_table(parent: &mut dyn TableLike, key: &str) {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
}

fn with_final_newline(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{text}\n") }
}

/// `old`, with only the lines that differ in `new` replaced.
///
/// toml_edit ends every line with LF, and removes a table together with the comments above it, which may well belong
/// to the table before.
fn spliced(old: &str, new: &str) -> String {
    let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let old: Vec<_> = old.split_inclusive('\n').collect();
    let new: Vec<_> = new.lines().collect();
    let is_same = |(old, new): &(&&str, &&str)| old.trim_end_matches(['\r', '\n']) == **new;
    let head = old.iter().zip(&new).take_while(is_same).count();
    let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(is_same).count();
    let mut added = new[head..new.len() - tail].to_vec();
    for (index, removed) in old[head..old.len() - tail].iter().enumerate() {
        let removed = removed.trim_end_matches(['\r', '\n']);
        let is_kept = new[head..new.len() - tail].contains(&removed);
        if removed.trim_start().starts_with('#') && !is_kept {
            added.insert(index.min(added.len()), removed);
        }
    }

    let mut text = old[..head].concat();
    for line in added {
        if !text.is_empty() && !text.ends_with('\n') {
            text += ending;
        }
        text.extend([line, ending]);
    }
    text + &old[old.len() - tail..].concat()
}

#[cfg(test)]
mod tests;
