//! A process under test. Each time it is told to join, it starts a new node with its id.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::{io, panic, process, thread};

use anyhow::Result;
use farside_fabric::{Error, NodeBuilder};
use farside_sst::group::Group;
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::talk::{Order, Parting, Place, Report, hear};
use super::usage::Usage;
use super::{PATIENCE, replica, traffic};

pub(super) fn run(builder: &NodeBuilder) -> Result<()> {
    // A stopped member would not notice the end of its input.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    // A panic on a library's own thread must not pass for a fault that was dealt.
    panic::set_hook(Box::new(|panic| {
        Report::Failed(panic.to_string()).send();
        process::abort();
    }));
    let must_leave = &AtomicBool::new(false);
    thread::scope(|scope| {
        for order in hear(io::stdin()) {
            match order {
                Order::Join(place) => drop(scope.spawn(move || {
                    live(builder.clone(), &place, must_leave)
                        .map_or_else(failed, Report::Gone)
                        .send();
                })),
                Order::Leave => must_leave.store(true, Ordering::Relaxed),
                Order::Measure => {
                    Usage::of_this_process().map_or_else(failed, Report::Usage).send();
                }
            }
        }
        must_leave.store(true, Ordering::Relaxed);
    });
    Ok(())
}

fn failed(error: anyhow::Error) -> Report {
    Report::Failed(format!("{error:#}"))
}

/// The life of one node.
fn live(builder: NodeBuilder, place: &Place, must_leave: &AtomicBool) -> Result<Parting> {
    let settings = &place.settings;
    let builder = builder.listen((place.host, 0).into());
    let builder = builder.peer_timeout(settings.peer_timeout).join_timeout(PATIENCE);
    let builder = settings.transport.iter().fold(builder, |it, name| it.transports([name]));
    let node = &builder.alone(place.id)?;
    Report::Born(node.as_peer(), node.address()).send();

    // Small rings, so that they wrap, fill, and split long messages.
    let group = Group::builder("soak").ring_bytes(32 << 10);
    let group = match place.contact.map(|(id, address)| node.add_node(id, address, PATIENCE)) {
        None => group.create(node)?,
        Some(Err(refusal @ Error::Refused { .. })) => {
            thread::sleep(settings.rest);
            return Ok(Parting::Refused(refusal.to_string()));
        }
        Some(added) => added.map(|_| group.join(node))??,
    };

    let (views, viewed) = mpsc::channel();
    thread::scope(|scope| {
        // Each thread reports its own failure at once, since the other may never end.
        let fail = |error: &anyhow::Error| Report::Failed(format!("{error:#}")).send();
        scope.spawn(move || traffic::run(node, settings, &viewed).inspect_err(fail));
        replica::run(group, node.as_peer(), settings, views, must_leave).inspect_err(fail)
    })
}
