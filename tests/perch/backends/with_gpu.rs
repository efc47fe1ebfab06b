use super::*;
use std::fs;

fn unchecked_markers(fixture: &BackendFixture) -> usize {
    let files = fs::read_dir(fixture.workdir.path("cache/engines")).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "unchecked")).count()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn unusual_exports_run_on_tensorrt() {
    unusual_exports_run("tensorrt");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn what_tensorrt_cannot_run_is_refused() {
    impossible_models_are_refused("tensorrt");
    let fixture = BackendFixture::new("tensorrt");
    fixture.infer(&tiny::yolox(32), &["--dla", "9"]).expect(1, &["dla is 9", "DLA cores"]);
    fixture.workdir.write("model.onnx", graphs::with_suppression());
    fixture
        .run(&["infer", "--model", "model.onnx", "--preset", "raw", "red.png"])
        .expect(1, &["model.onnx", "without NMS"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_library_of_plugins_is_loaded_and_a_new_one_means_a_new_engine() {
    let fixture = BackendFixture::new("tensorrt");
    let model = tiny::yolox(graphs::SIDE);
    fixture.infer(&model, &["--plugin", "libmine.so"]).expect(1, &["plug-ins in libmine.so", "No such file"]);
    for (words, cause) in [("first library", "none is cached"), ("second library", "plug-ins changed")] {
        // Plug-ins register themselves in just this way. What they print must stay out of the results.
        fixture.workdir.write("mine.cpp", format!("#include <cstdio>\nstatic int done = std::puts(\"{words}\");"));
        let mut compile = Command::new("g++");
        compile.args(["-shared", "-fPIC", "-o", "libmine.so", "mine.cpp"]).current_dir(fixture.workdir.path(""));
        Finished::of(&mut compile).expect(0, &[]);
        assert_sees_the_person(fixture.infer(&model, &["--plugin", "libmine.so"]).expect(0, &[words, cause]));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn an_engine_that_overflows_in_fp16_is_not_trusted() {
    let fixture = BackendFixture::new("tensorrt");
    let model = graphs::overflowing();
    let first = fixture.infer(&model, &[]);
    // TensorRT 8 and 10 keep a layer in FP32 if that timed faster, and then nothing overflows.
    if first.code == Some(0) {
        let built = fixture.run(&["models", "build", "--model", "model.onnx", "--preset", "yolox"]).stdout;
        assert!(built.contains("(TensorRT 8.") || built.contains("(TensorRT 10."), "{built}");
        return assert_sees_the_person(&first);
    }
    first.expect(1, &["building an engine", "does not agree with FP32", "precision = \"fp32\""]);
    // The check fails again, with no second build.
    assert!(!fixture.infer(&model, &[]).expect(1, &["does not agree with FP32"]).stderr.contains("building an engine"));
    assert_sees_the_person(&fixture.infer(&model, &["--precision", "fp32"]));
    assert_eq!(fixture.compare(&model, &["red.png"]).expect(1, &["precision = \"fp32\""]).json_lines()[0]["ok"], false);
    assert_eq!(unchecked_markers(&fixture), 1);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_real_model_passes_both_checks_and_a_warm_start_pays_for_neither() {
    let fixture = BackendFixture::new("tensorrt");
    let model = data("models/yolox_nano.onnx");
    let photos = data("coco/images");
    let flags = ["--model", model.to_str().unwrap(), "--preset", "yolox"];
    let is_checked =
        || fixture.run(&[&["models", "build"], &flags[..]].concat()).expect(0, &[]).stdout.contains("check ");
    assert_eq!((is_checked(), is_checked(), unchecked_markers(&fixture)), (true, false, 0));
    let finished = fixture.run(&[&["models", "compare", "--json", photos.to_str().unwrap()], &flags[..]].concat());
    println!("{}", finished.stdout);
    let report = &finished.expect(0, &[]).json_lines()[0];
    assert!(report["compared"].as_u64() > Some(500) && report["score_gap"].as_f64() > Some(0.0), "{report}");
}
