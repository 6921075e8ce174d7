//! What every reader promises.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::time::Instant;
use std::{mem, thread};

use farside_verbs::{
    Completion, Device, Error, Failure, Operation, QueueKey, Reader, RemoteAccess, RemoteKey,
    RemoteRegion, Request, Token,
};

use crate::rig::{self, Rig};

crate::on_readers!(
    [classic: Classic, extended: Extended, with_a_field: Extended<PathBits>, direct: Direct<Rxe>],
    [
        one_request_completes_once_however_often_the_queue_is_polled,
        a_receive_gives_its_bytes_length_and_immediate,
        a_write_with_an_immediate_is_told_from_a_send,
        a_datagram_names_its_sender,
        a_shared_receive_names_its_queue_pair,
        a_send_that_invalidates_a_key_names_it,
        completions_keep_their_order_through_many_turns_of_the_ring,
        a_queue_can_fill_up_behind_a_completion_that_is_still_lent,
        draining_gives_every_completion_once_even_when_it_is_cut_short,
        draining_tells_apart_the_kinds_of_request_in_one_queue,
        unsignaled_requests_give_their_buffers_back,
        a_failure_is_reported_and_the_rest_are_flushed,
        a_lent_or_forgotten_completion_blocks_nothing,
        a_queue_pair_can_outlive_its_completion_queue,
        one_thread_can_post_while_another_polls,
        a_capacity_is_granted_up_to_the_limit_that_its_refusal_names,
    ]
);

/// The documented loop over an extended queue fails this on the soft-RoCE of rdma-core 44, which
/// then yields every slot of the ring.
fn one_request_completes_once_however_often_the_queue_is_polled<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 8);
    rig.assert_drained();
    for token in 1..=3 {
        rig.write(token);
        assert_eq!(rig.next_token(), token);
        rig.assert_drained();
    }
}

fn a_receive_gives_its_bytes_length_and_immediate<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 8);
    let number = rig.queue_pair.number();
    for (request, bytes, immediate) in [
        (Request::send_with_immediate(b"first", 0x0102_0304), &b"first"[..], Some(0x0102_0304)),
        (Request::send(b"the second"), b"the second", None),
    ] {
        rig.queue_pair.post_recv(rig.domain.buffer(64).unwrap(), Token(u64::MAX)).unwrap();
        rig.queue_pair.post(request.unsignaled()).unwrap();
        rig.next(|received| {
            assert_eq!((received.status(), received.operation()), (Ok(()), Operation::Receive));
            assert_eq!((received.token(), received.queue_pair()), (Token(u64::MAX), number));
            assert_eq!((received.byte_len(), received.immediate()), (bytes.len(), immediate));
            assert_eq!(&*received.into_buffer().unwrap(), bytes);
        });
    }
}

fn a_write_with_an_immediate_is_told_from_a_send<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 8);
    rig.queue_pair.post_recv_immediate(Token(1)).unwrap();
    let request = Request::write_with_immediate(b"abc", rig.region.remote(), 0);
    rig.queue_pair.post(request.unsignaled()).unwrap();
    let seen = rig.next(|notice| (notice.operation(), notice.byte_len(), notice.immediate()));
    assert_eq!(seen, (Operation::WriteNotice, 3, Some(0)));
}

fn a_datagram_names_its_sender<R: Reader>() {
    let domain = Device::open().unwrap().protection_domain().unwrap();
    let mut completions = domain.device().completion_queue_with::<R>(256).unwrap();
    let [mut from, mut to] =
        [(); 2].map(|()| domain.queue_pair(&mut completions).datagram(QueueKey(7)).unwrap());
    to.post_recv(domain.buffer(8).unwrap(), Token(0)).unwrap();
    let path = from.address_handle(&to.address()).unwrap();
    from.post(Request::send_to(b"hello", &path).unsignaled()).unwrap();
    rig::next(&mut completions, |received| {
        assert_eq!(received.source().unwrap().number, from.number());
        assert_eq!(&*received.into_buffer().unwrap(), b"hello");
    });
}

fn a_shared_receive_names_its_queue_pair<R: Reader>() {
    let domain = Device::open().unwrap().protection_domain().unwrap();
    let mut completions = domain.device().completion_queue_with::<R>(256).unwrap();
    let shared = domain.shared_receive_queue(&mut completions).depth(2);
    let mut shared = shared.for_connections().unwrap();
    let queue_pairs = [(); 2].map(|()| {
        let builder = domain.queue_pair(&mut completions).shared_receives(&shared);
        let queue_pair = builder.reliable().unwrap();
        let address = queue_pair.address();
        queue_pair.connect(&address).unwrap()
    });
    for mut queue_pair in queue_pairs {
        shared.post_recv_immediate(Token(0)).unwrap();
        queue_pair.post(Request::send(b"").unsignaled()).unwrap();
        let seen = rig::next(&mut completions, |done| (done.status(), done.queue_pair()));
        assert_eq!(seen, (Ok(()), queue_pair.number()));
    }
}

fn a_send_that_invalidates_a_key_names_it<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 8);
    let region = rig.domain.expose_for_windows(8, RemoteAccess::empty()).unwrap();
    let window = rig.queue_pair.memory_window().unwrap();
    rig.queue_pair.post(Request::bind(window, &region, 0..8, RemoteAccess::WRITE)).unwrap();
    let window = rig.next(|bound| bound.into_window()).unwrap();
    let key = window.remote().unwrap().key();
    rig.queue_pair.post_recv(rig.domain.buffer(8).unwrap(), Token(0)).unwrap();
    rig.queue_pair.post(Request::send_with_invalidate(b"done", key).unsignaled()).unwrap();
    let seen = rig.next(|done| (done.status(), done.invalidated_key(), done.immediate()));
    assert_eq!(seen, (Ok(()), Some(key), None));
}

fn completions_keep_their_order_through_many_turns_of_the_ring<R: Reader>() {
    let mut rig = Rig::<R>::new(40, 1);
    let mut first = 0;
    for burst in [1, 15, 16, 17, 40, 33, 2, 40, 39, 40] {
        let tokens = first..first + burst;
        tokens.clone().for_each(|token| rig.write(token));
        tokens.for_each(|token| assert_eq!(rig.next_token(), token));
        rig.assert_drained();
        first += burst;
    }
}

/// Soft-RoCE rounds a capacity up to one less than a power of two, so 6 leaves room for one entry
/// that has been read, and not for all that a reader may hold.
fn a_queue_can_fill_up_behind_a_completion_that_is_still_lent<R: Reader>() {
    let device = Device::open().unwrap();
    let domain = device.protection_domain().unwrap();
    let mut sends = device.completion_queue(8).unwrap();
    let mut receives = device.completion_queue_with::<R>(6).unwrap();
    let builder = domain.queue_pair(&mut sends).receive_completions(&mut receives);
    let queue_pair = builder.send_depth(8).receive_depth(6).reliable().unwrap();
    let address = queue_pair.address();
    let mut queue_pair = queue_pair.connect(&address).unwrap();
    // A send is acknowledged after its receive has completed.
    let mut deliver = |immediate| {
        queue_pair.post_recv_immediate(Token(0)).unwrap();
        queue_pair.post(Request::send_with_immediate(b"", immediate)).unwrap();
        sends.wait(rig::deadline()).unwrap().status().unwrap();
    };

    (0..6).for_each(&mut deliver);
    let mut expected = 0;
    let mut refill = |lent: Completion<'_, R>| {
        deliver(expected + 6);
        assert_eq!(lent.immediate(), Some(expected));
        expected += 1;
        // Enough for the ring to wrap, and for its slots to go back in several lots.
        if expected < 140 { Ok(()) } else { Err(Error::NoDevice) }
    };
    (0..7).for_each(|_| rig::next(&mut receives, &mut refill).unwrap());
    let deadline = rig::deadline();
    while receives.drain(&mut refill).is_ok() {
        assert!(Instant::now() < deadline);
    }
    for immediate in 140..146 {
        assert_eq!(rig::next(&mut receives, |next| next.immediate()), Some(immediate));
    }
}

fn unsignaled_requests_give_their_buffers_back<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 1);
    let mut buffer = rig.domain.buffer(4).unwrap();
    buffer.extend_from_slice(b"mine");
    rig.queue_pair.post(Request::write(buffer, rig.region.remote()).unsignaled()).unwrap();
    rig.write(2);
    assert_eq!(&*rig.next(|written| written.into_buffer()).unwrap(), b"mine");
    assert_eq!(rig.next_token(), 2);
    rig.assert_drained();
}

fn a_failure_is_reported_and_the_rest_are_flushed<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 8);
    rig.queue_pair.post_recv(rig.domain.buffer(8).unwrap(), Token(2)).unwrap();
    let nowhere = RemoteRegion::new(rig.region.remote().address(), 8, RemoteKey(0x7fff_ff00));
    rig.queue_pair.post(Request::write(b"x", nowhere).token(Token(1))).unwrap();
    let mut seen = [(); 2].map(|()| {
        rig.next(|failed| (failed.token().0, failed.status(), failed.into_buffer().is_some()))
    });
    seen.sort_by_key(|&(token, ..)| token);
    // Both ends are one queue pair, so the denial races with the flush that it causes.
    assert!(matches!(seen[0], (1, Err(Failure::AccessDenied | Failure::Flushed), false)));
    assert_eq!(seen[1], (2, Err(Failure::Flushed), true));
    rig.assert_drained();
}

fn a_lent_or_forgotten_completion_blocks_nothing<R: Reader>() {
    let mut rig = Rig::<R>::new(8, 8);
    rig.write(1);
    rig.next(|completion| mem::forget(completion));
    rig.write(2);
    let Rig { domain, mut completions, mut queue_pair, region: _region } = rig;
    rig::next(&mut completions, |lent| {
        queue_pair.post_recv(domain.buffer(8).unwrap(), Token(3)).unwrap();
        drop(queue_pair);
        assert_eq!((lent.status(), lent.token()), (Ok(()), Token(2)));
    });
    rig::next(&mut completions, |left| {
        assert!(matches!(left.status(), Err(Failure::Abandoned | Failure::Flushed)));
        assert!(left.token() == Token(3) && left.into_buffer().is_some());
    });
}

fn a_queue_pair_can_outlive_its_completion_queue<R: Reader>() {
    let Rig { domain, completions, mut queue_pair, region } = Rig::<R>::new(8, 8);
    drop((domain, completions));
    queue_pair.post(Request::write(&7_u64.to_ne_bytes(), region.remote())).unwrap();
    let deadline = rig::deadline();
    while region.words()[0].load(Ordering::Acquire) != 7 {
        assert!(Instant::now() < deadline);
        thread::yield_now();
    }
}

fn one_thread_can_post_while_another_polls<R: Reader>() {
    const COUNT: u64 = 500;
    let Rig { mut completions, mut queue_pair, region, .. } = Rig::<R>::new(6, 1);
    let deadline = rig::deadline();
    thread::scope(|scope| {
        scope.spawn(move || {
            for token in (0..COUNT).map(Token) {
                let seen = rig::next(&mut completions, |done| (done.status(), done.token()));
                assert_eq!(seen, (Ok(()), token));
            }
        });
        for token in (0..COUNT).map(Token) {
            while queue_pair.send_room() == 0 && Instant::now() < deadline {
                thread::yield_now();
            }
            queue_pair.post(Request::write(b"x", region.remote()).token(token)).unwrap();
        }
    });
}

fn a_capacity_is_granted_up_to_the_limit_that_its_refusal_names<R: Reader>() {
    let device = Device::open().unwrap();
    let Err(Error::OutOfRange { most, .. }) = device.completion_queue_with::<R>(0) else {
        panic!("an empty queue was not refused");
    };
    assert!(device.completion_queue_with::<R>(most).is_ok());
    for capacity in [most + 1, usize::MAX] {
        let refused = device.completion_queue_with::<R>(capacity);
        assert!(matches!(refused, Err(Error::OutOfRange { .. })));
    }
}

/// Mixes two routes, requests with and without buffers, silent ones, and abandoned ones.
fn draining_gives_every_completion_once_even_when_it_is_cut_short<R: Reader>() {
    let Rig { domain, mut completions, mut queue_pair, region } = Rig::<R>::new(32, 32);
    for token in 0..24 {
        let buffer = domain.buffer(8).unwrap();
        queue_pair.post_recv(buffer, Token(100 + token)).unwrap();
        match token % 3 {
            _ if token >= 18 => Ok(()),
            0 => queue_pair.post(Request::send(&[token as u8]).unsignaled()),
            1 => queue_pair.post(Request::send(&[token as u8]).token(Token(token))),
            _ => (queue_pair.post(Request::write(b"x", region.remote()).unsignaled()))
                .and_then(|()| queue_pair.post(Request::send(&[token as u8]).token(Token(token)))),
        }
        .unwrap();
    }

    let (mut sends, mut receives, deadline) = (Vec::new(), Vec::new(), rig::deadline());
    let mut queue_pair = Some(queue_pair);
    while receives.len() < 24 {
        assert!(Instant::now() < deadline, "{sends:?} {receives:?}");
        queue_pair.take_if(|_| (sends.len(), receives.len()) == (12, 18));
        let _cut_short = catch_unwind(AssertUnwindSafe(|| {
            completions.drain(|completion| {
                let (Token(token), status) = (completion.token(), completion.status());
                match completion.into_buffer() {
                    None => sends.push(token),
                    Some(buffer) => receives.push((token, status, buffer.first().copied())),
                }
                match token % 7 {
                    2 => Err(Error::NoDevice),
                    5 => resume_unwind(Box::new(())),
                    _ => Ok(()),
                }
            })
        }));
    }
    assert_eq!(sends, (0..18).filter(|token| token % 3 != 0).collect::<Vec<_>>());
    let expected = (0..24).map(|n| match n {
        ..18 => (100 + n, Ok(()), Some(n as u8)),
        _ => (100 + n, Err(Failure::Abandoned), None),
    });
    assert_eq!(receives, expected.collect::<Vec<_>>());
    assert!(completions.poll().unwrap().is_none());
}

/// Neighbours differ in operation, cargo or status, each of which must end a run.
fn draining_tells_apart_the_kinds_of_request_in_one_queue<R: Reader>() {
    let Rig { domain, mut completions, mut queue_pair, region } = Rig::<R>::new(8, 1);
    let (there, word) = (region.remote(), || Request::write(b"farside!", region.remote()));
    let mut buffer = domain.buffer(8).unwrap();
    buffer.extend_from_slice(b"mine");
    queue_pair.post_recv_immediate(Token(9)).unwrap();
    let nowhere = RemoteRegion::new(there.address(), 8, RemoteKey(0x7fff_ff00));
    let requests = [word(), Request::send(b""), word(), word(), Request::write(buffer, there)];
    let rest = [word(), Request::write(b"x", nowhere)];
    for (token, request) in (0..).zip(requests.into_iter().chain(rest)) {
        queue_pair.post(request.token(Token(token))).unwrap();
    }

    let (mut seen, deadline) = (Vec::new(), rig::deadline());
    while seen.len() < 8 {
        assert!(Instant::now() < deadline, "{seen:?}");
        let drained = completions.drain(|done| {
            let (Token(token), operation, len) = (done.token(), done.operation(), done.byte_len());
            seen.push((token, operation, len, done.status().is_ok(), done.into_buffer().is_some()));
            Ok::<_, Error>(())
        });
        drained.unwrap();
    }
    seen.sort_by_key(|&(token, ..)| token);
    let written = |token| (token, Operation::Write, 8, true, false);
    let expected = [
        written(0),
        (1, Operation::Send, 0, true, false),
        written(2),
        written(3),
        (4, Operation::Write, 4, true, true),
        written(5),
        (6, Operation::Write, 0, false, false),
        (9, Operation::Receive, 0, true, false),
    ];
    assert_eq!(seen, expected);
}
