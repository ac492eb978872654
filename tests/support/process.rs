//! A server process that ends with the test.

use std::fs::File;
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};
use tempfile::NamedTempFile;

use super::eventually;

/// From below the ephemeral range, so that no outgoing connection takes it in the meantime.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 20_000
            + ((std::process::id() * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000) as u16;
        // It must not listen. A program that another thread is starting has a copy of every socket for
        // a moment, which would pass for the server that is to come, or keep that from the port.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        if socket.bind(&SocketAddr::from(([127, 0, 0, 1], port)).into()).is_ok() {
            return port;
        }
    }
}

/// The program that `variable` names, else `name` from PATH or from the fetched tools.
pub fn program(variable: &str, name: &str) -> Command {
    let mut command = Command::new(std::env::var(variable).unwrap_or(name.to_owned()));
    command.env("PATH", search_path());
    command
}

pub fn search_path() -> String {
    format!("{}:{}", std::env::var("PATH").unwrap(), super::project(".tools/bin").display())
}

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let name = command.get_program();
        Self {
            child: child
                .unwrap_or_else(|error| panic!("{name:?}: {error}; `make test` fetches it")),
            log,
        }
    }

    pub fn listening(command: &mut Command, port: u16) -> Self {
        let mut process = Self::start(command);
        process.await_port(port);
        process
    }

    pub fn await_port(&mut self, port: u16) {
        eventually("the server listens", || {
            assert!(self.is_running(), "the server ended");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status();
        assert!(sent.unwrap().success());
    }

    /// Lets its main thread run before all others. It takes root, and does nothing for other users.
    pub fn prioritize(&self) {
        Command::new("renice").args(["-20", "-p", &self.id().to_string()]).output().unwrap();
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Of all its threads.
    pub fn cpu_micros(&self) -> f64 {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.id())).unwrap();
        let stats = threads
            .filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
        stats.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1000.0).sum()
    }

    /// How many threads it has, and how many open files.
    pub fn threads_and_files(&self) -> [usize; 2] {
        ["task", "fd"]
            .map(|it| std::fs::read_dir(format!("/proc/{}/{it}", self.id())).unwrap().count())
    }

    pub fn resident_kib(&self) -> u64 {
        self.status_field("VmRSS").unwrap()
    }

    /// Nothing once it has ended.
    pub fn peak_resident_kib(&self) -> Option<u64> {
        self.status_field("VmHWM")
    }

    fn status_field(&self, name: &str) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id())).ok()?;
        status.lines().find(|line| line.starts_with(name))?.split_whitespace().nth(1)?.parse().ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(12).collect();
            last.iter().rev().for_each(|line| eprintln!("[{}] {line:.400}", self.id()));
        }
    }
}
