use super::loader::{self, FirstLoad};
use super::testing::{self, BLUE, DEADLINE, RED, frame};
use super::*;
use crate::config::ModelPlan;
use crate::model::onnx::tiny;
use crate::pipeline::notice::Notifier;
use std::sync::{Arc, Barrier, mpsc};

#[test]
fn regions_that_run_on_several_instances_come_back_in_one_response_and_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let mut plan = testing::plan(folder.path(), "m", &tiny::yolox(32));
    plan.settings.instances = 3;
    let engine = testing::engine(folder.path(), plan, &Notifier::new(|_| ()), || Ok(()));
    let caller = Caller::new(&engine, "tiles", Priority::Normal);
    let mut random = fastrand::Rng::with_seed(1);
    for sequence in 0..20 {
        let tiles: Vec<_> =
            (0..random.usize(1..12)).map(|_| [(RED, "person"), (BLUE, "car")][random.usize(..2)]).collect();
        let (sender, responses) = mpsc::channel();
        let reply = Box::new(move |response| drop(sender.send(response)));
        caller.submit(Request {
            regions: tiles.iter().map(|tile| frame(tile.0)).collect(),
            keeps_coverage: false,
            reply,
        });
        let response: Response = responses.recv_timeout(DEADLINE).unwrap();
        let labels = response.results.iter().map(|result| &*result.findings.as_ref().unwrap().detections()[0].label);
        assert_eq!(Vec::from_iter(labels), Vec::from_iter(tiles.iter().map(|tile| tile.1)));
        assert_eq!(response.sequence, sequence);
    }
    assert!(engine.wait_for_frames(DEADLINE));
    engine.close();
}

#[test]
fn a_batch_size_that_is_reloaded_during_the_first_load_is_loaded_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let plan = testing::plan(folder.path(), "m", &tiny::yolox_batched(32));
    let mut reloaded = ModelPlan::clone(&plan);
    reloaded.settings.batch = 4;
    let engine = Arc::new(Engine::new(Arc::new(plan), folder.path(), Notifier::new(|_| ())));
    let reload_meanwhile = |_: &_| {
        engine.configure(&Arc::new(reloaded));
        loader::follow_batch(&engine)?;
        assert_eq!(engine.load.lock().batch, None);
        Ok(())
    };
    FirstLoad::new(&engine).run(&Barrier::new(1), reload_meanwhile).unwrap();
    // Whether the batch is then used depends on which times faster, so only the request for it is checked.
    assert_eq!(engine.load.lock().batch, Some(4));
    engine.close();
}

#[test]
fn a_larger_batch_is_asked_for_once_and_a_reload_cancels_it_until_it_is_asked_for_again() {
    let folder = tempfile::tempdir().unwrap();
    let plan = testing::plan(folder.path(), "m", &tiny::yolox_batched(32));
    let engine = testing::engine(folder.path(), plan, &Notifier::new(|_| ()), || Ok(()));
    // No load can finish while this is held.
    let _no_builds = super::build_lock::BUILD_LOCK.read();
    let starts_a_load = |step: &dyn Fn() -> anyhow::Result<()>| {
        let earlier = engine.load.lock().cancel.clone();
        step().unwrap();
        earlier.is_requested()
    };
    let (enlarge, reload) = (|| loader::enlarge_batch(&engine, 20), || loader::follow_batch(&engine));
    let steps: [&dyn Fn() -> _; 6] = [&reload, &enlarge, &enlarge, &reload, &reload, &enlarge];
    assert_eq!(steps.map(starts_a_load), [false, true, false, true, false, true]);
    engine.close();
}

#[test]
fn the_selection_is_kept_until_a_reload_changes_the_plan() {
    let folder = tempfile::tempdir().unwrap();
    let plan = testing::plan(folder.path(), "m", &tiny::yolox(32));
    let mut reloaded = ModelPlan::clone(&plan);
    reloaded.settings.preset.overrides.top_k = Some(3);
    let engine = testing::engine(folder.path(), plan, &Notifier::new(|_| ()), || Ok(()));
    let first = engine.selection();
    assert!(Arc::ptr_eq(&first, &engine.selection()));
    engine.configure(&Arc::new(reloaded));
    assert_eq!([first.top_k, engine.selection().top_k], [usize::MAX, 3]);
    engine.close();
}
