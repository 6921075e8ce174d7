//! Requests that are set up once, and started again and again.

use std::fmt;
use std::mem;
use std::panic::Location;

use super::nonblocking::Pending;
use super::{Comm, Request, Waitable};
use crate::collective::Collective;
use crate::core::{Kind, RequestId, Site};
use crate::raw::{BoxedOperation, Execution};
use crate::{BufferMut, Error, Failed, OwnedBuffer, Rank, Result, Source, Status, Tag, TagFilter};

/// A send, a receive or a collective that keeps its buffer and its arguments between runs.
///
/// [`start`](Self::start) it, [`wait`](Self::wait) for it, use its buffer, and start it again. A
/// collective also keeps its schedule. Dropping one that is active is as dropping a [`Request`].
///
/// ```
/// # use farside_msgpass::{Comm, Node, Sum, collective};
/// # let node = Node::from_env_or_spawn(2)?;
/// # let world = Comm::world(&node)?;
/// let mut total = world.persistent(collective::allreduce([0_u32], Sum));
/// for step in 0..3 {
///     *total.buffer_mut()? = [step];
///     total.start()?;
///     total.wait()?;
///     assert_eq!(total.buffer_mut()?, &[2 * step]);
/// }
/// # node.wait_for_copies(std::time::Duration::from_secs(10))?;
/// # Ok::<_, farside_msgpass::Error>(())
/// ```
pub struct Persistent<'a, B> {
    comm: &'a Comm,
    runs: Runs<'a, B>,
}

enum Runs<'a, B> {
    Messages(Cycle<'a, B>),
    /// The functions are for the type of the execution's operation.
    Collectives {
        cycle: Cycle<'a, Box<Execution>>,
        buffers: unsafe fn(&mut BoxedOperation) -> *mut B,
        unbox: unsafe fn(BoxedOperation) -> B,
    },
}

/// What passes to and fro between a request and its owner.
struct Cycle<'a, T> {
    phase: Phase<'a, T>,
    start: Box<Start<'a, T>>,
}

type Start<'a, T> = dyn Fn(&'a Comm, T) -> Result<Request<'a, T>, Failed<T>> + Send;

enum Phase<'a, T> {
    Idle(T),
    Active(Request<'a, T>),
    Lost,
}

/// # Persistent requests
impl Comm {
    /// Sets up a [`send`](Self::send) to be started any number of times.
    #[track_caller]
    #[doc(alias = "MPI_Send_init")]
    pub fn persistent_send<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Persistent<'_, B> {
        self.sends((Kind::Send, to.into(), tag), buffer, Location::caller())
    }

    /// The same for a [`send_synchronous`](Self::send_synchronous).
    #[track_caller]
    #[doc(alias = "MPI_Ssend_init")]
    pub fn persistent_send_synchronous<B: OwnedBuffer>(
        &self,
        to: impl Into<Rank>,
        tag: Tag,
        buffer: B,
    ) -> Persistent<'_, B> {
        self.sends((Kind::SynchronousSend, to.into(), tag), buffer, Location::caller())
    }

    /// The same for a [`recv`](Self::recv).
    #[track_caller]
    #[doc(alias = "MPI_Recv_init")]
    pub fn persistent_recv<B: OwnedBuffer + BufferMut>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: B,
    ) -> Persistent<'_, B> {
        let (from, site) = ((from.into(), tag.into()), Location::caller());
        let start =
            move |comm, buffer| Request::receive_owned(comm, from, (buffer, site), Failed::new);
        Persistent { comm: self, runs: Runs::Messages(Cycle::new(buffer, start)) }
    }

    /// The same for a [collective](crate::collective).
    ///
    /// This call involves no other rank. Each start takes its place among the communicator's
    /// collectives, as with [`start`](Self::start).
    #[track_caller]
    pub fn persistent<C>(&self, collective: C) -> Persistent<'_, C::Buffers>
    where
        C: Collective + Send + 'static,
    {
        // SAFETY: it borrows nothing that could end.
        let operation = unsafe { BoxedOperation::new(collective) };
        let (execution, site) =
            (Execution::new(&self.communicator).with(operation), Location::caller());
        let cycle = Cycle::new(execution, move |comm, it| Request::restart(comm, it, site));
        let (buffers, unbox) = (BoxedOperation::buffers::<C>, BoxedOperation::unbox::<C>);
        Persistent { comm: self, runs: Runs::Collectives { cycle, buffers, unbox } }
    }

    fn sends<B: OwnedBuffer>(
        &self,
        what: (Kind, Rank, Tag),
        buffer: B,
        site: Site,
    ) -> Persistent<'_, B> {
        let start =
            move |comm, buffer| Request::send_owned(comm, what, (buffer, site), Failed::new);
        Persistent { comm: self, runs: Runs::Messages(Cycle::new(buffer, start)) }
    }
}

/// Evaluates an expression on whichever cycle it has.
macro_rules! with_cycle {
    ($runs:expr, $cycle:ident => $body:expr) => {
        match $runs {
            Runs::Messages($cycle) => $body,
            Runs::Collectives { cycle: $cycle, .. } => $body,
        }
    };
}

impl<B> Persistent<'_, B> {
    /// Starts a run, with what its buffer holds now. It is an error if one is active.
    #[inline]
    #[doc(alias = "MPI_Start", alias = "MPI_Startall")]
    pub fn start(&mut self) -> Result<()> {
        with_cycle!(&mut self.runs, cycle => cycle.start(self.comm))
    }

    /// Waits until the active run is complete, as [`Request::wait`] does. Whatever it gives, the
    /// run is then over. It is an error if none is active.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        with_cycle!(&mut self.runs, cycle => cycle.end(Request::wait_or_reclaim))
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would now return at once.
    pub fn test(&self) -> Result<bool> {
        with_cycle!(&self.runs, cycle => cycle.active().map_or(Ok(true), Request::test))
    }

    /// Ends the active run, as [`Request::cancel`] does. It is an error if none is active.
    pub fn cancel(&mut self) -> Result<Option<Status>> {
        with_cycle!(&mut self.runs, cycle => {
            cycle.end(|request| request.cancel().map_err(|error| Failed::new(error, None)))
        })
    }

    /// Whether it has been started, and not waited for or cancelled since.
    pub fn is_active(&self) -> bool {
        with_cycle!(&self.runs, cycle => cycle.active().is_some())
    }

    /// Its buffer, to read or fill between runs. It is an error if one is active.
    #[inline]
    pub fn buffer_mut(&mut self) -> Result<&mut B> {
        match &mut self.runs {
            Runs::Messages(cycle) => cycle.idle(),
            Runs::Collectives { cycle, buffers, .. } => {
                let operation = cycle.idle()?.operation().as_mut().expect(KEPT);
                // SAFETY: the function is for that operation, which stays borrowed with `self`.
                Ok(unsafe { &mut *buffers(operation) })
            }
        }
    }

    /// Gives its buffer back. It is an error if a run is active.
    pub fn into_buffer(self) -> Result<B> {
        match self.runs {
            Runs::Messages(mut cycle) => cycle.take_idle(),
            Runs::Collectives { mut cycle, unbox, .. } => {
                let operation = cycle.take_idle()?.operation().take().expect(KEPT);
                // SAFETY: the function is for that operation.
                Ok(unsafe { unbox(operation) })
            }
        }
    }
}

const KEPT: &str = "the execution keeps its operation";

impl<'a, T> Cycle<'a, T> {
    fn new(
        idle: T,
        start: impl Fn(&'a Comm, T) -> Result<Request<'a, T>, Failed<T>> + Send + 'static,
    ) -> Self {
        Self { phase: Phase::Idle(idle), start: Box::new(start) }
    }

    fn active(&self) -> Option<&Request<'a, T>> {
        if let Phase::Active(request) = &self.phase { Some(request) } else { None }
    }

    #[inline]
    fn idle(&mut self) -> Result<&mut T> {
        match &mut self.phase {
            Phase::Idle(idle) => Ok(idle),
            other => Err(other.misuse()),
        }
    }

    #[inline]
    fn take_idle(&mut self) -> Result<T> {
        self.idle()?;
        let Phase::Idle(idle) = mem::replace(&mut self.phase, Phase::Lost) else { unreachable!() };
        Ok(idle)
    }

    #[inline]
    fn start(&mut self, comm: &'a Comm) -> Result<()> {
        let idle = self.take_idle()?;
        let request = (self.start)(comm, idle).map_err(|failed| self.recover(failed))?;
        self.phase = Phase::Active(request);
        Ok(())
    }

    #[inline]
    fn end<R>(
        &mut self,
        end: impl FnOnce(Request<'a, T>) -> Result<(T, R), Failed<T>>,
    ) -> Result<R> {
        match mem::replace(&mut self.phase, Phase::Lost) {
            Phase::Active(request) => {
                let (idle, result) = end(request).map_err(|failed| self.recover(failed))?;
                self.phase = Phase::Idle(idle);
                Ok(result)
            }
            other => {
                self.phase = other;
                Err(self.phase.misuse())
            }
        }
    }

    #[cold]
    fn recover(&mut self, Failed { error, buffer }: Failed<T>) -> Error {
        self.phase = buffer.map_or(Phase::Lost, Phase::Idle);
        error
    }
}

impl<T> Phase<'_, T> {
    /// Why a call that needs another phase fails.
    #[cold]
    fn misuse(&self) -> Error {
        Error::Misuse(String::from(match self {
            Self::Idle(_) => "the persistent request is not active; start it first",
            Self::Active(_) => "the persistent request is active; wait for it or cancel it first",
            Self::Lost => "the persistent request has lost its buffer to an earlier failure",
        }))
    }
}

impl<B> Waitable for Persistent<'_, B> {}

impl<B> Pending for Persistent<'_, B> {
    fn pending(&self) -> (&Comm, Option<RequestId>) {
        (self.comm, with_cycle!(&self.runs, cycle => cycle.active().and_then(Request::id)))
    }
}

impl<B> fmt::Debug for Persistent<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Persistent").field("is_active", &self.is_active()).finish_non_exhaustive()
    }
}
