//! The built-in transports pass the kit.

use super::{Kit, bulk};
use crate::Driver;
use crate::transport::{Loopback, builtin};

#[test]
fn the_self_transport_keeps_the_contract() {
    Kit { nodes: 1, ..Kit::new() }.check(|_| Ok(Loopback::default())).unwrap();
}

#[test]
fn the_tcp_transport_keeps_the_contract() {
    Kit::new().run(|node| Ok(builtin(Driver::Tcp, node)?.boxed()), |_| Ok(())).unwrap();
}

#[test]
fn the_shm_transport_keeps_the_contract_in_bulk_too() {
    Kit::new().run(|node| Ok(builtin(Driver::Shm, node)?.boxed()), bulk::check).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_rdma_transport_keeps_the_contract_in_bulk_too() {
    // Shorter runs, because the device may be emulated.
    Kit::new()
        .frames(200)
        .run(|node| Ok(builtin(Driver::Rdma, node)?.boxed()), bulk::check)
        .unwrap();
}
