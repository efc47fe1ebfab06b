//! Tests that need a GPU. Most compare perch's kernels with the CPU's code, through real engines and graphs.

mod faults;
mod heads;
mod prebuilt;
mod staging;
mod thinning;

use crate::engine::Network;
use crate::engine::load::LoadedModel;
use crate::engine::memory::allocator;
use crate::engine::progress::LoadProgress;
use crate::engine::sample_frames::SampleFormat;
use crate::engine::settings::{Backend, Memory, ModelSettings, ModelSource, Precision, Wait};
use crate::engine::tensorrt::GpuNetwork;
use crate::model::identity::ModelFile;
use crate::model::onnx::{Onnx, tiny};
use crate::sys::cuda::memory::allocations;
use crate::sys::gpu::testing::ONE_AT_A_TIME;
use crate::sys::gpu::{Executor, ExecutorSpec};
use crate::types::buffer::{Heap, Pool};
use crate::types::frame::Frame;
use crate::types::geometry::{Rect, Size};
use crate::types::layout::{Layout, PixelFormat, Range};
use crate::types::postprocess::head::Head;
use crate::types::postprocess::readout::{MaskQuery, MaskReadout, OutputQuery, Readout};
use crate::types::preprocess::input::{ColourOrder, InputSpec, Interpolation, Resize};
use crate::vision::decode::Thresholds;
use crate::vision::prepare::Preparer;
use crate::vision::testing::*;
use crate::vision::tiles::Tile;
use fastrand::Rng;
use std::path::Path;
use std::sync::Arc;
use tempfile::TempDir;

const SIZE: Size = Size::new(96, 64);

/// A model whose outputs are the first values of its input, so that noise in a frame makes scores of every kind.
fn mirror_model(batch: i64, outputs: &[(&str, i64, i64)]) -> Vec<u8> {
    let mut graph = tiny::Graph::default();
    graph.input("images", &[batch, 3, SIZE.height.into(), SIZE.width.into()]).node("Flatten", &["images"], "flat", &[]);
    graph.integers("start", &[0]).integers("axis", &[1]);
    for &(name, rows, row_len) in outputs {
        let [end, cut, shape] = ["end", "cut", "shape"].map(|part| format!("{name} {part}"));
        graph.integers(&end, &[rows * row_len]).node("Slice", &["flat", "start", &end, "axis"], &cut, &[]);
        graph.integers(&shape, &[-1, rows, row_len]).node("Reshape", &[&cut, &shape], name, &[]);
        graph.output(name, &[batch, rows, row_len]);
    }
    graph.finish()
}

fn settings(folder: &TempDir, model: &[u8], preset: &str) -> ModelSettings {
    std::fs::write(folder.path().join("model.onnx"), model).unwrap();
    let settings = ModelSettings::new("model.onnx", Some(preset), folder.path()).unwrap();
    ModelSettings { backend: Backend::Tensorrt, ..settings }
}

/// The same model, with FP16 inputs and outputs.
fn with_half_tensors(settings: &ModelSettings, folder: &TempDir) -> ModelSettings {
    let mut onnx = Onnx::read(&folder.path().join("model.onnx")).unwrap();
    let path = folder.path().join("half.onnx");
    onnx.convert_to_f16(false).unwrap();
    std::fs::write(&path, onnx.to_bytes()).unwrap();
    ModelSettings { source: ModelSource::File(path), ..settings.clone() }
}

fn load_network<'a>(
    folder: &TempDir,
    name: &str,
    settings: &'a ModelSettings,
    input: &InputSpec,
    batch: usize,
) -> GpuNetwork<'a> {
    let file = ModelFile::identify(&folder.path().join(name), folder.path()).unwrap();
    GpuNetwork::load(&file, settings, input, batch, folder.path(), &mut LoadProgress::new(&mut |_| true)).unwrap()
}

fn mapped_pool() -> Pool {
    Pool::new(allocator([Backend::Tensorrt].into_iter()), 0, 0).unwrap()
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_kernel_gives_the_cpus_tensor_as_formats_and_sizes_alternate_through_one_graph() {
    let _exclusive = ONE_AT_A_TIME.lock();
    let mut random = Rng::with_seed(1);
    let folder = TempDir::new().unwrap();
    let settings = settings(&folder, &mirror_model(tiny::OPEN, &[("output", 1, 8)]), "yolox");
    let settings = with_half_tensors(&settings, &folder);
    let pools = [mapped_pool(), mapped_pool(), Pool::new(Arc::new(Heap), 0, 0).unwrap()];
    let large = [(1920, 1080), (1279, 721), (848, 480), (16_384, 3), (3, 9001), (5501, 40), (96, 64), (1, 1)];
    let mut worst = 0f32;
    let models = [("model.onnx", 1), ("model.onnx", 3), ("half.onnx", 1), ("half.onnx", 3)];
    for (name, batch) in models.into_iter().cycle().take(12) {
        let input = InputSpec { straightens: random.bool(), ..any_input(SIZE, &mut random) };
        let network = load_network(&folder, name, &settings, &input, batch);
        let head = &Head::Values(vec![(0, 8)]);
        let mut executor =
            Executor::new(&network.engine, &ExecutorSpec { input: &input, head, batch, priority: 0 }).unwrap();
        assert!(executor.graph_error().is_none(), "{:?}", executor.graph_error());
        for round in 0..96 {
            let frame = |index: usize, random: &mut Rng| {
                let small = (random.u32(1..200), random.u32(1..200));
                let (width, height) = if round % 2 == 0 { small } else { large[round / 12] };
                let layout = any_layout(PixelFormat::ALL[(round / 2 + index) % 6], Size::new(width, height), random);
                let mut view = any_view(random);
                // Far from the origin, a position's rounding would show in noise.
                let is_slanting = round % 4 == 0;
                view.corners = is_slanting.then(|| any_corners(view.orientation.apply(layout.size), random));
                let image = noisy_image(layout, &pools[random.usize(..3)], random, |_| ());
                let frame = Frame { image, view, cover: None };
                // A tile of the input's size is copied rather than resampled.
                if round % 2 == 1 && round < 36 && random.bool() {
                    let [x, y] = [(); 2].map(|()| random.u32(..300) as f32);
                    Tile { rect: Rect::new(x, y, SIZE.width as f32, SIZE.height as f32), level: 1 }.of(&frame)
                } else {
                    frame
                }
            };
            let frames: Vec<_> = (0..random.usize(1..=batch)).map(|index| frame(index, &mut random)).collect();
            executor.copies_frames = random.u8(..4) == 0;
            executor.run(&frames, &[OutputQuery::default(); 3], &mut vec![Readout::default(); batch]).unwrap();
            for (frame, on_gpu) in frames.iter().zip(executor.input_tensor().chunks(input.values())) {
                let mut on_cpu = vec![0.0; input.values()];
                Preparer::default().prepare(frame, &input, &mut on_cpu).unwrap();
                // An FP16 tensor adds its own rounding.
                let apart = levels_apart(&input, on_gpu, &on_cpu).round();
                // Between two passes, a tie can be rounded either way.
                assert!(
                    apart <= if input.interpolation == Interpolation::Linear { 1.0 } else { 2.0 },
                    "{apart} levels apart for {:?}, {:?}",
                    frame.image.layout(),
                    frame.view
                );
                let is_exact = input.interpolation == Interpolation::Linear
                    && input.order != ColourOrder::Grey
                    && frame.view.corners.is_none();
                let layout = frame.image.layout();
                assert!(apart == 0.0 || !is_exact || (layout.format, layout.range) != (PixelFormat::Rgb, Range::Full));
                worst = worst.max(apart);
            }
        }
    }
    println!("the tensors are at most {worst} levels apart");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_filter_finds_what_the_cpu_finds_and_allocates_nothing() {
    let _exclusive = ONE_AT_A_TIME.lock();
    let yolox = ("yolox", mirror_model(1, &[("output", 126, 85)]), 256.0, 0.5);
    let detr = ("detr", mirror_model(1, &[("logits", 101, 92), ("boxes", 101, 4)]), 256.0, 0.0175);
    let mut random = Rng::with_seed(2);
    let pool = mapped_pool();
    for (is_half, (preset, model, std, min_score)) in [(false, &yolox), (true, &yolox), (false, &detr), (true, &detr)] {
        let std = *std;
        let min_score = *min_score;
        let folder = TempDir::new().unwrap();
        let mut settings = ModelSettings { precision: Precision::Fp32, ..settings(&folder, model, preset) };
        let input = &mut settings.preset.input;
        input.mean = [0.0; 3];
        input.std = [std; 3];
        input.resize = Resize::Stretch;
        // FP16 holds each of these 256 levels exactly.
        let for_gpu = if is_half { with_half_tensors(&settings, &folder) } else { settings.clone() };
        let for_cpu = ModelSettings { backend: Backend::Cpu, ..settings };
        let mut both = [for_gpu, for_cpu].map(|settings| LoadedModel::load(&settings, folder.path()).unwrap());
        drop(pool.lease(SIZE.pixels() * 3).unwrap());
        let before = allocations();
        let mut total = 0;
        for _ in 0..20 {
            let frame = Frame::from(noisy_image(Layout::packed(PixelFormat::Rgb, SIZE), &pool, &mut random, |_| ()));
            let [on_gpu, on_cpu] = both.each_mut().map(|loaded| {
                let instance = &mut loaded.instances[0];
                instance.infer(std::slice::from_ref(&frame), Thresholds { min_score, iou: 1.0 }).unwrap();
                instance.findings(0).unwrap().detections().to_vec()
            });
            assert_eq!(on_gpu.len(), on_cpu.len(), "{preset}");
            for detection in &on_gpu {
                let matching = on_cpu.iter().find(|it| (it.class, it.rect) == (detection.class, detection.rect));
                assert!(
                    matching.is_some_and(|matching| (matching.score - detection.score).abs() < 1e-5),
                    "{preset}: {detection:?}"
                );
            }
            total += on_gpu.len();
        }
        assert!((100..1900).contains(&total), "{preset}: the threshold should pass only some rows, not {total}");
        assert_eq!(allocations(), before);
    }
}
