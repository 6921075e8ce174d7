//! Frames of any bytes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::network::Shared;
use super::rank::{HANDLER, Rank};
use crate::Tag;
use crate::buffer::Element;
use crate::matching::{Context, Member, Round, Topic};
use crate::protocol::frame::Transfer;
use crate::protocol::{Crash, Credit, Envelope, Header, Lane, Mode};
use crate::{Departure, NodeId};

/// Headers whose numbers are likely to name something, or to be at an edge.
fn header() -> impl Strategy<Value = Header> {
    let transfer = (0..4_u64).prop_map(|slot| Transfer(1 << 32 | slot));
    let size = prop_oneof![0..3_usize, Just(64), Just(300), 0..400_usize, Just(usize::MAX)];
    let topic = prop_oneof![
        3 => (0..2_u32).prop_map(|tag| Topic::Tag(Tag(tag))),
        1 => any::<(u32, u32)>()
            .prop_map(|(sequence, signature)| Topic::Round(Round { sequence, signature })),
    ];
    let context = prop_oneof![8 => Just(Context::FIRST), 1 => Just(Context::LAST)];
    let element = prop_oneof![3 => Just(0), 1 => 0..16_u8].prop_map(Element::from_bits);
    (0..15, transfer, size, (topic, element), context, any::<(bool, u32)>()).prop_map(
        |(kind, transfer, size, (topic, element), context, (bulk, count))| match kind {
            0 => Header::Whole(Envelope::Matched(context, topic, element)),
            1 => Header::Whole(Envelope::Reply(HANDLER)),
            2 => Header::Begin { envelope: Envelope::Request(HANDLER), transfer, length: size },
            3 => Header::Begin {
                envelope: Envelope::Matched(context, topic, element),
                transfer,
                length: size,
            },
            4 => Header::Offer { context, topic, element, transfer, length: size },
            5 => Header::Data(transfer),
            6 => Header::Lend { transfer, length: size },
            7 => Header::Commit(transfer),
            8 => Header::Cancel(transfer),
            9 => Header::Want { transfer, offset: size, bulk },
            10 => Header::Push { transfer, offset: size },
            11 => Header::Refuse(transfer),
            12 => Header::Credit(Lane::Tagged, Credit { messages: count, bytes: size }),
            13 => Header::Blame(Crash(
                NodeId(count),
                if bulk { Departure::Exited } else { Departure::Suspected },
            )),
            _ => Header::Abort { context, sequence: count },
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
        prop_assert_eq!(Header::decode(&frame), Ok((header, &payload[..])));
        for short in 0..frame.len() - payload.len() {
            prop_assert!(Header::decode(&frame[..short]).is_err());
        }
    }

    #[test]
    fn any_bytes_are_a_frame_or_an_error_to_both_decoders(
        frame in prop::collection::vec(prop_oneof![0..5_u8, any::<u8>()], 0..48)
    ) {
        let whole = match Header::decode(&frame) {
            Ok((Header::Whole(envelope), payload)) => Some((envelope, payload)),
            _ => None,
        };
        prop_assert_eq!(Header::decode_whole(&frame), whole);
    }

    #[test]
    fn frames_out_of_turn_touch_no_buffer_wrongly_and_leave_no_operation_behind(
        seed: u64,
        frames in prop::collection::vec((header(), payload()), 1..40),
    ) {
        let network = Shared::new(seed);
        let (mut rank, peer) = (Rank::new(0, &network), Member(1));
        let address = (peer, Envelope::Matched(Context::FIRST, Topic::Tag(Tag(0)), Element::OPAQUE));
        let send = rank.send(address, vec![1; 300], (Mode::Synchronous, false));
        let receives = [true, false].map(|is_owned| rank.post(None, None, (300, is_owned)));
        for (header, payload) in frames {
            // An engine would cut the peer off at the first error. Going on reaches more states.
            drop(rank.protocol.handle_frame(peer, &[header.encode().bytes(), &payload].concat()));
            rank.flush();
        }
        rank.lose(peer, false);
        send.into_iter().chain(receives).for_each(|held| rank.withdraw(held));
        prop_assert!(rank.protocol.operations.is_empty() && network.lock().lent.is_empty());
    }
}
