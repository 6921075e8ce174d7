//! A table and an endpoint on one node.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;
use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::{Driver, NodeId, on_every_driver};
use farside_msgpass::{Comm, Endpoint, HandlerId, Tag};
use farside_sst::{Counter, Schema, Table, Value};

const PATIENCE: Duration = Duration::from_secs(60);
const PING: HandlerId = HandlerId(0);
const PONG: HandlerId = HandlerId(1);

on_every_driver!(a_thread_asleep_on_its_table_still_answers_messages);

fn open(node: &farside_fabric::Node, on_pong: impl Fn() + Send + 'static) -> Member {
    let endpoint = Endpoint::builder("both")
        .handler(PING, |message| message.reply(PONG, &[0_u64]))
        .handler(PONG, move |_| {
            on_pong();
            Ok(())
        });
    let mut schema = Schema::new();
    let (step, value) = (schema.counter("step"), schema.value("value"));
    let world = Comm::new(endpoint.create(node).unwrap());
    Member { world, table: Table::create(node, "both", schema).unwrap(), step, value }
}

struct Member {
    world: Comm,
    table: Table,
    step: Counter,
    value: Value<[u64; 4]>,
}

fn a_thread_asleep_on_its_table_still_answers_messages(driver: Driver) {
    run_job(2, driver, |node| {
        let (pongs, ponged) = std::sync::mpsc::channel();
        let Member { world, mut table, step, .. } = open(&node, move || pongs.send(()).unwrap());
        if node.id() == NodeId(0) {
            thread::sleep(Duration::from_millis(100));
            world.endpoint().send(NodeId(1), PING, b"").unwrap();
            world.endpoint().wait_until(PATIENCE, || ponged.try_recv().is_ok()).unwrap();
            table.advance_to(step, 1);
            table.put().unwrap();
        }
        table.wait_until(2 * PATIENCE, |rows| rows.max(step) == 1).unwrap();
    });
}

#[test]
fn small_messages_and_puts_on_shared_memory_allocate_nothing() {
    // Both members move to this thread, so that no wait gets as far as sleeping.
    let members = run_job(2, Driver::Shm, |node| open(&node, || ()));
    let Ok([mut first, mut second]) = <[Member; 2]>::try_from(members) else { unreachable!() };
    let mut spares = vec![vec![0_u64]; 3];
    let mut round = |n: u64| {
        first.world.endpoint().send(NodeId(1), PING, &[n]).unwrap();
        assert!(second.world.endpoint().progress().unwrap());
        assert!(first.world.endpoint().progress().unwrap());

        let mut received = [0_u64];
        first.world.send(1, Tag(0), &[n]).unwrap();
        second.world.recv(0, Tag(0), &mut received).unwrap();
        assert_eq!(received, [n]);

        // One message comes before its receive, and two after theirs.
        let [early, late, outgoing] = [(); 3].map(|()| spares.pop().unwrap());
        let outgoing = first.world.start_send(1, Tag(1), outgoing).unwrap().wait().unwrap().0;
        assert!(second.world.endpoint().progress().unwrap());
        let requests = [early, late].map(|it| second.world.start_recv(0, Tag(1), it).unwrap());
        let scoped = second.world.scope(|scope| {
            _ = scope.recv(0, Tag(1), &mut received)?;
            [n, n + 1].into_iter().try_for_each(|n| first.world.send(1, Tag(1), &[n]))
        });
        spares.extend(requests.map(|request| request.wait().unwrap().0));
        assert!(scoped.is_ok() && spares[1] == [n] && received == [n + 1]);
        spares.push(outgoing);

        first.table.set(first.value, [n; 4]);
        first.table.advance_to(first.step, n);
        first.table.put().unwrap();
        second.table.wait_until(PATIENCE, |rows| rows.max(second.step) == n).unwrap();
        assert_eq!(second.table.rows().get(NodeId(0), second.value), [n; 4]);
    };
    // A lock allocates once when it becomes biased to another thread, after some hundred uses.
    (1..300).for_each(&mut round);
    let before = ALLOCATIONS.get();
    assert!(before > 0);
    // Enough for the rings to wrap and for credits to come back.
    (300..10_000).for_each(round);
    assert_eq!(ALLOCATIONS.get(), before);
}

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static COUNTING: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as our caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as our caller promises.
        unsafe { System.dealloc(block, layout) }
    }
}
