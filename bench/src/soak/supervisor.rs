//! Deals each fault, and waits until every member has recovered from it.

use std::collections::BTreeMap;
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use farside_fabric::{NodeId, Peer};

use super::PATIENCE;
use super::audit::Audit;
use super::schedule::{ANCHOR, Blow, Fault, far_ids};
use super::talk::{Command, Order, Parting, Place, Report, Settings, Tally, hear, say};
use super::usage::{Drift, Usage};

/// Not the anchor, so that some faults strike the group's leader.
const FOUNDER: NodeId = NodeId(1);
/// A member has recovered after this many rounds of messages, and as many bursts in the group.
const ROUNDS: u32 = 3;
const LOSS_PERCENT: u8 = 2;

pub(super) struct Supervisor {
    settings: Settings,
    /// This host's, and then the other's if there is one.
    keepers: Vec<TcpStream>,
    /// `None` says that a keeper has hung up.
    reports: mpsc::Receiver<Option<(NodeId, Report)>>,
    members: BTreeMap<NodeId, Member>,
    /// Whom joiners dial.
    contact: NodeId,
    audit: Audit,
    dealt: BTreeMap<Fault, u32>,
    /// The anchor's, after each recovery.
    samples: Vec<Usage>,
    nodes_started: u32,
    /// How long the last one took to start and be admitted, so that a kill can fall in between.
    time_to_join: Duration,
}

/// What is known of the process that holds an id.
#[derive(Debug, Default)]
struct Member {
    /// Since when it has been joining.
    told_to_join: Option<Instant>,
    is_running: bool,
    is_doomed: bool,
    node: Option<(Peer, SocketAddr)>,
    view: Option<u64>,
    /// In that view, since the latest fault.
    rounds: u32,
    bursts: u32,
    #[expect(dead_code, reason = "it is for the report of a hang")]
    refusal: Option<String>,
}

impl Supervisor {
    /// Starts the members, and waits for their traffic to flow.
    pub(super) fn start(
        settings: Settings,
        members: u32,
        near: TcpStream,
        far: Option<TcpStream>,
    ) -> Result<Self> {
        let (keepers, (sender, reports)) = ([near].into_iter().chain(far), mpsc::channel());
        let ids = (0..members).map(NodeId);
        let mut this = Self {
            settings,
            keepers: keepers.collect(),
            reports,
            members: ids.clone().map(|id| (id, Member::default())).collect(),
            contact: FOUNDER,
            audit: Audit::default(),
            dealt: BTreeMap::new(),
            samples: Vec::new(),
            nodes_started: 0,
            time_to_join: Duration::ZERO,
        };
        for keeper in &this.keepers {
            keeper.set_nodelay(true)?;
            let (input, sender) = (keeper.try_clone()?, sender.clone());
            thread::spawn(move || {
                hear(input).map(Some).chain([None]).try_for_each(|it| sender.send(it))
            });
        }
        ids.clone().try_for_each(|id| this.spawn(id))?;
        this.join(FOUNDER)?;
        this.until("the group to be founded", |it| it.members[&FOUNDER].view.is_some())?;
        ids.rev().filter(|&id| id != FOUNDER).try_for_each(|id| this.join(id))?;
        this.recover()?;
        this.contact = ANCHOR;
        Ok(this)
    }

    pub(super) fn deal(&mut self, &Blow { fault, ref victims, timing }: &Blow) -> Result<()> {
        let (victim, timeout) = (victims[0], self.settings.peer_timeout);
        // Otherwise every fault would strike just after a round.
        self.listen(self.settings.rest.mul_f64(4.0 * timing))?;
        let nodes = victims.iter().filter_map(|id| Some(self.members[id].node?.0));
        let nodes = Vec::from_iter(nodes);
        if !matches!(fault, Fault::Pause | Fault::Leave) {
            self.audit.victims.clone_from(victims);
        }
        match fault {
            Fault::Kill => self.replace(victim)?,
            Fault::KillMany => victims.iter().try_for_each(|&id| self.replace(id))?,
            Fault::KillJoiner => {
                self.replace(victim)?;
                self.listen(self.time_to_join.mul_f64(1.5 * timing))?;
                self.replace(victim)?;
            }
            Fault::Pause => {
                self.command(victim, &Command::Stop(victim))?;
                self.listen(timeout.mul_f64(timing / 4.0))?;
                self.command(victim, &Command::Continue(victim))?;
            }
            Fault::Stop => {
                self.command(victim, &Command::Stop(victim))?;
                self.await_a_view_without(&nodes)?;
                self.command(victim, &Command::Continue(victim))?;
            }
            Fault::Leave => {
                self.command(victim, &Command::Tell(victim, Order::Leave))?;
                self.await_a_view_without(&nodes)?;
            }
            Fault::Loss => {
                self.lose(LOSS_PERCENT)?;
                self.await_traffic()?;
                self.replace(victim)?;
                self.await_traffic()?;
                self.lose(0)?;
            }
            Fault::Cut => {
                self.command(victim, &Command::Cut(timeout.mul_f64(1.5)))?;
                self.await_a_view_without(&nodes)?;
            }
        }
        *self.dealt.entry(fault).or_default() += 1;
        self.recover()
    }

    /// Prints the summary, and makes the checks that concern the whole run.
    pub(super) fn conclude(self, time: Duration) -> Result<()> {
        let Settings { seed, transport, .. } = &self.settings;
        let (transport, members) = (transport.as_deref().unwrap_or("any"), self.members.len());
        let dealt = Vec::from_iter(self.dealt.iter().map(|(it, count)| format!("{count} {it}")));
        let Tally { active, tagged, long, bytes } = self.audit.tally;
        let (ordered, views) = (self.audit.history.len(), self.audit.views.len());
        let drift = Drift::of(&self.samples);
        println!("soak      seed {seed}, {members} members, transport {transport}, {time:.0?}");
        println!("faults    {}: {}", self.dealt.values().sum::<u32>(), dealt.join(", "));
        println!("messages  {active} active, {tagged} tagged ({long} long), {} MiB", bytes >> 20);
        println!("group     {ordered} messages, {views} views, {} nodes", self.nodes_started);
        println!("node {ANCHOR}    {drift}");
        self.audit.check_work().and_then(|()| drift.check())
    }

    fn keeper_of(&self, id: NodeId) -> &TcpStream {
        let is_far = far_ids(self.members.len() as u32).contains(&id.0);
        self.keepers.get(usize::from(is_far)).unwrap_or(&self.keepers[0])
    }

    fn command(&self, id: NodeId, command: &Command) -> Result<()> {
        Ok(say(self.keeper_of(id), command)?)
    }

    fn lose(&self, percent: u8) -> Result<()> {
        Ok(self.keepers.iter().try_for_each(|keeper| say(keeper, &Command::Lose { percent }))?)
    }

    fn member(&mut self, id: NodeId) -> &mut Member {
        self.members.entry(id).or_default()
    }

    fn spawn(&mut self, id: NodeId) -> Result<()> {
        *self.member(id) = Member { is_running: true, ..Member::default() };
        self.command(id, &Command::Start(id))
    }

    fn join(&mut self, id: NodeId) -> Result<()> {
        self.member(id).told_to_join = Some(Instant::now());
        let contact = self.members[&self.contact].node.map(|(_, address)| (self.contact, address));
        let (host, settings) = (self.keeper_of(id).peer_addr()?.ip(), self.settings.clone());
        self.command(id, &Command::Tell(id, Order::Join(Place { id, host, contact, settings })))
    }

    fn replace(&mut self, id: NodeId) -> Result<()> {
        self.member(id).is_doomed = true;
        self.command(id, &Command::Kill(id))?;
        self.until("a killed member to exit", |it| !it.members[&id].is_running)?;
        self.spawn(id)?;
        self.join(id)
    }

    fn await_a_view_without(&mut self, nodes: &[Peer]) -> Result<()> {
        self.until("a view without the victims", |it| {
            !it.view_of(&it.members[&ANCHOR]).iter().any(|peer| nodes.contains(peer))
        })
    }

    /// Waits until all the present nodes are in one view, and each has made fresh progress in it.
    fn await_traffic(&mut self) -> Result<()> {
        self.members.values_mut().for_each(|member| (member.rounds, member.bursts) = (0, 0));
        self.until("every member to make progress", |it| {
            let anchor = &it.members[&ANCHOR];
            it.members.values().all(|member| {
                member.node.is_some_and(|(peer, _)| it.view_of(anchor).contains(&peer))
                    && member.view == anchor.view
                    && member.rounds.min(member.bursts) >= ROUNDS
            })
        })
    }

    fn recover(&mut self) -> Result<()> {
        self.await_traffic()?;
        self.audit.close_the_fault()?;
        let taken = self.samples.len();
        self.command(ANCHOR, &Command::Tell(ANCHOR, Order::Measure))?;
        self.until("the anchor to measure itself", |it| it.samples.len() > taken)
    }

    fn view_of(&self, member: &Member) -> &[Peer] {
        member.view.map_or(&[], |view| &self.audit.views[&view].1)
    }

    /// Its deadline is later than the members' own, whose errors say more.
    fn until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        let deadline = Instant::now() + PATIENCE.mul_f64(1.5);
        while !is_done(self) {
            if !self.hear_one(deadline)? {
                let members = self.members.iter().map(|(id, it)| format!("\n  node {id}: {it:?}"));
                bail!("a hang, waiting for {what}{}", String::from_iter(members));
            }
        }
        Ok(())
    }

    fn listen(&mut self, time: Duration) -> Result<()> {
        let deadline = Instant::now() + time;
        while self.hear_one(deadline)? {}
        Ok(())
    }

    /// False once the deadline has passed.
    fn hear_one(&mut self, deadline: Instant) -> Result<bool> {
        let time = deadline.checked_duration_since(Instant::now());
        match time.and_then(|time| self.reports.recv_timeout(time).ok()) {
            Some(Some((id, report))) => self.note(id, report).map(|()| true),
            Some(None) => bail!("a host's keeper has ended"),
            None => Ok(false),
        }
    }

    fn note(&mut self, id: NodeId, report: Report) -> Result<()> {
        self.audit.note(id, &report)?;
        let member = self.members.entry(id).or_default();
        match report {
            Report::Born(peer, address) => {
                member.node = Some((peer, address));
                self.nodes_started += 1;
            }
            Report::Gone(parting) if !member.is_doomed => {
                let refusal = if let Parting::Refused(why) = parting { Some(why) } else { None };
                *member = Member { is_running: true, refusal, ..Member::default() };
                self.join(id)?;
            }
            Report::View { id: view, .. } => {
                (member.view, member.rounds, member.bursts) = (Some(view), 0, 0);
                if let Some(start) = member.told_to_join.take() {
                    self.time_to_join = start.elapsed();
                }
            }
            Report::Delivered { has_its_own, .. } => member.bursts += u32::from(has_its_own),
            Report::Round { view, .. } => member.rounds += u32::from(member.view == Some(view)),
            Report::Usage(usage) => self.samples.push(usage),
            Report::Exited => {
                ensure!(member.is_doomed, "node {id} died by itself");
                member.is_running = false;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.keepers.iter().for_each(|keeper| drop(keeper.shutdown(Shutdown::Write)));
    }
}
