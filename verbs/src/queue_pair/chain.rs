//! Handing work to the provider, one request at a time or many with one doorbell.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::ptr;

use super::PostError;
use crate::{Refusal, Resources, sys};

/// The most elements that one request has.
pub(super) const MOST_ELEMENTS: usize = 32;
/// The requests and the elements behind one doorbell, which take 12 KiB of stack.
const BATCH_REQUESTS: usize = 64;
const BATCH_ELEMENTS: usize = 256;

/// Room for at least `MOST_ELEMENTS`.
pub(super) type Elements = [MaybeUninit<sys::ibv_sge>];

/// A queue that takes requests of type `R`.
///
/// # Safety
///
/// Once linked to its elements, what `stage` returns must be sound to pass to `submit` for as long
/// as the queue is borrowed and the borrows in `R` last.
pub(super) unsafe trait Queue<R> {
    type Work: Work;

    /// Checks and records `request`, and describes it at the start of `elements` and in the result.
    fn stage(&mut self, request: R, elements: &mut Elements) -> Result<Self::Work, PostError>;

    /// Calls the provider.
    ///
    /// # Safety
    ///
    /// `first` must link all that was staged since the last call, in order.
    unsafe fn submit(&mut self, first: *mut Self::Work, refused: &mut *mut Self::Work) -> c_int;

    /// Takes back `work`.
    ///
    /// # Safety
    ///
    /// It must be the last that was staged, and the provider must have refused it.
    unsafe fn retract(&mut self, work: &Self::Work) -> Resources;

    /// Takes no more requests, since the record of them may differ from the device's.
    fn fail(&mut self);
}

/// One of C's work requests.
pub(super) trait Work {
    fn element_count(&self) -> usize;
    fn link(&mut self, elements: *mut sys::ibv_sge, next: *mut Self);
}

impl Work for sys::ibv_send_wr {
    #[inline]
    fn element_count(&self) -> usize {
        self.num_sge as usize
    }

    #[inline]
    fn link(&mut self, elements: *mut sys::ibv_sge, next: *mut Self) {
        (self.sg_list, self.next) = (elements, next);
    }
}

impl Work for sys::ibv_recv_wr {
    #[inline]
    fn element_count(&self) -> usize {
        self.num_sge as usize
    }

    #[inline]
    fn link(&mut self, elements: *mut sys::ibv_sge, next: *mut Self) {
        (self.sg_list, self.next) = (elements, next);
    }
}

#[inline]
pub(super) fn post_one<R, Q: Queue<R>>(queue: &mut Q, request: R) -> Result<(), PostError> {
    let mut elements = [const { MaybeUninit::uninit() }; MOST_ELEMENTS];
    let mut work = queue.stage(request, &mut elements)?;
    work.link(elements.as_mut_ptr().cast(), ptr::null_mut());
    let mut refused = ptr::null_mut();
    // SAFETY: this is all that was staged.
    let code = unsafe { queue.submit(&mut work, &mut refused) };
    if code == 0 {
        return Ok(());
    }
    let resources = if refused.is_null() {
        // Soft-RoCE reports a failed doorbell in this way, with the request already in its queue.
        queue.fail();
        Resources::Nothing
    } else {
        // SAFETY: the provider refused the only request.
        unsafe { queue.retract(&work) }
    };
    Err(PostError::new(Refusal::Device(code.saturating_abs()), resources))
}

/// Posts up to the first request that is refused, and takes none after it from `requests`.
#[inline]
pub(super) fn post_all<R, Q: Queue<R>>(
    queue: &mut Q,
    requests: impl Iterator<Item = R>,
) -> Result<(), PostError> {
    let mut works = [const { MaybeUninit::uninit() }; BATCH_REQUESTS];
    let mut elements = [const { MaybeUninit::uninit() }; BATCH_ELEMENTS];
    let (works, elements) = (&mut works, &mut elements);
    let mut batch =
        Batch { queue, works, elements, staged: 0, used: 0, posted: 0, requests: PhantomData };
    let staging = batch.extend(requests);
    let (refusal, resources) = match (staging, batch.ring()) {
        (Ok(()), Ok(())) => return Ok(()),
        // Any resources from staging belong to a later request than the one that the device
        // refused.
        (_, Err(refusal)) => (refusal, Resources::Nothing),
        (Err(error), Ok(())) => (error.refusal, error.resources),
    };
    Err(PostError { refusal, resources, posted: batch.posted })
}

struct Batch<'a, R, Q: Queue<R>> {
    queue: &'a mut Q,
    works: &'a mut [MaybeUninit<Q::Work>; BATCH_REQUESTS],
    elements: &'a mut [MaybeUninit<sys::ibv_sge>; BATCH_ELEMENTS],
    /// How many of `works` wait for the doorbell.
    staged: usize,
    /// How many of `elements` they have.
    used: usize,
    posted: usize,
    requests: PhantomData<R>,
}

impl<R, Q: Queue<R>> Batch<'_, R, Q> {
    #[inline]
    fn extend(&mut self, requests: impl Iterator<Item = R>) -> Result<(), PostError> {
        for request in requests {
            let work = self.queue.stage(request, &mut self.elements[self.used..])?;
            self.used += self.works[self.staged].write(work).element_count();
            self.staged += 1;
            if self.staged == BATCH_REQUESTS || self.used + MOST_ELEMENTS > BATCH_ELEMENTS {
                self.ring().map_err(|refusal| PostError::new(refusal, Resources::Nothing))?;
            }
        }
        Ok(())
    }

    fn ring(&mut self) -> Result<(), Refusal> {
        let count = mem::take(&mut self.staged);
        if count == 0 {
            return Ok(());
        }
        self.used = 0;
        let first = self.works.as_mut_ptr().cast::<Q::Work>();
        let mut elements = self.elements.as_mut_ptr().cast::<sys::ibv_sge>();
        let mut refused = ptr::null_mut();
        // SAFETY: the first `count` works are all that was staged, and their elements lie in order.
        let code = unsafe {
            for index in 0..count {
                let next = if index + 1 < count { first.add(index + 1) } else { ptr::null_mut() };
                let work = &mut *first.add(index);
                work.link(elements, next);
                elements = elements.add(work.element_count());
            }
            self.queue.submit(first, &mut refused)
        };
        if code == 0 {
            self.posted += count;
            return Ok(());
        }
        // An error has room for one request's resources, so the refused ones stay in the ledger.
        self.queue.fail();
        let accepted = (0..count).position(|index| first.wrapping_add(index) == refused);
        self.posted += accepted.unwrap_or(count);
        Err(Refusal::Device(code.saturating_abs()))
    }
}

/// If the caller's iterator panics, what was recorded must still reach the device: a later entry
/// would vouch for it.
impl<R, Q: Queue<R>> Drop for Batch<'_, R, Q> {
    #[inline]
    fn drop(&mut self) {
        if self.staged > 0 {
            // A refusal has failed the queue, which says so from then on.
            let _ = self.ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{self, AssertUnwindSafe};

    use super::*;

    /// A provider that notes the requests behind each doorbell. A request is its element count.
    #[derive(Default)]
    struct Provider {
        staged: u64,
        doorbells: Vec<Vec<u64>>,
        refuses: Option<u64>,
        has_failed: bool,
    }

    // SAFETY: `submit` reads only the works, and the elements that `stage` wrote.
    unsafe impl Queue<usize> for Provider {
        type Work = sys::ibv_recv_wr;

        fn stage(&mut self, count: usize, room: &mut Elements) -> Result<Self::Work, PostError> {
            if count > MOST_ELEMENTS {
                return Err(PostError::new(Refusal::QueueFull, Resources::Nothing));
            }
            self.staged += 1;
            room[..count].fill(MaybeUninit::new(sys::ibv_sge {
                addr: self.staged,
                length: 1,
                lkey: 0,
            }));
            Ok(sys::ibv_recv_wr { wr_id: self.staged, num_sge: count as _, ..Default::default() })
        }

        unsafe fn submit(&mut self, mut next: *mut Self::Work, bad: &mut *mut Self::Work) -> c_int {
            self.doorbells.push(Vec::new());
            // SAFETY: the caller has linked the works.
            while let Some(work) = unsafe { next.as_ref() } {
                if self.refuses == Some(work.wr_id) {
                    *bad = next;
                    return 22;
                }
                // SAFETY: and each work to its elements.
                let own = unsafe { std::slice::from_raw_parts(work.sg_list, work.element_count()) };
                assert!(own.iter().all(|element| element.addr == work.wr_id));
                self.doorbells.last_mut().unwrap().push(work.wr_id);
                next = work.next;
            }
            0
        }

        unsafe fn retract(&mut self, _: &Self::Work) -> Resources {
            self.staged -= 1;
            Resources::Nothing
        }

        fn fail(&mut self) {
            self.has_failed = true;
        }
    }

    fn doorbells(requests: &[usize]) -> Vec<usize> {
        let mut provider = Provider::default();
        post_all(&mut provider, requests.iter().copied()).unwrap();
        assert!(provider.doorbells.concat().into_iter().eq(1..=requests.len() as u64));
        provider.doorbells.iter().map(Vec::len).collect()
    }

    #[test]
    fn a_batch_rings_once_for_every_64_requests_or_fewer_long_lists() {
        assert_eq!(doorbells(&[]), [0; 0]);
        assert_eq!(doorbells(&[1, 0, 3]), [3]);
        assert_eq!(doorbells(&[3; 130]), [64, 64, 2]);
        assert_eq!(doorbells(&[MOST_ELEMENTS; 9]), [8, 1]);
    }

    #[test]
    fn a_refusal_posts_what_came_before_and_leaves_what_comes_after() {
        let (mut provider, mut requests) = (Provider::default(), [1, 1, 99, 2].into_iter());
        let error = post_all(&mut provider, &mut requests).unwrap_err();
        assert_eq!((error.refusal(), error.posted()), (Refusal::QueueFull, 2));
        assert_eq!((requests.next(), provider.has_failed), (Some(2), false));
        assert_eq!(provider.doorbells, [[1, 2]]);
    }

    #[test]
    fn a_provider_that_refuses_fails_the_queue_only_in_a_batch() {
        let mut provider = Provider { refuses: Some(1), ..Default::default() };
        assert_eq!(post_one(&mut provider, 1).unwrap_err().refusal(), Refusal::Device(22));
        assert_eq!((provider.staged, provider.has_failed), (0, false));

        provider.refuses = Some(66);
        let error = post_all(&mut provider, [1; 70].into_iter()).unwrap_err();
        assert_eq!((error.refusal(), error.posted()), (Refusal::Device(22), 65));
        assert!(provider.has_failed);
    }

    #[test]
    fn requests_taken_before_a_panic_are_posted() {
        let mut provider = Provider::default();
        let requests = (0..3).inspect(|&index| assert!(index < 2));
        assert!(
            panic::catch_unwind(AssertUnwindSafe(|| post_all(&mut provider, requests))).is_err()
        );
        assert_eq!(provider.doorbells, [[1, 2]]);
    }
}
