//! Alerts on their way to a broker, a webhook and the history.

use super::*;
use std::time::Duration;

fn alert(name: &str, webhook_keys: &str) -> String {
    format!("[alert.{name}]\nline = 'door'\nwebhook = '{name}'\n[webhook.{name}]\n{webhook_keys}\n")
}

fn at(port: u16) -> String {
    format!("url = 'http://me%40x:hunter2=@127.0.0.1:{port}/hunter2'")
}

#[test]
fn a_busy_or_dead_webhook_delays_only_itself_and_no_secret_goes_astray() {
    let workdir = walking_workdir();
    workdir.write("headers", "\u{feff}X-Key: hunter2\r\n");
    let [busy_port, moved_port, new_port, picky_port, dead_port] = [(); 5].map(|()| free_port());
    let busy = Receiver::start(busy_port, &["429 Busy\r\nRetry-After: 3", "302 Log in\r\nLocation: /login"]);
    let moved = Receiver::start(moved_port, &[&format!("307 Moved\r\nLocation: http://127.0.0.1:{new_port}/")]);
    let new = Receiver::start(new_port, &[]);
    let picky = Receiver::start(picky_port, &["400 No"; 3]);
    let alerts = [
        alert("busy", &at(busy_port)),
        alert("moved", &format!("{}\nheaders_file = 'headers'", at(moved_port))),
        alert("picky", &format!("{}\npicture = true", at(picky_port))),
        alert("dead", &at(dead_port)),
    ];
    let (perch, subscriber) = start(&workdir, &(walker(&format!("{LIVE}fps = 10")) + &alerts.concat()));

    let posts = busy.wait_for(4);
    assert!(posts[1].at - posts[0].at >= Duration::from_secs(3));
    assert!(posts[2].body == posts[0].body && number(&posts[3].body["seq"]) > number(&posts[0].body["seq"]));
    assert_eq!(posts[0].headers["idempotency-key"], posts[0].body["id"]);
    assert_eq!(subscriber.wait_for_json(EVENTS, |event| event["id"] == posts[0].body["id"]), posts[0].body);

    let [first, sent_on] = [&moved, &new].map(|receiver| receiver.wait_for(1).remove(0));
    let secrets = |post: &receiver::Post| ["authorization", "x-key"].map(|name| post.headers.contains_key(name));
    assert_eq!([secrets(&first), secrets(&sent_on)], [[true; 2], [false; 2]]);
    assert_eq!(
        [&first.body, &json!(first.headers["authorization"])],
        [&sent_on.body, &json!("Basic bWVAeDpodW50ZXIyPQ==")]
    );

    let posts = picky.wait_for(4);
    assert_eq!(
        [0, 1, 3].map(|index| posts[index].body["jpeg"].as_str().is_some_and(|it| it.starts_with("/9j/"))),
        [true, false, true]
    );
    let is_reported =
        |health: &Value| health["webhooks"]["picky"]["refused"] == 1 && health["queues"]["webhooks"]["stuck"] == true;
    let health = subscriber.wait_for_json(HEALTH, is_reported);
    assert!(health["state"] == "degraded" && health["webhooks"]["dead"]["error"].is_string(), "{health}");
    assert!(!format!("{health}{}", perch.log()).contains("hunter2"));
    assert!(subscriber.messages("perch/t/snapshots/#").iter().all(|message| message.payload.is_empty()));
}

#[test]
fn a_reload_brings_alerts_and_a_quiet_link_and_the_history_is_paged() {
    let workdir = walking_workdir();
    let [web, hook] = [(); 2].map(|()| free_port());
    let receiver = Receiver::start(hook, &[]);
    let (_perch, subscriber) = start(&workdir, &(web_table(web) + &walker(&format!("{LIVE}fps = 10"))));
    subscriber.wait_for(EVENTS, 1);
    let config = std::fs::read_to_string(workdir.path("perch.toml")).unwrap();
    let config = config.replace("[mqtt]", "[mqtt]\nhealth_s = 1").replace("fps = 10", "fps = 10\npublish = 'never'");
    workdir.write(
        "perch.toml",
        format!("{config}[alert.stay]\nzone = 'porch'\nfor_s = 0.5\nwebhook = 'w'\n[webhook.w]\n{}", at(hook)),
    );
    subscriber.publish("perch/t/command", r#"{"command": "reload"}"#);
    assert_eq!(subscriber.wait_for("perch/t/reply", 1)[0].json()["needs_restart"], json!([]));
    let alert = receiver.wait_for(1).remove(0).body;
    assert!(
        alert["type"] == "alert" && alert["zone"] == "porch" && alert["duration_s"].as_f64() >= Some(0.5),
        "{alert}"
    );
    let results = subscriber.messages(RESULTS).len();
    let healths = next_results(&subscriber, HEALTH, 2);
    assert_eq!(subscriber.messages(RESULTS).len(), results);
    let [before, after] = [0, 1].map(|index| number(&healths[index]["mqtt"]["bytes_sent"]));
    assert!(after - before >= healths[0].to_string().len() as u64);

    let mut listed = Vec::new();
    let mut page = get(web, "/api/events?limit=2&since=1h&label=Person").ok().json();
    loop {
        listed.extend(page["events"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_u64() else { break };
        page = get(web, &format!("/api/events?limit=2&before={next}")).ok().json();
    }
    listed.reverse();
    let published = subscriber.wait_for(EVENTS, listed.len());
    assert!(listed.len() > 2 && published.iter().map(Message::json).take(listed.len()).eq(listed));
    assert_eq!(get(web, "/api/events?alert=stay").ok().json()["events"].as_array().unwrap().last(), Some(&alert));
    assert_eq!(
        get(web, "/api/events?camera=a'%20OR%201--").ok().json(),
        json!({"events": [], "local_times": [], "next": null})
    );
    get(web, "/api/events?since=soon").refused(400, "such as 7d");
    get(web, "/api/events?limit=0").refused(400, "from 1");
    get(web, &format!("/api/events/{}/clip.mp4", alert["id"].as_str().unwrap())).refused(404, "no clip");
}

#[test]
fn a_webhook_that_refuses_every_alert_is_a_fault() {
    let (workdir, port) = (walking_workdir(), free_port());
    let _receiver = Receiver::start(port, &["400 No"; 9]);
    let camera =
        walker(&format!("{LIVE}fps = 10")) + &alert("w", &at(port)).replace("line =", "cooldown_s = 999\nline =");
    let (_perch, subscriber) = start(&workdir, &camera);
    let is_reported =
        |health: &Value| health["queues"]["webhooks"]["error"].as_str().is_some_and(|it| it.contains("given up"));
    assert_eq!(subscriber.wait_for_json(HEALTH, is_reported)["state"], "degraded");
}

#[test]
fn what_the_history_could_not_write_before_a_stop_is_added_at_the_next_start() {
    let (workdir, port) = (walking_workdir(), free_port());
    let receiver = Receiver::start(port, &[]);
    let tables = walker(&format!("{LIVE}fps = 10")) + &alert("w", &at(port));
    let (mut perch, subscriber) = start(&workdir, &tables);
    receiver.wait_for(1);
    let browser = rusqlite::Connection::open(workdir.path("state/history-t.db")).unwrap();
    browser.execute_batch("BEGIN IMMEDIATE").unwrap();
    subscriber.clear();
    let missed = subscriber.wait_for_json(EVENTS, |event| event["type"] == "alert");
    next_results(&subscriber, EVENTS, 6);
    perch.stop();
    assert!(perch.log().contains("events are not written"));
    drop(browser);
    let _perch = start(&workdir, &tables);
    eventually("the missed alert", || receiver.posts().iter().any(|post| post.body == missed).then_some(()));
}

mod with_broker {
    use super::*;

    #[test]
    #[ignore = "needs mosquitto"]
    fn every_alert_arrives_after_kills_with_the_broker_and_the_webhook_down() {
        let workdir = walking_workdir();
        let mut broker = Mosquitto::start();
        broker.stop();
        let hook = free_port();
        let mut random = fastrand::Rng::with_seed(1);
        let racing = walker(&format!("{CLIP}loop = true\npublish = 'never'")) + &alert("w", &at(hook));
        workdir.write("perch.toml", format!("[device]\nname = 't'\n[mqtt]\nurl = '{}'\n{racing}", broker.url()));
        for _ in 0..5 {
            let alerts = || sum(&report(&workdir, "day"), "w", "alerts");
            let before = alerts();
            let mut perch = workdir.start(&["run", "perch.toml"]);
            eventually("more alerts", || (alerts() > before).then_some(()));
            std::thread::sleep(Duration::from_millis(random.u64(..200)));
            perch.signal(Signal::KILL);
            perch.wait();
        }
        // This is how a kill between the outbox's commit and the history's leaves the files.
        let history = workdir.path("state/history-t.db");
        let earlier = rusqlite::Connection::open(&history)
            .unwrap()
            .execute("VACUUM INTO ?1", [workdir.path("earlier.db").to_str()]);
        assert_eq!(earlier, Ok(0));
        let stored = sum(&report(&workdir, "day"), "w", "alerts");
        let mut perch = workdir.start(&["run", "perch.toml"]);
        eventually("more alerts", || (sum(&report(&workdir, "day"), "w", "alerts") > stored).then_some(()));
        perch.stop();
        ["-wal", "-shm"]
            .iter()
            .for_each(|end| _ = std::fs::remove_file(workdir.path(&format!("state/history-t.db{end}"))));
        std::fs::rename(workdir.path("earlier.db"), history).unwrap();

        broker.restart();
        let receiver = Receiver::start(hook, &[]);
        let (_, subscriber) = run_to_end(&workdir, &broker, &(walker(CLIP) + &alert("w", &at(hook))));
        let events = json_of(&subscriber, EVENTS);
        let of_type = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
        assert!(of_type("alert").count() > 7 && receiver.posts().iter().map(|post| &post.body).eq(of_type("alert")));
        let crossings = |direction: &str| of_type("cross").filter(|event| event["direction"] == direction).count();
        for by in ["hour", "day"] {
            let totals = report(&workdir, by);
            assert_eq!(
                [("door", "in"), ("door", "out"), ("porch", "in"), ("porch", "out"), ("w", "alerts")]
                    .map(|(name, column)| sum(&totals, name, column)),
                [
                    crossings("in"),
                    crossings("out"),
                    of_type("enter").count(),
                    of_type("exit").count(),
                    of_type("alert").count()
                ]
            );
        }
    }
}
