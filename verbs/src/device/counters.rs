//! A port's counters, which Linux shows in sysfs.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use crate::{Device, Error, Result};

/// What a port has counted for all its users, by the kernel's names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Those that InfiniBand defines, such as `port_xmit_packets`. Soft-RoCE has none.
    ///
    /// `port_xmit_data` and `port_rcv_data` count units of 4 bytes.
    pub standard: BTreeMap<String, u64>,
    /// Those of the driver, such as mlx5's `out_of_buffer` or soft-RoCE's `sent_pkts`.
    ///
    /// The kernel caches them, by default for about 10 ms.
    #[doc(alias = "hw_counters")]
    pub driver: BTreeMap<String, u64>,
}

impl Device {
    /// Reads the chosen port's counters, one after another. Any that it cannot supply are left out.
    #[doc(alias = "perfquery")]
    pub fn counters(&self) -> Result<Counters> {
        let port =
            format!("/sys/class/infiniband/{}/ports/{}", self.info().name, self.port().number);
        Counters::read(port.as_ref()).map_err(|cause| {
            // As an error number, this would be blamed on the permissions of /dev/infiniband.
            let cause = io::Error::new(cause.kind(), format!("{port}: {cause}; is /sys mounted?"));
            Error::system("read a port's counters", cause)
        })
    }
}

impl Counters {
    fn read(port: &Path) -> io::Result<Self> {
        let mut counters = Self::default();
        for entry in fs::read_dir(port)? {
            let entry = entry?;
            match entry.file_name().to_str() {
                Some("counters") => counters.standard = read_folder(&entry.path())?,
                Some("hw_counters") => counters.driver = read_folder(&entry.path())?,
                _ => {}
            }
        }
        // It is the setting for how long the others are cached.
        counters.driver.remove("lifespan");
        Ok(counters)
    }
}

fn read_folder(folder: &Path) -> io::Result<BTreeMap<String, u64>> {
    // A counter that the hardware lacks is a file that fails to read, or holds a remark.
    let read = |entry: fs::DirEntry| {
        let value = fs::read_to_string(entry.path()).ok()?.trim().parse().ok()?;
        Some((entry.file_name().into_string().ok()?, value))
    };
    fs::read_dir(folder)?.filter_map(|entry| entry.map(read).transpose()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_folders_are_read_without_what_is_no_counter() {
        let port = tempfile::tempdir().unwrap();
        for (file, contents) in [
            ("counters/link_downed", "3\n"),
            ("counters/symbol_error", "N/A (no PMA)\n"),
            ("hw_counters/link_downed", "18446744073709551615\n"),
            ("hw_counters/lifespan", "12\n"),
        ] {
            let path = port.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        let counters = Counters::read(port.path()).unwrap();
        assert_eq!(counters.standard, [("link_downed".into(), 3)].into());
        assert_eq!(counters.driver, [("link_downed".into(), u64::MAX)].into());
        assert!(Counters::read(&port.path().join("absent")).is_err());
    }
}
