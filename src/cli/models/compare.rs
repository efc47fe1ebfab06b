//! `perch models compare`

use crate::cli::model_flags::ModelFlags;
use crate::cli::{UsageError, print};
use crate::config::folders;
use crate::engine::settings::Precision;
use crate::tools::compare::{Compare, Comparison};
use crate::types::clock::timestamp;
use crate::types::result::{SCHEMA, rounded};
use anyhow::{Result, anyhow, ensure};
use serde_json::json;
use std::path::PathBuf;
use std::time::SystemTime;

const MAX_EXAMPLES: usize = 10;

/// docs/backends.md has the measurements behind these.
fn allowed_share(precision: Option<Precision>) -> f32 {
    match precision {
        // FP16's rounding changes almost nothing, and a model that has lost a point of AP can stay under 5%.
        Some(Precision::Fp16) => 0.02,
        // INT8's rounding can move a tenth of the findings in a model that has lost less than a point.
        Some(Precision::Int8) => 0.12,
        _ => 0.05,
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFlags,
    /// The FP32 ONNX file that a quantised model or an engine was made from
    #[arg(long, value_name = "FILE")]
    reference: Option<PathBuf>,
    /// How much a score may differ from the reference
    #[arg(long, default_value_t = 0.1, allow_negative_numbers = true)]
    tolerance: f32,
    /// The minimum overlap (IoU) of a box or a mask with its match in the reference
    #[arg(long, default_value_t = 0.85, allow_negative_numbers = true)]
    overlap: f32,
    /// The fraction of findings that may be outside those two limits [default: 0.02 in FP16, 0.12 in INT8, else 0.05]
    #[arg(long, allow_negative_numbers = true)]
    allow: Option<f32>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Pictures, folders of pictures, or videos
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { model, reference, tolerance, overlap, allow, json, inputs } = arguments;
    for (flag, value) in [("tolerance", tolerance), ("overlap", overlap), ("allow", allow.unwrap_or_default())] {
        ensure!((0.0..=1.0).contains(&value), UsageError(anyhow!("--{flag} is {value}; it must be from 0 to 1")));
    }
    let compare = Compare { settings: model.settings()?, reference, score_tolerance: tolerance, min_iou: overlap };
    let Comparison { reference, candidate, pictures, not_finite, agreement } =
        compare.run(&inputs, &folders::cache())?;
    let compared = agreement.compared;
    let differing = agreement.differences.len();
    let allow = allow.unwrap_or_else(|| allowed_share(candidate.precision));
    let is_ok = not_finite == 0 && agreement.share_that_differs() <= allow;
    let examples = &agreement.differences[..differing.min(MAX_EXAMPLES)];
    let [score_gap, min_iou] = [agreement.score_gap, agreement.min_iou].map(|it| it.map(|it| rounded(it, 4)));
    if json {
        print(json!({
            "schema": SCHEMA, "time": timestamp(SystemTime::now()), "ok": is_ok, "reference": reference,
            "candidate": candidate, "pictures": pictures, "not_finite": not_finite, "compared": compared,
            "differing": differing, "score_gap": score_gap, "least_iou": min_iou, "examples": examples,
        }))?;
    } else {
        print(format_args!("{candidate}, against {reference}"))?;
        print(format_args!("{differing} of {compared} findings differ, in {pictures} pictures"))?;
        score_gap.iter().try_for_each(|gap| print(format_args!("matched scores are at most {gap} apart")))?;
        min_iou.iter().try_for_each(|iou| print(format_args!("matches overlap by at least {iou}")))?;
        examples.iter().try_for_each(|example| print(format_args!("  {example}")))?;
    }
    let advice = match candidate.precision {
        Some(Precision::Fp16) => "use precision = \"fp32\"",
        Some(Precision::Int8) => "use the reference, or calibrate or quantise the model on more pictures",
        _ => "use the reference, or make the model again",
    };
    ensure!(not_finite == 0, "the model gives NaN or infinity for {not_finite} of {pictures} pictures; {advice}");
    ensure!(is_ok, "{differing} of {compared} findings differ, which is a real loss; {advice}");
    Ok(())
}
