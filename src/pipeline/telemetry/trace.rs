//! `--trace`: every frame's stages, in the JSON array format that Perfetto opens.

use super::timing::Stages;
use crate::types::clock::monotonic_time;
use crate::types::progress::Progress;
use crate::types::queue_health::QueueHealth;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

const OPENING: &str = r#"[{"ph":"M","pid":1,"name":"process_name","args":{"name":"perch"}}"#;
const QUEUE_LEN: usize = 16_384;
const MAX_FRAMES: u64 = 250_000;
/// The writer sleeps between writes, so that the thread that records a frame seldom has to wake it.
const WRITE_PERIOD: Duration = Duration::from_millis(50);

pub struct Trace {
    entries: SyncSender<Entry>,
    recorded: AtomicU64,
    /// `None` once the trace has ended.
    writer: Arc<Mutex<Option<WriterProgress>>>,
}

#[derive(Clone, Copy, Default)]
struct WriterProgress {
    written: u64,
    /// When the frame that is being written was captured.
    captured: Option<Instant>,
    busy_since: Option<Instant>,
}

pub struct TracedFrame {
    pub camera: String,
    pub model: String,
    pub instance: usize,
    pub number: u64,
    pub captured: Instant,
    pub times: Stages<Duration>,
}

enum Entry {
    Frame(TracedFrame),
    Finish(SyncSender<()>),
}

impl Trace {
    pub fn create(path: &Path) -> Result<Self> {
        let failure = format!("cannot write the trace {}", path.display());
        let mut start = [0; OPENING.len()];
        let has_content =
            path.is_file() && File::open(path).and_then(|mut old| old.read(&mut start)).is_ok_and(|len| len > 0);
        ensure!(!has_content || start == OPENING.as_bytes(), "{failure}: it exists, and is not a trace");
        let file = BufWriter::new(File::create(path).context(failure.clone())?);
        let (entries, receiver) = mpsc::sync_channel(QUEUE_LEN);
        let writer = Arc::new(Mutex::new(Some(WriterProgress::default())));
        let progress = Arc::clone(&writer);
        std::thread::Builder::new().name("trace".into()).spawn(move || {
            if let Err(error) = TraceWriter::new(file).run(&receiver, |now| *progress.lock() = Some(now)) {
                log::warn!("{failure}: {error}");
            }
            *progress.lock() = None;
        })?;
        Ok(Self { entries, recorded: AtomicU64::new(0), writer })
    }

    /// Never blocks: a frame is left out if the disk has fallen far behind.
    pub fn record(&self, frame: TracedFrame) {
        if self.entries.try_send(Entry::Frame(frame)).is_ok() {
            self.recorded.fetch_add(1, Relaxed);
        }
    }

    pub fn health(&self, now: Instant) -> QueueHealth {
        let Some(WriterProgress { written, captured, busy_since }) = *self.writer.lock() else {
            return QueueHealth::default();
        };
        let depth = self.recorded.load(Relaxed).saturating_sub(written);
        let progress = Progress { depth, oldest: captured.or(busy_since), busy_since };
        progress.health(now, || "the disk that holds the file of --trace has not answered".into())
    }

    pub fn finish(&self, deadline: Instant) {
        let (done, wait) = mpsc::sync_channel(1);
        if self.entries.try_send(Entry::Finish(done)).is_ok() {
            let _ = wait.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

struct TraceWriter {
    file: BufWriter<File>,
    /// By name. A camera and model have several rows if their frames overlap.
    rows: HashMap<String, Vec<Row>>,
    row_count: usize,
}

/// A row of Perfetto's display.
struct Row {
    id: usize,
    taken_until: Instant,
}

impl TraceWriter {
    fn new(file: BufWriter<File>) -> Self {
        Self { file, rows: HashMap::new(), row_count: 0 }
    }

    fn run(mut self, entries: &Receiver<Entry>, report: impl Fn(WriterProgress)) -> io::Result<()> {
        self.file.write_all(OPENING.as_bytes())?;
        let mut frames = 0;
        while frames < MAX_FRAMES {
            let busy = WriterProgress { written: frames, captured: None, busy_since: Some(Instant::now()) };
            match entries.try_recv() {
                Ok(Entry::Frame(frame)) => {
                    report(WriterProgress { captured: Some(frame.captured), ..busy });
                    self.frame(frame)?;
                    frames += 1;
                }
                Ok(Entry::Finish(_done)) => return self.close(),
                Err(mpsc::TryRecvError::Disconnected) => return self.close(),
                Err(mpsc::TryRecvError::Empty) => {
                    report(busy);
                    self.file.flush()?;
                    report(WriterProgress { busy_since: None, ..busy });
                    std::thread::sleep(WRITE_PERIOD);
                }
            }
        }
        log::warn!("the trace ends here, at its limit of {MAX_FRAMES} frames");
        self.close()
    }

    fn frame(
        &mut self,
        TracedFrame { camera, model, instance, number, captured, times }: TracedFrame,
    ) -> io::Result<()> {
        let args = json!({"camera": camera, "model": model, "instance": instance, "frame": number});
        let row = self.free_row(format!("{camera} / {model}"), captured, captured + times.latency() + times.publish)?;
        let mut start = monotonic_time(captured).as_micros() as u64;
        for (name, time) in times.named() {
            let micros = time.as_micros() as u64;
            self.event(
                &json!({"ph": "X", "pid": 1, "tid": row, "name": name, "ts": start, "dur": micros, "args": args}),
            )?;
            start += micros;
        }
        Ok(())
    }

    /// Slices in one row must not overlap, but a frame can wait while the one before it runs.
    fn free_row(&mut self, name: String, from: Instant, until: Instant) -> io::Result<usize> {
        let rows = self.rows.entry(name.clone()).or_default();
        if let Some(row) = rows.iter_mut().find(|row| row.taken_until <= from) {
            row.taken_until = until;
            return Ok(row.id);
        }
        self.row_count += 1;
        rows.push(Row { id: self.row_count, taken_until: until });
        self.event(
            &json!({"ph": "M", "pid": 1, "tid": self.row_count, "name": "thread_name", "args": {"name": name}}),
        )?;
        Ok(self.row_count)
    }

    fn event(&mut self, event: &Value) -> io::Result<()> {
        write!(self.file, ",\n{event}")
    }

    fn close(&mut self) -> io::Result<()> {
        writeln!(self.file, "]")?;
        self.file.flush()
    }
}
