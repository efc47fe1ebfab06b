use super::*;
use crate::types::buffer::{Heap, Pool};
use crate::types::frame::Image;
use crate::types::geometry::Size;
use crate::types::layout::{Layout, PixelFormat};
use crate::types::result::Task;

const EVERY_FRAME: Option<Duration> = Some(Duration::ZERO);

/// A camera at 25 frames a second.
struct Camera {
    tap: Arc<PreviewTap>,
    pool: Pool,
    start: Instant,
}

impl Camera {
    fn new(buffers: usize) -> Self {
        Self { tap: Arc::default(), pool: Pool::new(Arc::new(Heap), buffers, 1).unwrap(), start: Instant::now() }
    }

    fn begin(&self, number: u64, longest_period: Option<Duration>, models: &[&str]) -> Option<PendingPreview> {
        let layout = Layout::packed(PixelFormat::Grey, Size::new(2, 2));
        let frame = Image::new(self.pool.try_lease().expect("a buffer is free"), layout).unwrap().into();
        let captured = self.start + Duration::from_millis(40 * number);
        let info = FrameInfo {
            number,
            captured,
            decoding: std::time::Duration::ZERO,
            submitted: captured,
            stream_time: Duration::ZERO,
            has_media_time: false,
            file: None,
            position: None,
        };
        let pending = self.tap.begin(&frame, &info, longest_period)?;
        models.iter().for_each(|model| add(&pending, model, longest_period.unwrap_or_default()));
        Some(pending)
    }
}

fn add(pending: &PendingPreview, model: &str, period: Duration) {
    pending.add(model, &Findings::none(Task::Detection), None, Duration::ZERO, period);
}

fn shown(viewer: &PreviewSubscription) -> Option<(u64, usize)> {
    viewer.next(Duration::ZERO).map(|preview| (preview.number, preview.results.len()))
}

#[test]
fn a_viewer_can_wait_for_the_end_of_the_next_frame_and_keeps_the_last_if_none_comes() {
    let camera = Camera::new(2);
    let viewer = PreviewSubscription::new(&camera.tap, 100.0);
    drop(camera.begin(1, None, &[]));
    assert!(!viewer.wait_for_newer(Duration::from_millis(1)));
    assert_eq!(shown(&viewer), Some((1, 0)));
    drop(camera.begin(2, None, &[]));
    std::thread::scope(|threads| {
        let waiting = threads.spawn(|| viewer.wait_for_newer(Duration::from_secs(60)));
        for number in (3..).take_while(|_| !waiting.is_finished()) {
            drop(camera.begin(number, None, &[]));
        }
        assert!(waiting.join().unwrap());
    });
    assert!(shown(&viewer) > Some((2, 0)));
}

#[test]
fn an_unwatched_camera_makes_no_preview_and_a_slow_viewer_holds_one_buffer() {
    let camera = Camera::new(2);
    assert!(camera.begin(0, None, &[]).is_none());
    let viewer = PreviewSubscription::new(&camera.tap, 100.0);
    (1..50).for_each(|number| drop(camera.begin(number, None, &[])));
    assert_eq!([shown(&viewer), shown(&viewer)], [Some((49, 0)), None]);
    drop((camera.begin(50, None, &[]), viewer));
    let both = [camera.pool.try_lease(), camera.pool.try_lease()];
    assert!(both.iter().all(Option::is_some));
}

#[test]
fn the_rate_is_limited_at_the_source_but_a_rare_models_frame_is_always_shown() {
    let camera = Camera::new(2);
    let viewer = PreviewSubscription::new(&camera.tap, 5.0);
    let period = |number| if number == 11 { Some(Duration::from_secs(1)) } else { EVERY_FRAME };
    let begun: Vec<_> = (0..20).filter(|&number| camera.begin(number, period(number), &["m"]).is_some()).collect();
    assert_eq!((begun, shown(&viewer)), (vec![0, 3, 8, 11, 13, 18], Some((18, 1))));
}

#[test]
fn a_fast_model_does_not_hide_a_slow_one_and_a_dropped_frame_is_not_shown() {
    let camera = Camera::new(3);
    let viewer = PreviewSubscription::new(&camera.tap, 100.0);
    let with_slow_model = camera.begin(0, EVERY_FRAME, &["fast"]).unwrap();
    (1..5).for_each(|number| drop(camera.begin(number, EVERY_FRAME, &["fast"])));
    assert_eq!(shown(&viewer), None);
    add(&with_slow_model, "slow", Duration::ZERO);
    drop(with_slow_model);
    drop(camera.begin(5, EVERY_FRAME, &[]));
    assert_eq!(shown(&viewer), Some((0, 2)));
}

#[test]
fn a_preview_is_in_hand_until_its_viewer_asks_for_the_next() {
    let camera = Camera::new(2);
    let viewer = PreviewSubscription::new(&camera.tap, 30.0);
    let progress = || (camera.tap.progress().depth, camera.tap.progress().busy_since.is_some());
    drop(camera.begin(0, EVERY_FRAME, &["m"]));
    assert_eq!(progress(), (1, false));
    assert_eq!((shown(&viewer), progress()), (Some((0, 1)), (1, true)));
    assert_eq!((shown(&viewer), progress()), (None, (0, false)));
}

#[test]
fn a_model_that_skips_a_frame_keeps_its_result_until_that_is_overdue_or_the_scene_changes() {
    let camera = Camera::new(3);
    let viewer = PreviewSubscription::new(&camera.tap, 100.0);
    let found_in = |number, model| {
        drop(camera.begin(number, Some(Duration::from_secs(1)), &[model]));
        Vec::from_iter(viewer.next(Duration::ZERO).unwrap().results.iter().map(|result| result.frame))
    };
    assert_eq!([found_in(0, "a"), found_in(10, "b"), found_in(25, "a")], [vec![0], vec![0, 10], vec![25, 10]]);
    assert_eq!([found_in(75, "a"), found_in(80, "b")], [vec![75], vec![75, 80]]);
    camera.tap.forget_results();
    assert_eq!(found_in(90, "b"), [90]);
}
