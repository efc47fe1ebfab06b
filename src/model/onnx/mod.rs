//! Reads ONNX files, and rewrites them for each back end.

mod external;
mod fp16;
mod fusion;
mod interface;
mod limits;
mod precision;
mod proto;
mod ranges;
mod rten_compat;
mod sample;
mod structure;
#[cfg(test)]
#[path = "../../../tests/perch/support/tiny.rs"]
#[allow(dead_code, reason = "some are only for the tests of the executable")]
pub mod tiny;

pub use ranges::{CALIBRATED_MARK, Int8Ranges};

use super::constant_input;
use super::metadata::{Format, Metadata};
use crate::types::tensor::{DataType, Signature, TensorSpec};
use crate::types::text::open_regular_file;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use prost::Message;
use proto::{Dimension, Graph, Model, ValueInfo, element};
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use structure::FieldHeader;

/// Protocol Buffers cannot hold more in one message.
const MAX_BYTES: u64 = i32::MAX as u64;

pub struct Onnx {
    path: PathBuf,
    /// Everything but the graph.
    model: Model,
    graph: Graph,
}

/// A model that was read without its weights. It cannot be run. It has passed the checks of an [`Onnx`], except those
/// that need the values of a tensor of 1 KiB or more, which loading the model makes.
pub struct OnnxStructure(Onnx);

impl OnnxStructure {
    pub fn read(path: &Path) -> Result<Self> {
        Onnx::read_by(path, structure::read_without_weights).map(Self)
    }

    pub fn signature(&self) -> Signature {
        self.0.signature()
    }

    pub fn metadata(&self) -> Metadata {
        self.0.metadata()
    }

    /// The other files that hold this model's weights, each once, in a fixed order.
    pub fn weight_files(mut self) -> Result<Vec<PathBuf>> {
        external::files(&mut self.0.graph, &self.0.path).with_context(|| self.0.weights_context())
    }
}

impl Onnx {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_by(path, read_with_weights)
    }

    fn read_by(path: &Path, read_bytes: fn(&File, usize) -> io::Result<Vec<u8>>) -> Result<Self> {
        let model = read_model(path, read_bytes);
        let mut model = model.with_context(|| format!("cannot read the model {}", path.display()))?;
        let graph = model.graph.take().unwrap_or_default();
        Ok(Self { path: path.to_owned(), model, graph })
    }

    /// The inputs and outputs, without any constant inputs.
    pub fn signature(&self) -> Signature {
        let inputs = self.inputs().map(spec).filter(|input| !constant_input::is_constant(input)).collect();
        Signature { inputs, outputs: self.graph.output.iter().map(spec).collect() }
    }

    pub fn metadata(&self) -> Metadata {
        let Model { producer_name, producer_version, opset_import, metadata_props, .. } = &self.model;
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        let (ranges, others): (Vec<_>, Vec<_>) = metadata_props.iter().partition(|it| it.key == ranges::RANGES_KEY);
        Metadata {
            format: Format::Onnx,
            producer: format!("{producer_name} {producer_version}").trim().into(),
            opset: opset_import.iter().find(|it| matches!(it.domain.as_str(), "" | "ai.onnx")).map(|it| it.version),
            is_quantised: self.is_quantised(),
            has_nms: self.graph.node.iter().any(|node| node.standard_op() == "NonMaxSuppression"),
            is_calibrated: !ranges.is_empty(),
            properties: others.iter().map(|it| (text(&it.key), text(&it.value))).collect(),
        }
    }

    fn is_quantised(&self) -> bool {
        self.graph.node.iter().any(|node| matches!(node.op_type.as_str(), "QuantizeLinear" | "DequantizeLinear"))
    }

    fn inputs(&self) -> impl Iterator<Item = &ValueInfo> {
        // Old exporters list every weight as an input too.
        let weights: HashSet<_> = self.graph.initializer.iter().map(|tensor| &tensor.name).collect();
        self.graph.input.iter().filter(move |input| !weights.contains(&input.name))
    }

    /// Reads external weights into the graph, so that `to_bytes` gives the whole model.
    pub fn inline_weights(&mut self) -> Result<()> {
        external::inline(&mut self.graph, &self.path).with_context(|| self.weights_context())
    }

    /// Reads the external weights files, and returns each with the new name by which the graph refers to it.
    pub fn detach_weights(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        external::detach(&mut self.graph, &self.path).with_context(|| self.weights_context())
    }

    /// Makes the graph compute in FP16 wherever that is safe, for a TensorRT that takes its types from the graph.
    pub fn convert_to_f16(&mut self, keep_io_f32: bool) -> Result<()> {
        self.inline_weights()?;
        // A cast beside a `QuantizeLinear` or `DequantizeLinear` would keep its layer out of INT8.
        if self.is_quantised() {
            return Ok(());
        }
        self.graph = fp16::convert(self.graph.clone(), keep_io_f32)
            .with_context(|| format!("cannot convert {} to FP16", self.path.display()))?;
        // Before version 4, every weight had to be listed as an input.
        self.model.ir_version = self.model.ir_version.max(4);
        Ok(())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        Model { graph: Some(self.graph.clone()), ..self.model.clone() }.encode_to_vec()
    }

    fn weights_context(&self) -> String {
        format!("cannot read the weights of {}", self.path.display())
    }
}

/// `read_bytes` gets the open file and its length.
fn read_model(path: &Path, read_bytes: fn(&File, usize) -> io::Result<Vec<u8>>) -> Result<Model> {
    let file = open_regular_file(path)?;
    let len = file.metadata()?.len();
    ensure!(len <= MAX_BYTES, "the file has {len} bytes, and an ONNX file can have at most 2 GiB");
    ensure!(len > 0, "the file is empty");
    if !fields_fit(&file, len) {
        let mut start = [0; 256];
        let len = file.read_at(&mut start, 0)?;
        return Err(diagnose(&start[..len]));
    }
    let bytes = Bytes::from(read_bytes(&file, len as usize)?);
    let Ok(mut model) = Model::decode(bytes.clone()) else { return Err(diagnose(&bytes)) };
    match &mut model.graph {
        Some(graph) if model.ir_version > 0 && !model.opset_import.is_empty() => {
            ensure!(!graph.output.is_empty(), "the graph has no outputs");
            limits::check(graph)?;
        }
        _ => bail!(diagnose(&bytes)),
    }
    Ok(model)
}

fn read_with_weights(file: &File, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(bytes)
}

/// Checks that the outermost fields end where the file does. So a large file that is truncated, or is not a model,
/// is refused without being read.
fn fields_fit(file: &File, len: u64) -> bool {
    /// Far more than a model has. The parser checks any further ones.
    const MAX_FIELDS: usize = 1000;
    let end_of_field = |start: u64| {
        let mut header = [0; FieldHeader::MAX_BYTES];
        let read = file.read_at(&mut header, start).ok()?;
        let field = FieldHeader::parse(&header[..read])?;
        (start + field.header_len as u64).checked_add(field.body_len as u64).filter(|&end| end <= len)
    };
    (0..MAX_FIELDS).try_fold(0, |at, _| if at == len { Some(at) } else { end_of_field(at) }).is_some()
}

/// Says what a file that did not parse seems to be.
fn diagnose(bytes: &[u8]) -> anyhow::Error {
    match bytes.trim_ascii_start() {
        text if text.starts_with(b"version https://git-lfs") => {
            anyhow!("the file is a Git LFS pointer, not an ONNX model; run `git lfs pull` to get the model")
        }
        [b'<', ..] => anyhow!("the file is an HTML page, not an ONNX model; download the raw file instead"),
        [b'P', b'K', 3, 4, ..] => anyhow!(
            "the file is a ZIP archive or a PyTorch checkpoint, not an ONNX model; \
             `perch models inspect` says how to export one"
        ),
        // Writers put field 1, the format's version, first.
        [0x08, ..] => anyhow!("the ONNX file is truncated or damaged; copy or download it again"),
        _ => anyhow!("the file is not an ONNX model"),
    }
}

fn spec(value: &ValueInfo) -> TensorSpec {
    let data_type = match value.element() {
        Some(element::F32) => DataType::F32,
        Some(element::F16) => DataType::F16,
        Some(element::U8) => DataType::U8,
        Some(element::I32) => DataType::I32,
        Some(element::I64) => DataType::I64,
        _ => DataType::Other,
    };
    let sides = value.tensor().and_then(|tensor| tensor.shape.as_ref()).into_iter().flat_map(|shape| &shape.dim);
    TensorSpec { name: value.name.clone(), data_type, shape: sides.map(Dimension::fixed).collect() }
}

#[cfg(test)]
mod tests;
