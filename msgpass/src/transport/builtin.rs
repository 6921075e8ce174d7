//! The fabric's drivers as transports.

use farside_fabric::internal::{Channels, TcpChannel};

use super::{FramesOnly, Shm, TransportError, rdma};
use crate::routes::Carrier;
use crate::{Driver, Node};

pub(crate) fn builtin(driver: Driver, node: &Node) -> Result<Carrier, TransportError> {
    Ok(match driver {
        Driver::Shm => Carrier::Shm(Shm::new(node)?),
        Driver::Rdma => Carrier::Other(Box::new(rdma::open(node)?)),
        Driver::Tcp => Carrier::Other(Box::new(FramesOnly(Channels::<TcpChannel>::new(node)?))),
        other => return Err(format!("the fabric's {other} driver has no channel").into()),
    })
}
