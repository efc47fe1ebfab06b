//! Keeps a camera's alerts valid through an edit of the zones and lines that they watch.

use super::{Edit, Kind, changed, nested_table, values};
use anyhow::{Context, Result};
use serde_json::Value;

/// The camera's alerts that watch a shape of the edit's kind, each with that shape's name.
fn watched<'a>(config: &'a Value, edit: &'a Edit) -> impl Iterator<Item = (&'a String, &'a str)> {
    let alerts = config["alert"].as_object().into_iter().flatten();
    let own = alerts.filter(|(_, alert)| alert["camera"].as_str().is_none_or(|camera| camera == edit.camera));
    own.filter_map(|(name, alert)| Some((name, alert[edit.kind.key()].as_str()?)))
}

/// The names of the alerts that watch the edited shape. `config` is from before the edit, with its layers merged.
pub fn watching<'a>(config: &'a Value, edit: &'a Edit) -> impl Iterator<Item = &'a String> {
    watched(config, edit).filter(|(_, shape)| *shape == edit.name).map(|(name, _)| name)
}

/// Makes the changes to the edited `text` that the alerts need.
pub fn kept(config: &Value, edit: &Edit, mut text: String) -> Result<String> {
    let mut set = |path: [&str; 2], key: &str, value: toml_edit::Value| {
        text = changed(&text, |document| {
            let table = nested_table(document, &path).with_context(|| format!("`{}` must be a table", path[0]))?;
            values::set(table, key, Some(value));
            Ok(())
        })?;
        anyhow::Ok(())
    };
    if let Some(new) = &edit.rename {
        watching(config, edit).try_for_each(|name| set(["alert", name], edit.kind.key(), new.into()))?;
    }
    // A camera's first zone would otherwise replace the whole-frame zone, which is the only one that is not drawn.
    let camera = &config["camera"][&edit.camera];
    let watches_frame = watched(config, edit).any(|(_, zone)| zone != edit.name && !camera["zone"][zone].is_object());
    if edit.kind == Kind::Zone && edit.drawing.is_some() && watches_frame && camera["frame_events"].is_null() {
        set(["camera", &edit.camera], "frame_events", true.into())?;
    }
    Ok(text)
}
