use super::*;
use crate::types::geometry::Size;
use crate::types::preprocess::input::InputSpec;
use rten_tensor::Tensor;
use rten_tensor::prelude::*;
use tiny::{F16, F32, I8, I64, U8};

fn run_on_rten(mut onnx: Onnx, input: Tensor<f32>) -> Tensor<f32> {
    onnx.use_f32_at_the_edges();
    onnx.adapt_for_rten();
    rten::Model::load(onnx.to_bytes()).unwrap().run_one(input.into(), None).unwrap().try_into().unwrap()
}

#[test]
fn metadata_comes_whole_whatever_its_encoding() {
    let mut onnx = read(&tiny::wrong_shape());
    (onnx.model.producer_name, onnx.model.producer_version) = ("pytorch".into(), "2.4".into());
    onnx.model.metadata_props.push(proto::Property { key: "author".into(), value: b"Ren\xe9"[..].into() });
    let metadata = read(&onnx.to_bytes()).metadata();
    assert_eq!((metadata.producer.as_str(), metadata.opset), ("pytorch 2.4", Some(13)));
    assert_eq!(metadata.properties["author"], "Ren\u{fffd}");
}

#[test]
fn constant_inputs_are_hidden_and_get_their_values() {
    for (name, shape, element_type, expected) in [
        ("orig_target_sizes", &[OPEN, 2][..], I64, &[3.0, 1.0, 3.0, 1.0][..]),
        ("im_shape", &[OPEN, 2], F32, &[1.0, 3.0, 1.0, 3.0]),
        ("scale_factor", &[OPEN, 2], F16, &[1.0; 4]),
        ("pixel_mask", &[OPEN, 0, 0], I64, &[1.0; 6]),
        ("pixel_mask", &[OPEN, 4, 4], I64, &[1.0; 32]),
    ] {
        let mut graph = tiny::Graph::default();
        graph.typed_input(name, shape, element_type).input("images", &[OPEN, 3, 0, 0]).output("y", shape);
        let folder = Folder::new();
        let path = folder.write("model.onnx", &graph.node("Cast", &[name], "y", &[("to", F32)]).finish());
        assert_eq!(Onnx::read(&path).unwrap().signature().inputs.len(), 1);
        let onnx = Onnx::read_for(&path, &InputSpec::plain(Size::new(3, 1)), 2).unwrap();
        assert_eq!(run_on_rten(onnx, Tensor::zeros(&[2, 3, 1, 3])).to_vec(), expected, "{name}");
    }
}

#[test]
fn a_transposed_convolution_is_cut_to_its_output_shape_as_onnx_defines() {
    // Uncut, the row is 1, 2, 13, 20, 30.
    for (width, expected) in [
        (5, &[1.0, 2.0, 13.0, 20.0, 30.0][..]),
        (4, &[2.0, 13.0, 20.0, 30.0]),
        (3, &[2.0, 13.0, 20.0]),
        (6, &[1.0, 2.0, 13.0, 20.0, 30.0, 0.0]),
    ] {
        let mut graph = tiny::Graph::default();
        graph.input("x", &[1, 1, 1, 2]).output("y", &[1, 1, 1, width]).floats("w", &[1, 1, 1, 3], &[1.0, 2.0, 3.0]);
        graph.node("Dropout", &["x"], "kept", &[]);
        graph.node_with_lists(
            "ConvTranspose",
            &["kept", "w"],
            "y",
            &[("strides", &[1, 2]), ("output_shape", &[1, width])],
        );
        let input = Tensor::from_data(&[1, 1, 1, 2], vec![1.0, 10.0]);
        assert_eq!(run_on_rten(read(&graph.finish()), input).to_vec(), expected);
    }
}

#[test]
fn bytes_become_floats_only_where_tensorrt_would_refuse_them() {
    let input_type = |op: &str, takes_bytes| {
        let mut graph = tiny::Graph::default();
        graph.typed_input("x", &[4], U8).output("y", &[4]);
        let onnx = match op {
            "" => graph.node("Cast", &["x"], "y", &[("to", F32)]),
            _ => graph.node(op, &["x"], "between", &[]).node("Cast", &["between"], "y", &[("to", F32)]),
        };
        let mut onnx = read(&onnx.finish());
        onnx.avoid_byte_input(takes_bytes);
        onnx.signature().inputs[0].data_type
    };
    assert_eq!([input_type("", true), input_type("", false)], [DataType::U8, DataType::F32]);
    assert_eq!([input_type("Transpose", true), input_type("BitwiseNot", true)], [DataType::F32, DataType::U8]);
}

#[test]
fn the_conversion_to_fp16_keeps_bytes_integers_and_quantised_graphs() {
    let mut graph = tiny::Graph::default();
    graph.typed_input("x", &[1, 2], U8).typed_output("y", &[1, 1], I64).floats("w", &[2, 2], &[0.0, 1.0, 1.0, 0.0]);
    graph.node("Cast", &["x"], "levels", &[("to", F32)]).node("MatMul", &["levels", "w"], "swapped", &[]);
    let mut onnx = read(&graph.node("ArgMax", &["swapped"], "y", &[("axis", 1)]).finish());
    let before = onnx.signature();
    onnx.convert_to_f16(false).unwrap();
    assert_eq!((onnx.signature(), onnx.graph.initializer[0].data_type), (before, element::F16));
    assert_eq!(run_on_rten(onnx, Tensor::from([[255.0, 254.0]])).to_vec(), [1.0]);

    let mut graph = tiny::Graph::default();
    graph.input("x", &[4]).output("y", &[4]).floats("scale", &[], &[0.1]).weight("zero", &[], I8, &[0]);
    graph.node("Relu", &["x"], "positive", &[]).node("QuantizeLinear", &["positive", "scale", "zero"], "q", &[]);
    let mut onnx = read(&graph.node("DequantizeLinear", &["q", "scale", "zero"], "y", &[]).finish());
    let before = onnx.to_bytes();
    onnx.convert_to_f16(true).unwrap();
    assert!(onnx.metadata().is_quantised && onnx.to_bytes() == before);
}

#[test]
fn only_an_open_axis_after_a_selection_varies() {
    let mut graph = tiny::Graph::default();
    graph.input("x", &[0, 4]).node("NonZero", &["x"], "places", &[]).node("Relu", &["x"], "plain", &[]);
    for (name, shape) in [("rows", &[0, 2][..]), ("batched", &[0, 0, 2]), ("padded", &[1, 300, 2])] {
        graph.node("Identity", &["places"], name, &[]).output(name, shape);
    }
    assert_eq!(read(&graph.output("plain", &[0, 4]).finish()).varying_axes(), [Some(0), Some(1), None, None]);
}

#[test]
fn only_an_activation_that_cannot_be_int8_is_cut_off_from_its_convolution() {
    let mut graph = tiny::Graph::default();
    graph.input("images", &[1, 1, 1, 2]).floats("one", &[1], &[1.0]).floats("gain", &[1, 1, 1, 1], &[1.5]);
    let mut last = "images";
    for name in ["first", "whole", "relu", "normed", "wide"] {
        let [sums, norm, gate] = ["sums", "norm", "gate"].map(|part| format!("{name} {part}"));
        graph.node_with_lists("Conv", &[last, "gain"], &sums, &[("kernel_shape", &[1, 1])]);
        match name {
            "relu" => graph.node("Relu", &[&sums], name, &[]),
            "normed" => {
                graph.node("BatchNormalization", &[&sums, "one", "one", "one", "one"], &norm, &[]);
                graph.node("Identity", &["one"], "slope", &[]).node("PRelu", &[&norm, "slope"], name, &[])
            }
            _ => graph.node("Sigmoid", &[&sums], &gate, &[]).node("Mul", &[&sums, &gate], name, &[]),
        };
        last = name;
    }
    let model = graph.node("Add", &["wide", "first"], "output", &[]).output("output", &[1, 1, 1, 2]).finish();
    let with_ranges = ["first sums", "first", "whole sums", "whole", "normed", "output"];
    let mut ranges = Int8Ranges::from(with_ranges.map(|name| (name.to_owned(), 1.0)));
    let mut onnx = read(&model);
    onnx.separate_float_activations(&mut ranges);
    let casts = onnx.graph.node.iter().filter(|node| node.op_type == "Cast").map(|node| &node.output[0]);
    assert_eq!(Vec::from_iter(casts), ["first sums", "normed norm", "wide sums"]);
    assert_eq!(["first sums", "whole sums"].map(|name| ranges.contains_key(name)), [false, true]);
    let input = Tensor::from_data(&[1, 1, 1, 2], vec![-1.0, 2.0]);
    assert_eq!(run_on_rten(onnx, input.clone()), run_on_rten(read(&model), input));
}

#[test]
fn the_cast_after_an_fp16_convolution_stays_in_fp16() {
    let mut graph = tiny::Graph::default();
    graph.typed_input("images", &[1, 1, 1, 2], F16).weight("gain", &[1, 1, 1, 1], F16, &[0, 0x3c]);
    graph.node("Conv", &["images", "gain"], "sums", &[]).node("Sigmoid", &["sums"], "output", &[]);
    let mut onnx = read(&graph.typed_output("output", &[1, 1, 1, 2], F16).finish());
    onnx.separate_float_activations(&mut Int8Ranges::new());
    assert_eq!(onnx.graph.node[1].find("to").unwrap().i, Some(F16));
}
