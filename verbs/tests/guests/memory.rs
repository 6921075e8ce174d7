//! Huge pages, which must be reserved, and dma-bufs, which soft-RoCE cannot import.

use std::fs;

use farside_verbs::{Device, Error, HugePages, RemoteAccess, Request};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::in_a_guest;
use crate::loopback::{pair, pattern};

#[test]
#[ignore = "boots a guest"]
fn huge_pages_carry_data_once_reserved_and_until_then_the_error_says_how() {
    in_a_guest(|| {
        let error = HugePages::new(1).unwrap_err();
        let Error::NoHugePages { pages: 1, page_size, .. } = error else { panic!("{error}") };
        assert!(error.to_string().contains("add 1 to /proc/sys/vm/nr_hugepages"), "{error}");

        fs::write("/proc/sys/vm/nr_hugepages", "3").unwrap();
        let (mut a, b) = pair();
        let mut message = a.domain.register(HugePages::new(1).unwrap()).unwrap();
        let room = HugePages::new(page_size + 1).unwrap();
        let region = b.domain.expose_owned(room, RemoteAccess::WRITE).unwrap();
        assert_eq!((message.capacity(), region.remote().len()), (page_size, 2 * page_size));
        assert!(matches!(HugePages::new(1), Err(Error::NoHugePages { .. })));

        let across = page_size - 1000..page_size + 2000;
        message.clear();
        message.extend_from_slice(&pattern(3000));
        let to = region.remote().get(across.clone()).unwrap();
        a.queue_pair.post(Request::write(message, to)).unwrap();
        drop(a.success());
        assert_eq!(region.into_inner::<HugePages>().unwrap()[across], pattern(3000));
        assert!(HugePages::new(3 * page_size).is_ok(), "pages were not given back");
    });
}

/// The guest's kernel has no `/dev/udmabuf`, so a memfd stands in. Soft-RoCE refuses unseen.
#[test]
#[ignore = "boots a guest"]
fn a_device_that_cannot_import_a_dma_buf_says_so_by_name() {
    in_a_guest(|| {
        let domain = Device::open().unwrap().protection_domain().unwrap();
        let stand_in = memfd_create("stand-in", MFdFlags::MFD_CLOEXEC).unwrap();
        let error = domain.register_dma_buf(stand_in, 0, 4096, RemoteAccess::empty()).unwrap_err();
        assert!(matches!(error, Error::Unsupported { .. }), "{error}");
        assert!(error.to_string().starts_with("dma-buf registration is unsupported on rxe0"));
    });
}
