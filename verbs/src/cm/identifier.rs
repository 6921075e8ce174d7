//! The calls into librdmacm.

use std::ffi::{CStr, c_int};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::time::Instant;
use std::{io, slice};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use super::event::Event;
use super::{Error, Result};
use crate::deadline::sleep_on;
use crate::error::released;
use crate::{Deadline, Device, Gid, Origin, sys};

/// An `rdma_cm_id`, alone on its event channel. It never has a queue pair of librdmacm's making.
#[derive(Debug)]
pub(super) struct Identifier {
    raw: NonNull<sys::rdma_cm_id>,
    channel: Channel,
}

// SAFETY: librdmacm lets any thread use an identifier and its channel.
unsafe impl Send for Identifier {}
// SAFETY: a shared reference only reads fields, which change only in calls that take `&mut self`.
unsafe impl Sync for Identifier {}

/// The port that an identifier is bound to.
pub(super) struct Binding {
    pub(super) device: String,
    pub(super) port: u8,
    gid: Gid,
}

impl Identifier {
    pub(super) fn new() -> Result<Self> {
        let channel = Channel::open()?;
        let (create, mut raw) = (channel.library.rdma_create_id, ptr::null_mut());
        // SAFETY: the channel is open, and `raw` is writable.
        unsafe { create(channel.raw.as_ptr(), &mut raw, ptr::null_mut(), sys::RDMA_PS_TCP) };
        let failed = || Error::system("create a connection identifier", Errno::last());
        Ok(Self { raw: NonNull::new(raw).ok_or_else(failed)?, channel })
    }

    pub(super) fn bind(&mut self, address: SocketAddr) -> nix::Result<()> {
        let address = SockaddrStorage::from(address);
        let bind = self.channel.library.rdma_bind_addr;
        // SAFETY: the identifier is live, and the address is only read.
        done(unsafe { bind(self.as_raw(), address.as_ptr().cast_mut().cast()) })
    }

    pub(super) fn listen(&mut self) -> nix::Result<()> {
        // SAFETY: the identifier is live. A backlog of zero stands for the system's largest.
        done(unsafe { (self.channel.library.rdma_listen)(self.as_raw(), 0) })
    }

    pub(super) fn resolve_address(&mut self, peer: SocketAddr, by: Deadline) -> nix::Result<()> {
        let peer = SockaddrStorage::from(peer);
        let (resolve, peer) = (self.channel.library.rdma_resolve_addr, peer.as_ptr().cast_mut());
        // SAFETY: the identifier is live, the source may be null, and the address is only read.
        done(unsafe { resolve(self.as_raw(), ptr::null_mut(), peer.cast(), milliseconds(by)) })
    }

    /// The address must have been resolved.
    pub(super) fn resolve_route(&mut self, by: Deadline) -> nix::Result<()> {
        self.binding().ok_or(Errno::ENODEV)?;
        // SAFETY: the identifier is live, and has the device that the call reads.
        done(unsafe { (self.channel.library.rdma_resolve_route)(self.as_raw(), milliseconds(by)) })
    }

    pub(super) fn connect(&mut self, terms: sys::rdma_conn_param, data: &[u8]) -> nix::Result<()> {
        self.offer(self.channel.library.rdma_connect, terms, data)
    }

    pub(super) fn accept(&mut self, terms: sys::rdma_conn_param, data: &[u8]) -> nix::Result<()> {
        self.offer(self.channel.library.rdma_accept, terms, data)
    }

    fn offer(
        &mut self,
        call: unsafe extern "C" fn(*mut sys::rdma_cm_id, *mut sys::rdma_conn_param) -> c_int,
        mut terms: sys::rdma_conn_param,
        data: &[u8],
    ) -> nix::Result<()> {
        self.binding().ok_or(Errno::ENODEV)?;
        terms.private_data = data.as_ptr().cast();
        terms.private_data_len = data.len().try_into().map_err(|_| Errno::EINVAL)?;
        // SAFETY: the identifier is live, and has the device that the call reads. The data is as
        // long as stated, and is copied.
        done(unsafe { call(self.as_raw(), &mut terms) })
    }

    pub(super) fn reject(&mut self, data: &[u8]) -> nix::Result<()> {
        let len = data.len().try_into().map_err(|_| Errno::EINVAL)?;
        let reject = self.channel.library.rdma_reject;
        // SAFETY: the identifier is live. The data is as long as stated, and is copied.
        done(unsafe { reject(self.as_raw(), data.as_ptr().cast(), len) })
    }

    pub(super) fn establish(&mut self) -> nix::Result<()> {
        // SAFETY: the identifier is live.
        done(unsafe { (self.channel.library.rdma_establish)(self.as_raw()) })
    }

    pub(super) fn disconnect(&mut self) -> nix::Result<()> {
        // SAFETY: the identifier is live.
        done(unsafe { (self.channel.library.rdma_disconnect)(self.as_raw()) })
    }

    /// What the two ends have agreed for a queue pair that enters `state`.
    pub(super) fn attributes(
        &mut self,
        state: sys::ibv_qp_state,
    ) -> nix::Result<(sys::ibv_qp_attr, sys::ibv_qp_attr_mask)> {
        let mut attributes = sys::ibv_qp_attr { qp_state: state, ..Default::default() };
        let (query, mut mask) = (self.channel.library.rdma_init_qp_attr, 0);
        // SAFETY: the identifier is live, and both results are writable.
        done(unsafe { query(self.as_raw(), &mut attributes, &mut mask) })?;
        Ok((attributes, mask.cast_unsigned()))
    }

    /// The next event, or `None` once the deadline has passed and none is ready.
    pub(super) fn wait(&mut self, mut deadline: Deadline) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.poll()? {
                return Ok(Some(event));
            }
            let left = deadline.remaining(Instant::now());
            if left.is_zero() {
                return Ok(None);
            }
            sleep_on(self.as_fd(), left)?;
        }
    }

    /// The only place that takes events. It acknowledges each at once, since destroying an
    /// identifier blocks for as long as one is outstanding.
    fn poll(&mut self) -> Result<Option<Event>> {
        let library = self.channel.library;
        loop {
            let mut raw = ptr::null_mut();
            // SAFETY: the channel is open, and `raw` is writable.
            match done(unsafe { (library.rdma_get_cm_event)(self.channel.raw.as_ptr(), &mut raw) })
            {
                Ok(()) => {}
                Err(Errno::EAGAIN) => return Ok(None),
                Err(errno) => return Err(Error::system("read a connection event", errno)),
            }
            // SAFETY: the event and its private data are valid until it is acknowledged, after
            // which neither is used. In this port space, `conn` is the union's live member.
            let (event, private_data) = unsafe {
                let event = *raw;
                let terms = event.param.conn;
                let private_data = match terms.private_data_len.into() {
                    0 => Vec::new(),
                    len => slice::from_raw_parts(terms.private_data.cast::<u8>(), len).to_vec(),
                };
                (library.rdma_ack_cm_event)(raw);
                (event, private_data)
            };
            let newcomer = match (event.event, NonNull::new(event.id)) {
                (sys::RDMA_CM_EVENT_ADDR_CHANGE | sys::RDMA_CM_EVENT_TIMEWAIT_EXIT, _) => continue,
                // SAFETY: a request hands over a new identifier.
                (sys::RDMA_CM_EVENT_CONNECT_REQUEST, Some(id)) => Some(unsafe { self.adopt(id) }?),
                _ => None,
            };
            let (kind, status) = (event.event, event.status);
            tracing::debug!(kind, status, "the connection manager reported an event");
            return Ok(Some(Event { kind, status, private_data, newcomer }));
        }
    }

    /// Moves an identifier from this one's channel to a channel of its own, or else destroys it.
    ///
    /// # Safety
    ///
    /// `raw` must be live, have no other owner, and have no event outstanding.
    unsafe fn adopt(&self, raw: NonNull<sys::rdma_cm_id>) -> Result<Self> {
        let library = self.channel.library;
        let moved = Channel::open().and_then(|channel| {
            // SAFETY: the identifier is live, and both channels are open.
            done(unsafe { (library.rdma_migrate_id)(raw.as_ptr(), channel.raw.as_ptr()) })
                .map_err(|errno| Error::system("take a connection request", errno))?;
            Ok(Self { raw, channel })
        });
        // SAFETY: the identifier is live, and is not used again.
        moved.inspect_err(|_| unsafe { destroy(library, raw) })
    }

    pub(super) fn local_address(&self) -> SocketAddr {
        // SAFETY: every member of the union is plain data, and it starts out as zeros.
        socket_address(unsafe { &self.fields().route.addr.__bindgen_anon_1.src_storage })
    }

    pub(super) fn peer_address(&self) -> SocketAddr {
        // SAFETY: as in `local_address`.
        socket_address(unsafe { &self.fields().route.addr.__bindgen_anon_2.dst_storage })
    }

    /// `None` until an address has tied it to one device.
    pub(super) fn binding(&self) -> Option<Binding> {
        let fields = self.fields();
        let context = NonNull::new(fields.verbs)?;
        // SAFETY: librdmacm keeps the context open for this identifier, and with it the device and
        // its name, a C string. Both unions hold only plain data.
        let (name, gid) = unsafe {
            let device = (*context.as_ptr()).device;
            let name = CStr::from_ptr((&raw const (*device).name).cast());
            (name, fields.route.addr.addr.ibaddr.sgid.raw)
        };
        Some(Binding {
            device: name.to_string_lossy().into(),
            port: fields.port_num,
            gid: Gid(gid),
        })
    }

    pub(super) fn open_device(&self) -> Result<Device> {
        let Binding { device, port, gid } = self.binding().ok_or(Error::DeviceRemoved)?;
        Ok(Device::options().name(device).port(port).gid(gid).open()?)
    }

    pub(super) fn as_raw(&self) -> *mut sys::rdma_cm_id {
        self.raw.as_ptr()
    }

    fn fields(&self) -> &sys::rdma_cm_id {
        // SAFETY: the identifier is live, and changes only in calls that take `&mut self`.
        unsafe { self.raw.as_ref() }
    }
}

impl AsFd for Identifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Drop for Identifier {
    fn drop(&mut self) {
        if self.channel.origin.is_inherited() {
            return;
        }
        // SAFETY: the identifier is live and is not used again. Its channel closes after this.
        unsafe { destroy(self.channel.library, self.raw) };
    }
}

/// The kernel tells the peer, by a rejection or a disconnection as the state requires.
///
/// # Safety
///
/// `raw` must be live and on an open channel, and must not be used again.
unsafe fn destroy(library: &sys::CmLibrary, raw: NonNull<sys::rdma_cm_id>) {
    // SAFETY: the caller promises it.
    released("destroy a connection identifier", unsafe { (library.rdma_destroy_id)(raw.as_ptr()) });
}

/// An event channel that never blocks.
#[derive(Debug)]
struct Channel {
    library: &'static sys::CmLibrary,
    raw: NonNull<sys::rdma_event_channel>,
    origin: Origin,
}

impl Channel {
    fn open() -> Result<Self> {
        let library = sys::CmLibrary::get().map_err(crate::Error::from)?;
        // SAFETY: the call has no precondition.
        let raw = NonNull::new(unsafe { (library.rdma_create_event_channel)() });
        let raw = raw.ok_or_else(|| match Errno::last() {
            Errno::EMFILE => Error::system("open an event channel", Errno::EMFILE),
            errno => Error::Unavailable(io::Error::from(errno)),
        })?;
        let channel = Self { library, raw, origin: Origin::here() };
        fcntl(channel.as_fd(), FcntlArg::F_SETFL(OFlag::O_NONBLOCK))
            .map_err(|errno| Error::system("set up an event channel", errno))?;
        Ok(channel)
    }

    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and keeps its descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: its one identifier has been destroyed, or was never made.
        unsafe { (self.library.rdma_destroy_event_channel)(self.raw.as_ptr()) };
    }
}

/// librdmacm returns -1 and sets `errno`.
fn done(code: c_int) -> nix::Result<()> {
    if code == 0 { Ok(()) } else { Err(Errno::last()) }
}

/// At least 1, since the kernel refuses a time-out of zero.
fn milliseconds(mut deadline: Deadline) -> c_int {
    let left = deadline.remaining(Instant::now());
    left.as_millis().try_into().unwrap_or(c_int::MAX).max(1)
}

/// An address that is not set yet reads as the unspecified one.
fn socket_address(raw: &sys::sockaddr_storage) -> SocketAddr {
    // SAFETY: the storage is initialised, and holds an address of any family.
    let address = unsafe { SockaddrStorage::from_raw(ptr::from_ref(raw).cast(), None) };
    let ip = address.and_then(|address| {
        let v4 = address.as_sockaddr_in().map(|&v4| SocketAddr::V4(v4.into()));
        v4.or_else(|| address.as_sockaddr_in6().map(|&v6| SocketAddr::V6(v6.into())))
    });
    ip.unwrap_or(([0; 4], 0).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_of_either_family_survives_the_trip_through_c() {
        for text in ["192.0.2.1:7174", "[2001:db8::1]:7174", "[fe80::1%3]:1"] {
            let address: SocketAddr = text.parse().unwrap();
            let (given, mut kept) = (SockaddrStorage::from(address), Default::default());
            let to = ptr::from_mut::<sys::sockaddr_storage>(&mut kept).cast::<u8>();
            // SAFETY: the address is `len` bytes long, and the storage holds any address.
            unsafe { to.copy_from(given.as_ptr().cast(), given.len() as usize) };
            assert_eq!(socket_address(&kept), address);
        }
    }
}
