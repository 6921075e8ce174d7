//! Counters, and a GID that the port does not have.

use std::net::IpAddr;

use farside_verbs::{Device, Error};

#[test]
#[ignore = "needs an RDMA device"]
fn the_chosen_port_has_counters() {
    let counters = Device::open().unwrap().counters().unwrap();
    let names: Vec<_> = counters.standard.keys().chain(counters.driver.keys()).collect();
    assert!(!names.is_empty() && names.iter().all(|name| *name != "lifespan"), "{counters:?}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wrong_gid_is_an_error_that_lists_the_right_ones() {
    let device = Device::open().unwrap();
    let options = Device::options().name(&device.info().name).port(device.port().number);
    assert_eq!(options.clone().gid(device.gid().gid).open().unwrap().gid(), device.gid());

    let is_unused = |&index: &u8| device.port().gids.iter().all(|entry| entry.index != index);
    let (index, address) = ((0..=255).find(is_unused).unwrap(), IpAddr::from([203, 0, 113, 9]));
    for wrong in [options.clone().gid_index(index), options.gid(address.into())] {
        let error = wrong.open().unwrap_err();
        assert!(matches!(error, Error::NoUsablePort { .. }));
        assert!(error.to_string().contains(&device.gid().to_string()), "{error}");
    }
}
