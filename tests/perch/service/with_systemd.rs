//! A real systemd boots with the .deb installed and `vivid` as the camera, and nobody logs in.

use super::project;
use crate::camera::guest::{Guest, HOST, succeed};
use crate::fleet::publisher::Publisher;
use crate::support::mqtt::{Mosquitto, Subscriber};
use crate::support::process::{Finished, WAIT_TIMEOUT, WorkDir, eventually_within, executable};
use crate::support::tiny;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const RESULTS: &str = "perch/guest/results/main/objects";
const CONFIG: &str = "/etc/perch/perch.toml";
const INSTALL: &str = "dpkg --install /perch.deb";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A folder with the packages of the executable under test, made once a run.
static PACKAGES: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages");
    fs::create_dir_all(&folder).unwrap();
    succeed(Command::new("strip").arg(executable()).arg("-o").arg(folder.join("perch")));
    succeed(Command::new(project("scripts/package")).args(["perch", "."]).current_dir(&folder));
    folder
});

static TARBALL: LazyLock<PathBuf> = LazyLock::new(|| PACKAGES.join(format!("perch-{VERSION}-x86_64.tar.gz")));

struct Board {
    guest: Guest,
    /// The Debian system's root, as the guest's shell sees it.
    root: &'static str,
    broker_port: u16,
    subscriber: Subscriber,
}

impl Board {
    /// With the package installed as when an image is made: systemd is not running yet. With a `disk`, the config
    /// and the state folder are on that, and so outlast this board.
    fn flashed(broker: &Mosquitto, disk: Option<&Path>) -> Self {
        let workdir = WorkDir::new();
        let default_system = Path::new(env!("CARGO_TARGET_TMPDIR")).join("system/debian.tar");
        let system = std::env::var_os("PERCH_TEST_SYSTEM").map_or(default_system, PathBuf::from);
        succeed(Command::new(project("scripts/get-test-system")).arg(&system));
        let package = PACKAGES.join(format!("perch_{VERSION}_amd64.deb"));
        let model = workdir.write("tiny.onnx", tiny::yolox(32));

        std::os::unix::fs::symlink(fs::canonicalize(system).unwrap(), workdir.path("debian.tar")).unwrap();
        let files =
            [workdir.path("debian.tar"), package, TARBALL.clone(), model, project("tests/perch/service/boot.sh")];
        let mut guest = Guest::boot_with("n_devs=1 node_types=1 num_inputs=1 input_types=0", &files, disk);
        guest.sh("mkdir /system && mount -t tmpfs -o mode=755 system /system && tar -xf /debian.tar -C /system");
        guest.sh("mv /perch_*.deb /system/perch.deb && mv /perch-*.tar.gz /tiny.onnx /system/opt && rm /debian.tar");
        guest.sh("unset PERCH_CACHE_DIR PERCH_STATE_DIR; PATH=/bin:/sbin");
        let mut board =
            Self { guest, root: "/system", subscriber: broker.subscribe("perch/#"), broker_port: broker.port };
        board.sh(INSTALL);
        for (name, folder) in
            [("etc", "/system/etc/perch"), ("lib", "/system/var/lib/perch")].iter().filter(|_| disk.is_some())
        {
            board
                .guest
                .sh(&format!("[ -d /disk/{name} ] || cp -a {folder} /disk/{name}; mount --bind /disk/{name} {folder}"));
        }
        board
    }

    /// The edit that a user makes, with a model that needs no download and a picture that suits emulation.
    fn edit_config(&mut self) {
        let config = self
            .sh(&format!("cat {CONFIG}"))
            .replace("# url = \"mqtt://broker.local:1883\"", &format!("url = 'mqtt://{HOST}:{}'", self.broker_port))
            .replace("# [web]\n# listen", "[web]\nlisten")
            .replace("# socket", "socket")
            .replace("\"yolox-nano\"", "'/opt/tiny.onnx'\npreset = 'yolox'");
        let camera = "\nwidth = 320\nheight = 180\nfps = 2\ndurable = true\ncontrols = { test_pattern = '100% Red' }";
        self.guest.write(&format!("{}{CONFIG}", self.root), (config + camera).as_bytes());
    }

    /// Saves a zone as the live page does, and returns the response's body.
    fn save_zone(&mut self) -> String {
        let line = "PUT /api/shape?camera=main&kind=zone&name=porch";
        let body = r#"{"points": [[0,0],[1,0],[1,1]]}"#;
        let token = self.sh("perch address --token");
        let head = format!("Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {}", body.len());
        let request = format!("{line} HTTP/1.1\r\n{head}\r\nConnection: close\r\n\r\n{body}");
        self.guest.write("opt/request", request.as_bytes());
        self.sh(r#"bash -c "exec 3<>/dev/tcp/127.0.0.1/8080; cat /opt/request >&3; tail -n 1 <&3; echo""#)
    }

    fn boot(&mut self) {
        self.guest.sh(". /boot.sh");
        self.root = ".";
    }

    #[track_caller]
    fn sh(&mut self, line: &str) -> String {
        self.guest.sh(&format!("chroot {} /bin/sh -ec '{line}'", self.root))
    }

    fn property(&mut self, name: &str) -> String {
        self.sh(&format!("systemctl show perch --value --property {name}"))
    }

    /// Waits for the first frame of a run, and gives its `seq`, which must be above `after`.
    #[track_caller]
    fn new_run(&self, after: u64) -> u64 {
        let seq = |result: &Value| result["seq"].as_u64().unwrap();
        let frame = |result: &Value| result["frame"].as_u64();
        // It may take a whole boot, on an emulated processor.
        let first = eventually_within(WAIT_TIMEOUT * 4, "a new run's results", || {
            let results: Vec<_> = self.subscriber.messages(RESULTS).iter().map(|it| it.json()).collect();
            let begins = |&index: &usize| index == 0 || frame(&results[index]) < frame(&results[index - 1]);
            (0..results.len()).filter(begins).map(|index| seq(&results[index])).find(|&seq| seq > after)
        });
        self.subscriber.wait_for_json(RESULTS, |it| seq(it) >= first + 3 && it["detections"][0]["label"] == "person");
        first
    }

    #[track_caller]
    fn expect_no_process(&mut self) {
        assert_eq!(self.sh("grep -lx perch /proc/[0-9]*/comm 2>/dev/null || true"), "");
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.guest.exchange("chroot . journalctl --no-pager --lines 60 > journal.log");
        }
    }
}

#[test]
#[ignore = "needs QEMU, mmdebstrap and mosquitto"]
fn the_service_starts_at_boot_recovers_by_itself_and_survives_an_upgrade_until_it_is_removed() {
    let broker = Mosquitto::start();
    let mut board = Board::flashed(&broker, None);
    board.edit_config();
    board.boot();
    let mut seq = board.new_run(0);
    assert_eq!(board.property("ActiveState"), "active");
    assert_eq!(board.sh("stat -c %U /proc/$(systemctl show perch --value --property MainPID)/task"), "perch");
    assert_eq!(board.sh(&format!("stat -c %U:%G:%a {CONFIG}")), "root:perch:640");
    assert_eq!(board.sh("systemd-analyze verify --man=no perch.service"), "");
    board.sh("perch models build --system");
    println!("{}", board.sh("systemctl show --property Version"));
    // The tiny model fails the self-test.
    let report = board.sh("perch doctor --system --full 2>&1 || true");
    assert!(report.contains("ok      sandbox") && report.contains("/tmp/perch-doctor-"), "{report}");
    // An interrupted check takes its unit with it.
    let is_starting = "systemctl show perch-doctor --value --property SubState | grep -qx start";
    let report = board.sh(&format!(
        "perch doctor --system --full 2>&1 & until {is_starting}; do sleep 0.1; done; kill $!; wait $! || true"
    ));
    assert!(report.contains("interrupted"), "{report}");
    assert_eq!(board.sh(&format!("{is_starting} || ls /run/systemd/system | grep -c perch-doctor || true")), "0");
    assert_eq!(board.save_zone(), r#"{"saved":true}"#);
    board.sh(&format!("grep -q zone.porch {CONFIG}"));
    assert_eq!(board.sh(&format!("stat -c %U:%G:%a {CONFIG}")), "perch:perch:640");
    let owners = board.sh("echo $(stat -c %U:%a /run/perch/perch.sock /var/lib/perch/web-token)");
    assert_eq!(owners, "perch:660 perch:600");
    let address = board.sh("perch address | tail -n 1");
    assert!(address.contains(".local:8080/?token="), "{address}");
    board.sh("systemctl reload perch");
    board.subscriber.wait_for_json("perch/guest/health", |health| health["config"]["reloads"] == 2);

    for (signal, cause) in [("KILL", "signal"), ("STOP", "watchdog")] {
        board.sh(&format!("systemctl kill --signal {signal} perch"));
        seq = board.new_run(seq);
        board.sh(&format!("journalctl --unit perch | grep -q \"Failed with result .{cause}\""));
    }
    assert_eq!(board.property("NRestarts"), "2");
    assert_eq!(board.sh("perch address | tail -n 1"), address);

    // Installing the same version again takes dpkg's path for an upgrade. A rising `seq` shows a kept outbox.
    board.sh("echo plan > /var/cache/perch/an.engine");
    let kept = format!("cat {CONFIG} /var/cache/perch/an.engine");
    let before = board.sh(&kept);
    board.sh(INSTALL);
    seq = board.new_run(seq);
    assert_eq!(board.sh(&kept), before);

    board.sh("dpkg --remove perch");
    board.expect_no_process();
    board.subscriber.wait_for_text("perch/guest/status", "offline");
    assert_eq!(board.sh("find /etc/systemd -name \"perch*\""), "");
    assert_eq!(board.sh(&kept), before);

    board.sh(INSTALL);
    board.new_run(seq);
    board.sh("systemctl disable --now perch");
    board.sh(INSTALL);
    assert_eq!([board.property("UnitFileState"), board.property("ActiveState")], ["disabled", "inactive"]);

    board.sh("dpkg --purge perch");
    assert_eq!(board.sh("find /etc /lib/systemd /usr/bin /usr/share /var/cache /var/lib -name \"perch*\""), "");

    board.sh("tar -xf /opt/perch-*.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir");
    board.sh("/usr/local/share/perch/set-up-service");
    board.edit_config();
    board.subscriber.clear();
    board.sh("systemctl restart perch");
    board.new_run(0);
}

#[test]
#[ignore = "needs QEMU, mmdebstrap and mosquitto"]
fn a_deploy_survives_a_power_cut_and_so_does_a_broken_config() {
    const HEALTH: &str = "perch/guest/health";
    let broker = Mosquitto::start();
    let publisher = Publisher::new();
    let disk = publisher.workdir.path("disk.img");
    succeed(Command::new("mkfs.ext4").arg("-q").arg(&disk).arg("128M").env("PATH", "/usr/sbin:/sbin"));
    // Dropping a board kills QEMU, and whatever the guest had not written to its disk is lost.
    let power_on = |prepare: &dyn Fn(&mut Board), label: &str| {
        let mut board = Board::flashed(&broker, Some(&disk));
        prepare(&mut board);
        board.subscriber.clear();
        board.boot();
        let has_label = || {
            board
                .subscriber
                .messages("perch/guest/results/#")
                .pop()
                .filter(|it| it.json()["detections"][0]["label"] == label)
        };
        eventually_within(WAIT_TIMEOUT * 4, label, has_label);
        board
    };
    let enrol = |board: &mut Board| {
        board.edit_config();
        board.guest.write("/system/etc/perch/fleet.pub", &fs::read(publisher.workdir.path("fleet.pub")).unwrap());
        board.guest.write("/system/etc/perch/perch.site.toml", b"device.deploy_key_file = 'fleet.pub'\n");
        board.guest.sh("sync");
    };
    let mut board = power_on(&enrol, "person");
    let process = board.property("MainPID");
    // The new [mqtt] makes perch start again, which systemd must not take for a stop.
    let mqtt = format!("[mqtt]\nurl = 'mqtt://{HOST}:{}'\nkeep_alive_s = 20", broker.port);
    let url = publisher.bundle_with("deployed", &mqtt, &[]).replace("127.0.0.1", HOST);
    board.subscriber.publish("perch/guest/command", json!({"command": "deploy", "url": url}).to_string());
    let reply =
        eventually_within(WAIT_TIMEOUT * 2, "the reply", || board.subscriber.messages("perch/guest/reply").pop())
            .json();
    assert_eq!(reply["ok"], true, "{reply}");
    assert_eq!([board.property("MainPID"), board.property("ActiveState")], [process.as_str(), "active"]);
    drop(board);

    let mut board = power_on(&|_| (), "deployed");
    let health = board.subscriber.wait_for_json(HEALTH, |health| health["state"] == "ready");
    assert_eq!(health["config"]["bundle"]["sha256"], reply["bundle"]);
    assert!(board.sh("perch validate").contains("# bundle "));
    drop(board);

    let mut board = power_on(&|board| _ = board.sh(&format!("echo typo >> {CONFIG}")), "deployed");
    board.subscriber.wait_for_json(HEALTH, |health| health["config"]["last_good"] == true);
    assert_eq!([board.property("ActiveState"), board.property("NRestarts")], ["active", "0"]);
}

fn unpacked_tarball() -> WorkDir {
    let workdir = WorkDir::new();
    succeed(Command::new("tar").arg("-xf").arg(&*TARBALL).arg("--strip-components=1").current_dir(workdir.path("")));
    workdir
}

#[test]
#[ignore = "needs dpkg, python3 and the sources of every crate"]
fn the_tarball_runs_the_demo_by_itself_and_carries_the_notices() {
    let workdir = unpacked_tarball();
    workdir.write("tiny.onnx", tiny::yolox(32));
    let run = |line: &str| {
        let mut perch = Command::new(workdir.path("bin/perch"));
        perch.args(line.split(' ')).current_dir(workdir.path("")).env_clear().env("HOME", workdir.path(""));
        Finished::of(&mut perch).expect(0, &[]).stdout.clone()
    };
    assert!(run("models list").contains("detr-resnet-50"));
    let demo = run("demo --source demo --model tiny.onnx --preset yolox --backend cpu --frames 2");
    assert_eq!(demo.lines().filter(|line| line.starts_with("frame")).count(), 2, "{demo}");
    let notices = fs::read_to_string(workdir.path("share/doc/perch/THIRD-PARTY")).unwrap();
    assert!(notices.contains("\nrustls 0.") && notices.contains("Permission is hereby granted"));
}

#[test]
#[ignore = "needs dpkg, python3 and the sources of every crate"]
fn every_link_in_the_installed_manual_leads_to_a_file() {
    let workdir = unpacked_tarball();
    let mut checked = 0;
    for folder in ["share/doc/perch", "share/doc/perch/guides"].map(|name| workdir.path(name)) {
        let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        for page in files.filter(|path| path.extension().is_some_and(|it| it == "md")) {
            let text = fs::read_to_string(&page).unwrap();
            let targets = text.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
            for target in targets.filter(|target| !target.contains("://")) {
                assert!(folder.join(target).exists(), "{} links to {target}", page.display());
                checked += 1;
            }
        }
    }
    assert!(checked > 100, "{checked}");
}
