//! Runs a command of perch's with the service's user and sandbox, as the installed unit and its overrides define them.
//!
//! It writes a temporary unit, because the `systemd-run` of JetPack 4 refuses these settings.

use crate::sys::memory::Counters;
use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

/// The settings that start and supervise the service, and do not confine it.
const LEFT_OUT: [&str; 8] =
    ["Type", "Exec", "Restart", "Watchdog", "Timeout", "KillMode", "RuntimeDirectory", "NotifyAccess"];
const UNIT: &str = "perch-doctor.service";
const UNIT_FOLDER: &str = "/run/systemd/system";
const COPY_PERIOD: Duration = Duration::from_millis(200);

/// Runs this process's command again in the sandbox, without its `--system`, and passes its output on. Returns whether
/// it succeeded, or `None` if the caller is not root or systemd has no such service.
pub fn run_again_inside() -> Result<Option<bool>> {
    if !rustix::process::geteuid().is_root() || !Path::new(UNIT_FOLDER).exists() {
        return Ok(None);
    }
    let service = Command::new("systemctl").args(["cat", "perch.service"]).stderr(Stdio::null()).output();
    let Some(service) = service.ok().filter(|output| output.status.success()) else { return Ok(None) };
    // The unit is systemd's child, so it would go on building engines and opening cameras without this process.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let logs = tempfile::tempdir_in("/run")?;
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| logs.path().join(name));
    let arguments = env::args_os().skip(1).filter(|argument| argument != "--system");
    let words = [env::current_exe()?.into_os_string()].into_iter().chain(arguments);
    let mut lines = vec!["[Service]".to_owned(), "Type=oneshot".to_owned()];
    lines.extend(confining_settings(&String::from_utf8_lossy(&service.stdout)));
    lines.extend([
        format!("WorkingDirectory=-{}", env::current_dir()?.to_string_lossy().replace('%', "%%").replace('\n', " ")),
        format!("StandardOutput=file:{}", stdout.display()),
        format!("StandardError=file:{}", stderr.display()),
        format!("ExecStart={}\n", Vec::from_iter(words.map(|word| quoted(&word.to_string_lossy()))).join(" ")),
    ]);
    let unit = Path::new(UNIT_FOLDER).join(UNIT);
    // The service's environment may hold a password.
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&unit)?
        .write_all(lines.join("\n").as_bytes())?;
    let outcome = start_and_follow(File::create_new(stdout)?, File::create_new(stderr)?, &mut signals);
    let _ = Command::new("systemctl").args(["stop", UNIT]).stderr(Stdio::null()).status();
    let _ = fs::remove_file(unit);
    // A unit that has failed would mark the whole system as degraded.
    let _ = Command::new("systemctl").args(["reset-failed", UNIT]).stderr(Stdio::null()).status();
    outcome.map(Some).context("cannot run the checks in the service's sandbox")
}

fn start_and_follow(mut stdout: File, mut stderr: File, signals: &mut Signals) -> Result<bool> {
    ensure!(Command::new("systemctl").arg("daemon-reload").status()?.success(), "systemctl daemon-reload failed");
    let mut start = Command::new("systemctl").args(["start", UNIT]).spawn()?;
    loop {
        let status = start.try_wait()?;
        io::copy(&mut stdout, &mut io::stdout())?;
        io::copy(&mut stderr, &mut io::stderr())?;
        ensure!(signals.pending().next().is_none(), "interrupted");
        match status {
            Some(status) => return Ok(status.success()),
            None => thread::sleep(COPY_PERIOD),
        }
    }
}

/// One word of an `ExecStart` line.
fn quoted(word: &str) -> String {
    let escapes = [("\\", "\\\\"), ("\"", "\\\""), ("\n", "\\n"), ("%", "%%"), ("$", "$$")];
    format!("\"{}\"", escapes.iter().fold(word.to_owned(), |text, (from, to)| text.replace(from, to)))
}

/// Whether [`run_again_inside`] started this process, and the kernel does filter its system calls.
pub fn is_inside(root: &Path) -> bool {
    let groups = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    groups.contains(UNIT) && Counters::read(root.join("proc/self/status")).get("Seccomp") == Some(2)
}

/// `unit` is a unit file, followed by its overrides.
fn confining_settings(unit: &str) -> Vec<String> {
    let mut section = "";
    let mut settings = Vec::new();
    let joined = unit.replace("\\\n", " ");
    for line in joined.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
        if line.starts_with('[') {
            section = line;
        } else if section == "[Service]" && line.contains('=') && !LEFT_OUT.iter().any(|key| line.starts_with(key)) {
            settings.push(line.to_owned());
        }
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_units_sandbox_and_its_overrides_are_kept_and_its_supervision_is_not() {
        let unit =
            format!("{}\n# override.conf\n[Service]\nPrivateTmp=yes\n", include_str!("../../deploy/perch.service"));
        let settings = confining_settings(&unit);
        let has = |start: &str| settings.iter().any(|it| it.starts_with(start));
        assert!(["User=perch", "SystemCallFilter=~", "RestrictRealtime=", "PrivateTmp=yes"].into_iter().all(has));
        assert!(!["ExecStart", "Restart=", "WatchdogSec", "After", "WantedBy", "#"].into_iter().any(has));
    }
}
