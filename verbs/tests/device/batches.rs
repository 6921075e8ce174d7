//! Many requests behind one doorbell.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering;

use farside_verbs::{Operation, Refusal, RemoteAccess, Request, Token};

use crate::loopback::{pair, pair_with};

#[test]
#[ignore = "needs an RDMA device"]
fn a_batch_of_mixed_requests_runs_in_order() {
    let (mut a, mut b) = pair();
    let region = b.domain.expose(8, RemoteAccess::all()).unwrap();
    b.post_receive(8);
    let [sum, copy] = [(); 2].map(|()| a.domain.buffer(8).unwrap());
    a.queue_pair
        .post_batch([
            Request::write(&40_u64.to_ne_bytes(), region.remote()).unsignaled(),
            Request::fetch_add(sum, region.remote(), 2),
            Request::send(b"done").unsignaled(),
            Request::read(copy, region.remote()),
        ])
        .unwrap();
    assert_eq!(a.success().previous(), Some(40));
    assert_eq!(a.success().operation(), Operation::Read);
    assert_eq!(*b.success().into_buffer().unwrap(), *b"done");
    assert_eq!(region.words()[0].load(Ordering::Acquire), 42);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_batch_longer_than_one_doorbell_takes_arrives_whole() {
    let (mut a, _) = pair();
    let mut completions = a.domain.device().completion_queue(200).unwrap();
    let builder = a.domain.queue_pair(&mut completions).send_depth(100).receive_depth(100);
    let queue_pair = builder.reliable().unwrap();
    let itself = queue_pair.address();
    (a.queue_pair, a.completions) = (queue_pair.connect(&itself).unwrap(), completions);

    let buffers = a.domain.buffers(100, 8).unwrap();
    a.queue_pair.post_recv_batch(buffers.into_iter().zip((0..).map(Token))).unwrap();
    let bytes: Vec<u8> = (0..100).collect();
    a.queue_pair.post_batch(bytes.chunks(1).map(|byte| Request::send(byte).unsignaled())).unwrap();
    for byte in bytes {
        let received = a.success();
        assert_eq!(received.token(), Token(byte.into()));
        assert_eq!(*received.into_buffer().unwrap(), [byte]);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_batch_that_overfills_its_queue_loses_no_buffer() {
    let (mut a, mut b) = pair_with(|builder| builder.send_depth(3).receive_depth(3));
    let mut receives = b.domain.buffers(5, 8).unwrap().into_iter().zip((0..).map(Token));
    let refused = b.queue_pair.post_recv_batch(&mut receives).unwrap_err();
    assert_eq!((refused.refusal(), refused.posted(), receives.count()), (Refusal::QueueFull, 3, 1));
    assert!(refused.into_buffer().is_some());

    let mut sends = [0, 1, 2, 3, 4].map(|byte| Request::send(a.buffer(&[byte]))).into_iter();
    let refused = a.queue_pair.post_batch(&mut sends).unwrap_err();
    assert_eq!((refused.refusal(), refused.posted(), sends.len()), (Refusal::QueueFull, 3, 1));
    assert_eq!(*refused.into_buffer().unwrap(), [3]);
    for end in [&mut a, &mut b] {
        assert_eq!([(); 3].map(|()| end.success().into_buffer().unwrap()[0]), [0, 1, 2]);
    }

    b.post_receive(8);
    a.queue_pair.post_batch(sends).unwrap();
    assert_eq!(*b.success().into_buffer().unwrap(), [4]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_panic_in_the_middle_of_a_batch_leaves_the_queue_pair_working() {
    let (mut a, mut b) = pair();
    (0..2).for_each(|_| b.post_receive(8));
    let sends = [Some(b"one"), None].into_iter().map(|bytes| Request::send(bytes.unwrap()));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| a.queue_pair.post_batch(sends))).is_err());
    a.queue_pair.post(Request::send(b"two")).unwrap();
    assert_eq!([(); 2].map(|()| b.success().into_buffer().unwrap().to_vec()), [b"one", b"two"]);
}
