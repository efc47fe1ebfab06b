//! One instance of a model. It turns frames into findings, on any back end.

use super::Runner;
use super::settings::Wait;
use crate::types::frame::Frame;
use crate::types::postprocess::head::{Head, ScoreTable};
use crate::types::postprocess::readout::{MaskQuery, MaskReadout, OutputQuery, Readout};
use crate::types::preprocess::input::InputSpec;
use crate::types::preprocess::placement::Placement;
use crate::types::result::{Findings, MaskForm, Task};
use crate::types::tensor::{Signature, TensorSpec};
use crate::vision::decode::{Decoder, Doubt, OutputFault, Selection, Thresholds};
use crate::vision::mask;
use anyhow::{Result, ensure};
use std::sync::Arc;
use std::time::{Duration, Instant};

const TIMED_RUNS: usize = 5;

/// How long each stage of one call took. `prepare`, `infer` and `decode` add up to the whole call.
#[derive(Clone, Copy, Debug, Default)]
pub struct InferenceTimes {
    pub prepare: Duration,
    /// The network, with launching it, filtering its output and waiting for it.
    pub infer: Duration,
    pub decode: Duration,
    /// The part of `infer` that is the network alone.
    pub network: Duration,
}

pub(super) struct BatchRunner {
    pub runner: Box<dyn Runner>,
    /// The smallest number of frames for which a batch is faster than running them one by one.
    pub min_frames: usize,
    pub max_frames: usize,
}

#[derive(Clone)]
struct FrameOutcome {
    findings: Findings,
    /// After a fault, the findings are not valid.
    status: Result<(), OutputFault>,
    doubt: Option<Doubt>,
}

/// One instance of a model, for one thread.
pub struct ModelInstance {
    single: Box<dyn Runner>,
    batched: Option<BatchRunner>,
    input: InputSpec,
    signature: Signature,
    decoder: Decoder,
    keeps_coverage: bool,
    placements: Vec<Placement>,
    queries: Vec<OutputQuery>,
    readouts: Vec<Readout>,
    mask_queries: Vec<MaskQuery>,
    mask_readouts: Vec<MaskReadout>,
    outcomes: Vec<FrameOutcome>,
    #[cfg(test)]
    before_each_run: Box<dyn FnMut() -> Result<()> + Send>,
}

impl ModelInstance {
    pub(super) fn new(
        single: Box<dyn Runner>,
        batched: Option<BatchRunner>,
        input: InputSpec,
        signature: Signature,
        mut decoder: Decoder,
    ) -> Self {
        // Every detection counts a reference to its label, and instances would contend for shared counts.
        decoder.labels = decoder.labels.iter().map(|label| Arc::from(&**label)).collect();
        let max_frames = batched.as_ref().map_or(1, |batched| batched.max_frames);
        Self {
            single,
            batched,
            input,
            signature,
            keeps_coverage: false,
            placements: Vec::new(),
            queries: Vec::new(),
            readouts: vec![Readout::default(); max_frames],
            mask_queries: Vec::new(),
            mask_readouts: Vec::new(),
            outcomes: vec![
                FrameOutcome { findings: Findings::none(decoder.task()), status: Ok(()), doubt: None };
                max_frames
            ],
            decoder,
            #[cfg(test)]
            before_each_run: Box::new(|| Ok(())),
        }
    }

    /// Makes [`Self::infer`] and [`Self::run_tensor`] call `hook` first, and fail with its error.
    #[cfg(test)]
    pub fn before_each_run(&mut self, hook: impl FnMut() -> Result<()> + Send + 'static) {
        self.before_each_run = Box::new(hook);
    }

    /// How many of the waiting frames to take at once.
    pub fn batch_size(&self, waiting: usize) -> usize {
        self.batched
            .as_ref()
            .filter(|batched| waiting >= batched.min_frames)
            .map_or(1, |batched| waiting.min(batched.max_frames))
    }

    pub fn task(&self) -> Task {
        self.decoder.task()
    }

    pub fn labels(&self) -> &[Arc<str>] {
        &self.decoder.labels
    }

    /// The network's tensors, for one picture and with every dimension fixed.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    pub fn selection(&self) -> &Selection {
        &self.decoder.selection
    }

    pub fn select(&mut self, selection: Selection) {
        self.decoder.selection = selection;
    }

    pub fn set_wait(&mut self, wait: Wait) {
        self.single.set_wait(wait);
        self.batched.iter_mut().for_each(|batched| batched.runner.set_wait(wait));
    }

    /// Whether masks come with their `coverage`, which costs a copy of their cells.
    pub fn keep_coverage(&mut self, keeps: bool) {
        self.keeps_coverage = keeps;
    }

    /// Runs a number of frames that [`Self::batch_size`] allows. [`Self::findings`] then has the result for each.
    pub fn infer(&mut self, frames: &[Frame], thresholds: Thresholds) -> Result<InferenceTimes> {
        #[cfg(test)]
        (self.before_each_run)()?;
        let began = Instant::now();
        let decoder = &self.decoder;
        let form = decoder.mask_form;
        let wants_cells = self.keeps_coverage || form != MaskForm::Area;
        self.placements.clear();
        self.placements.extend(frames.iter().map(|frame| Placement::new(frame, &self.input)));
        self.queries.clear();
        let min_score = decoder.lowest_min_score(thresholds);
        self.queries.extend(self.placements.iter().map(|placement| match &decoder.head {
            Head::Map(map) => mask::map_query(map, placement, min_score, wants_cells),
            _ => decoder.table_query(placement, min_score, thresholds.iou),
        }));
        let runner = match &mut self.batched {
            Some(batched) if frames.len() > 1 => &mut batched.runner,
            _ => &mut self.single,
        };
        let run = runner.run(frames, &self.queries, &mut self.readouts)?;
        let inferred = Instant::now();

        let outcomes = &mut self.outcomes[..frames.len()];
        for ((placement, readout), outcome) in self.placements.iter().zip(&mut self.readouts).zip(&mut *outcomes) {
            let decoded = decoder.decode(readout, placement, thresholds, &mut outcome.findings);
            outcome.doubt = decoded.ok().flatten();
            outcome.status = decoded.map(drop);
        }
        if let Head::Table(ScoreTable { masks: Some(prototypes), .. }) = &decoder.head {
            self.mask_queries.clear();
            for (picture, outcome) in outcomes.iter().enumerate().filter(|(_, outcome)| outcome.status.is_ok()) {
                let objects = outcome.findings.detections().iter().zip(&self.readouts[picture].kept_rows);
                self.mask_queries.extend(objects.map(|(detection, &row)| {
                    mask::object_query(prototypes.size, &self.placements[picture], detection.rect, picture, row)
                }));
            }
            self.mask_readouts.resize_with(self.mask_readouts.len().max(self.mask_queries.len()), MaskReadout::default);
            runner.masks(&self.mask_queries, wants_cells, &mut self.mask_readouts)?;
            let mut masks = self.mask_queries.iter().zip(&self.mask_readouts);
            let decoded = outcomes.iter_mut().zip(&self.placements).filter(|(outcome, _)| outcome.status.is_ok());
            for (FrameOutcome { findings, status, .. }, placement) in decoded {
                for (detection, (query, readout)) in findings.detections_mut().iter_mut().zip(&mut masks) {
                    let mask = mask::object_mask(prototypes.size, placement, detection.rect, query, readout);
                    *status = status.and(mask.map(|mask| detection.mask = Some(Box::new(mask))));
                }
            }
        }
        for outcome in outcomes.iter_mut().filter(|outcome| form != MaskForm::Area && outcome.status.is_ok()) {
            mask::add_shapes(&mut outcome.findings, form);
        }
        let infer = (inferred - began).saturating_sub(run.prepare);
        Ok(InferenceTimes { prepare: run.prepare, infer, decode: inferred.elapsed(), network: run.network })
    }

    /// The findings for one frame of the last run. An error here concerns that frame only; the engine still works.
    pub fn findings(&mut self, index: usize) -> Result<&mut Findings> {
        match &mut self.outcomes[index] {
            FrameOutcome { findings, status: Ok(()), .. } => Ok(findings),
            FrameOutcome { status: Err(fault), .. } => Err((*fault).into()),
        }
    }

    /// Why one frame of the last run suggests that the preset is wrong, if it does.
    pub fn doubt(&self, index: usize) -> Option<Doubt> {
        self.outcomes[index].doubt
    }

    /// The names of the outputs that the preset cannot explain.
    pub fn unread_outputs(&self) -> &[String] {
        &self.decoder.unread_outputs
    }

    /// Runs the network alone on the little-endian input of [`Self::signature`], and writes its outputs one after
    /// another. On a GPU, it is quickest with buffers from [`super::memory::allocator`].
    pub fn run_tensor(&mut self, input: &[u8], outputs: &mut [u8]) -> Result<()> {
        #[cfg(test)]
        (self.before_each_run)()?;
        let bytes = |tensors: &[TensorSpec]| tensors.iter().map(TensorSpec::byte_len).sum::<usize>();
        let wanted = (bytes(&self.signature.inputs), bytes(&self.signature.outputs));
        ensure!((input.len(), outputs.len()) == wanted, "the input and the outputs must have {wanted:?} bytes");
        self.single.run_tensor(input, outputs)
    }
}

/// The shortest of a few timings, which is the one with the least noise.
pub(super) fn fastest_of(mut time: impl FnMut() -> Result<Duration>) -> Result<Duration> {
    (0..TIMED_RUNS).try_fold(Duration::MAX, |fastest, _| Ok(fastest.min(time()?)))
}
