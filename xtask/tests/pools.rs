//! Messages from and into a pool, registered or not.

use std::time::Duration;

use farside_fabric::internal::testing::run_job;
use farside_fabric::verbs::HostSlice;
use farside_fabric::{Driver, Node};
use farside_gpumem::{Buffer, Context, Kind, Pool, Settings, Simulator};
use farside_msgpass::{Comm, Tag};

const PATIENCE: Duration = Duration::from_secs(60);
/// Long enough to travel in bulk. Three fill the pool's first segment.
const WORDS: usize = 20_000;

fn registered_pool(node: &Node) -> (Context, Pool) {
    let (context, domain) = (Context::host().unwrap(), node.protection_domain().unwrap());
    let pool = context.pool(Kind::Pinned).register(&domain).create().unwrap();
    (context, pool)
}

fn registration(buffer: &Buffer<u32>) -> (usize, usize) {
    // SAFETY: no request is posted on the segment.
    let (segment, offset) = unsafe { buffer.segment() }.unwrap();
    assert!(offset + buffer.byte_len() <= segment.remote().len(), "it spans segments");
    (segment.as_raw().addr(), offset)
}

#[test]
#[ignore = "needs an RDMA device"]
fn buffers_go_straight_from_one_pool_to_another_while_both_grow_and_are_trimmed() {
    run_job(2, Driver::Rdma, |node| {
        let (world, (context, pool)) = (Comm::world(&node).unwrap(), registered_pool(&node));
        world.set_deadline(PATIENCE);
        let stream = context.stream().unwrap();
        let mut messages = 0;
        for count in [5, 2] {
            let mut buffers: Vec<_> =
                (0..count).map(|_| pool.alloc::<u32>(WORDS).unwrap()).collect();
            let places: Vec<_> = buffers.iter().map(registration).collect();
            assert!(places[0].0 == places[1].0 && places[0].1 != places[1].1);
            assert_eq!(places[0].0 != places[count - 1].0, count == 5);
            for buffer in &mut buffers {
                messages += 1;
                if world.rank() == 0 {
                    stream.fill(&mut *buffer, messages).unwrap();
                    world.send(1, Tag(0), &buffer.slice(1..).unwrap().message().unwrap()).unwrap();
                } else {
                    world.recv(0, Tag(0), &mut buffer.message_mut().unwrap()).unwrap();
                    let (last, received) = buffer.host().unwrap().split_last().unwrap();
                    assert!(received.iter().all(|&word| word == messages) && *last == 0);
                }
            }
            drop(buffers);
            pool.trim(0).unwrap();
            assert_eq!(context.ledger().report().of(Kind::Pinned).reserved.now, 0);
        }
        let traffic = world.traffic(1 - world.rank().0).unwrap();
        if world.rank() == 0 {
            // An offer and a commit. Memory that had to be registered would take a third frame.
            assert_eq!(traffic.frames_sent, 2 * u64::from(messages));
        } else {
            assert_eq!(traffic.bulk_bytes, u64::from(messages) * 4 * (WORDS as u64 - 1));
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_segment_is_freed_only_once_it_is_deregistered() {
    run_job(1, Driver::Rdma, |node| {
        let (context, pool) = registered_pool(&node);
        let segment = pool.alloc::<u8>(1).unwrap().message().unwrap().segment().unwrap().clone();
        drop(pool);
        let reserved = || context.ledger().report().of(Kind::Pinned).reserved.now;
        assert_eq!(reserved(), segment.remote().len());
        drop(segment);
        assert_eq!(reserved(), 0);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_slice_keeps_a_segment_only_if_it_lies_there() {
    run_job(1, Driver::Rdma, |node| {
        let buffer = registered_pool(&node).1.alloc::<u8>(1).unwrap();
        let segment = buffer.message().unwrap().segment().cloned();
        assert!(segment.is_some());
        assert!(HostSlice::new(&[0_u8][..], segment).segment().is_none());
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn registered_device_memory_is_fit_for_a_nic_and_never_managed() {
    run_job(1, Driver::Rdma, |node| {
        let context = Simulator::new(1 << 30).context_with(Settings::new().managed(true)).unwrap();
        let pool = context.pool(Kind::Device).register(&node.protection_domain().unwrap());
        let buffer = pool.create().unwrap().alloc::<u8>(1).unwrap();
        assert_eq!((buffer.kind(), buffer.is_registered()), (Kind::Communication, true));
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_segment_is_whole_pages_whatever_the_size_of_its_buffer() {
    run_job(1, Driver::Rdma, |node| {
        let buffer = registered_pool(&node).1.alloc::<u8>(300_001).unwrap();
        assert_eq!(buffer.message().unwrap().segment().unwrap().remote().len() % 4096, 0);
    });
}

#[test]
fn the_same_calls_send_the_buffers_of_a_pool_that_is_not_registered() {
    run_job(2, Driver::Shm, |node| {
        let (world, context) = (Comm::world(&node).unwrap(), Context::host().unwrap());
        world.set_deadline(PATIENCE);
        let mut buffer = context.pool(Kind::Pinned).create().unwrap().alloc::<u32>(WORDS).unwrap();
        assert!(!buffer.is_registered() && buffer.message().unwrap().segment().is_none());
        if world.rank() == 0 {
            context.stream().unwrap().fill(&mut buffer, 7).unwrap();
            world.send(1, Tag(0), &buffer.message().unwrap()).unwrap();
        } else {
            world.recv(0, Tag(0), &mut buffer.message_mut().unwrap()).unwrap();
            assert!(buffer.host().unwrap() == [7; WORDS]);
        }
    });
}
