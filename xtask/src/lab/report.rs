//! What a guest's agent tells the host, over one ordered byte stream.
//!
//! A frame is a tag, a little-endian `u32` length and that many bytes. Since output and exit
//! status share the stream, a host that has seen the status has seen all output before it.

use std::io::{self, Read, Write};

use super::job::Status;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Report {
    /// The device is up. The agent starts the command when the host answers with any byte.
    Ready,
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exited(Status),
}

impl Report {
    pub(super) fn write_to(&self, stream: &mut impl Write) -> io::Result<()> {
        let (tag, body): (u8, &[u8]) = match self {
            Self::Ready => (b'R', &[]),
            Self::Stdout(bytes) => (b'O', bytes),
            Self::Stderr(bytes) => (b'E', bytes),
            Self::Exited(status) => (b'X', &[status.0]),
        };
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        stream.write_all(&[&[tag], &length.to_le_bytes()[..], body].concat())
    }

    pub(super) fn read_from(stream: &mut impl Read) -> io::Result<Self> {
        let mut header = [0; 5];
        stream.read_exact(&mut header)?;
        let [tag, length @ ..] = header;
        let mut body = vec![0; u32::from_le_bytes(length) as usize];
        stream.read_exact(&mut body)?;
        match (tag, &body[..]) {
            (b'R', []) => Ok(Self::Ready),
            (b'O', _) => Ok(Self::Stdout(body)),
            (b'E', _) => Ok(Self::Stderr(body)),
            (b'X', &[code]) => Ok(Self::Exited(Status(code))),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "malformed report")),
        }
    }
}
