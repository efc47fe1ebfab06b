//! `perch models compare`

use super::*;

impl BackendFixture {
    pub fn compare(&self, model: &[u8], more: &[&str]) -> Finished {
        self.workdir.write("model.onnx", model);
        self.run(&[&["models", "compare", "--json", "--model", "model.onnx", "--preset", "yolox"], more].concat())
    }
}

const AGAINST_EXACT: [&str; 3] = ["--reference", "exact.onnx", "red.png"];

#[test]
fn a_loss_to_fp16_or_int8_fails_the_comparison() {
    let fixture = BackendFixture::new("cpu");
    fixture.workdir.write("exact.onnx", graphs::cancelling(tiny::F32));
    for (model, code) in [
        (graphs::with_input_type(tiny::F16), 0),
        (graphs::cancelling(tiny::F16), 1),
        (graphs::quantised(2.0), 0),
        // Its range ends at a level of 64, which lowers the score and keeps the box.
        (graphs::quantised(0.5), 1),
    ] {
        let finished = fixture.compare(&model, &AGAINST_EXACT);
        let report = &finished.expect(code, &[["", "a real loss"][code as usize]]).json_lines()[0];
        assert_eq!((report["ok"] == true, report["differing"] == 0), (code == 0, code == 0), "{report}");
        assert!(code == 0 || report["examples"][0].as_str().unwrap().starts_with("red.png: person 0.96"), "{report}");
    }
    fixture.compare(&graphs::quantised(0.5), &[&AGAINST_EXACT[..], &["--tolerance", "0.5"]].concat()).expect(0, &[]);
}

#[test]
fn int8_may_change_a_tenth_of_the_findings_but_not_an_eighth() {
    let fixture = BackendFixture::new("cpu");
    fixture.workdir.write("exact.onnx", graphs::cancelling(tiny::F32));
    // This level is within the model's range, and red's is not.
    RgbImage::from_pixel(graphs::SIDE, graphs::SIDE, Rgb([63, 0, 0])).save(fixture.workdir.path("dim.png")).unwrap();
    for (pictures, code) in [(10, 0), (8, 1)] {
        let inputs = [&AGAINST_EXACT[..], &vec!["dim.png"; pictures - 1]].concat();
        let finished = fixture.compare(&graphs::quantised(0.5), &inputs);
        let report = &finished.expect(code, &[]).json_lines()[0];
        assert_eq!(report["compared"], report["differing"].as_u64().unwrap() * pictures as u64, "{report}");
    }
}

#[test]
fn one_picture_that_gives_nan_fails_it() {
    let fixture = BackendFixture::new("cpu");
    fixture.workdir.write("exact.onnx", tiny::yolox(32));
    RgbImage::from_pixel(8, 8, Rgb([255; 3])).save(fixture.workdir.path("white.png")).unwrap();
    let finished =
        fixture.compare(&tiny::yolox_faulty(32), &[&AGAINST_EXACT[..], &["white.png", "--allow", "1"]].concat());
    assert_eq!(finished.expect(1, &["NaN or infinity for 1 of 2"]).json_lines()[0]["not_finite"], 1);
}

#[test]
fn a_comparison_that_could_not_fail_is_refused() {
    let fixture = BackendFixture::new("cpu");
    let model = tiny::yolox(32);
    fixture.workdir.write("exact.onnx", &model);
    RgbImage::from_pixel(8, 8, Rgb([99; 3])).save(fixture.workdir.path("grey.png")).unwrap();
    fixture.compare(&model, &["red.png"]).expect(1, &["the CPU has no FP16", "--reference"]);
    fixture.compare(&model, &["--reference", "exact.onnx", "grey.png"]).expect(1, &["nothing to compare"]);
    fixture.compare(&model, &["--reference", "exact.onnx", "red.png", "absent.png"]).expect(1, &["absent.png"]);
    fixture.compare(&model, &["--allow", "5", "red.png"]).expect(2, &["--allow", "from 0 to 1"]);
}
