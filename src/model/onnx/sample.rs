//! A small convolutional network with fixed random weights. TensorRT builds it in seconds, and a DLA can run all of it,
//! so it shows whether a way of running works on this machine without a download or a long build.

use super::Onnx;
use super::proto::{Attribute, Graph, Model, Node, Opset, Tensor, ValueInfo, element};

const INPUT_SHAPE: [usize; 4] = [1, 3, 96, 128];
const CHANNELS: [i32; 5] = [3, 32, 32, 32, 8];
/// The YOLOs use SiLU, which TensorRT treats differently from ReLU. In an INT8 engine it is fused with the second
/// convolution, and must be kept apart from the first.
const SILU_LAYERS: usize = 2;

impl Onnx {
    pub fn sample_network() -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut graph = Graph { input: vec![ValueInfo::of_type("input".into(), element::F32)], ..Graph::default() };
        let mut last = "input".to_owned();
        for (layer, &[from, to]) in CHANNELS.array_windows().enumerate() {
            let [weights, sums, output] = ["weights", "sums", "output"].map(|part| format!("{part}{layer}"));
            // He's initialisation keeps the values in the same range from layer to layer.
            let limit = (6.0 / (9 * from) as f32).sqrt();
            graph.initializer.push(Tensor {
                name: weights.clone(),
                data_type: element::F32,
                dims: vec![to.into(), from.into(), 3, 3],
                float_data: (0..to * from * 9).map(|_| (2.0 * random.f32() - 1.0) * limit).collect(),
                ..Tensor::default()
            });
            let shape = [Attribute::ints("kernel_shape", vec![3, 3]), Attribute::ints("strides", vec![2, 2])];
            graph.node.push(Node::new("Conv", &[&last, &weights], &sums, shape));
            if layer < SILU_LAYERS {
                let gate = format!("gate{layer}");
                graph.node.push(Node::new("Sigmoid", &[&sums], &gate, []));
                graph.node.push(Node::new("Mul", &[&sums, &gate], &output, []));
            } else {
                graph.node.push(Node::new("Relu", &[&sums], &output, []));
            }
            last = output;
        }
        graph.output.push(ValueInfo::of_type(last, element::F32));
        let opset_import = vec![Opset { domain: String::new(), version: 13 }];
        let model = Model { ir_version: 7, opset_import, ..Model::default() };
        let mut onnx = Self { path: "the sample network".into(), model, graph };
        onnx.fix_input_shape("input", &INPUT_SHAPE);
        onnx
    }
}
