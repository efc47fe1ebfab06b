//! The routes for stored events, their totals and their clips.

use super::error::HttpError;
use crate::analytics::settings::is_same_label;
use crate::output::report::{HEADINGS, Period, Report, Row};
use crate::output::{EventFilter, HistoryReader, parse_when};
use crate::pipeline::{Handle, NoClip};
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{ACCEPT_RANGES, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Deserialize;
use serde_json::{Value, json};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use tokio::sync::Semaphore;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;
/// Over a year of hours.
const MAX_PERIODS: usize = 10_000;
const BLOCK_BYTES: u64 = 256 << 10;
/// Each use of the disk blocks a thread, and further ones wait.
const MAX_READS: usize = 4;

#[derive(Clone)]
struct Disk {
    handle: Handle,
    permits: Arc<Semaphore>,
}

pub fn routes(handle: Handle) -> Router {
    Router::new()
        .route("/api/events", get(list_events))
        .route("/api/events/:id/clip.mp4", get(clip_of_event))
        .route("/api/report", get(report))
        .route("/api/clips/:name", get(clip))
        .with_state(Disk { handle, permits: Arc::new(Semaphore::new(MAX_READS)) })
}

impl Disk {
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Handle) -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        let permit = Arc::clone(&self.permits).acquire_owned().await.map_err(HttpError::internal)?;
        let handle = self.handle.clone();
        tokio::task::spawn_blocking(move || (work(&handle), permit)).await.map_err(HttpError::internal)?.0
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EventQuery {
    camera: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    label: Option<String>,
    zone: Option<String>,
    line: Option<String>,
    alert: Option<String>,
    since: Option<String>,
    until: Option<String>,
    limit: Option<u32>,
    before: Option<i64>,
}

fn not_found(cause: impl std::fmt::Display) -> HttpError {
    HttpError::new(StatusCode::NOT_FOUND, cause)
}

fn open_history(handle: &Handle) -> Result<HistoryReader, HttpError> {
    let file =
        handle.history_file().ok_or_else(|| not_found("no history is kept, as in a demo or with keep_days = 0"))?;
    HistoryReader::open(file).map_err(HttpError::internal)
}

fn find_events(handle: &Handle, filter: EventFilter, limit: u32) -> Result<Vec<(i64, Value)>, HttpError> {
    let rows = open_history(handle)?.events(filter, limit).map_err(HttpError::internal)?;
    rows.into_iter()
        .map(|(number, json)| Ok((number, serde_json::from_str(&json).map_err(HttpError::internal)?)))
        .collect()
}

/// A browser may be in another time zone than the device, whose clock the filters and the report use.
fn local_time(event: &Value, zone: &TimeZone) -> Option<String> {
    let time: Timestamp = event["time"].as_str()?.parse().ok()?;
    Some(time.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S").to_string())
}

async fn list_events(State(disk): State<Disk>, Query(query): Query<EventQuery>) -> Result<Json<Value>, HttpError> {
    let EventQuery { camera, kind, label, zone, line, alert, since, until, limit, before } = query;
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(HttpError::bad_request(format!("`limit` must be from 1 to {MAX_LIMIT}")));
    }
    let list = move |handle: &Handle| {
        let now = ZonedDateTime::now();
        let when =
            |text: Option<String>| text.map(|it| parse_when(&it, &now).map_err(HttpError::bad_request)).transpose();
        let filter = EventFilter {
            id: None,
            camera,
            kind,
            label,
            zone,
            line,
            alert,
            since: when(since)?,
            until: when(until)?,
            before,
        };
        let mut events = find_events(handle, filter, limit + 1)?;
        let has_more = events.len() > limit as usize;
        events.truncate(limit as usize);
        let next = events.last().filter(|_| has_more).map(|(number, _)| *number);
        let local_times = Vec::from_iter(events.iter().map(|(_, event)| local_time(event, now.time_zone())));
        let events = Vec::from_iter(events.into_iter().map(|(_, event)| event));
        Ok(Json(json!({"events": events, "local_times": local_times, "next": next})))
    };
    disk.read(list).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportQuery {
    since: Option<String>,
    until: Option<String>,
    by: Option<Period>,
    camera: Option<String>,
    label: Option<String>,
    #[serde(default)]
    csv: bool,
}

async fn report(State(disk): State<Disk>, Query(query): Query<ReportQuery>) -> Result<Response, HttpError> {
    disk.read(move |handle| query.answer(&open_history(handle)?)).await
}

impl ReportQuery {
    fn answer(self, history: &HistoryReader) -> Result<Response, HttpError> {
        let now = ZonedDateTime::now();
        let period = self.by.unwrap_or(Period::Hour);
        let when = |text: &str| parse_when(text, &now).map_err(HttpError::bad_request);
        let since = when(self.since.as_deref().unwrap_or("7d"))?.to_zoned_datetime(now.time_zone().clone());
        let first = period.start_of(&since).map_err(HttpError::bad_request)?;
        let until = when(self.until.as_deref().unwrap_or("now"))?;
        if until <= first.timestamp() {
            return Err(HttpError::bad_request("`until` must be later than `since`"));
        }
        let starts = std::iter::successors(Some(first.clone()), |start| period.after(start).ok());
        let starts = Vec::from_iter(starts.take_while(|start| start.timestamp() < until).take(MAX_PERIODS + 1));
        if starts.len() > MAX_PERIODS {
            return Err(HttpError::bad_request(format!(
                "that is over {MAX_PERIODS} hours or days; choose a shorter time"
            )));
        }
        let seconds = first.timestamp().as_second()..until.as_second() + i64::from(until.subsec_nanosecond() > 0);
        // Totals are kept by the hour, so the last one counts whole.
        let last = Timestamp::from_second(seconds.end - 1).map_err(HttpError::bad_request)?;
        let end = Period::Hour.start_of(&last.to_zoned_datetime(now.time_zone().clone()));
        let end = end.and_then(|start| Period::Hour.after(&start)).map_err(HttpError::bad_request)?;
        let covers = [&first, &end].map(|time| Period::Hour.names(time)[0].clone());
        let mut totals = history.totals(seconds).map_err(HttpError::internal)?;
        totals.retain(|total| {
            self.camera.as_ref().is_none_or(|camera| *camera == total.camera)
                && self.label.as_ref().is_none_or(|label| is_same_label(label, &total.label))
        });
        let report = Report::new(&totals, period, &now).map_err(HttpError::internal)?;
        if self.csv {
            let head =
                [(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, "attachment; filename=counts.csv")];
            return Ok((head, report.csv().map_err(HttpError::internal)? + "\n").into_response());
        }
        let periods = starts
            .iter()
            .map(|start| period.names(start))
            .map(|[start, utc]| json!({"start": start, "start_utc": utc}));
        let rows = Value::from_iter(report.rows().iter().map(row_as_json));
        Ok(Json(json!({"periods": Value::from_iter(periods), "rows": rows, "covers": covers})).into_response())
    }
}

fn row_as_json(row: &Row) -> Value {
    let cell = |(&heading, cell): (&&'static str, &String)| match heading {
        "start" | "start_utc" | "camera" | "name" | "label" | "kind" => (heading, Value::from(cell.as_str())),
        _ => (heading, cell.parse().unwrap_or(Value::Null)),
    };
    HEADINGS.iter().zip(row).map(cell).collect()
}

async fn clip_of_event(
    State(disk): State<Disk>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Result<Response, HttpError> {
    let filter = EventFilter { id: Some(id), ..EventFilter::default() };
    let (_, event) = disk
        .read(|handle| find_events(handle, filter, 1))
        .await?
        .pop()
        .ok_or_else(|| not_found("there is no such event"))?;
    let name = event["clip"]
        .as_str()
        .ok_or_else(|| not_found(event["clip_error"].as_str().unwrap_or("the event has no clip")))?;
    clip(State(disk), Path(name.into()), headers).await
}

/// A browser seeks by asking for a range.
async fn clip(State(disk): State<Disk>, Path(name): Path<String>, headers: HeaderMap) -> Result<Response, HttpError> {
    let open = move |handle: &Handle| match handle.clip(&name) {
        Ok(file) => Ok((file.metadata().map_err(HttpError::internal)?.len(), file)),
        Err(NoClip::StillRecording) => {
            Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the clip is still being recorded"))
        }
        Err(NoClip::Gone(cause)) => Err(not_found(cause)),
    };
    let (len, file) = disk.read(open).await?;
    // HTTP lets a server ignore a range that it does not understand, or several of them.
    let wanted = headers.get(RANGE).and_then(|it| http_range_header::parse_range_header(it.to_str().ok()?).ok());
    let part = match wanted.map(|ranges| ranges.validate(len)).transpose() {
        Ok(ranges) => ranges.filter(|all| all.len() == 1).map(|all| *all[0].start()..*all[0].end() + 1),
        Err(_) => {
            let refusal = HttpError::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("the clip has {len} bytes"));
            return Ok(([(CONTENT_RANGE, format!("bytes */{len}"))], refusal).into_response());
        }
    };
    let status = if part.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let range = part.as_ref().map(|part| (CONTENT_RANGE, format!("bytes {}-{}/{len}", part.start, part.end - 1)));
    let part = part.unwrap_or(0..len);
    let head = [
        (CONTENT_TYPE, "video/mp4".into()),
        (ACCEPT_RANGES, "bytes".into()),
        (CONTENT_LENGTH, (part.end - part.start).to_string()),
    ];
    Ok((status, head, AppendHeaders(range), body_of(disk, file, part)).into_response())
}

fn body_of(disk: Disk, file: File, part: Range<u64>) -> Body {
    let next_block = move |(file, part): (File, Range<u64>)| {
        let disk = disk.clone();
        let read = move |_: &Handle| {
            let mut block = vec![0; (part.end - part.start).min(BLOCK_BYTES) as usize];
            file.read_exact_at(&mut block, part.start).map_err(HttpError::internal)?;
            let rest = part.start + block.len() as u64..part.end;
            Ok((!block.is_empty()).then_some((block, (file, rest))))
        };
        async move { disk.read(read).await }
    };
    Body::from_stream(futures_util::stream::try_unfold((file, part), next_block))
}
