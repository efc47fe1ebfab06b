use super::*;

/// One box in each form: 16, 8 to 48, 24 in the input.
const CORNERS: [f32; 4] = [16.0, 8.0, 48.0, 24.0];
const CENTRE: [f32; 4] = [32.0, 16.0, 32.0, 16.0];

fn fractions(pixels: [f32; 4]) -> [f32; 4] {
    pixels.map(|side| side / 64.0)
}

fn with(four: [f32; 4], more: &[f32]) -> Vec<f32> {
    [&four[..], more].concat()
}

fn object(label: &str, class: u32, score: f64) -> Value {
    json!({"label": label, "class": class, "score": score, "box": [32.0, 16.0, 64.0, 32.0]})
}

fn planes(columns: usize, values: &[f32]) -> Model {
    Model::new(&[("output0", &[1, columns, CELLS])]).with_values(0, 5, CELLS, values)
}

fn rows(count: usize, len: usize, values: &[f32]) -> Model {
    Model::new(&[("output0", &[1, count, len])]).with_values(0, len, 1, values)
}

#[test]
fn every_layout_of_one_table_gives_the_same_object() {
    let names = [("names", "{0: 'cat', 1: 'dog', 2: 'eel'}")];
    let two_names = [("names", "{0: 'cat', 1: 'dog'}")];
    let old_rt_detr = rows(9, 6, &with(fractions(CENTRE), &[0.25, 0.75])).with_metadata(&two_names);
    let new_rt_detr = rows(9, 6, &with(fractions(CENTRE), &[0.75, 1.0])).with_metadata(&two_names);
    for (index, (name, model)) in [
        ("yolov8", planes(7, &with(CENTRE, &[0.5, 0.75])).with_metadata(&names)),
        ("yolo11", planes(6, &with(CENTRE, &[0.5, 0.75])).with_metadata(&two_names)),
        ("yolov8", rows(CELLS, 7, &with(CENTRE, &[0.5, 0.75])).with_metadata(&names)),
        ("yolov5", rows(3 * CELLS, 7, &with(CENTRE, &[0.75, 0.5, 1.0])).with_metadata(&two_names)),
        ("yolov10", rows(300, 6, &with(CORNERS, &[0.75, 1.0])).with_metadata(&names)),
        (
            "nms",
            rows(3 * CELLS, 6, &with(CORNERS, &[0.75, 1.0]))
                .with_metadata(&names)
                .with_metadata(&[("args", "{'nms': True}")]),
        ),
        ("rt-detr", rows(9, 7, &with(fractions(CENTRE), &[0.5, 0.75])).with_metadata(&names)),
        ("rt-detr", old_rt_detr.with_metadata(&[("version", "8.4.46")])),
        ("rt-detr", new_rt_detr.with_metadata(&[("version", "8.4.100")])),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(model.findings(&preset(name)), json!([object("dog", 1, 0.75)]), "{index}: {name}");
    }
}

#[test]
fn a_yolov5_of_one_class_is_not_taken_for_final_detections() {
    let model = rows(3 * CELLS, 6, &with(CENTRE, &[0.75, 1.0]));
    assert_eq!(model.findings(&preset("yolov5")), json!([object("class 0", 0, 0.75)]));
}

#[test]
fn a_row_with_a_class_for_every_cell_is_still_to_be_suppressed() {
    let twice = [with(CORNERS, &[0.75, 2.0]), with(CORNERS, &[0.5, 2.0])].concat();
    assert_eq!(rows(CELLS, 6, &twice).labels_found(&preset("yolov8")), ["car"]);
    assert_eq!(rows(300, 6, &twice).labels_found(&preset("yolov8")), ["car"; 2]);
    assert_eq!(rows(300, 6, &twice).labels_found(&changed("yolov8", |it| it.is_agnostic = true)), ["car"]);
}

#[test]
fn the_form_of_the_boxes_says_what_rows_of_six_end_in() {
    for (boxes, row) in [(Boxes::Xyxy, with(CORNERS, &[0.75, 1.0])), (Boxes::Cxcywh, with(CENTRE, &[0.5, 0.75]))] {
        let model = rows(CELLS, 6, &row).with_metadata(&[("names", "['cat', 'dog']")]);
        assert_eq!(model.findings(&changed("yolov8", |it| it.boxes = Some(boxes))), json!([object("dog", 1, 0.75)]));
    }
}

#[test]
fn an_nms_plugin_s_rows_count_only_up_to_its_count_and_are_not_suppressed_again() {
    let outputs: [(_, &[_]); 4] =
        [("num_dets", &[1, 1]), ("det_boxes", &[1, 3, 4]), ("det_classes", &[1, 3]), ("det_scores", &[1, 3])];
    let model = Model::new(&outputs).with_values(0, 0, 1, &[2.0]).with_values(1, 0, 1, &CORNERS.repeat(3));
    let model = model.with_values(2, 0, 1, &[2.0, 2.0, 0.0]).with_values(3, 0, 1, &[0.75, 0.5, 1.0]);
    for name in ["nms", "yolov8", "yolox"] {
        assert_eq!(model.findings(&preset(name)), json!([object("car", 2, 0.75), object("car", 2, 0.5)]), "{name}");
    }
    assert_eq!(model.labels_found(&labelled("nms", &["only one"])), ["class 2"; 2]);
}

#[test]
fn named_outputs_take_their_roles_in_order() {
    let outputs: [(_, &[_]); 3] = [("a", &[1, 2]), ("b", &[1, 2]), ("c", &[1, 2, 4])];
    let model = Model::new(&outputs).with_values(0, 0, 1, &[2.0]).with_values(1, 0, 1, &[0.75]).with_values(
        2,
        0,
        1,
        &[0.125, 0.25, 0.375, 0.75],
    );
    let tensorflow = changed("nms", |it| {
        it.outputs = Some(["c", "b", "a"].map(Into::into).into());
        (it.boxes, it.box_units) = (Some(Boxes::Yxyx), Some(BoxUnits::Fractions));
    });
    assert_eq!(model.findings(&tensorflow), json!([object("car", 2, 0.75)]));
}

#[test]
fn a_row_of_a_detr_like_model_or_an_ssd_can_be_of_several_classes() {
    let pair = |scores: &str, boxes: &str, values: &[f32], raw| {
        let model = Model::new(&[(boxes, &[1, 1, 4]), (scores, &[1, 1, values.len()])]);
        model.with_values(0, 0, 1, &fractions(raw)).with_values(1, 0, 1, values)
    };
    let logits = [-9.0, 0.0, 3f32.ln(), -9.0];
    let expected = json!([object("c", 2, 0.75), object("b", 1, 0.5)]);
    assert_eq!(
        pair("logits", "pred_boxes", &logits, CENTRE).findings(&labelled("rt-detr", &["a", "b", "c", "d"])),
        expected
    );
    assert_eq!(pair("labels", "dets", &logits, CENTRE).findings(&labelled("rf-detr", &["a", "b", "c"])), expected);
    for labels in [&["background", "b", "c"][..], &["b", "c"]] {
        assert_eq!(pair("scores", "boxes", &[0.9, 0.5, 0.75], CORNERS).findings(&labelled("ssd", labels)), expected);
    }
}

#[test]
fn anchors_and_a_softmax_decode_a_bare_ssd() {
    let model =
        Model::new(&[("boxes", &[1, 2, 4]), ("scores", &[1, 2, 2])]).with_values(1, 0, 1, &[9.0, 0.0, 0.0, 3f32.ln()]);
    let model = model.with_values(0, 4, 1, &[10.0, -5.0, 2f32.ln() / 0.2, 0.5f32.ln() / 0.2]);
    let anchors = Anchors { boxes: [[0.0; 4], [0.25, 0.5, 0.25, 0.5]].into(), variances: [0.1, 0.2] };
    let normalised = changed("ssd", |it| (it.anchors, it.scoring) = (Some(anchors), Some(Scoring::Softmax)));
    assert_eq!(model.findings(&normalised), json!([object("class 1", 1, 0.75)]));
}

#[test]
fn keypoints_follow_the_scores_and_stay_in_the_frame() {
    let points = [4.0, 8.0, 0.5, -3.0, 70.0, 0.25];
    let shape = [("kpt_shape", "[2, 3]")];
    let one_to_many = planes(11, &with(CENTRE, &[&[0.75][..], &points].concat())).with_metadata(&shape);
    let end_to_end = rows(9, 12, &with(CORNERS, &[&[0.75, 0.0][..], &points].concat())).with_metadata(&shape);
    for model in [one_to_many, end_to_end] {
        let mut expected = object("person", 0, 0.75);
        expected["keypoints"] = json!([[8.0, 16.0, 0.5], [0.0, 128.0, 0.25]]);
        assert_eq!(model.findings(&preset("yolo26-pose")), json!([expected]));
    }
}

#[test]
fn an_oriented_box_has_corners_and_is_suppressed_only_by_one_that_lies_its_way() {
    let quarter_turn = std::f32::consts::FRAC_PI_2;
    let upended = [32.0, 16.0, 16.0, 32.0];
    let one_to_many = planes(6, &with(upended, &[0.75, quarter_turn]));
    let end_to_end = rows(9, 7, &with(upended, &[0.75, 0.0, quarter_turn]));
    for model in [one_to_many, end_to_end] {
        let mut expected = object("class 0", 0, 0.75);
        expected["corners"] = json!([[32.0, 16.0], [96.0, 16.0], [96.0, 48.0], [32.0, 48.0]]);
        assert_eq!(model.findings(&preset("yolo11-obb")), json!([expected]));
    }
    let bar = |score, angle| [32.0, 32.0, 50.0, 8.0, score, angle];
    let bars =
        planes(6, &bar(0.75, 0.8)).with_values(0, 6, CELLS, &bar(0.7, 0.82)).with_values(0, 7, CELLS, &bar(0.5, -0.8));
    let found = bars.findings(&preset("yolo11-obb"));
    assert_eq!(
        found.as_array().unwrap().iter().map(|it| it["score"].as_f64().unwrap()).collect::<Vec<_>>(),
        [0.75, 0.5]
    );
}

#[test]
fn mask_coefficients_are_the_last_columns_of_each_layout() {
    for (shape, first) in [([1, 38, CELLS], 6 * CELLS), ([1, 3 * CELLS, 39], 7), ([1, 300, 38], 6)] {
        let model = Model::new(&[("output0", &shape), ("output1", &[1, 32, 16, 12])]);
        let Head::Table(table) = model.decoder(&preset("yolov8-seg")).head else { panic!() };
        let masks = table.masks.unwrap();
        assert_eq!((masks.count, masks.size, masks.coefficients.first), (32, Size::new(12, 16), first));
    }
}

#[test]
fn only_upright_boxes_that_are_suppressed_may_be_thinned() {
    for (name, model, strides) in [
        ("yolov8", planes(84, &[]), Some([0; 4])),
        ("yolox", rows(CELLS, 85, &[]), Some([8, 16, 32, 0])),
        ("yolo11-obb", planes(6, &[]), None),
        ("yolov10", rows(300, 6, &[]), None),
    ] {
        assert_eq!(model.decoder(&preset(name)).head.tables()[0].thinning.map(|it| it.strides), strides, "{name}");
    }
}

#[test]
fn labels_have_their_own_thresholds_and_filters() {
    let at = |model: Model, (cell, class, score): (usize, usize, f32)| {
        model.with_values(0, cell, CELLS, &CENTRE).with_values(0, (4 + class) * CELLS + cell, 1, &[score])
    };
    let model = [(0, 0, 0.9), (1, 1, 0.5), (2, 2, 0.1)].into_iter().fold(planes(84, &[]), at);
    let found = |change: fn(&mut Overrides)| model.labels_found(&changed("yolov8", change)).join(" ");
    assert_eq!(found(|_| {}), "person bicycle");
    assert_eq!(found(|it| it.min_scores = [("Car".into(), 0.1), ("bicycle".into(), 0.6)].into()), "person car");
    assert_eq!(found(|it| it.only = Some(vec!["BICYCLE".into()])), "bicycle");
    assert_eq!(found(|it| (it.except, it.top_k) = (vec!["person".into()], Some(1))), "bicycle");
    assert_eq!(found(|it| it.top_k = Some(1)), "person");
    assert_eq!(found(|it| it.is_agnostic = true), "person");
}

#[test]
fn a_classifier_gives_probabilities_whether_or_not_its_graph_has_the_softmax() {
    let best = |values: &[f32], preset: &Preset| {
        let found = Model::new(&[("out", &[1, values.len(), 1, 1])]).with_values(0, 0, 1, values).findings(preset);
        json!(found.as_array().unwrap().iter().map(|it| [&it["class"], &it["score"]]).collect::<Vec<_>>())
    };
    let chances = [0.01, 0.3, 0.02, 0.1, 0.4, 0.05, 0.12];
    let top_five = json!([[4, 0.4], [1, 0.3], [6, 0.12], [3, 0.1], [5, 0.05]]);
    assert_eq!(best(&chances, &preset("imagenet")), top_five);
    assert_eq!(best(&chances.map(|it| it.ln() + 100.0), &preset("imagenet")), top_five);
    let independent = changed("imagenet", |it| (it.scoring, it.top_k) = (Some(Scoring::Sigmoid), Some(2)));
    assert_eq!(best(&[0.0, -1.0, 3f32.ln()], &independent), json!([[2, 0.75], [0, 0.5]]));
    for (classes, first) in [(1000, 1), (1001, 2)] {
        let model = Model::new(&[("out", &[1, classes])]).with_values(0, first, 1, &[1.0]);
        assert_eq!(model.labels_found(&preset("imagenet"))[0], "goldfish");
    }
}

#[test]
fn each_layout_of_a_map_gives_the_area_of_all_but_the_background() {
    let quarter = |label: &str| json!([{"label": label, "class": 1, "area": 0.25}]);
    let map = |shape: &[usize], first, step| Model::new(&[("out", shape)]).with_values(0, first, step, &[1.0; 6]);
    for model in [
        map(&[1, 4, 6, 1], 0, 1),
        map(&[1, 1, 4, 6], 0, 1),
        map(&[1, 4, 6], 0, 1),
        map(&[1, 2, 4, 6], 24, 1),
        map(&[1, 4, 6, 2], 1, 2),
    ] {
        assert_eq!(model.findings(&preset("mask")), quarter("foreground"));
        assert_eq!(model.findings(&labelled("mask", &["person"])), quarter("person"));
        assert_eq!(model.findings(&labelled("mask", &["Background", "person"])), quarter("person"));
    }
    let mut ids = map(&[1, 4, 6], 0, 1);
    ids.signature.outputs[0].data_type = DataType::I64;
    assert_eq!(ids.labels_found(&labelled("mask", &["road", "car", "sky"])), ["road", "car"]);
}

#[test]
fn raw_gives_the_chosen_tensors_as_they_are() {
    let model = Model::new(&[("a", &[1, 2]), ("large", &[1, 300, 300]), ("b", &[3])]);
    let model = model.with_values(0, 0, 1, &[1.5, -2.0]).with_values(2, 2, 1, &[7.0]);
    assert!(model.refusal(&preset("raw")).contains("choose some with `outputs`"));
    assert_eq!(
        model.findings(&changed("raw", |it| it.outputs = Some(vec!["b".into(), "a".into()]))),
        json!([{"name": "b", "shape": [3], "values": [0.0, 0.0, 7.0]}, {"name": "a", "shape": [1, 2], "values": [1.5, -2.0]}])
    );
}
