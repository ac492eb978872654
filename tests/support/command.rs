//! The `slidegate` command, run as a user would.

use std::process::Command;

use tempfile::NamedTempFile;

use super::Build;

pub struct Output {
    pub succeeded: bool,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            succeeded: output.status.success(),
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.succeeded, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Of `doctor --json`, each as `CODE at WHERE: MESSAGE`. The exit status must agree.
    #[track_caller]
    pub fn findings(self) -> Vec<String> {
        let shown: serde_json::Value = serde_json::from_str(&self.stdout).expect(&self.stderr);
        let all = shown["findings"].as_array().unwrap();
        assert_eq!(self.status, Some(i32::from(!all.is_empty())), "{}", self.stderr);
        let line = |it: &serde_json::Value| {
            let [code, place, message] =
                ["code", "where", "message"].map(|key| it[key].as_str().unwrap());
            format!("{code} at {place}: {message}")
        };
        all.iter().map(line).collect()
    }

    #[track_caller]
    pub fn error(self) -> String {
        assert!(
            !self.succeeded && self.stdout.is_empty(),
            "expected a failure, got:\n{}",
            self.stdout
        );
        self.stderr
    }
}

pub fn slidegate() -> Command {
    Build::Current.command()
}

/// The command, with a terminal for its input and all of its output.
pub fn on_terminal(arguments: &[&str]) -> Command {
    let mut python = Command::new("python3");
    python.args([
        "-c",
        "import pty, sys; pty.spawn(sys.argv[1:])",
        env!("CARGO_BIN_EXE_slidegate"),
    ]);
    python.args(arguments).env("TERM", "xterm");
    python
}

pub struct PolicyFile(NamedTempFile);

impl PolicyFile {
    pub fn new(content: impl AsRef<[u8]>) -> Self {
        Self::named(".yaml", content)
    }

    pub fn named(suffix: &str, content: impl AsRef<[u8]>) -> Self {
        let file = NamedTempFile::with_suffix(suffix).unwrap();
        std::fs::write(&file, content).unwrap();
        Self(file)
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    /// The first of the space-separated words is the subcommand, and this file follows it.
    pub fn command(&self, words: &str) -> Command {
        self.command_of(Build::Current, words)
    }

    pub fn command_of(&self, build: Build, words: &str) -> Command {
        let (mut command, mut words) = (build.command(), words.split(' '));
        command.arg(words.next().unwrap()).arg(self.path()).args(words);
        command
    }

    pub fn run(&self, words: &str) -> Output {
        Output::of(&mut self.command(words))
    }
}
