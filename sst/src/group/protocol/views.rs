//! Joining, taking part in a change, and installing its outcome.

use super::change::{Change, Decision, NoQuorum, Ranks, Report, is_majority};
use super::link::Control;
use super::order::{Order, Status};
use super::{
    Bug, Closing, CurrentView, End, Link, MAX_MEMBERS, Malformed, MemberId, Phase, Protocol,
    Pulled, Records, Wire, planted,
};
use crate::group::{Position, View};

impl<W: Wire> Protocol<W> {
    /// Starts the first view, once there is a link to each of the others.
    pub(in crate::group) fn found(&mut self, members: Vec<MemberId>) {
        let (leavers, transfers) = Default::default();
        self.begin(&Decision { view: 0, members, leavers, cut: 0, transfers }, Records::default());
    }

    /// Whether we lead a change, and have made our proposal.
    #[cfg(test)]
    pub(in crate::group) fn has_proposed(&self) -> bool {
        let Phase::Member(current) = &self.phase else { return false };
        let accepted = current.change.as_ref().and_then(|change| change.accepted.as_ref());
        accepted.is_some_and(|(leader, _)| *leader == current.us)
    }

    #[cold]
    pub(super) fn handle_control(
        &mut self,
        from: usize,
        control: Control,
    ) -> Result<(), Malformed> {
        let link = &mut self.links[from];
        let member = match &mut self.phase {
            Phase::Member(it) if link.view == it.view => link.rank.map(|rank| (it, rank)),
            _ => None,
        };
        match (control, member) {
            (Control::Hello { view, members }, _) => link.hello = Some((view, members)),
            (Control::Ready { view }, _) => link.ready_for = Some(view),
            (Control::Report(report), Some((current, rank))) => {
                report.accepted.iter().try_for_each(|(_, decision)| check(decision))?;
                current.wedge().handle_report(rank, &report);
            }
            (Control::Propose(decision), Some((current, rank))) => {
                check(&decision)?;
                if rank == current.suspects.leader() {
                    current.wedge().accepted = Some((rank, decision));
                }
            }
            (Control::Report(_) | Control::Propose(_), None) => {}
            (Control::Decide(decision), _) => {
                check(&decision)?;
                link.view = decision.view;
                // The first to tell us may be the joiner, whose messages follow.
                if self.view().is_some_and(|(view, _)| decision.view == view + 1) {
                    self.install(&decision);
                }
            }
            (Control::Welcome(decision, sequence), _) => {
                check(&decision)?;
                link.view = decision.view;
                if matches!(self.phase, Phase::Joining(_)) && decision.members.contains(&self.us) {
                    self.deliveries.sequence = sequence;
                    self.install(&decision);
                }
            }
            (Control::StateEnd { view, is_complete }, _) => {
                self.handle_end(from, view, is_complete);
            }
            (Control::StateTaken(size), _) => {
                link.state_in_flight = link.state_in_flight.saturating_sub(size);
            }
        }
        Ok(())
    }

    /// A joiner is ready once all the members of one view have a link to it. Only one is admitted
    /// at a time, so that the next has a link to that one too.
    #[cold]
    pub(super) fn get_ready(&mut self) {
        let Phase::Joining(ready_for) = &mut self.phase else { return };
        let hellos = || self.links.iter().filter_map(|link| Some((link.id, link.hello.as_ref()?)));
        let Some((_, (view, members))) = hellos().max_by_key(|(_, (view, _))| view) else { return };
        let has_greeted = |member: &MemberId| hellos().any(|it| (it.0, it.1.0) == (*member, *view));
        if *ready_for != Some(*view) && members.iter().all(has_greeted) {
            let view = *ready_for.insert(*view);
            self.links.iter_mut().for_each(|link| link.tell(&Control::Ready { view }));
        }
    }

    #[cold]
    pub(super) fn change_view(&mut self) {
        let Phase::Member(current) = &mut self.phase else { return };
        let lost = self.links.iter().filter(|link| link.closing.is_some());
        lost.filter_map(|link| link.rank).for_each(|rank| current.suspects.insert(rank));
        let CurrentView { view, us, suspects, .. } = **current;
        let size = current.members.len();

        let is_ready = |link: &&Link<W>| link.ready_for == Some(view) && link.closing.is_none();
        let joiner = self.links.iter().find(is_ready).map(|link| link.id);
        let is_leaving = self.is_leaving && self.confirmed == self.accepted;
        // Our last messages may be waiting for a joiner, which is waiting for our state.
        let is_retiring = self.is_discarding;
        let hands_over = is_retiring && !self.owed.is_empty();
        let admits = joiner.is_some() && us == suspects.leader() && size < MAX_MEMBERS;
        let has_a_reason = suspects.len() > 0 || is_leaving || hands_over || admits && !is_retiring;
        if current.change.is_none() && !has_a_reason {
            return;
        }

        let accepted = current.wedge().accepted.clone();
        let (have, donor) = (current.order.status().have, self.awaited.donor());
        let report = Report { have, suspects, is_leaving, is_retiring, donor, accepted };
        let CurrentView { members, change: Some(change), .. } = &mut **current else { return };
        if change.handle_report(us, &report) {
            tell_members(&mut self.links, &Control::Report(report));
        }
        if let Some(decision) = change.chosen().cloned() {
            return self.install(&decision);
        }
        let proposal = match size - suspects.len() {
            reached if !is_majority(reached, size) => Some(Err(NoQuorum(reached))),
            _ => change.proposal((view, members), us, joiner),
        };
        match proposal {
            None => {}
            Some(Ok(decision)) => {
                tell_members(&mut self.links, &Control::Propose(decision.clone()));
                (change.accepted, self.is_dirty) = (Some((us, decision)), true);
            }
            Some(Err(NoQuorum(reached))) => self.stop(End::Minority { view, reached, size }),
        }
    }

    /// Ends the present view as decided. Passing the decision on first means that whoever sees us
    /// act on it, or go, has seen it.
    fn install(&mut self, decision: &Decision) {
        let stays = decision.members.contains(&self.us);
        let mut unsent = Records::default();
        let was_member = match std::mem::replace(&mut self.phase, Phase::Joining(None)) {
            Phase::Member(mut old) if stays => {
                self.confirmed += old.order.release(decision.cut, &mut self.deliveries);
                if !planted(Bug::ForgetsLeftovers) {
                    unsent = old.order.into_leftovers();
                }
                true
            }
            _ => false,
        };
        let (decide, sequence) = (Control::Decide(decision.clone()), self.deliveries.sequence);
        for link in &mut self.links {
            match (link.rank, decision.members.contains(&link.id)) {
                (None, true) if was_member => {
                    link.tell(&Control::Welcome(decision.clone(), sequence));
                }
                (None, true) if stays => link.tell(&decide),
                (Some(_), _) => link.tell(&decide),
                _ => {}
            }
        }
        match stays {
            true => self.begin(decision, unsent),
            false if decision.leavers.contains(&self.us) => self.stop(End::Left),
            false => self.stop(End::Excluded { view: decision.view }),
        }
    }

    /// `unsent` are messages of ours that the last view did not deliver.
    fn begin(&mut self, decision: &Decision, mut unsent: Records) {
        let Decision { view, ref members, ref leavers, .. } = *decision;
        let rank_of = |id: MemberId| members.iter().position(|&member| member == id);
        let us = rank_of(self.us).expect("we are in a view that we begin");
        let mut current = Box::new(CurrentView {
            view,
            members: members.clone(),
            us,
            order: Order::new(members.len(), us),
            suspects: Ranks::default(),
            change: None,
        });
        for link in &mut self.links {
            let was_member = link.rank.is_some();
            (link.rank, link.told) = (rank_of(link.id), Status::default());
            match link.rank {
                Some(_) => {}
                // One that leaves closes the link itself, once it has heard.
                None if leavers.contains(&link.id) => {}
                None if was_member => link.closing = Some(Closing::Abrupt),
                None => link.tell(&current.hello()),
            }
        }
        let is_linked = |rank| rank == us || self.links.iter().any(|link| link.rank == Some(rank));
        let unlinked = (0..members.len()).filter(|&rank| !is_linked(rank));
        unlinked.for_each(|rank| current.suspects.insert(rank));

        let start = Position { view, sequence: self.deliveries.sequence };
        if let Some(&(_, donor)) = decision.transfers.iter().find(|(to, _)| *to == self.us) {
            self.expect_state(donor, start);
        }
        let peers = members.iter().map(|member| member.peer).collect();
        self.deliveries.push_notice(Pulled::View(View { start, members: peers }));
        let has_a_new_donor = |joiner| decision.transfers.iter().any(|(to, _)| *to == joiner);
        self.owed.retain(|&(joiner, _)| members.contains(&joiner) && !has_a_new_donor(joiner));
        for &(joiner, _) in decision.transfers.iter().filter(|(_, donor)| *donor == self.us) {
            self.owed.push((joiner, view));
            self.deliveries.push_notice(Pulled::StateWanted(joiner, start));
        }

        for queue in [&mut unsent, &mut self.held] {
            while let Some(message) = queue.front() {
                current.multicast(&mut self.links, message.bytes);
                queue.pop();
            }
        }
        (self.phase, self.is_dirty) = (Phase::Member(current), true);
    }

    fn stop(&mut self, end: End) {
        // Unless they are out of reach, others may need our vote or a decision to get this far.
        let how = if let End::Minority { .. } = end { Closing::Abrupt } else { Closing::Graceful };
        self.links.iter_mut().for_each(|link| _ = link.closing.get_or_insert(how));
        (self.phase, self.is_dirty) = (Phase::Over(end), true);
    }
}

impl CurrentView {
    /// From here on, what we have acknowledged in this view is final.
    fn wedge(&mut self) -> &mut Change {
        self.change.get_or_insert_with(|| {
            self.order.acknowledge();
            Change::new(self.members.len())
        })
    }
}

fn tell_members<W: Wire>(links: &mut [Link<W>], control: &Control) {
    links.iter_mut().filter(|link| link.rank.is_some()).for_each(|link| link.tell(control));
}

fn check(decision: &Decision) -> Result<(), Malformed> {
    (decision.members.len() <= MAX_MEMBERS && decision.view < u64::MAX)
        .then_some(())
        .ok_or(Malformed)
}
