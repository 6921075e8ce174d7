//! A thread that is bound to one device.

#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use crate::{Context, Error, Result};

type Job = Box<dyn FnOnce(&Context) + Send>;

/// Runs closures, in order, on a thread where one device is always current.
///
/// This crate's own calls work on any thread. A worker is for libraries that use the calling
/// thread's device. Dropping it waits for its closures.
///
/// ```
/// use farside_gpumem::{Context, Kind, Worker};
///
/// let worker = Worker::new(&Context::host()?)?;
/// let buffer = worker.run(|context| context.alloc::<u8>(Kind::Host, 64))??;
/// assert_eq!(buffer.len(), 64);
/// # Ok::<(), farside_gpumem::Error>(())
/// ```
#[derive(Debug)]
pub struct Worker {
    jobs: Option<mpsc::Sender<Job>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Starts the thread.
    pub fn new(context: &Context) -> Result<Self> {
        let ((jobs, queue), context) = (mpsc::channel::<Job>(), context.clone());
        let thread = (thread::Builder::new().name("farside-gpu".to_owned()))
            .spawn(move || queue.into_iter().for_each(|job| job(&context)))
            .map_err(|error| Error::driver("start a worker's thread", error))?;
        let worker = Self { jobs: Some(jobs), thread: Some(thread) };
        worker.run(|context| context.0.driver.bind_thread())??;
        Ok(worker)
    }

    /// Runs `work` there, and gives its result. A panic is passed on, and the worker survives it.
    pub fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Context) -> R + Send + 'static,
    ) -> Result<R> {
        if self.is_this_thread() {
            return Err(Error::Misuse("a worker cannot wait for itself".to_owned()));
        }
        let (answer, answered) = mpsc::channel();
        let job = move |context: &Context| {
            drop(answer.send(catch_unwind(AssertUnwindSafe(|| work(context)))));
        };
        let sent = self.jobs.as_ref().and_then(|jobs| jobs.send(Box::new(job)).ok());
        let outcome = sent.and_then(|()| answered.recv().ok());
        let outcome = outcome.ok_or_else(|| Error::Misuse("the worker has ended".to_owned()))?;
        Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    fn is_this_thread(&self) -> bool {
        self.thread.as_ref().is_some_and(|it| it.thread().id() == thread::current().id())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.jobs = None;
        if !self.is_this_thread() {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}
