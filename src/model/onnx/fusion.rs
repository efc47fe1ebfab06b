//! Keeps TensorRT from fusing a convolution with an activation such as SiLU, where the pair cannot be INT8.
//!
//! In an INT8 build, TensorRT 8.5 fuses every such pair, and then fails with "Could not find any implementation" for
//! one whose input or result has no range. A network's first convolution is always one of those.

use super::Onnx;
use super::proto::{Attribute, Graph, Node, element};
use super::ranges::Int8Ranges;
use std::collections::HashSet;

/// A run of these after a convolution is an activation.
const POINTWISE: &str = "Sigmoid HardSigmoid HardSwish Softplus Mish Tanh Erf LeakyRelu PRelu Elu Selu Mul Div Add Sub \
                         Clip Relu";
/// A convolution's own kernels do these, in any precision.
const BUILT_IN: [&str; 3] = ["Add", "Clip", "Relu"];

impl Onnx {
    /// Puts a cast between each such pair. It takes the range of the value between them out of `ranges`, since
    /// rounding there loses the most.
    pub fn separate_float_activations(&mut self, ranges: &mut Int8Ranges) {
        let varying = self.values_from_inputs();
        let Graph { node: nodes, initializer: weights, .. } = &mut self.graph;
        for index in (0..nodes.len()).rev().filter(|&index| nodes[index].standard_op() == "Conv").collect::<Vec<_>>() {
            let Some((last, result)) = activation_after(nodes, index, &varying) else { continue };
            if nodes[index].input.first().is_some_and(|input| ranges.contains_key(input)) && ranges.contains_key(result)
            {
                continue;
            }
            let sums = nodes[last].output[0].clone();
            let apart = format!("{sums} before its activation");
            ranges.remove(&sums);
            // The cast keeps the value's type, which is that of the convolution's weights.
            let kernel = weights.iter().find(|it| nodes[index].input.get(1) == Some(&it.name));
            let own_type = Attribute::int("to", kernel.map_or(element::F32, |it| it.data_type));
            nodes.insert(last + 1, Node::new("Cast", &[&apart], &sums, [own_type]));
            nodes[last].output[0] = apart;
        }
    }

    /// The values that change with the picture.
    fn values_from_inputs(&self) -> HashSet<String> {
        let mut values: HashSet<_> = self.inputs().map(|input| input.name.clone()).collect();
        for node in &self.graph.node {
            if node.input.iter().any(|name| values.contains(name)) {
                values.extend(node.output.iter().filter(|name| !name.is_empty()).cloned());
            }
        }
        values
    }
}

/// The index of the node whose result the activation reads, which may be a batch norm, and the activation's own result.
fn activation_after<'a>(
    nodes: &'a [Node],
    convolution: usize,
    varying: &HashSet<String>,
) -> Option<(usize, &'a String)> {
    let sums = nodes[convolution].output.first()?;
    let is_its_norm = |node: &Node| node.standard_op() == "BatchNormalization" && node.input.first() == Some(sums);
    let last = nodes.iter().position(is_its_norm).unwrap_or(convolution);
    let mut values = vec![nodes[last].output.first()?];
    let mut is_built_in = true;
    for node in nodes[last + 1..].iter().filter(|node| POINTWISE.split(' ').any(|op| op == node.standard_op())) {
        let is_own = |name: &String| values.contains(&name);
        // Any other value that changes with the picture, such as a shortcut, ends the activation.
        if node.input.iter().any(is_own) && node.input.iter().all(|name| is_own(name) || !varying.contains(name)) {
            values.extend(&node.output);
            is_built_in &= BUILT_IN.contains(&node.standard_op());
        }
    }
    values.pop().filter(|_| !is_built_in).map(|result| (last, result))
}
