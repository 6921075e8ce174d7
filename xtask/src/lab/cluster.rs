//! One run of a job on guests: boots them, starts them together, and waits for the last.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::{Result, anyhow};

use super::hosts::{Host, HostCount, Key};
use super::image::Image;
use super::job::{Job, Status};
use super::qemu::Qemu;
use super::report::Report;

/// Generous, since it is meant to catch a hang and not a busy host.
const BOOT_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) fn run(image: &Image, count: HostCount, job: &Job, timeout: Duration) -> Result<Status> {
    let mut cluster = Cluster::boot(image, count, job)?;
    cluster.wait_while(Phase::Booting, BOOT_TIMEOUT)?;
    for guest in cluster.guests.values_mut() {
        // This fails only if the guest has stopped, which its listener is about to report.
        let _ = guest.port.write_all(b"!");
    }
    cluster.wait_while(Phase::Running, timeout)?;
    Ok(cluster.status)
}

struct Cluster {
    guests: BTreeMap<Host, Guest>,
    events: Receiver<(Host, Event)>,
    /// That of the first command to fail.
    status: Status,
}

struct Guest {
    qemu: Qemu,
    port: UnixStream,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Booting,
    Running,
    Finished,
}

enum Event {
    Ready,
    Exited(Status),
    /// The agent's stream broke: the kernel panicked, or QEMU ended.
    Stopped,
    OutputFailed(io::Error),
}

impl Cluster {
    fn boot(image: &Image, count: HostCount, job: &Job) -> Result<Self> {
        // A star: every other host has one cable, to the hub in the first host's QEMU.
        let mut cables: BTreeMap<Host, Vec<UnixStream>> = BTreeMap::new();
        for host in count.hosts().skip(1) {
            let (near, far) = UnixStream::pair()?;
            cables.entry(Host::FIRST).or_default().push(near);
            cables.entry(host).or_default().push(far);
        }

        let key = Key::random()?;
        let (sender, events) = mpsc::channel();
        let mut guests = BTreeMap::new();
        for host in count.hosts() {
            let job = job.clone().with_variables(host.variables(count, &key));
            let (port, agent_port) = UnixStream::pair()?;
            let cables = cables.remove(&host).unwrap_or_default();
            let ram_disk = image.ram_disk(&job, count)?;
            let qemu = Qemu::start(host, &image.kernel(), ram_disk, agent_port, cables)?;

            let (reports, sender) = (port.try_clone()?, sender.clone());
            thread::spawn(move || listen(host, count, reports, &sender));
            guests.insert(host, Guest { qemu, port, phase: Phase::Booting });
        }
        Ok(Self { guests, events, status: Status::SUCCESS })
    }

    /// Waits until no guest is in `phase`.
    fn wait_while(&mut self, phase: Phase, timeout: Duration) -> Result<()> {
        let deadline = Instant::now() + timeout;
        loop {
            let in_phase = self.guests.iter().filter(|(_, guest)| guest.phase == phase);
            let awaited: Vec<Host> = in_phase.map(|(host, _)| *host).collect();
            if awaited.is_empty() {
                return Ok(());
            }
            match self.events.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok((host, event)) => self.handle(host, event)?,
                Err(_) => {
                    let goal = if phase == Phase::Booting { "boot" } else { "finish the command" };
                    return Err(self.fail(&awaited, &format!("did not {goal} within {timeout:?}")));
                }
            }
        }
    }

    fn handle(&mut self, host: Host, event: Event) -> Result<()> {
        let phase = match event {
            Event::Ready => Phase::Running,
            Event::Exited(status) => {
                if status != Status::SUCCESS && self.guests.len() > 1 {
                    eprintln!("{host}: the command ended with {status}");
                }
                if self.status == Status::SUCCESS {
                    self.status = status;
                }
                Phase::Finished
            }
            Event::Stopped => return Err(self.fail(&[host], "stopped before the run was over")),
            Event::OutputFailed(error) => {
                return Err(anyhow!(error).context("cannot pass on output"));
            }
        };
        self.guests.entry(host).and_modify(|guest| guest.phase = phase);
        Ok(())
    }

    /// Shows the consoles of the `culprits`, and gives the error that says what they did.
    fn fail(&mut self, culprits: &[Host], fault: &str) -> anyhow::Error {
        for (host, guest) in mem::take(&mut self.guests) {
            if culprits.contains(&host) {
                let console = guest.qemu.into_console().unwrap_or_else(|error| error.to_string());
                eprintln!("---- console of {host} ----\n{}\n----", console.trim_end());
            }
        }
        let names: Vec<_> = culprits.iter().map(Host::to_string).collect();
        anyhow!("{} {fault}", names.join(", "))
    }
}

/// Passes on one guest's output, and turns its other reports into events.
fn listen(host: Host, count: HostCount, mut port: UnixStream, events: &Sender<(Host, Event)>) {
    let mut stdout = Output::new(io::stdout(), count);
    let mut stderr = Output::new(io::stderr(), count);
    loop {
        let event = match Report::read_from(&mut port) {
            Ok(Report::Ready) => Ok(Some(Event::Ready)),
            Ok(Report::Stdout(bytes)) => stdout.push(&bytes).map(|()| None),
            Ok(Report::Stderr(bytes)) => stderr.push(&bytes).map(|()| None),
            Ok(Report::Exited(status)) => {
                stdout.flush().and(stderr.flush()).map(|()| Some(Event::Exited(status)))
            }
            Err(_) => stdout.flush().and(stderr.flush()).map(|()| Some(Event::Stopped)),
        };
        let Some(event) = event.unwrap_or_else(|error| Some(Event::OutputFailed(error))) else {
            continue;
        };
        let is_last = matches!(event, Event::Stopped | Event::OutputFailed(_));
        if events.send((host, event)).is_err() || is_last {
            return;
        }
    }
}

/// One of our output streams, as one guest writes to it.
struct Output<W> {
    stream: W,
    /// Guests that share a stream take turns by whole lines.
    is_shared: bool,
    held: Vec<u8>,
}

impl<W: Write> Output<W> {
    fn new(stream: W, count: HostCount) -> Self {
        Self { stream, is_shared: count != HostCount::ONE, held: Vec::new() }
    }

    fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let ready = match self.is_shared {
            true => bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1),
            false => bytes.len(),
        };
        let (now, later) = bytes.split_at(ready);
        if !now.is_empty() {
            self.held.extend_from_slice(now);
            self.flush()?;
        }
        self.held.extend_from_slice(later);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&mem::take(&mut self.held))?;
        self.stream.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_guests_output_is_passed_on_before_its_line_ends() {
        let mut output = Output::new(Vec::new(), HostCount::ONE);
        output.push(b"one\ntw").unwrap();
        assert_eq!(output.stream, b"one\ntw");
    }

    #[test]
    fn guests_that_share_a_stream_write_whole_lines_and_lose_nothing() {
        let mut output = Output::new(Vec::new(), HostCount::TWO);
        output.push(b"one\ntw").unwrap();
        output.push(b"o").unwrap();
        assert_eq!(output.stream, b"one\n");
        output.push(b"\nthree").unwrap();
        assert_eq!(output.stream, b"one\ntwo\n");
        output.flush().unwrap();
        assert_eq!(output.stream, b"one\ntwo\nthree");
    }
}
