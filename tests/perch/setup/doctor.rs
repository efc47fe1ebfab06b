use super::*;
use std::net::TcpListener;

/// The tiny model under names of its own, since it knows no stop sign. The mean makes the scene look blue to it.
fn model(workdir: &WorkDir) -> String {
    workdir.write("labels.txt", (0..80).map(|class| format!("thing{class}\n")).collect::<String>());
    format!("{TINY}labels = 'labels.txt'\nmean = [-200, 0, 0]\n")
}

fn examine(workdir: &WorkDir, config: &str, code: i32) -> Value {
    workdir.write("doctor.toml", config);
    let finished = workdir.run(&["doctor", "doctor.toml", "--json"]);
    assert!(!finished.stdout.contains("hunter2") && !finished.stderr.contains("hunter2"), "{}", finished.stdout);
    let report = finished.expect(code, &[]).json_lines().remove(0);
    assert!(report["findings"].as_array().unwrap().iter().all(|it| it["level"] == "ok" || it["fix"].is_string()));
    report
}

#[track_caller]
fn assert_finds(report: &Value, check: &str, level: &str, words: &str) {
    let mut findings = report["findings"].as_array().unwrap().iter();
    let fits = |it: &Value| it["check"] == check && it["level"] == level && it.to_string().contains(words);
    assert!(findings.any(fits), "no {level} {check} with {words:?} in {:#}", report["findings"]);
}

#[test]
fn a_working_setup_passes_with_its_benchmark() {
    let workdir = workdir_with(&[RED]);
    let report = examine(&workdir, &format!("{}{}{LIVE}", embedded(), model(&workdir)), 0);
    assert_finds(&report, "broker", "ok", "is free");
    assert_finds(&report, "camera", "ok", "can be read");
    assert_finds(&report, "self-test", "ok", "tiny on the CPU finds thing2");
    assert!(report["benchmarks"][0]["runs"][0]["latency"]["p50_ms"].as_f64() > Some(0.0), "{report}");
    assert!(!workdir.path("state").exists());
}

#[test]
fn each_fault_is_named_and_the_other_checks_still_run() {
    let workdir = workdir_with(&[]);
    workdir.write("state", "a file in the folder's place");
    workdir.write("tiny.onnx", "not a model");
    let dead = free_port();
    let camera = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "[mqtt]\nurl = 'mqtt://me:hunter2@127.0.0.1:{dead}'\n{TINY}[camera.usb]\nsource = '/dev/v4l/by-id/absent'\n\
         [camera.file]\nsource = 'absent.mp4'\n[camera.ip]\nsource = 'rtsp://me:hunter2@127.0.0.1:{dead}/hunter2?k=hunter2'\n\
         [camera.up]\nsource = 'rtsp://{}/'\n",
        camera.local_addr().unwrap()
    );
    let report = examine(&workdir, &config, 1);
    assert_finds(&report, "disk", "broken", "PERCH_STATE_DIR");
    assert_finds(&report, "broker", "broken", "refused");
    assert_finds(&report, "camera", "broken", "no such camera");
    assert_finds(&report, "camera", "broken", "absent.mp4): No such file");
    assert_finds(&report, "camera", "broken", "cannot connect");
    assert_finds(&report, "self-test", "broken", "tiny.onnx");

    let finished = Finished::of(workdir.command(&["doctor", "doctor.toml"]).env("PATH", "/nowhere"));
    let text = &finished.expect(1, &["disk, camera, broker, self-test"]).stdout;
    assert!(
        text.contains("\nBROKEN  broker ") && text.contains("fix: ") && text.contains("is not installed"),
        "{text}"
    );
}

#[test]
fn a_bad_config_is_a_finding_and_with_no_model_there_is_no_self_test() {
    let report = examine(&WorkDir::new(), "[mqtt]\npasword = 'hunter2'\n", 1);
    assert_finds(&report, "config", "broken", "line 2");
    assert_finds(&report, "self-test", "warning", "no model here");
}

#[test]
fn the_model_on_the_command_line_is_tested_in_place_of_the_configs() {
    let workdir = workdir_with(&[RED]);
    workdir.write("perch.toml", format!("{}{}{LIVE}", embedded(), model(&workdir)));
    let finished =
        workdir.run(&["doctor", "perch.toml", "--model", "tiny.onnx", "--preset", "yolox", "--backend", "cpu"]);
    assert!(finished.expect(1, &[]).stdout.contains("misses the scene's stop sign"), "{}", finished.stdout);
    workdir.run(&["doctor", "perch.toml", "--preset", "yolox"]).expect(2, &["--model"]);
}

#[test]
fn the_full_run_writes_a_report_without_passwords() {
    let workdir = workdir_with(&[RED]);
    let login = format!("[mqtt]\nurl = 'mqtt://me:hunter2@127.0.0.1:{}'\n", free_port());
    workdir.write("doctor.toml", format!("{login}{}{LIVE}", model(&workdir)));
    let finished = Finished::of(workdir.command(&["doctor", "doctor.toml", "--full"]).env("TMPDIR", workdir.path("")));
    let path = finished.expect(1, &["broker"]).stdout.trim_end().rsplit(' ').next().unwrap();
    let text = std::fs::read_to_string(path).unwrap();
    assert!(!text.contains("hunter2"), "{text}");
    let report = serde_json::from_str(&text).unwrap();
    assert_finds(&report, "sandbox", "warning", "not tested");
    assert_finds(&report, "self-test", "ok", "finds thing2");
}

#[test]
fn a_command_beside_the_service_is_the_first_to_be_killed_for_memory() {
    let workdir = workdir_with(&[RED]);
    workdir.write("perch.toml", format!("{}{}{LIVE}", embedded(), model(&workdir)));
    let score = |process: u32| std::fs::read_to_string(format!("/proc/{process}/oom_score_adj")).unwrap();
    let service = workdir.start(&["run", "perch.toml"]);
    service.wait_for_log("ready");
    assert_eq!(score(service.id()), score(std::process::id()));
    let doctor = workdir.start(&["doctor", "perch.toml"]);
    crate::support::process::eventually("the score to rise", || (score(doctor.id()) == "1000\n").then_some(()));
}

mod with_broker {
    use super::*;

    #[test]
    #[ignore = "needs mosquitto"]
    fn the_login_is_tried_and_a_running_perch_notices_nothing() {
        let workdir = workdir_with(&[RED]);
        let (broker, port) = broker_with_users(&workdir, &["gate"], "");
        let config =
            format!("{}client_id = 'fixed'\n{}{LIVE}durable = true\n", login(port, "gate", "gate"), model(&workdir));
        workdir.write("perch.toml", &config);
        let subscriber = broker.subscribe("#");
        let _perch = workdir.start(&["run", "perch.toml"]);
        subscriber.wait_for("perch/gate/results/#", 1);

        assert_finds(&examine(&workdir, &config, 0), "broker", "ok", "accepts the login");
        assert_finds(
            &examine(&workdir, &config.replace("gate-hunter2", "hunter2"), 1),
            "broker",
            "broken",
            "or password",
        );
        let statuses = subscriber.messages("#").into_iter().filter(|message| message.topic.ends_with("status"));
        assert_eq!(statuses.map(|it| it.text().to_owned()).collect::<Vec<_>>(), ["online"]);
        subscriber.clear();
        assert_eq!(subscriber.wait_for("perch/gate/health", 1)[0].json()["mqtt"]["reconnects"], 0);
    }
}

fn yolox(more: &str) -> String {
    let path = crate::support::process::data("models/yolox_nano.onnx");
    format!("{}[camera.c]\nsource = 'demo'\n[model.m]\nsource = {path:?}\npreset = 'yolox'\n{more}\n", embedded())
}

mod with_data {
    use super::*;

    #[test]
    #[ignore = "needs the test data"]
    fn a_real_model_finds_the_stop_sign_unless_its_input_range_is_wrong() {
        assert_finds(&examine(&WorkDir::new(), &yolox("backend = 'cpu'"), 0), "self-test", "ok", "stop sign");
        let report = examine(&WorkDir::new(), &yolox("backend = 'cpu'\nstd = [255, 255, 255]"), 1);
        assert_finds(&report, "self-test", "broken", "preprocessing");
    }
}

mod with_gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU and TensorRT"]
    fn the_full_run_compares_each_way_of_running_with_the_cpu() {
        let report = WorkDir::new().run(&["doctor", "--full", "--json"]).expect(0, &[]).json_lines().remove(0);
        assert_finds(&report, "memory", "ok", "mapped frames, graph replay) agrees with the CPU");
        assert_finds(&report, "memory", "ok", "copied frames, graph replay) agrees with the CPU");
        assert_finds(&report, "FP16", "ok", "agrees with the CPU");
        assert_finds(&report, "decoder", "ok", "NVDEC gives a network camera's right pixels");
    }

    #[test]
    #[ignore = "needs a GPU, TensorRT and the test data"]
    fn tensorrt_agrees_with_the_cpu() {
        let report = examine(&WorkDir::new().with_kept_engines(), &yolox(""), 0);
        assert_finds(&report, "CUDA", "ok", "(sm_");
        assert_finds(&report, "TensorRT", "ok", "through the shim");
        assert_finds(&report, "self-test", "ok", "as the CPU does");
    }
}
