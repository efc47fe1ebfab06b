//! Requests to TensorRT. These need the test data too.

use super::*;
use crate::support::process::data;
use image::imageops::FilterType;

const PHOTOS: usize = 8;

/// The photo, stretched, as YOLOX-nano takes it.
fn input(photo: &Path) -> Vec<u8> {
    let pixels = image::open(photo).unwrap().resize_exact(416, 416, FilterType::Triangle).into_rgb8();
    bytes_of(&[2, 1, 0].map(|channel| pixels.pixels().map(|it| f32::from(it[channel])).collect::<Vec<_>>()).concat())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn clients_at_once_get_the_cpus_answers_in_fp32_tensors_from_an_fp16_engine() {
    let workdir = workdir_with(&[RED]).with_kept_engines();
    let port = free_port();
    let on_cpu = TINY.replace("tiny.onnx", &data("models/yolox_nano.onnx").to_string_lossy());
    let tables = format!("{}{}{LIVE}", on_cpu.replace("'cpu'", "'tensorrt'"), on_cpu.replace("model.m", "model.cpu"));
    configure(&workdir, &format!("listen = '127.0.0.1:{port}'"), &tables);
    let server = Server { perch: workdir.start(&["run", "perch.toml"]), port };
    wait_until_ready(&workdir, WAIT_TIMEOUT * 5);
    let [gpu, cpu] = ["m", "cpu"].map(|name| server.get(&format!("/v2/models/{name}"), &[]).ok().json());
    assert_eq!([&gpu["inputs"], &gpu["outputs"]], [&cpu["inputs"], &cpu["outputs"]]);
    assert_eq!(server.get("/healthz", &[]).json()["engines"]["m"]["precision"], "fp16");

    let mut photos: Vec<_> = fs::read_dir(data("coco/images")).unwrap().map(|entry| entry.unwrap().path()).collect();
    photos.sort();
    let check = |photo: &Path| {
        let mut client = server.client();
        let input = input(photo);
        let mut send = |line| split_response(&client.request(line, &[RAW], &input).ok()).1;
        let expected = send("POST /v2/models/cpu/infer");
        let first = send(INFER);
        assert!((0..20).all(|_| send(INFER) == first), "{}: the answer changes", photo.display());
        let score = |row: &[f32]| row[4] * row[5..].iter().copied().fold(0.0, f32::max);
        let errors = first.chunks(85).zip(expected.chunks(85)).map(|(a, b)| (score(a) - score(b)).abs());
        let worst = errors.fold(0.0, f32::max);
        assert!(first.len() == expected.len() && worst < 0.1, "{}: a score is off by {worst}", photo.display());
        assert!(first.iter().all(|value| value.is_finite()));

        let [gpu, cpu] =
            ["m", "cpu"].map(|name| server.post(&format!("/api/infer?model={name}"), fs::read(photo).unwrap()));
        let best = |response: Response| response.ok().json()["detections"][0]["score"].as_f64().unwrap_or(0.3);
        assert!((best(gpu) - best(cpu)).abs() < 0.05, "{}", photo.display());
    };
    std::thread::scope(|threads| photos[..PHOTOS].iter().for_each(|photo| drop(threads.spawn(|| check(photo)))));
}
