//! Memory windows.

use std::any::Any;
use std::mem;
use std::sync::atomic::Ordering;

use farside_verbs::{
    ExposedRegion, Failure, MemoryWindow, Operation, Refusal, RemoteAccess, RemoteRegion, Request,
};

use crate::loopback::{End, deadline, pair};

/// A region of three words that grants nothing itself, and a window for writing the second.
fn open_window(owner: &mut End) -> (ExposedRegion, MemoryWindow) {
    let region = owner.domain.expose_for_windows(24, RemoteAccess::empty()).unwrap();
    let window = owner.queue_pair.memory_window().unwrap();
    let window = run(owner, Request::bind(window, &region, 8..16, RemoteAccess::WRITE));
    (region, window)
}

#[track_caller]
fn run(owner: &mut End, request: Request<'_>) -> MemoryWindow {
    owner.queue_pair.post(request).unwrap();
    owner.success().into_window().unwrap()
}

fn write(peer: &mut End, word: u64, to: RemoteRegion) -> Result<(), Failure> {
    peer.queue_pair.post(Request::write(&word.to_ne_bytes(), to)).unwrap();
    peer.completions.wait(deadline()).unwrap().status()
}

fn words(region: &ExposedRegion) -> Vec<u64> {
    region.words().iter().map(|word| word.load(Ordering::Acquire)).collect()
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_window_opens_its_range_until_it_is_invalidated() {
    let (mut a, mut b) = pair();
    let (region, window) = open_window(&mut b);
    let remote = window.remote().unwrap();
    assert_eq!(write(&mut a, 1, remote), Ok(()));

    b.queue_pair.post(Request::invalidate(window)).unwrap();
    let done = b.success();
    assert_eq!(done.operation(), Operation::Invalidate);
    let window = done.into_window().unwrap();
    assert_eq!((window.remote(), write(&mut a, 2, remote)), (None, Err(Failure::AccessDenied)));
    assert_eq!(words(&region), [0, 1, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn each_bind_has_the_promised_key_and_an_earlier_key_is_denied() {
    let (mut a, mut b) = pair();
    let (region, mut window) = open_window(&mut b);
    let stale = window.remote().unwrap();
    for (word, start) in [(1, 0), (2, 16), (3, 8)] {
        window = run(&mut b, Request::invalidate(window));
        let key = window.next_key();
        window = run(&mut b, Request::bind(window, &region, start..start + 8, RemoteAccess::WRITE));
        assert_eq!(window.remote().unwrap().key(), key);
        assert_eq!(write(&mut a, word, window.remote().unwrap()), Ok(()));
    }
    assert_eq!(write(&mut a, 4, stale), Err(Failure::AccessDenied));
    assert_eq!(words(&region), [1, 3, 2]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_peer_gives_up_a_window_with_its_last_send() {
    let (mut a, mut b) = pair();
    let (region, mut window) = open_window(&mut b);
    let stale = window.remote().unwrap();
    b.post_receive(8);
    a.queue_pair.post(Request::send_with_invalidate(b"done", stale.key()).unsignaled()).unwrap();
    let received = b.success();
    assert_eq!(received.immediate(), None);
    assert_eq!(*received.into_buffer().unwrap(), *b"done");

    // This bind would fail if the window were still bound.
    window.mark_invalidated();
    let window = run(&mut b, Request::bind(window, &region, .., RemoteAccess::WRITE));
    assert_eq!(write(&mut a, 1, window.remote().unwrap()), Ok(()));
    assert_eq!(write(&mut a, 2, stale), Err(Failure::AccessDenied));
    assert_eq!(words(&region), [1, 0, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_window_that_is_wrongly_marked_as_invalidated_fails_its_next_bind() {
    let (_a, mut b) = pair();
    let (region, mut window) = open_window(&mut b);
    window.mark_invalidated();
    b.queue_pair.post(Request::bind(window, &region, .., RemoteAccess::WRITE)).unwrap();
    let done = b.completions.wait(deadline()).unwrap();
    assert_eq!(done.status(), Err(Failure::BindFailed));
    assert_eq!(done.into_window().unwrap().remote(), None);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_window_grants_only_its_own_access() {
    let (mut a, mut b) = pair();
    let (_region, window) = open_window(&mut b);
    a.queue_pair.post(Request::read(a.buffer(&[0; 8]), window.remote().unwrap())).unwrap();
    assert_eq!(a.failure(), Failure::AccessDenied);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_window_keeps_its_region_alive_and_dropping_it_revokes_its_key() {
    let (mut a, mut b) = pair();
    let (region, window) = open_window(&mut b);
    let remote = window.remote().unwrap();
    drop(region);
    assert_eq!(write(&mut a, 1, remote), Ok(()));
    drop(window);
    assert_eq!(write(&mut a, 2, remote), Err(Failure::AccessDenied));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_window_request_that_cannot_work_is_refused_and_changes_nothing() {
    let (mut a, mut b) = pair();
    let (region, bound) = open_window(&mut b);
    let plain = b.domain.expose(24, RemoteAccess::WRITE).unwrap();
    let foreign = a.domain.expose_for_windows(24, RemoteAccess::empty()).unwrap();
    let (remote, mut unbound) = (bound.remote(), b.queue_pair.memory_window().unwrap());
    let bind = |window, region, range| Request::bind(window, region, range, RemoteAccess::WRITE);
    let refuse = |end: &mut End, request, refusal| {
        let error = end.queue_pair.post(request).unwrap_err();
        assert_eq!(error.refusal(), refusal);
        error.into_window().unwrap()
    };
    for (region, range) in [(&region, 8..8), (&region, 8..25), (&plain, 0..8)] {
        unbound = refuse(&mut b, bind(unbound, region, range), Refusal::NotBindable);
    }
    unbound = refuse(&mut b, bind(unbound, &foreign, 0..8), Refusal::ForeignBuffer);
    unbound = refuse(&mut a, bind(unbound, &foreign, 0..8), Refusal::ForeignHandle);
    unbound = refuse(&mut b, Request::invalidate(unbound), Refusal::WindowUnbound);
    let bound = refuse(&mut b, bind(bound, &region, 0..8), Refusal::WindowBound);
    assert_eq!((unbound.remote(), bound.remote()), (None, remote));
    assert_eq!(write(&mut a, 1, remote.unwrap()), Ok(()));
    assert_eq!(words(&region), [0, 1, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_bound_window_its_region_and_its_queue_pair_can_be_dropped_in_any_order() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (_a, mut b) = pair();
        let (region, window) = open_window(&mut b);
        let resources: [Box<dyn Any>; 3] =
            [Box::new(region), Box::new(window), Box::new(b.queue_pair)];
        let mut resources = resources.map(Some);
        order.into_iter().for_each(|index| resources[index] = None);
        // Had the queue pair not been destroyed, it would still have all the entries.
        b.domain.queue_pair(&mut b.completions).reliable().unwrap();
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_queue_pair_can_be_dropped_with_one_window_forgotten_and_another_in_flight() {
    let (_a, mut b) = pair();
    let (region, forgotten) = open_window(&mut b);
    mem::forget(forgotten);
    let window = b.queue_pair.memory_window().unwrap();
    b.queue_pair.post(Request::bind(window, &region, .., RemoteAccess::READ).unsignaled()).unwrap();
    drop((region, b.queue_pair));
    assert!(b.completions.wait(deadline()).unwrap().into_window().is_some());
    b.domain.queue_pair(&mut b.completions).reliable().unwrap();
}
