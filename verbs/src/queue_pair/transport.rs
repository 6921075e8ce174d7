//! The transports, as types.

#![forbid(unsafe_code)]

use crate::sys;

/// The transport that delivers every request once and in order, to one peer.
#[derive(Debug)]
#[doc(alias = "IBV_QPT_RC", alias = "RC")]
pub enum Reliable {}

/// The transport that sends and writes in order to one peer, and never learns what arrived.
///
/// A message is lost in silence if a packet of it is, or if the peer has no receive posted or
/// denies the access. Part of a lost write may land. Nothing comes back, so nothing can be read:
///
/// ```compile_fail,E0308
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair<Unreliable>, buffer: Buffer, word: RemoteRegion) -> Result<()> {
/// queue_pair.post(Request::read(buffer, word))?;
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0308
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair<Unreliable>, buffer: Buffer, word: RemoteRegion) -> Result<()> {
/// queue_pair.post(Request::fetch_add(buffer, word, 1))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "IBV_QPT_UC", alias = "UC")]
pub enum Unreliable {}

/// The transport that sends single packets to any number of peers, and may lose or reorder them.
///
/// A receive's buffer holds the payload alone; the routing header goes elsewhere. A datagram that
/// is too long for its buffer may fail the receiver, so give each room for a whole packet.
///
/// ```no_run
/// # use farside_verbs::*;
/// # let (device, patience) = (Device::open()?, std::time::Duration::from_secs(10));
/// # let (domain, mut completions) = (device.protection_domain()?, device.completion_queue(512)?);
/// let mut socket = domain.queue_pair(&mut completions).datagram(QueueKey(7))?;
/// socket.post_recv(domain.buffer(socket.mtu().bytes())?, Token(0))?;
/// let ourselves = socket.address_handle(&socket.address())?;
/// socket.post(Request::send_to(b"anyone there?", &ourselves).unsignaled())?;
///
/// let source = completions.wait(patience)?.source().expect("a datagram arrived");
/// assert_eq!(source.number, socket.number());
/// # Ok::<(), Error>(())
/// ```
///
/// It cannot reach a peer's memory:
///
/// ```compile_fail,E0308
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair<Datagram>, buffer: Buffer, table: RemoteRegion) -> Result<()> {
/// queue_pair.post(Request::read(buffer, table))?;
/// # Ok(()) }
/// ```
///
/// ```compile_fail,E0277
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair<Datagram>, buffer: Buffer, table: RemoteRegion) -> Result<()> {
/// queue_pair.post(Request::write(buffer, table))?;
/// # Ok(()) }
/// ```
///
/// Nor can it send without saying where to:
///
/// ```compile_fail,E0277
/// # use farside_verbs::*;
/// # fn f(queue_pair: &mut QueuePair<Datagram>) -> Result<()> {
/// queue_pair.post(Request::send(b"to whom?"))?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[doc(alias = "IBV_QPT_UD", alias = "UD")]
pub enum Datagram {}

/// A transport that talks to one peer: [`Reliable`] or [`Unreliable`]. It is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transport that connects to one peer",
    note = "a datagram queue pair takes only `Request::send_to` and `send_to_with_immediate`"
)]
pub trait ConnectedTransport: Sealed {}

impl ConnectedTransport for Reliable {}
impl ConnectedTransport for Unreliable {}

/// Can be named only in this crate.
#[allow(unreachable_pub)]
pub trait Sealed {
    const TYPE: sys::ibv_qp_type;
}

impl Sealed for Reliable {
    const TYPE: sys::ibv_qp_type = sys::IBV_QPT_RC;
}

impl Sealed for Unreliable {
    const TYPE: sys::ibv_qp_type = sys::IBV_QPT_UC;
}
