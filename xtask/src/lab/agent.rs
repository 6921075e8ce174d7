//! The part of xtask that runs inside a guest: it starts the job and reports on it.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::job::{Job, Status};
use super::report::Report;

/// No pipe holds more than this (`fs.pipe-max-size`), so one read empties it.
const PIPE_CAPACITY: usize = 1 << 20;

/// Runs the job. It returns only with an error: the host ends the guest when all are done, and
/// until then whatever the job left in the background may go on serving and printing.
pub(crate) fn serve() -> Result<()> {
    let job = fs::read("/.lab/job.json").context("the agent runs only inside a guest")?;
    let job: Job = serde_json::from_slice(&job)?;
    let mut port = File::options().read(true).write(true).open("/.lab/port")?;
    Report::Ready.write_to(&mut port)?;
    port.read_exact(&mut [0])?;

    // We keep the writing ends too, so these pipes never reach their end.
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    let mut command = job.command();
    command.stdout(stdout_writer.try_clone()?).stderr(stderr_writer.try_clone()?);

    let (exit, exit_writer) = io::pipe()?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let status = command.status().map(Status::from).or_else(|error| {
                writeln!(&stderr_writer, "{}", job.explain(&error))
                    .map(|()| Status::of_failed_start(&error))
            })?;
            (&exit_writer).write_all(&[status.0])
        });
        relay(&mut port, [&stdout, &stderr, &exit])
    })
}

fn relay(port: &mut File, pipes: [&PipeReader; 3]) -> Result<()> {
    let [stdout, stderr, exit] = pipes;
    let mut buffer = vec![0; PIPE_CAPACITY];
    loop {
        let mut waits = pipes.map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN));
        poll(&mut waits, PollTimeout::NONE)?;
        // The status is taken first and sent last: what was written before it is in the pipes now.
        let status = take(exit, &mut buffer)?.map(|byte| Report::Exited(Status(byte[0])));
        let output = take(stdout, &mut buffer)?.map(Report::Stdout);
        let errors = take(stderr, &mut buffer)?.map(Report::Stderr);
        for report in [output, errors, status].into_iter().flatten() {
            report.write_to(port)?;
        }
    }
}

/// What `pipe` holds at this moment, if anything.
fn take(mut pipe: &PipeReader, buffer: &mut [u8]) -> Result<Option<Vec<u8>>> {
    if poll(&mut [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? == 0 {
        return Ok(None);
    }
    let length = pipe.read(buffer)?;
    Ok(Some(buffer[..length].to_vec()))
}
