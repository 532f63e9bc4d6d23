//! A plugin's process, and the messages to and from it.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use frazil_api::{Error, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_HEADER_BYTES: usize = 16 << 20;
const MAX_BODY_BYTES: usize = 256 << 20;
/// Room for a usual batch, so that its sender need not take turns with its reader.
const SOCKET_BYTES: usize = 1 << 20;
/// The lines of standard error that a trace quotes, and the length at which a line is cut in two.
const LAST_LINES: usize = 20;
const MAX_LINE_BYTES: u64 = 1000;
const MAX_ERROR_BYTES: usize = 4096;
/// How long a process gets to exit by itself once its input has ended.
const GRACE: Duration = Duration::from_secs(1);

/// The processes that have not been reaped, and whose ids are thus still theirs.
static UNREAPED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

/// Lets plugins exit, and kills the rest. One that hangs would not notice that the worker is gone.
pub fn end_all() {
    let began = Instant::now();
    while !UNREAPED.lock().is_empty() && began.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(10));
    }
    for &id in UNREAPED.lock().iter() {
        let _ = kill_process_group(id, Signal::KILL);
    }
}

pub(crate) struct Child {
    name: String,
    timeout: Duration,
    /// Once it has failed, all further calls fail the same way.
    running: Result<Running>,
}

struct Running {
    process: process::Child,
    input: UnixStream,
    output: UnixStream,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    /// It is disconnected when standard error has ended.
    is_logging: mpsc::Receiver<()>,
}

pub(crate) enum Fault {
    Io(io::Error),
    Nonsense(String),
    Reported { message: String, may_pass: bool },
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Child {
    pub(crate) fn spawn(path: &Path, name: &str, timeout: Duration) -> Result<Self> {
        let running = Running::spawn(path, name)
            .map_err(|error| Error::fatal(format!("plugin {name} cannot be started: {error}")))?;
        Ok(Self { name: name.to_owned(), timeout, running: Ok(running) })
    }

    /// Sends a request, and gives the header and the body of the reply. Any failure ends the process.
    pub(crate) fn call<T: DeserializeOwned>(
        &mut self,
        request: &Value,
        body: &[Vec<u8>],
    ) -> Result<(T, Vec<u8>)> {
        let running = self.running.as_ref().map_err(Error::clone)?;
        let step = request["op"].as_str().unwrap_or_default();
        running
            .exchange(request, body, Instant::now() + self.timeout)
            .map_err(|fault| self.fail(step, fault))
    }

    /// Ends the process for a reply that was well formed, and cannot be right.
    pub(crate) fn nonsense(&mut self, step: &str, why: impl Display) -> Error {
        self.fail(step, Fault::Nonsense(why.to_string()))
    }

    fn fail(&mut self, step: &str, fault: Fault) -> Error {
        let running = match std::mem::replace(&mut self.running, Err(Error::fatal(""))) {
            Ok(running) => running,
            Err(earlier) => return self.keep(earlier),
        };
        let is_late =
            |error: &io::Error| matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock);
        let is_leaving = matches!(&fault, Fault::Io(error) if !is_late(error));
        let (status, lines) = running.end(if is_leaving { GRACE } else { Duration::ZERO });
        let what = match &fault {
            Fault::Io(_) if is_leaving => match status {
                Some(status) => format!("exited during `{step}` ({status})"),
                None => format!("exited during `{step}`"),
            },
            Fault::Io(_) => format!(
                "did not answer `{step}` within {} ms; if it is only slow, raise plugin.timeout.ms",
                self.timeout.as_millis()
            ),
            Fault::Nonsense(why) => format!("wrote nonsense in reply to `{step}`: {}", brief(why)),
            Fault::Reported { message, .. } => format!("failed at `{step}`: {}", brief(message)),
        };
        let text = format!("plugin {} {what}", self.name);
        self.keep(match fault {
            Fault::Reported { may_pass: true, .. } => Error::retry(text),
            _ if lines.is_empty() => Error::fatal(format!("{text}; {REMEDY}")),
            _ => Error::fatal(format!("{text}; {REMEDY}. Its last words were:\n{lines}")),
        })
    }

    fn keep(&mut self, error: Error) -> Error {
        self.running = Err(error.clone());
        error
    }
}

const REMEDY: &str = "nothing is lost, so mend it and restart the connector";

fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_ERROR_BYTES)]
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Ok(running) = std::mem::replace(&mut self.running, Err(Error::fatal(""))) {
            // Async code may be dropping it, and must not wait.
            let _ = std::thread::Builder::new().spawn(move || running.end(GRACE));
        }
    }
}

impl Running {
    /// Its input and output are sockets, since those can time out. A group of its own keeps Ctrl-C
    /// from it until the last commit, and lets us end what it has started.
    fn spawn(path: &Path, name: &str) -> io::Result<Self> {
        let (input, its_input) = UnixStream::pair()?;
        let (output, its_output) = UnixStream::pair()?;
        for sender in [&input, &its_output] {
            // The system may grant less, which only costs speed.
            let _ = socket2::SockRef::from(sender).set_send_buffer_size(SOCKET_BYTES);
        }
        let mut command = Command::new(path);
        for (variable, _) in std::env::vars_os() {
            if ["FRAZIL_", "CONNECT_"]
                .iter()
                .any(|start| variable.to_string_lossy().starts_with(start))
            {
                command.env_remove(variable);
            }
        }
        command.stdin(OwnedFd::from(its_input)).stdout(OwnedFd::from(its_output));
        let mut process = command.stderr(Stdio::piped()).process_group(0).spawn()?;
        UNREAPED.lock().push(Pid::from_child(&process));

        let last_lines = Arc::new(Mutex::new(VecDeque::new()));
        let (logging, is_logging) = mpsc::channel();
        let errors = process.stderr.take();
        let lines = last_lines.clone();
        let span = tracing::Span::current();
        let name = name.to_owned();
        std::thread::Builder::new().name("plugin-log".into()).spawn(move || {
            span.in_scope(|| errors.into_iter().for_each(|errors| log(errors, &name, &lines)));
            drop(logging);
        })?;
        Ok(Self { process, input, output, last_lines, is_logging })
    }

    fn exchange<T: DeserializeOwned>(
        &self,
        request: &Value,
        body: &[Vec<u8>],
        deadline: Instant,
    ) -> Result<(T, Vec<u8>), Fault> {
        let mut input = Timed(&self.input, deadline);
        let header = request.to_string();
        let lengths = [header.len(), body.iter().map(Vec::len).sum()]
            .map(|length| (length as u32).to_le_bytes());
        input.write_all(&[lengths.as_flattened(), header.as_bytes()].concat())?;
        body.iter().try_for_each(|part| input.write_all(part))?;

        read_reply(Timed(&self.output, deadline))
    }

    /// Gives how it exited, if it did so by itself, and its last lines of standard error.
    fn end(mut self, grace: Duration) -> (Option<ExitStatus>, String) {
        drop((self.input, self.output));
        let id = Pid::from_child(&self.process);
        let began = Instant::now();
        // It is reaped only after the kill, so that its id cannot be another's by then.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let has_exited = || waitid(WaitId::Pid(id), peek).is_ok_and(|status| status.is_some());
        while !has_exited() && began.elapsed() < grace {
            std::thread::sleep(Duration::from_millis(10));
        }
        let by_itself = has_exited();
        let _ = kill_process_group(id, Signal::KILL);
        let _ = self.process.kill();
        UNREAPED.lock().retain(|other| *other != id);
        let status = self.process.wait().ok().filter(|_| by_itself);
        let _ = self.is_logging.recv_timeout(GRACE);
        (status, self.last_lines.lock().make_contiguous().join("\n"))
    }
}

pub(crate) fn read_reply<T: DeserializeOwned>(
    mut output: impl Read,
) -> Result<(T, Vec<u8>), Fault> {
    let mut lengths = [[0; 4]; 2];
    output.read_exact(lengths.as_flattened_mut())?;
    let [header_bytes, body_bytes] = lengths.map(|length| u32::from_le_bytes(length) as usize);
    if header_bytes > MAX_HEADER_BYTES || body_bytes > MAX_BODY_BYTES {
        return Err(Fault::Nonsense(format!(
            "it announces {header_bytes} bytes of header and {body_bytes} of body, and the limits \
             are 16 and 256 MiB; only messages may go to standard output"
        )));
    }
    let mut read = |bytes| -> io::Result<Vec<u8>> {
        let mut buffer = vec![0; bytes];
        output.read_exact(&mut buffer).map(|()| buffer)
    };
    Ok((parse(&read(header_bytes)?)?, read(body_bytes)?))
}

fn parse<T: DeserializeOwned>(header: &[u8]) -> Result<T, Fault> {
    let nonsense = |error| Fault::Nonsense(format!("its header is not the JSON expected: {error}"));
    let header = Value::Object(serde_json::from_slice(header).map_err(nonsense)?);
    match Option::<String>::deserialize(&header["error"]).map_err(nonsense)? {
        Some(message) => Err(Fault::Reported { message, may_pass: header["retry"] == true }),
        None => T::deserialize(header).map_err(nonsense),
    }
}

fn log(errors: impl Read, name: &str, last_lines: &Mutex<VecDeque<String>>) {
    let mut errors = BufReader::new(errors);
    let mut bytes = Vec::new();
    while errors
        .by_ref()
        .take(MAX_LINE_BYTES)
        .read_until(b'\n', &mut bytes)
        .is_ok_and(|read| read > 0)
    {
        let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
        bytes.clear();
        tracing::info!(plugin = name, "{line}");
        let mut lines = last_lines.lock();
        if lines.len() == LAST_LINES {
            lines.pop_front();
        }
        lines.push_back(line);
    }
}

/// A socket with one deadline for all its calls.
struct Timed<'a>(&'a UnixStream, Instant);

impl Timed<'_> {
    fn left(&self) -> io::Result<Option<Duration>> {
        let left = self.1.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(Some(left)) }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(self.left()?).and_then(|()| self.0.read(buffer))
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(self.left()?).and_then(|()| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
