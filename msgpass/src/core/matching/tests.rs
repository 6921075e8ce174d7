//! Both queues against lists that are searched from the front.

use std::panic::Location;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Tag;
use crate::core::envelope::Order;
use crate::core::request::{Requests, Slot};
use crate::core::{Context, Envelope, Kind, Member, Pattern, Round, Topic};
use crate::data::Data;

/// A pattern, in a form that owes nothing to how those are packed.
#[derive(Clone, Copy, Debug)]
struct Wanted {
    from: Option<Member>,
    context: Context,
    topic: Option<Topic>,
}

impl Wanted {
    fn accepts(self, message: Envelope) -> bool {
        self.context == message.context()
            && self.from.is_none_or(|from| from == message.member())
            && self.topic.map_or(message.is_tagged(), |it| it == message.topic())
    }

    fn packed(self) -> Pattern {
        match (self.from, self.topic) {
            (Some(from), Some(topic)) => Envelope::new(from, self.context, topic).exactly(),
            (from, topic) => Pattern::new(from, self.context, topic.map(|it| Tag(it.number()))),
        }
    }
}

#[derive(Clone, Debug)]
enum Action {
    Arrive(Envelope),
    Post(Wanted),
    /// Takes out the nth receive or message, and with `true` puts it back in its old place.
    Withdraw(usize, bool),
    Cancel(usize, bool),
}

fn envelope() -> impl Strategy<Value = Envelope> {
    let topic = prop_oneof![
        4 => (0..3_u32).prop_map(|tag| Topic::Tag(Tag(tag))),
        1 => (0..2_u32, 0..2_u32)
            .prop_map(|(sequence, signature)| Topic::Round(Round { sequence, signature })),
    ];
    (0..2_u32, 0..3_u32, topic)
        .prop_map(|(context, from, topic)| Envelope::new(Member(from), Context(context), topic))
}

fn action() -> impl Strategy<Value = Action> {
    let wanted = (envelope(), any::<(bool, bool)>()).prop_map(|(it, (source, tag))| Wanted {
        from: Some(it.member()).filter(|_| !(source && it.is_tagged())),
        context: it.context(),
        topic: Some(it.topic()).filter(|_| !(tag && it.is_tagged())),
    });
    prop_oneof![
        4 => envelope().prop_map(Action::Arrive),
        4 => wanted.prop_map(Action::Post),
        1 => any::<(usize, bool)>().prop_map(|(n, back)| Action::Withdraw(n, back)),
        1 => any::<(usize, bool)>().prop_map(|(n, back)| Action::Cancel(n, back)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_match_is_the_one_that_a_plain_list_gives(
        actions in prop::collection::vec(action(), 1..300)
    ) {
        let (mut requests, mut order) = (Requests::new(), Order::default());
        let (mut posted, mut unexpected) = (Posted::new(), Unexpected::default());
        let mut receives = Vec::<(Slot, Wanted)>::new();
        let mut messages = Vec::<(Position, Envelope, Order)>::new();
        for action in actions {
            match action {
                Action::Arrive(envelope) => {
                    let expected = receives.iter().position(|it| it.1.accepts(envelope));
                    let first = posted.first_for(&mut requests, envelope).map(|(slot, first)| {
                        posted.take_first(first);
                        slot
                    });
                    let taken = first.or_else(|| posted.take(&mut requests, envelope));
                    prop_assert_eq!(taken, expected.map(|n| receives.remove(n).0));
                    if let Some(slot) = taken {
                        requests.remove(slot);
                    } else {
                        let order = order.advance();
                        messages.push((unexpected.insert(envelope, order, ()), envelope, order));
                    }
                }
                Action::Post(wanted) => {
                    let expected = messages.iter().position(|it| wanted.accepts(it.1));
                    let found = unexpected.first(wanted.packed());
                    prop_assert_eq!(found, expected.map(|n| messages.remove(n).0));
                    if let Some(position) = found {
                        unexpected.remove(position);
                    } else {
                        let (what, data) = ((Kind::BorrowingReceive, wanted.packed()), Data::empty::<u8>());
                        let slot = requests.insert(what, data, order.advance(), Location::caller()).slot();
                        posted.push(&mut requests, slot);
                        receives.push((slot, wanted));
                    }
                }
                Action::Withdraw(n, back) => if let Some(n) = n.checked_rem(receives.len()) {
                    posted.remove(&mut requests, receives[n].0);
                    if back {
                        posted.put_back(&mut requests, receives[n].0);
                    } else {
                        requests.remove(receives.remove(n).0);
                    }
                },
                Action::Cancel(n, back) => if let Some(n) = n.checked_rem(messages.len()) {
                    let (position, envelope, order) = messages[n];
                    unexpected.remove(position);
                    if back { messages[n].0 = unexpected.insert(envelope, order, ()) } else { messages.remove(n); }
                },
            }
        }
    }
}

#[test]
fn a_queue_that_a_flood_has_left_keeps_its_stragglers_in_order_in_less_memory() {
    let envelope = |tag| Envelope::new(Member(0), Context::FIRST, Topic::Tag(Tag(tag)));
    let (mut queue, mut order) = (Unexpected::default(), Order::default());
    for number in 0..20_000 {
        queue.insert(envelope(u32::from(number % 1000 == 999)), order.advance(), number);
    }
    let mut take = |tag| {
        let number = queue.first(envelope(tag).exactly()).map(|position| queue.remove(position))?;
        queue.compact();
        Some(number)
    };
    assert!(std::iter::from_fn(|| take(0)).eq((0..20_000).filter(|it| it % 1000 != 999)));
    assert!(std::iter::from_fn(|| take(1)).take(19).eq((999..19_000).step_by(1000)));
    assert!(queue.len() == 1 && queue.capacity() <= 1024);
}
