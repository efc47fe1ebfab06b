//! Heads of every kind, drawn at random, on the GPU and on the CPU.

use super::*;
use crate::types::postprocess::head::{ClassMap, Columns, MapKind, Prototypes, ScoreTable, Scoring};
use crate::types::postprocess::readout::{Candidate, Window};
use crate::vision::readout::{read_out, read_out_mask};

const VALUES: usize = 3 * 96 * 64;

fn any_columns(rows: usize, columns: usize, random: &mut Rng) -> Columns {
    let first = random.usize(..VALUES / rows - columns);
    if random.bool() { Columns::of_rows(0, first, VALUES / rows) } else { Columns::of_planes(0, first, rows) }
}

fn any_grid(random: &mut Rng) -> Size {
    Size::new(random.u32(1..40), random.u32(1..20))
}

fn any_window(Size { width, height }: Size, random: &mut Rng) -> Window {
    let (left, top) = (random.u32(..width), random.u32(..height));
    Window { left, top, width: random.u32(1..=width - left), height: random.u32(1..=height - top) }
}

fn any_table(random: &mut Rng) -> ScoreTable {
    let rows = random.usize(1..150);
    let classes = random.usize(2..100);
    let scoring = random.choice([Scoring::Probabilities, Scoring::Sigmoid, Scoring::Softmax]).unwrap();
    let size = any_grid(random);
    let count = random.usize(1..20);
    let extras = random.usize(1..60);
    let planes = any_columns(size.pixels(), count, random);
    let coefficients = any_columns(rows, count, random);
    ScoreTable {
        background: random.bool().then(|| random.usize(..classes)),
        objectness: random.bool().then(|| any_columns(rows, 1, random)),
        class_ids: random.bool().then(|| any_columns(rows, 1, random)),
        count: (random.u8(..5) == 0).then_some(0),
        extras: random.bool().then(|| (any_columns(rows, extras, random), extras)),
        masks: Some(Prototypes { size, count, planes, coefficients }),
        ..ScoreTable::new(rows, classes, scoring, any_columns(rows, classes, random), any_columns(rows, 4, random))
    }
}

fn any_levels(random: &mut Rng) -> Head {
    let box_bins = 4 * random.usize(..9);
    let extras = random.usize(1..12);
    let level = |_| {
        let table = any_table(random);
        let boxes = any_columns(table.rows, box_bins.max(4), random);
        let extras = Some((any_columns(table.rows, extras, random), extras));
        ScoreTable { boxes, box_bins, extras, masks: None, ..table }
    };
    Head::Levels((0..3).map(level).collect())
}

fn any_head(round: usize, random: &mut Rng) -> Head {
    let kinds = [MapKind::Scores(random.usize(2..22)), MapKind::Probability, MapKind::ClassIds(3)];
    let size = any_grid(random);
    let kind = random.choice(kinds).unwrap();
    match round % 4 {
        0 => Head::Values(vec![(0, random.usize(1..2000)), (0, random.usize(1..9))]),
        1 => Head::Map(ClassMap { size, cells: any_columns(size.pixels(), 21, random), kind }),
        2 => Head::Table(any_table(random)),
        _ => any_levels(random),
    }
}

fn are_close(first: &[f32], second: &[f32], tolerance: f32) -> bool {
    first.len() == second.len() && first.iter().zip(second).all(|(a, b)| (a - b).abs() <= tolerance)
}

fn compare(head: &Head, mut on_gpu: Readout, on_cpu: &Readout) {
    assert_eq!((&on_gpu.counts, &on_gpu.cells), (&on_cpu.counts, &on_cpu.cells), "{head:?}");
    let Some(table) = head.tables().first() else { return assert_eq!(on_gpu.values, on_cpu.values, "{head:?}") };
    on_gpu.candidates.sort_by_key(|candidate| candidate.row);
    let [(gpu_rows, gpu_scores), (cpu_rows, cpu_scores)] = [&on_gpu, on_cpu].map(|readout| {
        let extras = |it: &Candidate| it.extras(&readout.values, table.extras_len()).to_vec();
        readout
            .candidates
            .iter()
            .map(|it| ((it.row, it.class, it.raw_box, extras(it)), it.score))
            .unzip::<_, _, Vec<_>, Vec<_>>()
    });
    assert_eq!(gpu_rows, cpu_rows, "{table:?}");
    assert!(are_close(&gpu_scores, &cpu_scores, 1e-4), "{table:?}");
}

fn compare_masks(executor: &mut Executor, table: &ScoreTable, outputs: &[&[f32]], random: &mut Rng) {
    let prototypes = table.masks.unwrap();
    let query = |_| MaskQuery {
        picture: random.usize(..outputs.len()) as u32,
        row: random.usize(..table.rows) as u32,
        window: any_window(prototypes.size, random),
        edges: [0.3, 1.6, 30.5, 12.25],
    };
    let queries: Vec<_> = (0..40).map(query).collect();
    let mut on_cpu = MaskReadout::default();
    let wants_cells = random.bool();
    let mut on_gpu = vec![MaskReadout::default(); queries.len()];
    executor.masks(&queries, wants_cells, &mut on_gpu).unwrap();
    for (query, on_gpu) in queries.iter().zip(on_gpu) {
        read_out_mask(&prototypes, &[outputs[query.picture as usize]], query, wants_cells, &mut on_cpu);
        assert!(
            on_gpu.cells == on_cpu.cells && (on_gpu.area - on_cpu.area).abs() < 1e-2,
            "{query:?} of {prototypes:?}"
        );
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_head_gives_what_the_cpu_gives_and_a_prepared_tensor_runs_unchanged() {
    let _exclusive = ONE_AT_A_TIME.lock();
    let mut random = Rng::with_seed(3);
    let folder = TempDir::new().unwrap();
    let pool = mapped_pool();
    let model = mirror_model(tiny::OPEN, &[("output", 1, VALUES.try_into().unwrap())]);
    let settings = ModelSettings { precision: Precision::Fp32, ..settings(&folder, &model, "yolox") };
    let half = with_half_tensors(&settings, &folder);
    // From -2 to 6 in steps of 1/32, so that FP16 holds each value, and FP32 each sum of products.
    let input = InputSpec { mean: [64.0; 3], std: [32.0; 3], ..InputSpec::plain(SIZE) };
    let mut candidates = 0;
    for (settings, name, batch) in [(&settings, "model.onnx", 1), (&settings, "model.onnx", 3), (&half, "half.onnx", 2)]
    {
        let network = load_network(&folder, name, settings, &input, batch);
        for round in 0..40 {
            let head = &any_head(round, &mut random);
            let mut executor =
                Executor::new(&network.engine, &ExecutorSpec { input: &input, head, batch, priority: 0 }).unwrap();
            assert!(executor.graph_error().is_none(), "{:?}", executor.graph_error());
            for _ in 0..3 {
                let layout = Layout::packed(PixelFormat::Rgb, SIZE);
                let count = random.usize(1..=batch);
                let frames: Vec<_> =
                    (0..count).map(|_| noisy_image(layout, &pool, &mut random, |_| ()).into()).collect();
                let grid = if let Head::Map(map) = head { map.size } else { SIZE };
                let wants_cells = random.u32(..2);
                let window = any_window(grid, &mut random);
                let queries = [OutputQuery { min_score: random.f32() * 0.3, iou: 0.0, wants_cells, window }; 3];
                let mut readouts = vec![Readout::default(); 3];
                executor.run(&frames, &queries, &mut readouts).unwrap();
                let tensor = executor.input_tensor();
                let outputs: Vec<_> = tensor.chunks(VALUES).take(count).collect();
                for (&output, on_gpu) in outputs.iter().zip(readouts) {
                    let mut on_cpu = Readout::default();
                    read_out(head, &[output], queries[0], &mut on_cpu);
                    candidates += on_cpu.candidates.len();
                    compare(head, on_gpu, &on_cpu);
                }
                if let Head::Table(table) = head {
                    compare_masks(&mut executor, table, &outputs, &mut random);
                }
            }
            let spec = &network.signature().inputs[0];
            let mut given = vec![0; spec.byte_len()];
            let mut mirrored = vec![0; spec.byte_len()];
            spec.data_type.narrow(&(0..spec.values()).map(|_| random.f32() + 1.0).collect::<Vec<_>>(), &mut given);
            executor.run_tensor(&given, &mut mirrored).unwrap();
            assert!(given == mirrored);
        }
    }
    assert!(candidates > 2000, "{candidates}");
}
