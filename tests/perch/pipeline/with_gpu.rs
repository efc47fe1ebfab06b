//! The executable on TensorRT. These need the test data and mosquitto too.

use super::engines::assert_together_is_as_alone;
use super::*;
use crate::support::process::data;
use serde_json::json;
use std::fs;

fn on_gpu(name: &str, file: &str) -> String {
    model_table(name, file).replace("\"cpu\"", "\"tensorrt\"")
}

fn real_model() -> String {
    data("models/yolox_nano.onnx").display().to_string()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn photos_reach_a_subscriber_through_a_graph_and_score_as_the_reference_does() {
    let workdir = WorkDir::new().with_kept_engines();
    let broker = Mosquitto::start();
    let photos = data("coco/images").display().to_string();
    let tables = format!("{}[camera.a]\nsource = {photos:?}\n", on_gpu("m", &real_model()).replace("tensorrt", "auto"));
    let (_, subscriber) = run_to_end(&workdir, &broker, &tables);
    let results = json_of(&subscriber, RESULTS);
    let detections: usize = results.iter().map(|result| labels(result).len()).sum();
    assert!(results.len() == 64 && detections.abs_diff(292) <= 12, "{detections} in {}", results.len());
    let engine = &json_of(&subscriber, HEALTH).pop().unwrap()["engines"]["m"];
    println!("{detections} detections in 64 results; {engine}");
    assert_eq!(json!([engine["backend"], engine["precision"], engine["graph"]]), json!(["tensorrt", "fp16", true]));
    assert!(engine["memory"] == "mapped" || engine["memory"] == "copy");

    let labels = data("coco/instances.json").display().to_string();
    let eval = workdir.run(&[
        "eval",
        "--model",
        &real_model(),
        "--preset",
        "yolox",
        "--coco",
        &labels,
        "--images",
        &photos,
        "--json",
    ]);
    let ap = eval.expect(0, &[]).json_lines()[0]["ap"].as_f64().unwrap();
    println!("AP {ap}");
    assert!((ap - 0.325).abs() <= 0.01 && !eval.stderr.contains("building"), "{}", eval.stderr);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_changed_model_or_a_damaged_engine_is_rebuilt_once_with_the_reason() {
    let workdir = workdir_with(&[RED]);
    let infer = || {
        let finished =
            workdir.run(&["infer", "--model", "tiny.onnx", "--preset", "yolox", "--backend", "tensorrt", "frames"]);
        assert_eq!(labels(&finished.expect(0, &[]).json_lines()[0]), ["person"]);
        finished.stderr
    };
    assert!(infer().contains("none is cached yet"));
    assert_eq!(infer(), "");

    let modified = fs::metadata(workdir.path("tiny.onnx")).unwrap().modified().unwrap();
    fs::File::open(workdir.write("tiny.onnx", tiny::yolox(96))).unwrap().set_modified(modified).unwrap();
    assert!(infer().contains("the model content changed"));

    for file in fs::read_dir(workdir.path("cache/engines")).unwrap().map(|entry| entry.unwrap().path()) {
        let bytes = fs::read(&file).unwrap();
        fs::write(file, &bytes[..bytes.len() / 2]).unwrap();
    }
    assert!(infer().contains("cannot be used"));
    assert_eq!(infer(), "");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_cached_engine_serves_while_another_is_built() {
    let workdir = workdir_with(&[RED, BLUE]);
    workdir.run(&["models", "build", "--model", "tiny.onnx", "--preset", "yolox"]).expect(0, &["building"]);
    let models = on_gpu("cached", "tiny.onnx") + &on_gpu("built", &real_model());
    let (mut perch, subscriber) = start(&workdir, &format!("{models}[camera.a]\n{LIVE}"));
    let is_serving = |it: &Value| it["state"] == "building" && it["engines"]["cached"]["state"] == "ready";
    subscriber.wait_for_json(HEALTH, is_serving);
    let first_built = number(&subscriber.wait_for("perch/t/results/a/built", 1)[0].json()["frame"]);
    assert!(json_of(&subscriber, "perch/t/results/a/cached").iter().any(|it| number(&it["frame"]) + 10 < first_built));
    let engines = &subscriber.wait_for_json(HEALTH, |health| health["state"] == "ready")["engines"];
    assert_eq!([&engines["cached"]["graph"], &engines["built"]["graph"]], [true; 2]);
    assert!(perch.log().contains("building an engine for yolox_nano.onnx"));
    assert_eq!(perch.stop(), Some(0));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn batches_are_added_while_serving_and_each_frame_keeps_its_own_result() {
    let workdir = workdir_with(&[RED, GREEN, [255; 3], BLUE, [0; 3]].repeat(20));
    let broker = Mosquitto::start();
    workdir.write("batched.onnx", tiny::yolox_batched(64));
    workdir.write("faulty.onnx", tiny::yolox_faulty(64));
    let models = format!(
        "{}priority = 2\n{}instances = 2\nmemory = \"copy\"\n",
        on_gpu("b", "batched.onnx"),
        on_gpu("f", "faulty.onnx")
    );
    let cameras: String =
        (0..6).map(|it| format!("[camera.c{it}]\nsource = \"frames\"\nformat = \"nv12\"\n")).collect();
    let live = cameras.replace("\nformat", "\nloop = true\nrealtime = true\nformat");
    let (mut perch, subscriber) = start(&workdir, &format!("{models}{live}"));
    subscriber.wait_for_json(HEALTH, |health| {
        health["engines"]["b"]["batch"] == 6 && health["engines"]["f"]["frames"].as_u64() > Some(0)
    });
    next_results(&subscriber, "perch/t/results/+/b", 20);
    let log = perch.log();
    assert!(log.find("model b: ready").unwrap() < log.find("now takes up to 6").unwrap(), "{log}");
    assert_eq!(perch.stop(), Some(0));

    let (log, subscriber) = run_to_end(&workdir, &broker, &(models + &cameras));
    assert!(!log.contains("building"), "{log}");
    for result in json_of(&subscriber, RESULTS) {
        let expected = [&["person"][..], &["bicycle"], &[], &["car"], &[]][number(&result["frame"]) as usize % 5];
        assert_eq!(labels(&result), expected, "{result}");
    }
    let counts = ["b", "f"].map(|model| subscriber.messages(&format!("perch/t/results/+/{model}")).len());
    let engines = &json_of(&subscriber, HEALTH).pop().unwrap()["engines"];
    let actual = json!([counts, engines["b"]["batch"], engines["f"]["faults"], engines["f"]["memory"]]);
    assert_eq!(actual, json!([[600, 360], 6, 240, "copy"]));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn four_engines_together_give_what_each_gives_alone_on_a_hundred_starts() {
    let workdir = workdir_with(&[RED, BLUE]).with_kept_engines();
    for photo in ["000000241668.jpg", "000000491008.jpg", "000000359937.jpg"] {
        fs::copy(data("coco/images").join(photo), workdir.path("frames").join(photo)).unwrap();
    }
    workdir.write("detr.onnx", tiny::detr(48));
    let half = on_gpu("a", &real_model());
    let full = on_gpu("b", &real_model()) + "precision = \"fp32\"\n";
    let models = [half, full, on_gpu("c", "tiny.onnx"), on_gpu("d", "detr.onnx").replace("yolox", "detr")];
    let models = models.map(|model| model + "min_score = 0.001\n");
    assert_together_is_as_alone(&workdir, &models, 100);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn batched_crops_on_the_gpu_have_the_pixels_of_the_cpus() {
    let workdir = WorkDir::new().with_kept_engines();
    let broker = Mosquitto::start();
    let photos = data("coco/images").display().to_string();
    let mut echo = tiny::Graph::default();
    let shape = [tiny::OPEN, 3, 12, 8];
    workdir.write(
        "echo.onnx",
        echo.input("crop", &shape).output("same", &shape).node("Relu", &["crop"], "same", &[]).finish(),
    );
    let cascade = |name: &str, backend: &str| {
        let keys =
            "preset = 'raw'\nprecision = 'fp32'\nstd = [1, 1, 1]\nmean = [0, 0, 0]\non = 'boxes'\nmax_crops = 20";
        format!("[model.{name}]\nsource = 'echo.onnx'\nbackend = '{backend}'\n{keys}\n")
    };
    let models = [on_gpu("boxes", &real_model()), cascade("gpu", "tensorrt"), cascade("cpu", "cpu") + "batch = 1\n"];
    let cameras =
        format!("[camera.a]\nsource = {photos:?}\n[camera.b]\nsource = {photos:?}\nrotate = 90\nformat = 'nv12'\n");
    let tables = models.concat() + &cameras;
    workdir.write("perch.toml", &tables);
    workdir.run(&["models", "build", "perch.toml"]).expect(0, &[]);

    let (_, subscriber) = run_to_end(&workdir, &broker, &tables);
    let mut crops = 0;
    let mut max_per_frame = 0;
    let mut worst = 0.0f64;
    for result in json_of(&subscriber, RESULTS) {
        let cropped = result["detections"].as_array().unwrap().iter().take(20);
        crops += cropped.len();
        max_per_frame = max_per_frame.max(cropped.len());
        for detection in cropped {
            let values = |model: &str| detection["answers"][model]["tensors"][0]["values"].as_array().unwrap();
            assert_eq!([values("gpu").len(), values("cpu").len()], [3 * 12 * 8; 2]);
            let differences =
                values("gpu").iter().zip(values("cpu")).map(|(gpu, cpu)| gpu.as_f64().unwrap() - cpu.as_f64().unwrap());
            worst = differences.fold(worst, |worst, difference| worst.max(difference.abs()));
        }
    }
    println!("{crops} crops, up to {max_per_frame} in a frame, differ by at most {worst} levels");
    assert!(crops > 250 && max_per_frame > 8 && worst < 0.1);
    assert_eq!(json_of(&subscriber, HEALTH).pop().unwrap()["engines"]["gpu"]["batch"], 8);
}
