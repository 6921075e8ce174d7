//! Fetch-and-add and compare-and-swap.

use std::sync::atomic::Ordering;
use std::thread;

use farside_verbs::{Failure, Operation, Refusal, RemoteAccess, Request};

use crate::loopback::{End, deadline, pair};

#[test]
#[ignore = "needs an RDMA device"]
fn fetch_add_wraps_and_reports_the_previous_value() {
    let (mut a, b) = pair();
    let region = b.domain.expose(16, RemoteAccess::ATOMIC).unwrap();
    region.words()[1].store(0x0102_0304_0506_0708, Ordering::Release);
    let word = region.remote().get(8..).unwrap();
    a.queue_pair.post(Request::fetch_add(a.domain.buffer(64).unwrap(), word, u64::MAX)).unwrap();

    let done = a.success();
    assert_eq!(done.operation(), Operation::FetchAdd);
    assert_eq!(done.previous(), Some(0x0102_0304_0506_0708));
    assert_eq!(*done.into_buffer().unwrap(), 0x0102_0304_0506_0708_u64.to_ne_bytes());
    let words = [0, 1].map(|index| region.words()[index].load(Ordering::Acquire));
    assert_eq!(words, [0, 0x0102_0304_0506_0707]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn compare_swap_stores_only_over_the_expected_value() {
    let (mut a, b) = pair();
    let region = b.domain.expose(8, RemoteAccess::ATOMIC).unwrap();
    for (expected, new, previous, after) in [(0, 5, 0, 5), (0, 6, 5, 5), (5, 7, 5, 7)] {
        let into = a.domain.buffer(8).unwrap();
        a.queue_pair.post(Request::compare_swap(into, region.remote(), expected, new)).unwrap();
        assert_eq!(a.success().previous(), Some(previous));
        assert_eq!(region.words()[0].load(Ordering::Acquire), after);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn two_queue_pairs_that_add_to_one_word_never_draw_the_same_ticket() {
    let (End { domain, .. }, _) = pair();
    let region = domain.expose(8, RemoteAccess::ATOMIC).unwrap();
    let draw = || {
        let mut completions = domain.device().completion_queue(128).unwrap();
        let builder = domain.queue_pair(&mut completions).remote_access(RemoteAccess::ATOMIC);
        let queue_pair = builder.reliable().unwrap();
        let itself = queue_pair.address();
        let queue_pair = queue_pair.connect(&itself).unwrap();
        let mut end = End { domain: domain.clone(), completions, queue_pair };
        let into = domain.buffers(50, 8).unwrap().into_iter();
        let additions = into.map(|into| Request::fetch_add(into, region.remote(), 1));
        end.queue_pair.post_batch(additions).unwrap();
        [(); 50].map(|()| end.success().previous().unwrap())
    };
    let mut tickets = thread::scope(|scope| {
        [scope.spawn(draw), scope.spawn(draw)].map(|thread| thread.join().unwrap()).concat()
    });
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..100));
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_atomic_needs_an_aligned_word_room_for_its_result_and_permission() {
    let (mut a, b) = pair();
    let region = b.domain.expose(16, RemoteAccess::READ | RemoteAccess::WRITE).unwrap();
    let mut add = |capacity, range| {
        let (into, at) = (a.domain.buffer(capacity).unwrap(), region.remote().get(range).unwrap());
        a.queue_pair.post(Request::fetch_add(into, at, 1)).map_err(|error| error.refusal())
    };
    assert_eq!([add(8, 4..12), add(8, 0..7)], [Err(Refusal::NotAWord); 2]);
    assert!(matches!(add(7, 0..8), Err(Refusal::DoesNotFit { len: 8, room: 7, .. })));
    add(8, 0..8).unwrap();

    let done = a.completions.wait(deadline()).unwrap();
    assert_eq!((done.status(), done.previous()), (Err(Failure::AccessDenied), None));
    assert!(done.into_buffer().unwrap().is_empty());
    assert_eq!(region.words()[0].load(Ordering::Acquire), 0);
}
