//! Collectives whose receivers do not know how much is coming.
//!
//! A schedule is made from lengths, so each of these is two collectives: the lengths, and then the
//! elements.

use bytemuck::Pod;

use crate::collective::{Call, in_place, separate};
use crate::schedule::plan;
use crate::{Blocks, Comm, Error, Rank, Result};

/// # Collectives that allocate
///
/// These are [collectives](#collectives) too. They only block, and send the lengths first.
impl Comm {
    /// Makes every rank's `data` a copy of the root's, whatever its length was.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Node};
    /// # fn main() -> farside_msgpass::Result<()> {
    /// # let node = Node::from_env_or_spawn(2)?;
    /// # let world = Comm::world(&node)?;
    /// let mut settings = if world.rank() == 0 { b"steps = 9".to_vec() } else { Vec::new() };
    /// world.broadcast_vec(0, &mut settings)?;
    /// assert_eq!(settings, b"steps = 9");
    /// # Ok(node.wait_for_copies(std::time::Duration::from_secs(60))?)
    /// # }
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Bcast")]
    pub fn broadcast_vec<T: Pod>(&self, root: impl Into<Rank>, data: &mut Vec<T>) -> Result<()> {
        let root = root.into();
        let call = Call::of::<T>("broadcast_vec").with_root(root);
        let mut length = [data.len()];
        self.run(in_place(call, &mut length, |builder| plan::broadcast(builder, root)))
            .map_err(|error| self.fail(call.name, error))?;
        data.resize(length[0], T::zeroed());
        self.run(in_place(call, data, |builder| plan::broadcast(builder, root)))
    }

    /// Sends `outgoing[r]` to rank `r`, and gives what each rank has sent us, in rank order.
    ///
    /// ```
    /// # use farside_msgpass::{Comm, Result};
    /// /// Sends each key to the rank that owns it.
    /// fn shuffle(world: &Comm, keys: &[u32]) -> Result<Vec<u32>> {
    ///     let mut buckets = vec![Vec::new(); world.size() as usize];
    ///     keys.iter().for_each(|&key| buckets[(key % world.size()) as usize].push(key));
    ///     Ok(world.alltoall_vec(&buckets)?.concat())
    /// }
    /// ```
    #[track_caller]
    #[doc(alias = "MPI_Alltoallv")]
    pub fn alltoall_vec<T: Pod>(&self, outgoing: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let (call, size) = (Call::of::<T>("alltoall_vec"), self.size() as usize);
        let outgoing: Vec<&[T]> = outgoing.iter().map(AsRef::as_ref).collect();
        let sent: Vec<_> = outgoing.iter().map(|block| block.len()).collect();
        let mut received = vec![0_usize; size];
        self.run(separate(call, (&sent, &mut received), |builder| match sent.len() {
            given if given == size => plan::alltoall(builder),
            given => Err(Error::Misuse(format!(
                "there are {given} vectors for {size} ranks; give one each"
            ))),
        }))
        .map_err(|error| self.fail(call.name, error))?;

        let mut incoming = vec![T::zeroed(); received.iter().sum()];
        self.run(separate(call, (outgoing.concat(), &mut incoming), |builder| {
            plan::alltoall_varying(builder, &Blocks::from(&sent), &Blocks::from(&received))
        }))?;
        let mut rest = &incoming[..];
        let next = |&count| {
            let block;
            (block, rest) = rest.split_at(count);
            block.to_vec()
        };
        Ok(received.iter().map(next).collect())
    }
}
