//! Handles under multi-threaded tokio.

use std::future::poll_fn;
use std::path::Path;
use std::pin::pin;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{fs, thread};

use farside_fabric::internal::testing::run_job;
use farside_fabric::on_every_driver;
use farside_msgpass::{Comm, Driver, Endpoint, Handle, HandlerId, Tag};
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::{LONG, PATIENCE, meet_idly, pattern, run};

on_every_driver!(
    futures_that_lose_a_select_lose_reorder_and_damage_no_message,
    a_pending_future_is_not_polled_and_its_thread_sleeps,
);

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build();
    runtime.unwrap().block_on(async { timeout(PATIENCE, future).await.unwrap() })
}

#[test]
fn spawned_tasks_each_get_their_own_message() {
    let length = |n: u32| n as usize + if n.is_multiple_of(8) { LONG / 2 } else { 0 };
    run(2, Driver::Shm, |world, _| {
        let (handle, other) = (world.handle().unwrap(), 1 - world.rank().0);
        block_on(async {
            let receive = |n| tokio::spawn(handle.recv_vec::<u8>(other, Tag(n)));
            let receives: Vec<_> = (0..32).map(receive).collect();
            let send = |n| {
                let handle = handle.clone();
                tokio::spawn(async move { handle.send(other, Tag(n), pattern(length(n))).await })
            };
            let sends: Vec<_> = (0..32).rev().map(send).collect();
            for (receive, n) in receives.into_iter().zip(0..) {
                assert!(receive.await.unwrap().unwrap().0 == pattern(length(n)));
            }
            for send in sends {
                send.await.unwrap().unwrap();
            }
        });
    });
}

/// Loses a race after a time that varies with `n`, so that futures are dropped at every stage.
async fn distraction(n: usize) {
    for _ in 0..n % 7 {
        thread::sleep(Duration::from_micros(n as u64 % 5 * 30));
        yield_now().await;
    }
}

async fn receive_despite_distractions(handle: Handle, length: usize) {
    let receive = |n| match n % 2 {
        0 => handle.recv_vec::<u8>(0, Tag(0)),
        _ => handle.recv(0, Tag(0), vec![0; length]),
    };
    // One that is dropped unpolled, whatever has become of it.
    let unpolled = receive(length);
    distraction(length).await;
    drop(unpolled);
    for attempt in length.. {
        tokio::select! {
            received = receive(attempt) => {
                return assert!(received.unwrap().0 == pattern(length), "{length}");
            }
            // On a slow host, no receive could win against any of them.
            () = distraction(attempt), if attempt < length + 100 => {}
        }
    }
}

fn futures_that_lose_a_select_lose_reorder_and_damage_no_message(driver: Driver) {
    let count = if driver == Driver::Rdma { 12 } else { 90 };
    let lengths = move || (0..count).map(|n| n + [0, 20_000, LONG][n % 3]);
    run(2, driver, |world, _| {
        let handle = world.handle().unwrap();
        let task = async move {
            for length in lengths() {
                if handle.rank() == 1 {
                    receive_despite_distractions(handle.clone(), length).await;
                    continue;
                }
                tokio::select! {
                    sent = handle.send(1, Tag(0), pattern(length)) => drop(sent.unwrap()),
                    () = distraction(length) => {}
                }
            }
        };
        block_on(async { tokio::spawn(task).await.unwrap() });
    });
}

/// Else a thread that fell behind would copy a message out and back for each, and never catch up.
#[test]
fn a_receive_that_is_dropped_before_its_turn_is_never_started() {
    run_job(1, Driver::Shm, |node| {
        let (give, given) = mpsc::channel::<Handle>();
        // While this runs, nobody can serve the endpoint.
        let busy = Endpoint::builder("busy").handler(HandlerId(0), move |_| {
            drop(given.recv().unwrap().recv_vec::<u8>(0, Tag(0)));
            Ok(())
        });
        let handle = Comm::new(busy.create(&node).unwrap()).handle().unwrap();
        let mut sent = pin!(handle.send_synchronous(0, Tag(0), pattern(1)));
        give.send(handle.clone()).unwrap();
        handle.send_active(0, HandlerId(0), vec![0_u8]).wait(PATIENCE).unwrap();
        for _ in 0..8 {
            handle.send(0, Tag(1), pattern(2)).wait(PATIENCE).unwrap();
            handle.recv_vec::<u8>(0, Tag(1)).wait(PATIENCE).unwrap();
        }

        assert!(sent.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        assert_eq!(handle.recv_vec::<u8>(0, Tag(0)).wait(PATIENCE).unwrap().0, pattern(1));
        block_on(sent).unwrap();
    });
}

/// The processor time that a thread has had, in hundredths of a second.
fn ticks(thread: &Path) -> u64 {
    let stat = fs::read_to_string(thread.join("stat")).unwrap();
    let (name, fields) = stat.rsplit_once(") ").unwrap();
    assert!(name.ends_with("(farside-handles"), "{name}");
    fields.split(' ').skip(11).take(2).map(|time| time.parse::<u64>().unwrap()).sum()
}

fn a_pending_future_is_not_polled_and_its_thread_sleeps(driver: Driver) {
    const IDLE: Duration = Duration::from_millis(500);
    run_job(2, driver, |node| {
        let (tell, told) = mpsc::channel();
        let locate = Endpoint::builder("idle").handler(HandlerId(0), move |_| {
            tell.send(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
            Ok(())
        });
        let handle = Comm::new(locate.create(&node).unwrap()).handle().unwrap();
        let other = 1 - handle.rank().0;
        handle.send_active(other, HandlerId(0), vec![0_u8]).wait(PATIENCE).unwrap();
        let courier = told.recv_timeout(PATIENCE).unwrap();

        let (mut polls, mut future) = (0, pin!(handle.recv_vec::<u8>(other, Tag(0))));
        let counted = poll_fn(|context| {
            polls += 1;
            future.as_mut().poll(context)
        });
        thread::scope(|scope| {
            let waiter = scope.spawn(|| block_on(counted));
            let before = ticks(&courier);
            thread::sleep(IDLE);
            let busy = ticks(&courier) - before;
            meet_idly(&node);
            handle.send(other, Tag(0), pattern(1)).wait(PATIENCE).unwrap();
            assert_eq!(waiter.join().unwrap().unwrap().0, pattern(1));
            assert!(busy <= 5, "{busy} ticks");
        });
        assert!(polls <= 3, "{polls} polls");
    });
}
