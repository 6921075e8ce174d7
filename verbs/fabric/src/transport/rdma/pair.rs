//! Connecting a queue pair of its own to one peer, as windows and `RdmaLink`s do.

use farside_verbs::{QueuePair, QueuePairAddress, Reliable, RemoteRegion, Unconnected};

use super::broken;
use crate::Result;
use crate::transport::connecting::Connecting;

/// Gives the connected queue pair, and the memory that the peer exposes.
pub(crate) struct ConnectingQueuePair {
    address: Vec<u8>,
    unconnected: Option<QueuePair<Reliable, Unconnected>>,
    connected: Option<(QueuePair, RemoteRegion)>,
}

impl ConnectingQueuePair {
    pub(crate) fn new(queue_pair: QueuePair<Reliable, Unconnected>, exposed: RemoteRegion) -> Self {
        let address = [&queue_pair.address().to_bytes()[..], &exposed.to_bytes()].concat();
        Self { address, unconnected: Some(queue_pair), connected: None }
    }
}

impl Connecting<(QueuePair, RemoteRegion)> for ConnectingQueuePair {
    fn address(&self) -> Vec<u8> {
        self.address.clone()
    }

    fn connect(&mut self, address: &[u8]) -> Result<()> {
        let ours = self.unconnected.take().ok_or_else(|| broken("a link connects only once"))?;
        let (theirs, exposed) = address.split_at(QueuePairAddress::BYTES.min(address.len()));
        let queue_pair = ours.connect(&QueuePairAddress::from_bytes(theirs)?)?;
        self.connected = Some((queue_pair, RemoteRegion::from_bytes(exposed)?));
        Ok(())
    }

    fn poll(&mut self) -> Result<Option<(QueuePair, RemoteRegion)>> {
        Ok(self.connected.take())
    }
}
