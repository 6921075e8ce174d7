//! Registering memory that the caller allocated, by taking it until it is deregistered.

use std::fmt;
use std::ptr::NonNull;

use super::owner::Owner;
use super::registration::Registration;
use crate::{
    Buffer, Error, ExposedRegion, MemoryKind, ProtectionDomain, RemoteAccess, Result, sys,
};

impl ProtectionDomain {
    /// Registers the bytes of a `Vec<u8>`, [`HugePages`](crate::HugePages) or the like, in place.
    ///
    /// The buffer starts full. It keeps `memory` until [`Buffer::into_inner`] gives it back.
    ///
    /// Before Linux 5.12, or if `RDMAV_FORK_SAFE` is set, the memory must be whole pages.
    ///
    /// ```no_run
    /// # let domain = farside_verbs::Device::open()?.protection_domain()?;
    /// let buffer = domain.register(vec![7_u8; 4096])?;
    /// // Post it, and take it from its completion.
    /// let bytes: Vec<u8> = buffer.into_inner().unwrap();
    /// # Ok::<(), farside_verbs::Error>(())
    /// ```
    #[doc(alias = "ibv_reg_mr")]
    pub fn register<M>(&self, memory: M) -> Result<Buffer, RegisterError<M>>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        self.adopt(memory, 0, |_| Ok(())).map(Buffer::full)
    }

    /// Like [`register`](Self::register), for memory that peers may reach as `access` allows.
    ///
    /// Its address and its length must be multiples of 8, since it is seen as words.
    #[doc(alias = "ibv_reg_mr")]
    pub fn expose_owned<M>(
        &self,
        memory: M,
        access: RemoteAccess,
    ) -> Result<ExposedRegion, RegisterError<M>>
    where
        M: AsMut<[u8]> + Send + 'static,
    {
        let is_words = |bytes: NonNull<[u8]>| {
            let (address, len) = (bytes.addr().get(), bytes.len());
            if (address | len) % 8 == 0 { Ok(()) } else { Err(Error::NotWords { address, len }) }
        };
        self.adopt(memory, access.to_flags(), is_words).map(ExposedRegion::new)
    }

    fn adopt<M: AsMut<[u8]> + Send + 'static>(
        &self,
        memory: M,
        access: sys::ibv_access_flags,
        check: impl FnOnce(NonNull<[u8]>) -> Result<()>,
    ) -> Result<Registration, RegisterError<M>> {
        let (owner, bytes) = Owner::with_bytes(memory);
        let access = access | sys::IBV_ACCESS_LOCAL_WRITE;
        // SAFETY: the registration gets the owner, and leaves it alone until it is deregistered.
        let register = |()| unsafe { Registration::foreign(self, bytes, MemoryKind::Host, access) };
        match check(bytes).and_then(register) {
            Ok(registration) => Ok(registration.keeping(owner)),
            Err(error) => Err(RegisterError { error, memory: owner.into_inner() }),
        }
    }
}

/// Why memory could not be registered, and the memory. `?` turns it into an [`Error`].
#[derive(thiserror::Error)]
#[error("{error}")]
pub struct RegisterError<M> {
    error: Error,
    memory: M,
}

impl<M> RegisterError<M> {
    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Gives back the memory, unchanged.
    pub fn into_memory(self) -> M {
        self.memory
    }
}

/// The message, as for [`Error`].
impl<M> fmt::Debug for RegisterError<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Drops the memory.
impl<M> From<RegisterError<M>> for Error {
    fn from(error: RegisterError<M>) -> Self {
        error.error
    }
}
