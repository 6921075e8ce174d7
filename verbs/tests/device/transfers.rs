//! Requests that succeed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::thread;

use farside_verbs::{Operation, QueueKey, RemoteAccess, Request, Token};

use crate::loopback::{End, deadline, pair, pair_with, pattern};

#[test]
#[ignore = "needs an RDMA device"]
fn a_send_arrives_and_both_buffers_come_back_with_their_tokens() {
    let (mut a, mut b) = pair();
    b.queue_pair.post_recv(b.domain.buffer(8192).unwrap(), Token(u64::MAX)).unwrap();
    a.queue_pair.post(Request::send(a.buffer(&pattern(5000))).token(Token(7))).unwrap();

    for (end, operation, token) in
        [(&mut a, Operation::Send, 7), (&mut b, Operation::Receive, u64::MAX)]
    {
        let number = end.queue_pair.number();
        let done = end.success();
        assert_eq!(
            (done.operation(), done.token(), done.queue_pair()),
            (operation, Token(token), number)
        );
        assert_eq!((done.byte_len(), done.immediate()), (5000, None));
        assert_eq!(*done.into_buffer().unwrap(), pattern(5000));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_slice_is_copied_as_it_is_posted() {
    let (mut a, mut b) = pair_with(|builder| builder.inline_limit(32).wait_for_receives());
    let len = a.queue_pair.inline_limit();
    let mut bytes = pattern(len);
    a.queue_pair.post(Request::send_with_immediate(&bytes[..], 0x0102_0304)).unwrap();
    bytes.fill(0);

    b.post_receive(len);
    let received = b.success();
    assert_eq!(received.immediate(), Some(0x0102_0304));
    assert_eq!(*received.into_buffer().unwrap(), pattern(len));
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_lands_at_its_offset_and_nowhere_else() {
    let (mut a, b) = pair();
    let region = b.domain.expose(24, RemoteAccess::WRITE).unwrap();
    a.queue_pair
        .post(Request::write(&42_u64.to_ne_bytes(), region.remote().get(8..).unwrap()))
        .unwrap();
    assert_eq!(a.success().operation(), Operation::Write);
    let words: Vec<_> = region.words().iter().map(|word| word.load(Ordering::Acquire)).collect();
    assert_eq!(words, [0, 42, 0]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_read_fetches_what_was_written() {
    let (mut a, b) = pair();
    let region = b.domain.expose(3000, RemoteAccess::all()).unwrap();
    a.queue_pair.post(Request::write(a.buffer(&pattern(3000)), region.remote())).unwrap();
    let buffer = a.success().into_buffer().unwrap();

    a.queue_pair.post(Request::read(buffer, region.remote().get(100..2500).unwrap())).unwrap();
    assert_eq!(*a.success().into_buffer().unwrap(), pattern(3000)[100..2500]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_write_with_an_immediate_uses_a_receive_and_leaves_its_buffer_empty() {
    let (mut a, mut b) = pair();
    let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
    b.post_receive(64);
    a.queue_pair
        .post(Request::write_with_immediate(&5_u64.to_ne_bytes(), region.remote(), 9))
        .unwrap();

    let notice = b.success();
    assert_eq!(
        (notice.operation(), notice.immediate(), notice.byte_len()),
        (Operation::WriteNotice, Some(9), 8)
    );
    assert!(notice.into_buffer().unwrap().is_empty());
    assert_eq!(region.words()[0].load(Ordering::Acquire), 5);
}

#[test]
#[ignore = "needs an RDMA device"]
fn empty_requests_need_no_buffer_at_either_end() {
    let (mut a, mut b) = pair();
    let region = b.domain.expose(8, RemoteAccess::WRITE).unwrap();
    b.queue_pair.post_recv_immediate(Token(0)).unwrap();
    b.queue_pair.post_recv_immediate(Token(1)).unwrap();
    a.queue_pair.post(Request::write(&[], region.remote())).unwrap();
    a.queue_pair.post(Request::write_with_immediate(&[], region.remote(), 1)).unwrap();
    a.queue_pair.post(Request::send_with_immediate(&[], 2)).unwrap();

    assert_eq!([(); 3].map(|()| a.success().byte_len()), [0; 3]);
    assert_eq!([(); 2].map(|()| b.success().immediate()), [Some(1), Some(2)]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn posting_and_polling_allocate_nothing() {
    let (mut a, mut b) = pair();
    let (mut outgoing, mut incoming) = (a.buffer(&pattern(512)), b.domain.buffer(512).unwrap());
    let before = ALLOCATIONS.get();
    for _ in 0..100 {
        b.queue_pair.post_recv(incoming, Token(0)).unwrap();
        a.queue_pair.post(Request::send(outgoing)).unwrap();
        outgoing = a.success().into_buffer().unwrap();
        incoming = b.success().into_buffer().unwrap();
    }
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(*incoming, pattern(512));
    assert!(ALLOCATIONS.get() > before, "the counter must notice `pattern`");
}

#[test]
#[ignore = "needs an RDMA device"]
fn batches_lists_datagrams_and_shared_receives_allocate_nothing() {
    let (End { domain, .. }, _) = pair();
    let [mut sends, mut receives] = [(); 2].map(|()| domain.device().completion_queue(64).unwrap());
    let mut shared =
        domain.shared_receive_queue(&mut receives).list_limit(2).for_datagrams().unwrap();
    let builder = domain.queue_pair(&mut sends).list_limit(2).shared_receives(&shared);
    let mut queue_pair = builder.datagram(QueueKey(1)).unwrap();
    let itself = queue_pair.address_handle(&queue_pair.address()).unwrap();
    let [mut outgoing, mut incoming] = [(); 2].map(|()| domain.buffers(2, 128).unwrap());
    outgoing.iter_mut().for_each(|buffer| buffer.extend_from_slice(&[7; 128]));

    let before = ALLOCATIONS.get();
    for _ in 0..100 {
        shared.post_recv_batch([(incoming, Token(0))]).unwrap();
        queue_pair.post_batch([Request::send_to(outgoing, &itself)]).unwrap();
        outgoing = sends.wait(deadline()).unwrap().into_list().unwrap();
        incoming = receives.wait(deadline()).unwrap().into_list().unwrap();
    }
    assert_eq!(ALLOCATIONS.get(), before);
    assert_eq!(*incoming[1], [7; 128]);
}

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Verbs do not promise this, so it is checked on each device that the tests meet.
#[test]
#[ignore = "needs an RDMA device"]
fn an_aligned_word_is_never_seen_half_written() {
    const WORDS: usize = 100;
    let (mut a, b) = pair();
    let region = b.domain.expose(WORDS * 8, RemoteAccess::WRITE).unwrap();
    let remote = region.remote();
    let writer = thread::spawn(move || {
        let mut buffer = a.buffer(&[0; WORDS * 8]);
        for round in 0..2000 {
            buffer.set_len([1, 3, WORDS][round % 3] * 8);
            buffer.fill(round as u8);
            a.queue_pair.post(Request::write(buffer, remote)).unwrap();
            buffer = a.success().into_buffer().unwrap();
        }
    });
    while !writer.is_finished() {
        for _ in 0..1000 {
            let bytes = region.words()[0].load(Ordering::Relaxed).to_ne_bytes();
            assert_eq!(bytes, [bytes[0]; 8]);
        }
    }
    writer.join().unwrap();
}
