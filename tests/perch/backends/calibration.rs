//! `perch models build --calibrate`

use super::*;
use std::fs;

fn calibrate(fixture: &BackendFixture, model: &[u8], pictures: &str) -> Finished {
    fixture.workdir.write("model.onnx", model);
    fixture.run(&["models", "build", "--model", "model.onnx", "--preset", "yolox", "--calibrate", pictures])
}

/// A fixture whose folder `pictures` has two grey pictures, with a mean level of 150.
fn with_pictures() -> BackendFixture {
    let fixture = BackendFixture::new("cpu");
    fs::create_dir(fixture.workdir.path("pictures")).unwrap();
    for level in [100, 200] {
        let picture = RgbImage::from_pixel(graphs::SIDE, graphs::SIDE, Rgb([level; 3]));
        picture.save(fixture.workdir.path(&format!("pictures/{level}.png"))).unwrap();
    }
    fixture
}

#[test]
fn a_calibrated_model_carries_its_ranges_and_still_runs_anywhere() {
    let fixture = with_pictures();
    // The second run replaces the first one's file.
    for _ in 0..2 {
        assert!(calibrate(&fixture, &graphs::doubling(), "pictures").expect(0, &[]).stdout.contains("on 2 pictures"));
    }
    let calibrated = fs::read(fixture.workdir.path("model.int8.onnx")).unwrap();
    assert!(String::from_utf8_lossy(&calibrated).contains(r#""doubled":300.0"#));
    assert_sees_the_person(&fixture.infer(&calibrated, &["--precision", "int8"]));
}

#[test]
fn models_whose_files_have_one_name_are_named_as_in_the_config() {
    let fixture = with_pictures();
    let table = |name| {
        fixture.workdir.write(&format!("{name}/best.onnx"), graphs::doubling());
        format!("[model.{name}]\nsource = '{name}/best.onnx'\npreset = 'yolox'\nbackend = 'cpu'\n")
    };
    fixture.workdir.write("perch.toml", table("hats") + &table("vests") + "[camera.c]\nsource = 'demo'\n");
    let finished = fixture.workdir.run(&["models", "build", "perch.toml", "--calibrate", "pictures"]);
    let advice = "in place of vests: make it the model's `source`, with `preset = \"yolox\"`";
    assert!(finished.expect(0, &[]).stdout.contains(advice), "{}", finished.stdout);
    let exists = |name| fixture.workdir.path(&format!("{name}.int8.onnx")).exists();
    assert_eq!(["hats", "vests", "best"].map(exists), [true, true, false]);
}

#[test]
fn what_cannot_be_calibrated_is_refused_and_no_file_is_lost() {
    let fixture = with_pictures();
    fs::create_dir(fixture.workdir.path("empty")).unwrap();
    calibrate(&fixture, &graphs::doubling(), "empty").expect(1, &["empty"]);
    calibrate(&fixture, &graphs::quantised(2.0), "pictures").expect(1, &["quantised already"]);
    fixture.workdir.write("model.onnx", graphs::with_suppression());
    fixture
        .run(&["models", "build", "--model", "model.onnx", "--preset", "raw", "--calibrate", "pictures"])
        .expect(1, &["no FP32 convolutions"]);
    assert!(!fixture.workdir.path("model.int8.onnx").exists());
    fixture.workdir.write("model.int8.onnx", graphs::quantised(2.0));
    calibrate(&fixture, &graphs::doubling(), "pictures").expect(1, &["model.int8.onnx", "perch did not write"]);
}
