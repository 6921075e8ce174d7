//! The guests' names and addresses, and the variables that tell a command about them.

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use anyhow::{Context, Result};

/// Where host 0 of a Farside job listens. It lies below the ephemeral range, so it is free.
const ROOT_PORT: u16 = 7470;

/// How many guests a run has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HostCount(u8);

impl HostCount {
    pub(crate) const ONE: Self = Self(1);
    pub(crate) const TWO: Self = Self(2);
    const MAX: u8 = 8;

    pub(super) fn hosts(self) -> impl Iterator<Item = Host> {
        (0..self.0).map(Host)
    }

    /// The lines of `/etc/hosts` that name the guests.
    pub(super) fn name_table(self) -> String {
        self.hosts().map(|host| format!("{} {host}\n", host.address())).collect()
    }
}

impl FromStr for HostCount {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.parse().ok().filter(|count| (1..=Self::MAX).contains(count));
        count.map(Self).with_context(|| format!("the lab has 1 to {} hosts", Self::MAX))
    }
}

/// One guest of a run. It displays as its host name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Host(u8);

impl Host {
    pub(super) const FIRST: Self = Self(0);

    /// From a range set aside for documentation (RFC 5737), so it is no real host's.
    pub(super) fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.0 + 1)
    }

    pub(super) fn mac_address(self) -> String {
        format!("52:54:00:00:00:{:02x}", self.0 + 1)
    }

    /// What this host's command is told. Several hosts form one Farside job, guarded by `key`.
    pub(super) fn variables(self, count: HostCount, key: &Key) -> BTreeMap<&'static str, String> {
        let addresses: Vec<_> = count.hosts().map(|host| host.address().to_string()).collect();
        let mut variables = BTreeMap::from([
            ("LAB_HOST", self.0.to_string()),
            ("LAB_HOSTS", count.0.to_string()),
            ("LAB_ADDRESS", self.address().to_string()),
            ("LAB_ADDRESSES", addresses.join(" ")),
            // The host's own may lie under /dev or /proc, which a guest does not share.
            ("TMPDIR", "/tmp".to_owned()),
        ]);
        if count != HostCount::ONE {
            variables.extend([
                ("FARSIDE_RANK", self.0.to_string()),
                ("FARSIDE_SIZE", count.0.to_string()),
                ("FARSIDE_ROOT", format!("{}:{ROOT_PORT}", Self::FIRST.address())),
                ("FARSIDE_KEY", key.0.clone()),
            ]);
        }
        variables
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "host{}", self.0)
    }
}

/// A job key: 256 random bits in hexadecimal.
pub(super) struct Key(String);

impl Key {
    pub(super) fn random() -> Result<Self> {
        let mut bytes = [0_u8; 32];
        getrandom::fill(&mut bytes).context("cannot draw a job key")?;
        Ok(Self(bytes.iter().map(|byte| format!("{byte:02x}")).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_guest_is_not_told_to_join_a_job() {
        let variables = Host::FIRST.variables(HostCount::ONE, &Key::random().unwrap());
        assert_eq!(variables["LAB_HOSTS"], "1");
        assert!(!variables.keys().any(|name| name.starts_with("FARSIDE_")));
    }

    #[test]
    fn every_run_has_a_key_of_its_own() {
        assert_ne!(Key::random().unwrap().0, Key::random().unwrap().0);
    }
}
