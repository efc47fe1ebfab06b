use super::*;

const CONFIG: &str = "# The gate.\n[camera.front]   # faces north\nsource   = 'demo'\n# fps = 10\n";
const DOOR: &str =
    "\n[camera.front.line.door]\npoints = [[0.75, 0.0], [0.75, 1.0]]\ninside = [0.9, 0.5]\nlabels = [\"person\"]\n";

fn door() -> Edit {
    let points = vec![[0.75, 0.0], [0.75, 1.0]];
    let labels = vec!["person".into()];
    let drawing = Drawing { points, inside: Some([0.9, 0.5]), labels, ..Drawing::default() };
    Edit { camera: "front".into(), kind: Kind::Line, name: "door".into(), rename: None, drawing: Some(drawing) }
}

fn no_door() -> Edit {
    Edit { drawing: None, ..door() }
}

#[test]
fn a_line_is_added_at_the_end_and_removed_without_a_trace_however_the_file_was_saved() {
    let windows = |text: &str| text.replace('\n', "\r\n");
    let with_more = format!("{CONFIG}\n[model.a]\nsource = 'a'\n");
    for (before, added) in [
        (CONFIG.to_owned(), DOOR.to_owned()),
        (with_more.clone(), DOOR.to_owned()),
        (format!("\u{feff}{}", windows(CONFIG)), windows(DOOR)),
        (with_more.replacen('\n', "\r\n", 2), windows(DOOR)),
    ] {
        let after = door().applied_to(&before).unwrap();
        assert_eq!(after, format!("{before}{added}"));
        assert_eq!(no_door().applied_to(&after).unwrap(), before);
    }
    assert_eq!(door().applied_to(CONFIG.trim_end()).unwrap(), format!("{CONFIG}{DOOR}"));
}

#[test]
fn drawing_again_keeps_the_other_keys_and_the_comments() {
    let before = "[camera.front.line.door]\n# Mind the step.\npoints = [[0, 0], [1, 1]] # corner to corner\n\
                  inside = [0, 1]\n# The fast one.\nmodel = 'a'\nanchor = 'centre'\n\n[camera.back]\n";
    let after = door().applied_to(before).unwrap();
    for kept in ["# Mind the step.\npoints = [[0.75, 0.0], [0.75, 1.0]] # corner to corner\n", "# The fast", "anchor"] {
        assert!(after.contains(kept), "{after}");
    }
    assert!(!after.contains("model") && after.ends_with("labels = [\"person\"]\n\n[camera.back]\n"), "{after}");
}

#[test]
fn every_way_to_write_a_table_and_any_name_can_be_edited() {
    let name = "a \"b\".<c>\\ ü";
    for before in [
        "camera.front.source = 'demo'\n# end\n",
        "[camera]\nfront = { source = 'demo' }\n# end\n",
        "[camera.front]\nline.old.points = []\n# end\n",
        "[camera.front]\nline = { old = { points = [] } }\n# end\n",
        "[camera.front.line]\nold = { points = [] }\n# end\n",
    ] {
        let after = Edit { name: name.into(), ..door() }.applied_to(before).unwrap();
        let read: toml::Table = toml::from_str(&after).unwrap();
        assert_eq!(read["camera"]["front"]["line"][name]["inside"][0].as_float(), Some(0.9), "{after}");
        assert_eq!(after.matches("# end").count(), 1, "{after}");
        let undone = Edit { name: name.into(), ..no_door() }.applied_to(&after).unwrap();
        assert!(!undone.contains("inside") && undone.contains("# end"), "{undone}");
    }
}

#[test]
fn what_cannot_be_edited_says_why_and_quotes_no_line() {
    let refusal = |edit: Edit, text| edit.applied_to(text).unwrap_err().to_string();
    assert_eq!(refusal(no_door(), CONFIG), "the config has no line \"door\"");
    assert_eq!(refusal(door(), "[camera.back]"), "the config has no camera \"front\"");
    assert!(refusal(door(), "[camera.front]\nline = 3").contains("must be a table"));
    assert!(!refusal(door(), "password = hunter2").contains("hunter2"));
}

/// The site file's text after each edit in turn, and what is then drawn on the camera.
fn on_a_site(config: &str, edits: &[Edit]) -> (String, crate::config::CameraPlan) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("perch.toml");
    std::fs::write(&path, format!("[model.m]\nsource = 'yolox-nano'\n{config}")).unwrap();
    std::fs::write(folder.path().join("perch.site.toml"), "").unwrap();
    let target = || Target::of(crate::config::Layers::read(&path).unwrap()).unwrap();
    edits.iter().for_each(|edit| target().write(&target().edited(edit).unwrap()).unwrap());
    (target().text, target().camera("front").unwrap())
}

#[test]
fn a_renamed_line_keeps_its_place_its_other_keys_and_its_alerts() {
    let rename = |old: &str, new: &str| Edit { name: old.into(), rename: Some(new.into()), ..door() };
    let before = format!("{CONFIG}\n# By the till.{DOOR}reset_at = '03:00'\n\n[alert.late]\nline = 'door'\n");
    assert_eq!(rename("door", "gate").applied_to(&before).unwrap(), before.replace("line.door", "line.gate"));
    assert!(rename("gone", "door").applied_to(&before).unwrap_err().to_string().contains("already"));

    for (edits, name) in
        [(&[rename("door", "gate")][..], "gate"), (&[rename("door", "gate"), rename("gate", "door")], "door")]
    {
        let (site, camera) = on_a_site(&before, edits);
        let [line] = &camera.analytics.lines[..] else { panic!("{site}") };
        assert!(line.name == name && line.reset_at.is_some() && site.contains(&format!("line = \"{name}\"")), "{site}");
    }
}

#[test]
fn an_alert_on_the_whole_frame_outlives_the_first_zone() {
    let drawing = Drawing { points: vec![[0.1, 0.1], [0.9, 0.1], [0.9, 0.9]], ..Drawing::default() };
    let porch = [Edit { kind: Kind::Zone, name: "porch".into(), drawing: Some(drawing), ..door() }];
    for (alert, expected) in [("[alert.any]\nzone = 'frame'\n", &["frame", "porch"][..]), ("", &["porch"])] {
        let (site, camera) = on_a_site(&format!("{CONFIG}{alert}"), &porch);
        assert_eq!(Vec::from_iter(camera.analytics.zones.iter().map(|zone| &zone.name)), expected, "{site}");
    }
}

#[test]
fn a_site_changes_and_removes_the_region_and_the_ground_that_it_inherits() {
    let square = vec![[0.1, 0.1], [0.9, 0.1], [0.9, 0.9], [0.1, 0.9]];
    let inherited =
        format!("{CONFIG}region = [0, 0, 0.5, 0.5]\nground = {{ points = {square:?}, metres = {square:?} }}\n");
    let metres = vec![[0.0, 0.0], [4.0, 0.0], [4.0, 3.0], [0.0, 3.0]];
    for (kind, drawing) in [
        (Kind::Region, Drawing { points: vec![[0.2, 0.3], [0.7, 0.9]], ..Drawing::default() }),
        (Kind::Ground, Drawing { points: square.clone(), metres, ..Drawing::default() }),
    ] {
        let draw = Edit { kind, name: String::new(), drawing: Some(drawing.clone()), ..door() };
        let remove = Edit { drawing: None, ..draw.clone() };
        for config in [CONFIG, &inherited] {
            let after = |edits: &[Edit]| Drawing::find(&on_a_site(config, edits).1, kind, "");
            assert_eq!(after(&[draw.clone(), remove.clone()]), None);
            assert_eq!(after(&[draw.clone(), remove.clone(), draw.clone()]).as_ref(), Some(&drawing));
        }
    }
}
