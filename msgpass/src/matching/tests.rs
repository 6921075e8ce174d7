//! Both queues against lists that are searched from the front.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use slotmap::{DefaultKey, SlotMap};

use super::*;

#[derive(Clone, Debug)]
enum Action {
    Arrive(Label),
    Post(Pattern),
    /// Takes out the nth receive or message, and with `true` puts it back in its old place.
    Withdraw(usize, bool),
    Cancel(usize, bool),
}

fn accepts(pattern: Pattern, label: Label) -> bool {
    pattern.context == label.context
        && pattern.from.is_none_or(|from| from == label.from)
        && pattern.topic.map_or(matches!(label.topic, Topic::Tag(_)), |it| it == label.topic)
}

fn label() -> impl Strategy<Value = Label> {
    let topic = prop_oneof![
        4 => (0..3_u32).prop_map(|tag| Topic::Tag(Tag(tag))),
        1 => (0..2_u32, 0..2_u32)
            .prop_map(|(sequence, signature)| Topic::Round(Round { sequence, signature })),
    ];
    (0..2_u32, 0..3_u32, topic).prop_map(|(context, from, topic)| Label {
        context: Context(context),
        from: Member(from),
        topic,
    })
}

fn action() -> impl Strategy<Value = Action> {
    let pattern = (label(), any::<bool>(), any::<bool>()).prop_map(|(label, source, tag)| {
        let (exact, is_tagged) = (label.exactly(), matches!(label.topic, Topic::Tag(_)));
        let from = exact.from.filter(|_| !(source && is_tagged));
        Pattern { from, topic: exact.topic.filter(|_| !(tag && is_tagged)), ..exact }
    });
    prop_oneof![
        4 => label().prop_map(Action::Arrive),
        4 => pattern.prop_map(Action::Post),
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
        let (mut ids, mut order) = (SlotMap::<DefaultKey, ()>::new(), Order::default());
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let mut receives = Vec::<(DefaultKey, Pattern, Order)>::new();
        let mut messages = Vec::<(DefaultKey, Label, Order)>::new();
        for action in actions {
            match action {
                Action::Arrive(label) => {
                    let expected = receives.iter().position(|it| accepts(it.1, label));
                    prop_assert_eq!(posted.take(label), expected.map(|n| receives[n].0));
                    if let Some((id, ..)) = expected.map(|n| receives.remove(n)) {
                        ids.remove(id);
                    } else {
                        let (id, order) = (ids.insert(()), order.advance());
                        unexpected.insert(id, label, order);
                        messages.push((id, label, order));
                    }
                }
                Action::Post(pattern) => {
                    let expected = messages.iter().position(|it| accepts(pattern, it.1));
                    prop_assert_eq!(unexpected.first(pattern), expected.map(|n| messages[n].0));
                    if let Some((id, ..)) = expected.map(|n| messages.remove(n)) {
                        unexpected.remove(id);
                        ids.remove(id);
                    } else {
                        let (id, order) = (ids.insert(()), order.advance());
                        posted.insert(id, pattern, order);
                        receives.push((id, pattern, order));
                    }
                }
                Action::Withdraw(n, back) => if let Some(n) = n.checked_rem(receives.len()) {
                    let (id, pattern, order) = receives[n];
                    posted.remove(id);
                    if back { posted.insert(id, pattern, order) } else { receives.remove(n); }
                },
                Action::Cancel(n, back) => if let Some(n) = n.checked_rem(messages.len()) {
                    let (id, label, order) = messages[n];
                    unexpected.remove(id);
                    if back { unexpected.insert(id, label, order) } else { messages.remove(n); }
                },
            }
        }
    }
}
