//! The `FARSIDE_*` variables, and what a node makes of them.

use std::env::{self, VarError};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Once;
use std::time::Duration;

use farside_verbs::DeviceOptions;

use crate::text::{printable, warn};
use crate::{Error, Result};

pub(crate) const RANK: &str = "FARSIDE_RANK";
pub(crate) const SIZE: &str = "FARSIDE_SIZE";
pub(crate) const JOB: &str = "FARSIDE_JOB";
pub(crate) const PARENT: &str = "FARSIDE_PARENT";
pub(crate) const ROOT: &str = "FARSIDE_ROOT";
pub(crate) const KEY: &str = "FARSIDE_KEY";
pub(crate) const LISTEN: &str = "FARSIDE_LISTEN";
pub(crate) const TRANSPORT: &str = "FARSIDE_TRANSPORT";
pub(crate) const PEER_TIMEOUT: &str = "FARSIDE_PEER_TIMEOUT";
pub(crate) const JOIN_TIMEOUT: &str = "FARSIDE_JOIN_TIMEOUT";
pub(crate) const STALL_TIME: &str = "FARSIDE_STALL_TIME";
const RDMA_DEVICE: &str = "FARSIDE_RDMA_DEVICE";
const RDMA_PORT: &str = "FARSIDE_RDMA_PORT";
const RDMA_GID: &str = "FARSIDE_RDMA_GID";

const PREFIX: &str = "FARSIDE_";
/// Every variable that a Farside crate reads. The last three are `farside-gpumem`'s.
const NAMES: [&str; 17] = [
    RANK,
    SIZE,
    JOB,
    PARENT,
    ROOT,
    KEY,
    LISTEN,
    TRANSPORT,
    PEER_TIMEOUT,
    JOIN_TIMEOUT,
    STALL_TIME,
    RDMA_DEVICE,
    RDMA_PORT,
    RDMA_GID,
    "FARSIDE_GPU_POOLS",
    "FARSIDE_GPU_MANAGED",
    "FARSIDE_GPU_PREFETCH",
];

/// What a node keeps of its builder and environment once it runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The allowed transports, best first. `None` allows all.
    pub(crate) transports: Option<Vec<String>>,
    pub(crate) peer_timeout: Duration,
    /// How long to wait for the others to open something, unless told otherwise.
    pub join_timeout: Duration,
    /// How long a wait lasts before it reports.
    pub stall_time: Duration,
    /// `None` leaves every choice to the driver, and RDMA optional.
    pub(crate) rdma: Option<DeviceOptions>,
}

/// The device's name, the port's number and the GID's index. What is unset is chosen.
pub(crate) fn rdma_options() -> Result<Option<DeviceOptions>> {
    let byte = |value: &str| value.parse().map_err(|_| "expected a number up to 255".to_owned());
    let mut options = None::<DeviceOptions>;
    if let Some(name) = variable(RDMA_DEVICE, text)? {
        options = Some(options.unwrap_or_default().name(name));
    }
    if let Some(number) = variable(RDMA_PORT, byte)? {
        options = Some(options.unwrap_or_default().port(number));
    }
    if let Some(index) = variable(RDMA_GID, byte)? {
        options = Some(options.unwrap_or_default().gid_index(index));
    }
    Ok(options)
}

/// Refuses a variable whose name is a slip away from a setting's, and warns of other strangers.
///
/// Those cannot be errors: Kubernetes sets `FARSIDE_PORT` for a service of that name.
pub(crate) fn check_names() -> Result<()> {
    static WARNED: Once = Once::new();
    let settings = NAMES.map(|name| &name[PREFIX.len()..]);
    let mut strangers = Vec::new();
    for (name, _) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let name = printable(&name.to_string_lossy());
        let Some(rest) = name.strip_prefix(PREFIX) else { continue };
        if settings.contains(&rest) || rest.starts_with("TEST_") {
            continue;
        }
        if let Some(meant) = misspelt(rest, &settings) {
            let message = format!("{name} is no setting; did you mean {PREFIX}{meant}?");
            return Err(Error::Misuse(message));
        }
        strangers.push(name);
    }
    if !strangers.is_empty() {
        let strangers = strangers.join(", ");
        WARNED.call_once(|| warn(format!("no setting is named {strangers}, so it has no effect")));
    }
    Ok(())
}

/// The word of `known` that `word` is within one slip of, or two if it is long.
pub(crate) fn misspelt<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let slips = |known: &str| strsim::osa_distance(&word.to_lowercase(), &known.to_lowercase());
    let nearest = known.iter().copied().min_by_key(|known| slips(known))?;
    (slips(nearest) <= if nearest.len() < 8 { 1 } else { 2 }).then_some(nearest)
}

/// Reads one variable. An empty one counts as unset.
pub(crate) fn variable<T>(
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    let (value, problem) = match env::var(name) {
        Err(VarError::NotPresent) => return Ok(None),
        Err(VarError::NotUnicode(_)) => ("...".to_owned(), "not UTF-8".to_owned()),
        Ok(value) if value.trim().is_empty() => return Ok(None),
        Ok(value) => match parse(value.trim()) {
            Ok(parsed) => return Ok(Some(parsed)),
            Err(problem) => (value, problem),
        },
    };
    Err(Error::Setting { name, value, problem })
}

pub(crate) fn text(value: &str) -> Result<String, String> {
    Ok(value.to_owned())
}

pub(crate) fn whole_number(value: &str) -> Result<u32, String> {
    value.parse().map_err(|_| "expected a whole number".to_owned())
}

pub(crate) fn seconds(value: &str) -> Result<Duration, String> {
    if value.eq_ignore_ascii_case("never") {
        return Ok(Duration::MAX);
    }
    (value.parse().ok())
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "expected a number of seconds, such as 2.5, or `never`".to_owned())
}

pub(crate) fn names(value: &str) -> Result<Vec<String>, String> {
    let names: Vec<_> = value.split(',').map(|name| name.trim().to_owned()).collect();
    if names.iter().any(String::is_empty) {
        return Err("expected names with commas between them, such as shm,tcp".to_owned());
    }
    Ok(names)
}

/// An IP address, with or without a port.
pub(crate) fn interface(value: &str) -> Result<SocketAddr, String> {
    (value.parse().or_else(|_| value.parse::<IpAddr>().map(|ip| (ip, 0).into())))
        .map_err(|_| "expected an IP address, with or without a port".to_owned())
}

/// A host and port. Of several addresses every process picks the same one, IPv4 first.
pub(crate) fn host_and_port(value: &str) -> Result<SocketAddr, String> {
    let addresses = (value.trim().to_socket_addrs())
        .map_err(|error| format!("expected host:port or [IPv6 address]:port ({error})"))?;
    match addresses.min() {
        None => Err("the host has no address".to_owned()),
        Some(address) if address.port() == 0 => Err("nobody can dial port 0".to_owned()),
        Some(address) => Ok(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_positive_seconds_or_never() {
        assert_eq!(seconds("2.5"), Ok(Duration::from_millis(2500)));
        assert_eq!(seconds("Never"), Ok(Duration::MAX));
        for bad in ["0", "-1", "2,5", "10s", "nan", "1e99"] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_interface_needs_no_port_and_a_root_does() {
        assert_eq!(interface("::1"), Ok("[::1]:0".parse().unwrap()));
        assert_eq!(interface("127.0.0.1:7"), Ok("127.0.0.1:7".parse().unwrap()));
        assert!(host_and_port("127.0.0.1").is_err());
        assert!(host_and_port("127.0.0.1:0").is_err());
    }
}
