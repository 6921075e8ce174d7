//! The protocol, driven frame by frame.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::buffer::Growing;
use crate::{Node, NodeId, Tag};

const TAG: Tag = Tag(7);
const ONE: Transfer = Transfer(1);
const ANY: Pattern = Pattern { from: None, tag: TAG };

fn protocol() -> Protocol {
    static PEER: std::sync::LazyLock<crate::Peer> =
        std::sync::LazyLock::new(|| Node::builder().alone(NodeId(0)).unwrap().as_peer());
    Protocol::new((0..2).map(|id| (NodeId(id), Session::new(*PEER, 64, Vec::new()))).collect())
}

fn feed(
    protocol: &mut Protocol,
    from: usize,
    header: Header,
    payload: &[u8],
    mut to: Posted<'_, '_>,
) {
    to.as_mut().map(|receive| protocol.post(receive));
    let frame = [header.encode().bytes(), payload].concat();
    assert!(protocol.handle_frame(from, &frame, to).unwrap().is_none());
}

fn receive_queued(protocol: &mut Protocol) -> Option<Vec<u8>> {
    let mut sink = Growing(Vec::new());
    let mut receive = Receive::new(ANY, &mut sink);
    protocol.post(&mut receive);
    receive.outcome()?.unwrap();
    Some(sink.0)
}

#[test]
fn a_receive_that_gives_up_halfway_leaves_the_message_for_the_next() {
    let (mut protocol, mut sink) = (protocol(), Growing::<u8>(Vec::new()));
    let mut receive = Receive::new(ANY, &mut sink);
    let offer = Header::Offer { transfer: ONE, tag: TAG, length: 4 };
    feed(&mut protocol, 1, offer, &[], Some(&mut receive));
    assert_eq!(protocol.sessions[1].outbox.front(), Some(Header::Accept(ONE).encode().bytes()));
    feed(&mut protocol, 1, Header::Data(ONE), b"ab", Some(&mut receive));
    protocol.withdraw(receive);

    assert_eq!(receive_queued(&mut protocol), None);
    feed(&mut protocol, 1, Header::Data(ONE), b"cd", None);
    assert_eq!(receive_queued(&mut protocol).unwrap(), b"abcd");
}

#[test]
fn a_receive_whose_sender_gives_up_halfway_takes_the_next_message() {
    let (mut protocol, mut sink) = (protocol(), Growing::<u8>(Vec::new()));
    let mut receive = Receive::new(ANY, &mut sink);
    let envelope = Envelope::Tagged(TAG);
    let begin = Header::Begin { transfer: ONE, envelope, length: 4 };
    feed(&mut protocol, 1, begin, &[], Some(&mut receive));
    feed(&mut protocol, 1, Header::Data(ONE), b"ab", Some(&mut receive));
    feed(&mut protocol, 0, Header::Whole(envelope), b"x", Some(&mut receive));
    assert!(receive.outcome().is_none());

    feed(&mut protocol, 1, Header::Cancel(ONE), &[], Some(&mut receive));
    assert_eq!(protocol.post(&mut receive), Some(0));
    assert_eq!(receive.outcome().unwrap().unwrap(), Label { from: 0, tag: TAG, length: 1 });
    assert_eq!(sink.0, b"x");
}

fn any_header() -> impl Strategy<Value = Header> {
    let envelope = prop_oneof![
        any::<u16>().prop_map(|id| Envelope::Request(HandlerId(id))),
        any::<u16>().prop_map(|id| Envelope::Reply(HandlerId(id))),
        Just(Envelope::Tagged(TAG)),
    ];
    let length = prop_oneof![0..20_usize, Just(usize::MAX)];
    (0..7, envelope, (0..3_u32).prop_map(Transfer), length).prop_map(
        |(kind, envelope, transfer, length)| match kind {
            0 => Header::Whole(envelope),
            1 => Header::Begin { transfer, envelope, length },
            2 => Header::Offer { transfer, tag: TAG, length },
            3 => Header::Accept(transfer),
            4 => Header::Data(transfer),
            5 => Header::Cancel(transfer),
            _ => Header::Credit { requests: length as u32, bytes: length },
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_header_reads_back_and_a_truncated_one_is_an_error(header in any_header()) {
        let encoded = header.encode();
        let (bytes, frame) = (encoded.bytes(), [encoded.bytes(), b"payload"].concat());
        prop_assert_eq!(Header::decode(&frame), Ok((header, &b"payload"[..])));
        prop_assert!((0..bytes.len()).all(|cut| Header::decode(&bytes[..cut]).is_err()));
    }

    #[test]
    fn no_frames_make_a_receive_panic_or_misreport_its_length(
        frames in prop::collection::vec(
            (prop::option::weighted(0.9, any_header()), prop::collection::vec(any::<u8>(), 0..12)),
            0..30,
        )
    ) {
        let (mut protocol, mut sink) = (protocol(), Growing::<u8>(Vec::new()));
        let mut receive = Receive::new(ANY, &mut sink);
        for (header, payload) in frames {
            let header = header.map_or(Vec::new(), |header| header.encode().bytes().to_vec());
            protocol.post(&mut receive);
            let _ = protocol.handle_frame(1, &[header, payload].concat(), Some(&mut receive));
        }
        match receive.outcome() {
            Some(Ok(label)) => prop_assert_eq!(label.length, sink.0.len()),
            _ => protocol.withdraw(receive),
        }
    }
}
