//! Runs the executable in a folder of its own.

use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The longest that a test waits for anything. It only ends a hang, so it is generous enough for a loaded machine.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `check` returns a value, and panics if that takes too long. `what` names the wait in the panic.
#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    eventually_within(WAIT_TIMEOUT, what, check)
}

#[track_caller]
pub fn eventually_within<T>(timeout: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    // TensorRT 8 and 10 take minutes over some of the engines that the tests wait for.
    let asked = std::env::var("PERCH_TEST_WAIT_S").map_or(0, |it| it.parse().expect("PERCH_TEST_WAIT_S is in seconds"));
    let deadline = Instant::now() + timeout.max(Duration::from_secs(asked));
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// The path of a file in the public test data, whose folder `PERCH_TEST_DATA` names.
pub fn data(relative: &str) -> PathBuf {
    Path::new(&std::env::var_os("PERCH_TEST_DATA").expect("PERCH_TEST_DATA names the test data")).join(relative)
}

/// `PERCH_TEST_EXE` lets the tests run on a machine that did not build them.
pub fn executable() -> PathBuf {
    std::env::var_os("PERCH_TEST_EXE").map_or_else(|| env!("CARGO_BIN_EXE_perch").into(), PathBuf::from)
}

/// A temporary working folder for perch, with its own cache and state folders.
pub struct WorkDir(tempfile::TempDir);

/// The exit code and output of a process that has ended.
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A cache folder that outlasts the tests. It spares TensorRT 8 and 10 minutes in each build.
fn kept_cache() -> Option<PathBuf> {
    std::env::var_os("PERCH_TEST_CACHE").map(|folder| std::path::absolute(folder).unwrap())
}

/// Copies TensorRT's timings of kernels from one cache to another that has fewer.
fn hand_on_timings(from: &Path, to: &Path) {
    let files = fs::read_dir(from.join("engines")).into_iter().flatten().map(|entry| entry.unwrap().path());
    for source in files.filter(|path| path.extension().is_some_and(|it| it == "timing")) {
        let folder = to.join("engines");
        let target = folder.join(source.file_name().unwrap());
        let [new, old] = [&source, &target].map(|path| fs::read(path).unwrap_or_default());
        if new.len() > old.len() {
            fs::create_dir_all(&folder).unwrap();
            let file = tempfile::NamedTempFile::new_in(folder).unwrap();
            fs::write(&file, new).unwrap();
            file.persist(target).unwrap();
        }
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        if let Some(kept) = kept_cache() {
            hand_on_timings(&self.path("cache"), &kept);
        }
    }
}

impl WorkDir {
    pub fn new() -> Self {
        let workdir = Self(tempfile::tempdir().unwrap());
        if let Some(kept) = kept_cache() {
            hand_on_timings(&kept, &workdir.path("cache"));
        }
        workdir
    }

    /// For a test that needs a slowly built engine, and is not about building it.
    pub fn with_kept_engines(self) -> Self {
        if let Some(kept) = kept_cache() {
            fs::create_dir_all(&kept).unwrap();
            let _ = fs::remove_dir_all(self.path("cache"));
            std::os::unix::fs::symlink(kept, self.path("cache")).unwrap();
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(executable());
        command.args(arguments).current_dir(self.0.path()).stdin(Stdio::null());
        command.env("PERCH_CACHE_DIR", self.path("cache")).env("PERCH_STATE_DIR", self.path("state"));
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.command(arguments))
    }

    pub fn start(&self, arguments: &[&str]) -> Running {
        Running::spawn(self.command(arguments))
    }
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts the exit code, and that standard error names each of `causes`.
    #[track_caller]
    pub fn expect(&self, code: i32, causes: &[&str]) -> &Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for cause in causes {
            assert!(self.stderr.contains(cause), "no {cause:?} in: {}", self.stderr);
        }
        self
    }
}

/// A process that is killed when the test ends, and whose log is shown if the test failed.
pub struct Running {
    child: Child,
    log: tempfile::NamedTempFile,
}

impl Running {
    pub fn spawn(mut command: Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(log.path()).unwrap();
        let child = command.stdout(append()).stderr(append()).spawn().unwrap();
        Self { child, log }
    }

    /// Both streams go to `output`, and `log` stays empty.
    pub fn spawn_writing_to(mut command: Command, output: &std::io::PipeWriter) -> Self {
        let child = command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap()).spawn().unwrap();
        Self { child, log: tempfile::NamedTempFile::new().unwrap() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(text, || self.log().contains(text).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        eventually("the process to end", || self.child.try_wait().unwrap()).code()
    }

    /// Sends SIGTERM and returns the exit code.
    #[track_caller]
    pub fn stop(&mut self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- log of process {} ---\n{}", self.id(), self.log());
        }
    }
}
