//! The fields that an extended queue has only if they were asked for.

use crate::sys;

/// The optional fields of an [`Extended`](crate::Extended) reader. It is sealed.
///
/// They are `()` for none, one of [`Timestamp`], [`WallClock`], [`Vlan`], [`FlowTag`] and
/// [`PathBits`], or a tuple of up to five of those.
#[doc(alias = "ibv_create_cq_wc_flags")]
pub trait Fields: Accessors + Copy + Send + 'static {}

/// # Safety
///
/// `are_offered` must check every accessor that `read` calls.
#[allow(unreachable_pub)]
pub unsafe trait Accessors {
    const FLAGS: sys::ibv_create_cq_wc_flags;

    fn name(names: &mut Vec<&'static str>);

    /// # Safety
    ///
    /// `queue` must be live.
    unsafe fn are_offered(queue: *mut sys::ibv_cq_ex) -> bool;

    /// # Safety
    ///
    /// `queue` must offer the fields, and be in a poll, on an entry that succeeded.
    unsafe fn read(queue: *mut sys::ibv_cq_ex) -> Self;
}

macro_rules! field {
    ($(#[$attribute:meta])* $name:ident($value:ty), $flag:ident, $accessor:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $value);

        impl Fields for $name {}

        // SAFETY: both functions name the same accessor.
        unsafe impl Accessors for $name {
            const FLAGS: sys::ibv_create_cq_wc_flags = sys::$flag;

            fn name(names: &mut Vec<&'static str>) {
                names.push(stringify!($name));
            }

            unsafe fn are_offered(queue: *mut sys::ibv_cq_ex) -> bool {
                // SAFETY: the queue is live, and its accessors never change.
                unsafe { (*queue).$accessor.is_some() }
            }

            #[inline]
            unsafe fn read(queue: *mut sys::ibv_cq_ex) -> Self {
                // SAFETY: the caller vouches for the accessor and the entry.
                Self(unsafe { (*queue).$accessor.unwrap_unchecked()(queue) })
            }
        }
    };
}

field! {
    /// When the device wrote the entry, in ticks of its own clock.
    #[doc(alias = "ibv_wc_read_completion_ts")]
    Timestamp(u64), IBV_WC_EX_WITH_COMPLETION_TIMESTAMP, read_completion_ts
}

field! {
    /// When the device wrote the entry, in nanoseconds of its wall clock.
    #[doc(alias = "ibv_wc_read_completion_wallclock_ns")]
    WallClock(u64), IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK, read_completion_wallclock_ns
}

field! {
    /// The VLAN tag that the device stripped from a received packet.
    #[doc(alias = "ibv_wc_read_cvlan")]
    Vlan(u16), IBV_WC_EX_WITH_CVLAN, read_cvlan
}

field! {
    /// The tag of the steering rule that a received packet matched.
    #[doc(alias = "ibv_wc_read_flow_tag")]
    FlowTag(u32), IBV_WC_EX_WITH_FLOW_TAG, read_flow_tag
}

field! {
    /// Which of the port's LIDs a received datagram was sent to.
    #[doc(alias = "ibv_wc_read_dlid_path_bits")]
    PathBits(u8), IBV_WC_EX_WITH_DLID_PATH_BITS, read_dlid_path_bits
}

macro_rules! tuple {
    ($($member:ident)*) => {
        impl<$($member: Fields),*> Fields for ($($member,)*) {}

        // The empty tuple uses none of its arguments.
        #[allow(unused_variables, unused_unsafe, clippy::unused_unit)]
        // SAFETY: both functions go through every member.
        unsafe impl<$($member: Fields),*> Accessors for ($($member,)*) {
            const FLAGS: sys::ibv_create_cq_wc_flags = 0 $(| $member::FLAGS)*;

            fn name(names: &mut Vec<&'static str>) {
                $($member::name(names);)*
            }

            unsafe fn are_offered(queue: *mut sys::ibv_cq_ex) -> bool {
                // SAFETY: the queue is live.
                unsafe { true $(&& $member::are_offered(queue))* }
            }

            #[inline]
            unsafe fn read(queue: *mut sys::ibv_cq_ex) -> Self {
                // SAFETY: what the caller promises of the tuple holds for each member.
                unsafe { ($($member::read(queue),)*) }
            }
        }
    };
}

tuple!();
tuple!(A B);
tuple!(A B C);
tuple!(A B C D);
tuple!(A B C D E);
