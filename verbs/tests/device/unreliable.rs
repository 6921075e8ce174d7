//! Connections without acknowledgements.

use std::sync::atomic::Ordering;

use farside_verbs::{
    CompletionQueue, Device, Operation, QueuePair, RemoteAccess, Request, Token, Unreliable,
};

use crate::loopback::{deadline, pattern};

fn pair() -> [(QueuePair<Unreliable>, CompletionQueue); 2] {
    let domain = Device::open().unwrap().protection_domain().unwrap();
    let ends = [(); 2].map(|()| {
        let mut completions = domain.device().completion_queue(128).unwrap();
        let builder = domain.queue_pair(&mut completions).remote_access(RemoteAccess::all());
        (builder.unreliable().unwrap(), completions)
    });
    let mut peers = [ends[1].0.address(), ends[0].0.address()].into_iter();
    ends.map(|(end, completions)| (end.connect(&peers.next().unwrap()).unwrap(), completions))
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_unreliable_connection_carries_sends_and_writes() {
    let [(mut a, _sent), (mut b, mut received)] = pair();
    let region = b.domain().expose(8, RemoteAccess::WRITE).unwrap();
    let [mut message, room] = [(); 2].map(|()| a.domain().buffer(3000).unwrap());
    message.extend_from_slice(&pattern(3000));
    b.post_recv(room, Token(0)).unwrap();
    b.post_recv_immediate(Token(1)).unwrap();
    a.post(Request::send(message)).unwrap();
    a.post(Request::write_with_immediate(&7_u64.to_ne_bytes(), region.remote(), 9)).unwrap();

    assert_eq!(*received.wait(deadline()).unwrap().into_buffer().unwrap(), pattern(3000));
    let notice = received.wait(deadline()).unwrap();
    assert_eq!((notice.operation(), notice.immediate()), (Operation::WriteNotice, Some(9)));
    assert_eq!(region.words()[0].load(Ordering::Acquire), 7);
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_unreliable_send_succeeds_though_its_peer_has_vanished() {
    let [(mut a, mut sent), b] = pair();
    drop(b);
    a.post(Request::send(b"anyone?")).unwrap();
    assert_eq!(sent.wait(deadline()).unwrap().status(), Ok(()));
}
