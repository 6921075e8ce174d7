//! Checks bulk transfers: those that should work, and then those that should not.

mod block;
mod loan;
mod transfers;

use std::collections::BTreeMap;

use self::block::Kind;
use self::loan::{Case, Direction, LANE, Loan};
pub(super) use self::transfers::Transfers;
use super::rig::Rig;
use super::rule::{Rule, STOPPAGES, Verdict};
use super::sleep::{Naps, sleep_until};

const KINDS: [Kind; 2] = [Kind::Ordinary, Kind::Region];
/// The last is for a transport that plans only very long messages.
const LENGTHS: [usize; 5] = [70_001, 1, 255, 4097, (1 << 20) + 3];

pub(super) fn check(rig: &mut Rig) -> Verdict {
    for case in working_cases(rig)? {
        if case.direction == Direction::Read {
            several_at_once(rig, case)?;
            wakes(rig, case)?;
            revoked(rig, case)?;
        } else {
            without_access(rig, case)?;
        }
        bad_keys_and_ranges(rig, case)?;
        stopped(rig, case)?;
    }
    Ok(())
}

/// Tries all that is planned, and gives a case that works for each direction and kind of memory.
fn working_cases(rig: &mut Rig) -> Verdict<Vec<Case>> {
    let mut best: BTreeMap<_, Result<Case, String>> = BTreeMap::new();
    for direction in [Direction::Read, Direction::Write] {
        for (near, far) in KINDS.into_iter().flat_map(|near| KINDS.map(|far| (near, far))) {
            for length in LENGTHS.into_iter().filter(|&length| near == far || length < 1 << 20) {
                let Some(case) = (Case { direction, near, far, length }).as_planned(rig)? else {
                    continue;
                };
                rig.watch.stage(format!("trying {case}"));
                let result = transfer(rig, case)?
                    .map(|()| case)
                    .map_err(|error| format!("{case} failed: {error}"));
                if result.is_err() {
                    frames_flow(rig)?;
                }
                let best = best.entry((direction, far)).or_insert(result.clone());
                if best.is_err() {
                    *best = result;
                }
            }
        }
    }
    rig.watch.stage("trying transfers of each size and kind");
    if best.is_empty() {
        return Rule::BulkWorks.broken("`plan` always answered `Frames`");
    }
    let never = |error| Rule::BulkWorks.broken(format!("{error}; so did all others like it"));
    best.into_values().map(|best| best.or_else(never)).collect()
}

/// One whole transfer. The transport is free to fail it.
fn transfer(rig: &mut Rig, case: Case) -> Verdict<Result<(), String>> {
    let result = match Loan::new(rig, case, case.direction.access())? {
        Ok(loan) => {
            let started = loan.start(rig, &loan.key, 0, case.length)?;
            let result = started.conclude(rig)?;
            loan.revoke(rig)?;
            result
        }
        Err(declined) => Err(declined),
    };
    release(rig).map(|()| result)
}

/// Runs `scenario` on a fresh grant, and checks that all is well afterwards.
fn with_loan(
    rig: &mut Rig,
    case: Case,
    stage: &str,
    scenario: impl FnOnce(&mut Rig, &Loan) -> Verdict,
) -> Verdict {
    rig.watch.stage(format!("trying {case} {stage}"));
    let loan = Loan::expect(rig, case, case.direction.access())?;
    scenario(rig, &loan)?;
    loan.revoke(rig)?;
    recover(rig, case)
}

/// A failure may end bulk transfers with that peer for good, which would leave the next scenario
/// with nothing to test. A new connection brings them back.
fn recover(rig: &mut Rig, case: Case) -> Verdict {
    frames_flow(rig)?;
    release(rig)?;
    if transfer(rig, case)?.is_ok() {
        return Ok(());
    }
    frames_flow(rig)?;
    rig.reconnect(LANE)?;
    transfer(rig, case)?.or_else(|error| {
        Rule::BulkWorks.broken(format!("it now fails even on a new connection: {error}"))
    })
}

/// Freeing a region runs the transport's code, in what it attached.
fn release(rig: &mut Rig) -> Verdict {
    rig.watch.call("drop", LANE.to, || rig.transfers.release())
}

fn frames_flow(rig: &mut Rig) -> Verdict {
    (rig.linger().and_then(|()| rig.exchange(LANE)))
        .map_err(|violation| violation.blame(Rule::BulkFailsAlone, STOPPAGES))
}

fn several_at_once(rig: &mut Rig, case: Case) -> Verdict {
    with_loan(rig, case, "in eight pieces at once, each from an offset", |rig, loan| {
        let piece = case.length.div_ceil(8);
        let started = ((0..case.length).step_by(piece).rev())
            .map(|offset| loan.start(rig, &loan.key, offset, piece.min(case.length - offset)))
            .collect::<Verdict<Vec<_>>>()?;
        let results: Vec<_> =
            started.into_iter().map(|one| one.conclude(rig)).collect::<Verdict<_>>()?;
        match results.into_iter().reduce(Result::or) {
            Some(Err(error)) => Rule::BulkWorks.broken(format!("every piece failed: {error}")),
            _ => Ok(()),
        }
    })
}

fn wakes(rig: &mut Rig, case: Case) -> Verdict {
    with_loan(rig, case, "and sleeping until it is over", |rig, loan| {
        for _ in 0..4 {
            let started = loan.start(rig, &loan.key, 0, case.length)?;
            let is_over = |rig: &mut Rig| Ok(!rig.transfers.is_pending(started.token));
            sleep_until(
                rig,
                (LANE.from, Naps::Taken),
                "the end of a transfer",
                |_| Ok(()),
                is_over,
            )?;
            let _either_way = started.conclude(rig)?;
        }
        Ok(())
    })
}

fn revoked(rig: &mut Rig, case: Case) -> Verdict {
    rig.watch.stage(format!("trying {case} after `revoke`"));
    let loan = Loan::expect(rig, case, Direction::Read.access())?;
    loan.revoke(rig)?;
    let started = loan.start(rig, &loan.key, 0, case.length)?;
    let _any_bytes = started.end(rig)?;
    recover(rig, case)
}

fn without_access(rig: &mut Rig, case: Case) -> Verdict {
    rig.watch.stage(format!("trying {case} with a key for reading"));
    let loan = Loan::expect(rig, case, Direction::Read.access())?;
    let (_, destination) = loan.start(rig, &loan.key, 0, case.length)?.end(rig)?;
    if let Some(change) = destination.change_from(&loan.contents) {
        return Rule::BulkInBounds.broken(format!("the memory was written: {change}"));
    }
    loan.revoke(rig)?;
    recover(rig, case)
}

fn bad_keys_and_ranges(rig: &mut Rig, case: Case) -> Verdict {
    type Spoil = fn(&[u8]) -> &[u8];
    let length = case.length;
    let mut mistakes: Vec<(_, Spoil, _, _)> = vec![
        ("with an empty key", |_| &[], 0, length),
        ("with half of its key", |key| &key[..key.len() / 2], 0, length),
        ("with one byte too many", |key| key, 0, length + 1),
    ];
    if case.direction == Direction::Read {
        mistakes.push(("from offset 1, which ends outside", |key| key, 1, length));
        mistakes.push(("from offset `usize::MAX`", |key| key, usize::MAX, length));
    }
    mistakes.into_iter().try_for_each(|(mistake, spoil, offset, length)| {
        with_loan(rig, case, mistake, |rig, loan| {
            let key = spoil(&loan.key);
            // A key that was empty to begin with cannot be spoilt.
            let is_sound = key == loan.key && offset == 0 && length == case.length;
            match loan.start(rig, key, offset, length)?.end(rig)? {
                (Ok(()), _) if !is_sound => Rule::BulkChecksKeys.broken("it succeeded"),
                _ => Ok(()),
            }
        })
    })
}

fn stopped(rig: &mut Rig, case: Case) -> Verdict {
    with_loan(rig, case, "and aborting it", |rig, loan| {
        let token = loan.start(rig, &loan.key, 0, case.length)?.token;
        if rig.transfers.is_pending(token) {
            rig.call(LANE, "abort", |transport, peer| transport.abort(peer, token));
        }
        rig.transfers.retire(token);
        rig.linger()
    })?;

    rig.watch.stage(format!("trying {case} and disconnecting"));
    let loan = Loan::expect(rig, case, case.direction.access())?;
    let token = loan.start(rig, &loan.key, 0, case.length)?.token;
    rig.disconnect(LANE);
    rig.transfers.retire(token);
    rig.linger()?;
    // This revokes the grant.
    rig.reconnect(LANE)?;
    recover(rig, case)
}
