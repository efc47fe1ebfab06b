//! Whether each source can be reached. None is started, as the service may be using it.

use super::CheckResult;
use crate::capture::settings::{Address, port};
use crate::capture::source::SourceContext;
use crate::capture::v4l2::{inspect, scan_devices};
use crate::capture::{is_pictures, video};
use crate::config::CameraPlan;
use crate::engine::memory::allocator;
use crate::engine::settings::Backend;
use crate::tools::service::group_id;
use crate::types::stop::Stop;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The config's cameras or, with no config, those that are plugged in.
pub fn examine(root: &Path, planned: Option<&[CameraPlan]>) -> Vec<CheckResult> {
    if let Some(planned) = planned {
        // The cameras are checked in parallel, so that many dead hosts take no longer than one.
        return std::thread::scope(|scope| {
            let threads: Vec<_> = planned.iter().map(|camera| scope.spawn(|| planned_camera(root, camera))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a panic ends the process")).collect()
        });
    }
    let (cameras, problems) = scan_devices();
    if cameras.is_empty() && problems.is_empty() {
        let fix = "plug one in, or use an rtsp://, csi:// or \"demo\" source";
        return vec![CheckResult::warning("camera", "no V4L2 camera is plugged in", fix)];
    }
    let usable =
        cameras.iter().map(|it| check_service_access(root, &it.node, format!("{} at {}", it.name, it.path.display())));
    usable
        .chain(problems.iter().map(|it| CheckResult::warning("camera", it, "fix that if you want to use this camera")))
        .collect()
}

fn planned_camera(root: &Path, camera: &CameraPlan) -> CheckResult {
    let address = &camera.source.address;
    let name = match address {
        // Reports are made public, and a path can be a secret in itself, as RTMP's stream key is.
        Address::Network { url, .. } => format!("{} ({})", camera.name, &url[..url::Position::BeforePath]),
        _ => format!("{} ({address})", camera.name),
    };
    let (outcome, fix) = match address {
        Address::Demo => return CheckResult::ok("camera", format!("{name} is the drawn scene")),
        Address::Device(path) => match inspect(path) {
            Ok(device) => return check_service_access(root, path, format!("{name} is {}", device.name)),
            Err(error) => (Err(error), "`perch cameras` lists what is plugged in, with the `source` to write"),
        },
        Address::Path(path) => (check_readable(path), "correct its `source`, or the file's permissions"),
        Address::Network { url, .. } => (check_reachable(url), "check the camera's address, power and network"),
        Address::Csi { .. } => (check_argus(root), "run `sudo systemctl restart nvargus-daemon perch`"),
        Address::Gstreamer { .. } => (Ok("has its decoder; the pipeline is not tried"), ""),
    };
    let needs_decoder = match address {
        Address::Path(path) => path.is_file() && !is_pictures(path),
        Address::Device(_) => false,
        // Over HTTP only FLV needs one, and the address does not say what comes.
        Address::Network { url, .. } => !url.scheme().starts_with("http"),
        _ => true,
    };
    let context = SourceContext::new(allocator([Backend::Auto].into_iter()), 1, Stop::default());
    match (outcome, needs_decoder.then(|| video::check_decoder(&camera.source, &context))) {
        (Err(error), _) => CheckResult::broken("camera", format!("{name}: {error:#}"), fix),
        (_, Some(Err(error))) => CheckResult::broken("camera", format!("{name} has no decoder"), format!("{error:#}")),
        (Ok(state), _) => CheckResult::ok("camera", format!("{name} {state}")),
    }
}

/// Checks the node's permissions. Opening it would prove little, because the caller may be root or have a desktop
/// session's ACL.
pub(super) fn check_service_access(root: &Path, node: &Path, summary: String) -> CheckResult {
    let is_open = |it: std::fs::Metadata| {
        it.mode() & 0o006 == 0o006 || it.mode() & 0o060 == 0o060 && Some(it.gid()) == group_id(root, "video")
    };
    if node.metadata().is_ok_and(is_open) {
        return CheckResult::ok("camera", summary);
    }
    let fix = r#"add a udev rule: SUBSYSTEM=="video4linux", GROUP="video", MODE="0660""#;
    CheckResult::warning(
        "camera",
        format!("{summary}, but the group video, which the service is in, cannot open it"),
        fix,
    )
}

fn check_readable(path: &Path) -> Result<&'static str> {
    // Opening a named pipe would wait for its writer.
    if path.metadata().map(|it| it.is_file() || it.is_dir())? {
        File::open(path)?;
    }
    Ok("can be read")
}

/// It does not log in, because a camera allows few sessions, and some lock an account after a few wrong passwords.
fn check_reachable(url: &url::Url) -> Result<&'static str> {
    let addresses = url.socket_addrs(|| Some(port(url))).context("cannot look up the name")?;
    let tries = addresses.iter().map(|address| TcpStream::connect_timeout(address, CONNECT_TIMEOUT));
    tries.reduce(Result::or).context("the name has no address")?.context("cannot connect")?;
    Ok("answers; its login and stream are not tried, but `perch cameras --try` does that")
}

fn check_argus(root: &Path) -> Result<&'static str> {
    ensure!(
        root.join("tmp/argus_socket").exists(),
        "nvargus-daemon, which serves a Jetson's CSI cameras, is not running"
    );
    Ok("has nvargus-daemon; the sensor is not tried")
}
