//! The kit passes a correct transport, and names the rule that a faulty one breaks.

mod dma;
mod wire;

use std::time::Duration;

use farside_msgpass::conformance::{self, Kit, Rule, Violation};

use self::dma::BulkFault;
use self::wire::{Fault, Wire, factory};

/// The wire does all of its work inside the kit's calls, so no patience is too short for it.
fn hasty() -> Kit {
    Kit::new().patience(Duration::from_millis(20))
}

#[track_caller]
fn breaks(rule: Rule, faults: impl IntoIterator<Item = Fault>) -> Violation {
    let mut last = None;
    for fault in faults {
        let verdict = match fault {
            Fault::Bulk(_) => hasty().frames(8).check_bulk(factory(fault)),
            _ => hasty().check(factory(fault)),
        };
        assert_eq!(verdict.as_ref().map_err(Violation::rule), Err(rule), "{fault:?}: {verdict:?}");
        last = verdict.err();
    }
    last.unwrap()
}

#[test]
fn a_correct_transport_passes() {
    conformance::check(factory(Fault::None)).unwrap();
    conformance::check_bulk(factory(Fault::None)).unwrap();
    hasty().check_bulk(factory(Fault::Bulk(BulkFault::OnlyPieces))).unwrap();
}

#[test]
fn a_dropped_frame_is_named_with_its_number_and_lane() {
    let violation = breaks(Rule::NoLoss, [2, 50, 1000].map(Fault::Drops)).to_string();
    for fact in
        ["NoLoss", "one at a time", "frame 997 from node 0 to node 1 (55 bytes)", "later ones did"]
    {
        assert!(violation.contains(fact), "{violation}");
    }
}

#[test]
fn a_duplicate_is_named() {
    breaks(Rule::NoDuplicates, [1, 50, 1000].map(Fault::Duplicates));
}

#[test]
fn reordering_is_named() {
    breaks(Rule::InOrder, [1, 50, 1000].map(Fault::Reorders));
}

#[test]
fn truncation_is_named() {
    breaks(Rule::Whole, [1, 50, 1000].map(Fault::Truncates));
}

#[test]
fn corruption_is_named() {
    breaks(Rule::Intact, [1, 50, 1000].map(Fault::Corrupts));
}

#[test]
fn a_frame_under_the_wrong_peer_is_named() {
    breaks(Rule::RightPeer, [1, 50, 1000].map(Fault::NamesWrongSender));
    breaks(Rule::RightPeer, [1, 50, 1000].map(Fault::SendsToWrongPeer));
}

#[test]
fn a_false_answer_about_room_is_named() {
    use Fault::{OverwritesWhenBusy, SaysBusyButSends, SaysTakenWhenBusy};
    breaks(Rule::HonestBusy, [SaysTakenWhenBusy, OverwritesWhenBusy, SaysBusyButSends]);
    breaks(Rule::MakesRoom, [Fault::StaysBusy]);
}

#[test]
fn a_poll_that_keeps_frames_back_is_named() {
    breaks(Rule::Delivers, [Fault::NeverDelivers, Fault::HoldsBackLastFrame]);
}

#[test]
fn a_wrong_limit_is_named() {
    breaks(Rule::HonestLimit, [1001, usize::MAX].map(|stated| Fault::RefusesLongFrames { stated }));
    breaks(Rule::HonestLimit, [Fault::DropsLongFrames, Fault::StatesTinyLimit]);
}

#[test]
fn a_sleeper_that_is_not_woken_is_named() {
    breaks(Rule::Wakes, [1, 50, 1000].map(Fault::MissesWakeUp));
    breaks(Rule::Wakes, [Fault::HasNoDescriptor, Fault::NeverWakesForRoom]);
}

#[test]
fn a_part_that_is_left_out_is_named() {
    breaks(Rule::Gathers, [Fault::StopsAtEmptyPart]);
}

#[test]
fn a_needless_error_is_named() {
    breaks(Rule::NoFalseFailure, [50, 1000].map(Fault::FailsForNoReason));
    breaks(Rule::Connects, [Fault::DeclinesEveryone]);
    let violation = conformance::check::<Wire>(|_| Err("no driver".into())).unwrap_err();
    assert!(violation.rule() == Rule::Connects && violation.evidence().contains("no driver"));
}

#[test]
fn a_panic_is_reported_with_its_message() {
    let violation = breaks(Rule::NeverPanics, [Fault::Panics]);
    assert_eq!(violation.evidence(), "`try_send` on node 0 panicked: the ring is full");
}

#[test]
fn a_call_that_never_returns_does_not_hang_the_kit() {
    assert!(breaks(Rule::NeverBlocks, [Fault::Blocks]).evidence().contains("`try_send`"));
}

#[test]
fn faults_in_removing_a_peer_are_named() {
    breaks(Rule::Forgets, [Fault::DeliversAfterDisconnect, Fault::DeliversOldFramesAfterReconnect]);
    breaks(Rule::OthersGoOn, [Fault::DisconnectClearsEveryone]);
    breaks(Rule::HonestDrained, [Fault::DrainedTooSoon, Fault::NeverDrained]);
    breaks(Rule::FailsLast, [Fault::FailsBeforeLastFrame]);
}

#[test]
fn bulk_that_never_moves_anything_does_not_pass() {
    use BulkFault::{AlwaysFails, CannotWrite, NeverPlans};
    breaks(Rule::BulkWorks, [NeverPlans, AlwaysFails, CannotWrite].map(Fault::Bulk));
}

#[test]
fn faults_in_bulk_transfers_are_named() {
    use BulkFault::*;
    for (rule, faults) in [
        (Rule::BulkIntact, &[IgnoresOffset, FinishesEarly][..]),
        (Rule::BulkInBounds, &[Overruns, IgnoresAccess]),
        (Rule::BulkChecksKeys, &[ClampsRange, ClearsKey]),
        (Rule::BulkFinishes, &[NeverFinishes, FinishesTwice, ReportsAfterAbort]),
        (Rule::BulkStops, &[CopiesAfterAbort, CopiesAfterDisconnect]),
        (Rule::BulkFailsAlone, &[JamsFrames]),
        (Rule::Wakes, &[FinishesQuietly]),
    ] {
        breaks(rule, faults.iter().copied().map(Fault::Bulk));
    }
}
