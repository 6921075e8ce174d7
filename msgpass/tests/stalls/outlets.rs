//! Where a wait reports while it goes on.

use std::fmt::Debug;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::{env, thread};

use farside_msgpass::Tag;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::{A_WHILE, PATIENCE, run};

const AS_JOB: &str = "RUN_TEST_AS_JOB";

pub(crate) struct Warnings(pub(crate) Sender<String>);

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, text: &dyn Debug| self.0.send(format!("{text:?}")).unwrap());
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_long_wait_warns_once_through_tracing_and_goes_on() {
    let (warnings, warned) = channel();
    let warned = std::sync::Mutex::new(warned);
    run(2, |world, _| {
        if world.rank() == 0 {
            world.endpoint().set_stall_time(A_WHILE / 4).unwrap();
            let receive = || world.recv_vec::<u8>(1, Tag(0)).unwrap().0;
            let late = tracing::subscriber::with_default(Warnings(warnings.clone()), receive);
            return assert_eq!(late, b"late");
        }
        let warning = warned.lock().unwrap().recv_timeout(PATIENCE).unwrap();
        assert!(warning.starts_with("rank 0 has waited "), "{warning}");
        assert!(warning.contains("on endpoint `world` for a message from rank 1"), "{warning}");
        // Other traffic does not make it a new wait.
        world.send(0, Tag(1), b"").unwrap();
        thread::sleep(A_WHILE);
        world.send(0, Tag(0), b"late").unwrap();
    });
    assert_eq!(warned.lock().unwrap().try_recv().ok(), None);
}

#[test]
fn with_no_subscriber_a_call_and_a_future_each_report_once_on_standard_error() {
    if env::var_os(AS_JOB).is_some() {
        return run(2, |world, _| {
            if world.rank() == 1 {
                for tag in [Tag(0), Tag(1)] {
                    std::io::stdin().read_line(&mut String::new()).unwrap();
                    thread::sleep(A_WHILE);
                    world.send(0, tag, b"").unwrap();
                }
                return;
            }
            world.recv_vec::<u8>(1, Tag(0)).unwrap();
            world.handle().unwrap().recv_vec::<u8>(1, Tag(1)).wait(PATIENCE).unwrap();
        });
    }
    let mut job = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact"])
        .envs([(AS_JOB, "1"), ("FARSIDE_STALL_TIME", "0.05")])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap);
    let reports: Vec<_> = (lines.filter(|line| line.starts_with("farside: rank 0 has waited")))
        .inspect(|_| drop(writeln!(job.stdin.as_ref().unwrap())))
        .collect();
    assert!(job.wait().unwrap().success());
    let [first, second] = &reports[..] else { panic!("{reports:#?}") };
    assert!(first.contains("with tag 0") && second.contains("with tag 1"), "{reports:#?}");
}
