//! Which decoder a camera gets, what `health` says about it, and that its frames serve every purpose.

use crate::support::media::{H264, counting, make_clip};
use crate::support::mqtt::{Subscriber, free_port};
use crate::support::process::{Running, WorkDir, data};
use crate::support::rtsp::{Script, ScriptedCamera};
use crate::support::tiny;
use serde_json::{Value, json};
use std::time::Duration;

const HEALTH: &str = "perch/d/health";

fn run(workdir: &WorkDir, backend: &str, tables: &str) -> (Running, Subscriber) {
    let port = free_port();
    workdir.write("tiny.onnx", tiny::yolox(32));
    let model = format!("[model.m]\nsource = 'tiny.onnx'\npreset = 'yolox'\nbackend = '{backend}'");
    let config = format!("[device]\nname = 'd'\n[mqtt]\nlisten = '127.0.0.1:{port}'\nhealth_s = 1\n{model}\n{tables}");
    workdir.write("perch.toml", config);
    let mut command = workdir.command(&["run", "perch.toml", "--trace", "trace.json"]);
    if backend == "cpu" {
        command.env("CUDA_VISIBLE_DEVICES", "");
    }
    (Running::spawn(command), Subscriber::connect(port, "perch/#"))
}

/// It plays the clip for a minute, at 25 frames/s.
fn camera(workdir: &WorkDir, clip: &str) -> ScriptedCamera {
    let stream = std::fs::read(make_clip(&format!("{clip} {H264} -g 25 -threads 1"), workdir.path("a.h264"))).unwrap();
    ScriptedCamera::start(Script { interval: Duration::from_millis(40), ..Script::new("H264", &stream.repeat(30)) })
}

mod with_media {
    use super::*;

    #[test]
    #[ignore = "needs ffmpeg"]
    fn without_a_gpu_health_says_who_decodes_and_why_and_latency_includes_it() {
        let workdir = WorkDir::new();
        let url = camera(&workdir, &counting("96x64", 50)).url;
        let table = |choice| format!("[camera.{choice}]\nsource = '{url}'\ndecoder = '{choice}'\n");
        let tables = String::from_iter(["auto", "cpu", "gpu"].map(table))
            + "[camera.raw]\nsource = 'demo'\nwidth = 64\nheight = 64";
        let (mut perch, subscriber) = run(&workdir, "cpu", &tables);
        let has_run =
            |health: &Value| ["auto", "cpu"].iter().all(|name| health["cameras"][name]["latency"].is_object());
        let cameras = subscriber.wait_for_json(HEALTH, has_run)["cameras"].take();
        let decoder = |name: &str| json!(["decoder", "decoder_name", "decoder_reason"].map(|key| &cameras[name][key]));
        assert_eq!(decoder("auto"), json!(["cpu", "ffmpeg", "its models run on the CPU"]));
        assert_eq!([decoder("cpu"), decoder("raw")], [json!(["cpu", "ffmpeg", null]), json!([null, null, null])]);
        let error = cameras["gpu"]["error"].as_str().unwrap();
        assert!(
            cameras["gpu"]["frames"] == 0 && error.contains("`decoder` is \"gpu\"") && error.contains("no NVIDIA GPU")
        );
        assert!(cameras["cpu"]["stages"]["frame_decode"]["max_ms"].as_f64() > Some(0.0), "{}", cameras["cpu"]);

        // A frame may be decoded and then dropped, so only the times of frames with a result are compared.
        let results = subscriber.wait_for("perch/d/results/cpu/m", 10);
        // The next `health` may have been made before those results, but the one after it was not.
        subscriber.clear();
        let health = subscriber.wait_for(HEALTH, 2)[1].json();
        let longest_ms = health["cameras"]["cpu"]["latency"]["max_ms"].as_f64();
        assert_eq!(perch.stop(), Some(0));
        let trace: Vec<Value> = serde_json::from_slice(&std::fs::read(workdir.path("trace.json")).unwrap()).unwrap();
        for result in results.iter().map(|message| message.json()) {
            let stage_ms = |stage: &str| {
                let is_wanted = |event: &&Value| {
                    event["name"] == stage
                        && event["args"]["camera"] == "cpu"
                        && event["args"]["frame"] == result["frame"]
                };
                trace.iter().find(is_wanted).unwrap()["dur"].as_f64().unwrap() / 1000.0
            };
            let stages = ["capture", "frame_decode", "wait", "prepare", "infer", "decode"].map(stage_ms);
            // Each of the times is rounded to a microsecond.
            let least_ms = stages.iter().sum::<f64>() - 0.01;
            assert!(
                stage_ms("frame_decode") > 0.0 && result["latency_ms"].as_f64() >= Some(least_ms),
                "{stages:?} {result}"
            );
            // The times in `health` are accurate to 1%.
            assert!(longest_ms >= Some(least_ms * 0.99), "{stages:?} {health}");
        }
    }
}

mod with_gpu {
    use super::*;
    use base64::prelude::*;

    fn real_model() -> String {
        data("models/yolox_nano.onnx").display().to_string()
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn both_decoders_give_the_same_crossings_and_nearly_the_same_ap() {
        let workdir = WorkDir::new().with_kept_engines();
        let [video, labels, photos] =
            ["video/people.mp4", "coco/instances.json", "coco/images"].map(|name| data(name).display().to_string());
        let [on_gpu, on_cpu] = ["gpu", "cpu"].map(|decoder| {
            let line = "[camera.a.line.door]\npoints = [[0.75, 0.0], [0.75, 1.0]]\ninside = [0.9, 0.5]";
            let model = format!("[model.m]\nsource = '{}'\npreset = 'yolox'", real_model());
            workdir
                .write("perch.toml", format!("{model}\n[camera.a]\nsource = '{video}'\ndecoder = '{decoder}'\n{line}"));
            let events = workdir.run(&["analyze", "perch.toml", &video]).expect(0, &[]).json_lines();
            let crossings = events.iter().filter(|event| event["type"] == "cross");
            let crossings = Vec::from_iter(crossings.map(|it| json!([it["frame"], it["direction"], it["media_s"]])));
            let flags = ["--decoder", decoder, "--coco", &labels, "--images", &photos, "--json"];
            let eval = workdir.run(&[&["eval", "--config", "perch.toml", "--model", "m"][..], &flags].concat());
            (crossings, eval.expect(0, &[]).json_lines()[0]["ap"].as_f64().unwrap())
        });
        println!("GPU: {on_gpu:?}\nCPU: {on_cpu:?}");
        assert!(on_gpu.0.len() == 3 && on_gpu.0 == on_cpu.0 && (on_gpu.1 - on_cpu.1).abs() <= 0.003);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn a_device_frame_is_turned_cropped_cascaded_pictured_and_found_frozen_like_a_host_frame() {
        let workdir = WorkDir::new();
        let url = camera(&workdir, "-f lavfi -i color=red:s=320x192:r=25:d=2,drawbox=w=40:h=40:c=white:t=fill").url;
        let keys = "rotate = 90\nregion = [0.1, 0.2, 0.8, 0.7]\ntimeout_s = 2";
        let table = |choice| format!("[camera.{choice}]\nsource = '{url}'\ndecoder = '{choice}'\n{keys}\n");
        let cascade = "[model.second]\nsource = 'tiny.onnx'\npreset = 'yolox'\non = 'm'\n";
        let (mut perch, subscriber) = run(&workdir, "tensorrt", &(table("gpu") + &table("cpu") + cascade));
        let [on_gpu, on_cpu] = ["gpu", "cpu"].map(|name| {
            let has_answer = |result: &Value| result["detections"][0]["answers"]["second"].is_object();
            let result = subscriber.wait_for_json(&format!("perch/d/results/{name}/m"), has_answer);
            subscriber
                .publish("perch/d/command", json!({"command": "snapshot", "camera": name, "id": name}).to_string());
            let reply = subscriber.wait_for_json("perch/d/reply", |reply| reply["id"] == name);
            let picture = image::load_from_memory(&BASE64_STANDARD.decode(reply["jpeg"].as_str().unwrap()).unwrap());
            let is_frozen = |health: &Value| health["cameras"][name]["state"] == "frozen";
            assert_eq!(subscriber.wait_for_json(HEALTH, is_frozen)["cameras"][name]["decoder"], name);
            let detection = &result["detections"][0];
            (json!([result["width"], detection["box"], detection["answers"]]), picture.unwrap().into_rgb8())
        });
        assert_eq!(on_gpu.0, on_cpu.0);
        assert!(
            on_gpu.1.dimensions() == (192, 320)
                && on_gpu.1.iter().zip(on_cpu.1.iter()).all(|(a, b)| a.abs_diff(*b) <= 4)
        );
        assert_eq!(perch.stop(), Some(0));
    }
}
