//! The supervisor's hands on one host: it starts and signals members, and meddles with the cable.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::{self, Child, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use farside_fabric::NodeId;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::talk::{Command, Report, hear, say};

/// Carries out commands until the supervisor hangs up, and then kills its members.
pub(super) fn serve(supervisor: TcpStream, cable: Option<&str>) -> Result<()> {
    supervisor.set_nodelay(true)?;
    let reports = Arc::new(Mutex::new(supervisor.try_clone()?));
    let mut members = BTreeMap::new();
    for command in hear(supervisor) {
        match command {
            Command::Start(id) => drop(members.insert(id, Process::start(id, reports.clone())?)),
            // The death of a member is reported by the end of its output.
            Command::Tell(id, order) => drop(say(members[&id].input(), &order)),
            Command::Kill(id) => drop(members.remove(&id)),
            Command::Stop(id) => members[&id].signal(Signal::SIGSTOP)?,
            Command::Continue(id) => members[&id].signal(Signal::SIGCONT)?,
            Command::Lose { percent } => lose(cable, percent)?,
            Command::Cut(time) => {
                lose(cable, 100)?;
                thread::sleep(time);
                lose(cable, 0)?;
            }
        }
    }
    Ok(())
}

fn lose(cable: Option<&str>, percent: u8) -> Result<()> {
    let mut tc = process::Command::new("tc");
    tc.args(["qdisc", "replace", "dev", cable.context("this host has no --cable")?]);
    tc.args(["root", "netem", "loss", &format!("{percent}%")]);
    ensure!(tc.status().context("cannot run tc, of iproute2")?.success(), "{tc:?} failed");
    Ok(())
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    fn start(id: NodeId, reports: Arc<Mutex<TcpStream>>) -> Result<Self> {
        let mut command = process::Command::new(env::current_exe()?);
        command.args(["soak", "--role", "member"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        // With an arena for each new thread, glibc would look like a leak for a while.
        command.env("MALLOC_ARENA_MAX", "1");
        let mut child = command.spawn().context("cannot start a member")?;
        let output = child.stdout.take().expect("it is piped");
        thread::spawn(move || {
            let pass_on = |report| say(&*reports.lock().expect("nothing panics"), &(id, report));
            hear(output).chain([Report::Exited]).try_for_each(pass_on)
        });
        Ok(Self(child))
    }

    fn input(&self) -> &process::ChildStdin {
        self.0.stdin.as_ref().expect("it is piped")
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.0.id() as i32), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}
