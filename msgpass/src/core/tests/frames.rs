//! Frames of any bytes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::network::{Arrival, Shared};
use super::rank::{HANDLER, Rank};
use crate::core::credit::{Credit, Lane};
use crate::core::frame::{Header, Transfer};
use crate::core::{Context, Crash, Delivery, Envelope, Kind, Member, Round, Topic};
use crate::data::Element;
use crate::{Departure, NodeId, Tag};

const PEER: Member = Member(1);

/// Headers whose numbers are likely to name something, or to be at an edge.
fn header() -> impl Strategy<Value = Header> {
    let transfer = (0..4_u64).prop_map(|slot| Transfer((slot + 1) << 32 | slot));
    let size = prop_oneof![0..3_usize, Just(64), Just(300), 0..400_usize, Just(usize::MAX)];
    let topic = prop_oneof![
        3 => (0..2_u32).prop_map(|tag| Topic::Tag(Tag(tag))),
        1 => any::<(u32, u32)>()
            .prop_map(|(sequence, signature)| Topic::Round(Round { sequence, signature })),
    ];
    let context = prop_oneof![8 => Just(Context::FIRST), 1 => Just(Context::LAST)];
    let element = prop_oneof![3 => Just(0), 1 => 0..16_u8].prop_map(Element::from_bits);
    (0..15, transfer, size, (topic, element), context, any::<(bool, u32)>()).prop_map(
        |(kind, transfer, size, (topic, element), context, (bulk, count))| {
            let envelope = |topic| Envelope::new(PEER, context, topic);
            let first =
                |envelope| Header::FirstFragment { envelope, element, transfer, length: size };
            match kind {
                0 => Header::Eager(envelope(topic), element),
                1 => Header::Eager(envelope(Topic::Reply(HANDLER)), element),
                2 => first(envelope(Topic::Active(HANDLER))),
                3 => first(envelope(topic)),
                4 => Header::RequestToSend {
                    envelope: envelope(topic),
                    element,
                    transfer,
                    length: size,
                },
                5 => Header::Fragment(transfer),
                6 => Header::RemoteKey { transfer, length: size },
                7 => Header::Finished(transfer),
                8 => Header::Cancel(transfer),
                9 => Header::ClearToSend { transfer, offset: size, bulk },
                10 => Header::ClearToWrite { transfer, offset: size },
                11 => Header::Refuse(transfer),
                12 => Header::Credit(Lane::Tagged, Credit { messages: count, bytes: size }),
                13 => Header::Crash(Crash(
                    NodeId(count),
                    if bulk { Departure::Exited } else { Departure::Suspected },
                )),
                _ => Header::Abort { context, sequence: count },
            }
        },
    )
}

/// A payload is never as long as a key, which would be an address for the network to follow.
fn payload() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..16)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_header_is_read_as_it_was_written(header in header(), payload in payload()) {
        let frame = [header.encode().bytes(), &payload].concat();
        prop_assert!(frame.len() <= Header::LONGEST + payload.len());
        prop_assert_eq!(Header::decode(PEER, &frame), Ok((header, &payload[..])));
        for short in 0..frame.len() - payload.len() {
            prop_assert!(Header::decode(PEER, &frame[..short]).is_err());
        }
    }

    #[test]
    fn the_delivery_loop_refuses_whatever_the_decoder_does(
        frame in prop::collection::vec(prop_oneof![0..5_u8, any::<u8>()], 0..48)
    ) {
        let network = Shared::new(0);
        network.lock().arrivals.insert(0, [Arrival::Frame(PEER.0, frame.clone())].into());
        let delivery = Rank::new(0, &network).deliver();
        match Header::decode(PEER, &frame) {
            Err(_) => prop_assert!(matches!(delivery, Delivery::Trouble(_))),
            Ok((Header::Eager(envelope, _), _)) if envelope.is_matched() => {
                prop_assert!(matches!(delivery, Delivery::Handled));
            }
            Ok((Header::Eager(..), _)) => prop_assert!(matches!(delivery, Delivery::Active)),
            Ok(_) => {}
        }
    }

    #[test]
    fn frames_out_of_turn_touch_no_buffer_wrongly_and_leave_no_request_behind(
        seed: u64,
        frames in prop::collection::vec((header(), payload()), 1..40),
    ) {
        let network = Shared::new(seed);
        let mut rank = Rank::new(0, &network);
        let envelope = Envelope::new(PEER, Context::FIRST, Topic::Tag(Tag(0)));
        let send = rank.send((Kind::SynchronousSend, envelope), &[1; 300], false);
        let receives = [true, false].map(|is_owned| rank.post(None, None, (300, is_owned)));
        for (header, payload) in frames {
            // An engine would cut the peer off at the first error. Going on reaches more states.
            let frame = [header.encode().bytes(), &payload].concat();
            network.lock().arrivals.insert(0, [Arrival::Frame(PEER.0, frame)].into());
            rank.deliver();
            rank.flush();
        }
        rank.lose(PEER, false);
        send.into_iter().chain(receives).for_each(|held| rank.withdraw(held));
        prop_assert!(rank.protocol.requests.iter().next().is_none() && network.lock().lent.is_empty());
    }
}
