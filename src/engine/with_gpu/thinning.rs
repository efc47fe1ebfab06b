//! A batch's candidates are thinned on the GPU. That must never change what is found.

use super::*;
use crate::types::geometry::SizeRange;
use crate::types::postprocess::head::{Columns, ScoreTable, Scoring};
use crate::types::preprocess::placement::Placement;
use crate::types::result::{Findings, MaskForm, Task};
use crate::vision::decode::*;

const PLANE: usize = 96 * 64;
const BATCH: usize = 3;

/// The input's first plane has pixels, its second scores, and its third the offsets from cells.
fn any_decoder(random: &mut Rng) -> Decoder {
    let grid = Grid::new(&[4, 8, 32], CellCoding::Offsets);
    let (form, plane) = if random.bool() { (BoxForm::Grid(grid), 2) } else { (BoxForm::Pixels(BoxOrder::Cxcywh), 0) };
    let rows = form.rows(SIZE).unwrap_or(1200);
    let columns = |plane: usize| Columns::of_rows(0, plane * PLANE, 4);
    let objects = Objects {
        form,
        input: SIZE,
        extras: Extras::Keypoints(2),
        score_power: 1.0,
        suppresses: true,
        is_agnostic: random.bool(),
    };
    let table = ScoreTable {
        extras: Some((columns(0), 4)),
        thinning: objects.thinning(),
        ..ScoreTable::new(rows, 3, Scoring::Probabilities, columns(1), columns(plane))
    };
    let labels: Vec<_> = (0..3).map(numbered_label).collect();
    let filters = [ClassFilter::Default, ClassFilter::Default, ClassFilter::Excluded, ClassFilter::MinScore(0.95)];
    let selection = Selection {
        class_filters: (0..3).map(|_| random.choice(filters).unwrap()).collect(),
        renamed: if random.bool() { [0, 0, 2].map(|it| (it, labels[it as usize].clone())).into() } else { Vec::new() },
        sizes: SizeRange { min: (random.u8(..4) == 0).then_some(0.3), max: None },
        ..Selection::default()
    };
    let (head, result_kind) = (Head::Table(table), ResultKind::Objects(objects));
    Decoder { head, result_kind, mask_form: MaskForm::Area, labels, selection, unread_outputs: Vec::new() }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn thinning_drops_many_candidates_and_changes_no_detection() {
    let _exclusive = ONE_AT_A_TIME.lock();
    let mut random = Rng::with_seed(4);
    let folder = TempDir::new().unwrap();
    let pool = mapped_pool();
    let model = mirror_model(tiny::OPEN, &[("output", 1, (3 * PLANE).try_into().unwrap())]);
    let settings = ModelSettings { precision: Precision::Fp32, ..settings(&folder, &model, "yolox") };
    let input = InputSpec { std: [4.0, 256.0, 80.0], resize: Resize::Letterbox, ..InputSpec::plain(SIZE) };
    let network = load_network(&folder, "model.onnx", &settings, &input, BATCH);
    let (mut candidates, mut detections) = ([0; 2], 0);
    for round in 0..60 {
        let decoder = any_decoder(&mut random);
        let spec = ExecutorSpec { input: &input, head: &decoder.head, batch: BATCH, priority: 0 };
        let mut executor = Executor::new(&network.engine, &spec).unwrap();
        for _ in 0..5 {
            // A narrow frame leaves padding, in which some boxes lie.
            let layout = Layout::packed(PixelFormat::Rgb, Size::new(random.u32(30..=SIZE.width), SIZE.height));
            let count = random.usize(1..=BATCH);
            let frames: Vec<Frame> =
                (0..count).map(|_| noisy_image(layout, &pool, &mut random, |_| ()).into()).collect();
            let placement = Placement::new(&frames[0], &input);
            let thresholds = Thresholds { min_score: 0.8 + 0.15 * random.f32(), iou: 0.1 + 0.6 * random.f32() };
            let thinned = decoder.table_query(&placement, thresholds.min_score, thresholds.iou);
            let [whole, thinned] = [(0, OutputQuery { iou: 0.0, ..thinned }), (1, thinned)].map(|(kind, query)| {
                let mut readouts = vec![Readout::default(); count];
                executor.run(&frames, &[query; BATCH], &mut readouts).unwrap();
                let decode = |readout: &mut Readout| {
                    candidates[kind] += readout.candidates.len();
                    let mut findings = Findings::none(Task::Detection);
                    decoder.decode(readout, &placement, thresholds, &mut findings).unwrap();
                    findings.detections().to_vec()
                };
                readouts.iter_mut().map(decode).collect::<Vec<_>>()
            });
            assert_eq!(thinned, whole, "round {round}");
            detections += whole.iter().map(Vec::len).sum::<usize>();
        }
    }
    println!("{} of {} candidates stayed, for {detections} detections", candidates[1], candidates[0]);
    assert!(detections > 2000 && candidates[0] - candidates[1] > 1000);
}
