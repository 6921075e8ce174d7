//! How each end of a new connection proves that it holds the job's key.
//!
//! ```text
//! caller -> greeting: magic, versions, nonce
//!        <- greeting
//!        -> request, sealed over both greetings
//!        <- verdict, sealed over both greetings
//! ```
//!
//! The caller proves itself first, so a stranger who connects gets nothing to test guesses on.
//! The greeting's layout can never change.
//!
//! With no key, anybody can seal. A node is then admitted only over a Unix socket, where the kernel
//! tells each end who the other is: over TCP the verdict refers the caller there.

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::key::{Key, Proof, random};
use super::node_info::NodeInfo;
use super::wire::{Wire, decode, encode};
use crate::NodeId;
use crate::socket::is_same_user;
use crate::text::printable;

const MAGIC: [u8; 8] = *b"farside\0";
const VERSIONS: RangeInclusive<u16> = 3..=3;
/// The most that is read from someone who has proved nothing yet.
const MAX_MESSAGE: usize = 1024;

pub(super) const OTHER_USER: &str = "with no key, only processes of one user on one host can join \
                                     each other; set FARSIDE_KEY to the same secret everywhere";

/// Names one data stream that a node expects from a member. Only that member can know it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ticket(pub(super) u128);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    Join,
    /// To join the job that the callee is forming as rank 0, and not one that it has formed.
    Launch,
    Stream(Ticket),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) caller: NodeInfo,
    pub(super) callee: NodeId,
    pub(super) purpose: Purpose,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Verdict {
    Welcome(NodeInfo),
    /// The callee is dialling the caller too, and its call is the one to keep.
    Crossed,
    /// The callee is in an earlier job, and its next one may be the caller's.
    Later,
    /// The callee has no key, so the caller must dial its Unix socket.
    Referral(NodeInfo),
    Refused(String),
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    magic: [u8; 8],
    versions: RangeInclusive<u16>,
    nonce: [u8; 32],
}

#[derive(Debug)]
pub(crate) enum DialError {
    /// Nobody answered, or not to the end. Trying again may help.
    Unanswered(io::Error),
    /// Trying again will not help.
    Refused(String),
}

impl From<io::Error> for DialError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Refused("it is not a Farside node".to_owned()),
            _ => Self::Unanswered(error),
        }
    }
}

impl std::fmt::Display for DialError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unanswered(error) => error.fmt(f),
            Self::Refused(reason) => f.write_str(reason),
        }
    }
}

/// Both greetings, the caller's first. Sealing over them makes a recording useless.
#[derive(Debug)]
struct Transcript {
    key: Key,
    greetings: [Vec<u8>; 2],
}

impl Transcript {
    const REQUEST: &[u8] = b"request";
    const VERDICT: &[u8] = b"verdict";

    fn seal(&self, step: &[u8], value: &impl Serialize) -> Vec<u8> {
        let body = encode(value);
        let proof = self.key.prove(&[step, &self.greetings[0], &self.greetings[1], &body]);
        encode(&(proof, body))
    }

    fn open<T: DeserializeOwned>(&self, step: &[u8], sealed: &[u8]) -> Result<T, DialError> {
        match decode::<(Proof, Vec<u8>)>(sealed) {
            Ok((proof, body))
                if (self.key)
                    .accepts(&proof, &[step, &self.greetings[0], &self.greetings[1], &body]) =>
            {
                Ok(decode(&body)?)
            }
            _ => Err(DialError::Refused(
                "the job keys differ; set FARSIDE_KEY to the same secret everywhere".to_owned(),
            )),
        }
    }
}

fn greeting(versions: RangeInclusive<u16>) -> io::Result<Vec<u8>> {
    let nonce = random().map_err(io::Error::other)?;
    Ok(encode(&Greeting { magic: MAGIC, versions, nonce }))
}

fn check_greeting(bytes: &[u8]) -> Result<(), DialError> {
    let Greeting { magic, versions, .. } = decode(bytes)?;
    if magic != MAGIC {
        return Err(io::Error::from(io::ErrorKind::InvalidData).into());
    }
    if versions.start() > VERSIONS.end() || versions.end() < VERSIONS.start() {
        return Err(DialError::Refused(format!(
            "it speaks protocol versions {versions:?} and this node speaks {VERSIONS:?}; upgrade \
             the older"
        )));
    }
    Ok(())
}

/// The caller's side.
#[derive(Debug)]
pub(crate) struct Dial {
    wire: Wire,
    transcript: Transcript,
    request: Request,
    /// Whether a welcome shows that the callee may be a member.
    can_trust: bool,
}

impl Dial {
    pub(super) fn tcp(address: SocketAddr, key: &Key, request: Request) -> io::Result<Self> {
        // A stream goes to the address of one that is a member already.
        let can_trust = !key.is_blank() || matches!(request.purpose, Purpose::Stream(_));
        Self::start(Wire::connect(address)?, key, request, can_trust)
    }

    pub(super) fn unix(callee: &NodeInfo, key: &Key, request: Request) -> io::Result<Self> {
        let wire = Wire::new(UnixStream::connect_addr(&callee.local_address()?)?);
        let can_trust = !key.is_blank() || is_same_user(&wire);
        Self::start(wire, key, request, can_trust)
    }

    fn start(mut wire: Wire, key: &Key, request: Request, can_trust: bool) -> io::Result<Self> {
        let ours = greeting(VERSIONS)?;
        wire.send(&ours)?;
        let transcript = Transcript { key: key.clone(), greetings: [ours, Vec::new()] };
        Ok(Self { wire, transcript, request, can_trust })
    }

    /// Gives the callee's info once it has welcomed us.
    pub(crate) fn poll(&mut self) -> Result<Option<NodeInfo>, DialError> {
        self.wire.flush()?;
        let Some(message) = self.wire.receive(MAX_MESSAGE)? else { return Ok(None) };
        if self.transcript.greetings[1].is_empty() {
            if message == self.transcript.greetings[0] {
                // Dialling a free local port can connect a socket to itself.
                return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
            }
            check_greeting(&message)?;
            self.transcript.greetings[1] = message;
            self.wire.send(&self.transcript.seal(Transcript::REQUEST, &self.request))?;
            return Ok(None);
        }
        match self.transcript.open(Transcript::VERDICT, &message)? {
            Verdict::Welcome(info) if self.can_trust => Ok(Some(info)),
            Verdict::Welcome(_) => Err(DialError::Refused(OTHER_USER.to_owned())),
            Verdict::Referral(info) => {
                let dial = Self::unix(&info, &self.transcript.key, self.request.clone());
                // It may also have just left, as the root of an earlier job does.
                *self = dial.map_err(|error| match error.kind() {
                    io::ErrorKind::ConnectionRefused => io::Error::other(OTHER_USER),
                    _ => error,
                })?;
                Ok(None)
            }
            Verdict::Crossed => Err(io::Error::other("it is dialling this node").into()),
            Verdict::Later => Err(io::Error::other("it is in a job that has formed").into()),
            Verdict::Refused(reason) => Err(DialError::Refused(printable(&reason))),
        }
    }

    pub(crate) fn into_wire(self) -> Wire {
        self.wire
    }
}

/// The callee's side.
#[derive(Debug)]
pub(super) struct Answer {
    wire: Wire,
    transcript: Transcript,
}

impl Answer {
    pub(super) fn new(wire: Wire, key: &Key) -> Self {
        Self { wire, transcript: Transcript { key: key.clone(), greetings: Default::default() } }
    }

    /// For a caller on a Unix socket.
    pub(super) fn is_same_user(&self) -> bool {
        is_same_user(&self.wire)
    }

    /// Gives the request once the caller has proved itself.
    pub(super) fn poll(&mut self) -> Result<Option<Request>, DialError> {
        while let Some(message) = self.wire.receive(MAX_MESSAGE)? {
            if !self.transcript.greetings[0].is_empty() {
                let request = self.transcript.open(Transcript::REQUEST, &message);
                if request.is_err() {
                    // No seal opens on this, which tells the caller that the keys differ.
                    self.wire.send(&[])?;
                }
                return request.map(Some);
            }
            // Greet even a caller of another version, so that it can say what is wrong.
            let ours = greeting(VERSIONS)?;
            self.wire.send(&ours)?;
            check_greeting(&message)?;
            self.transcript.greetings = [message, ours];
        }
        Ok(None)
    }

    pub(super) fn conclude(mut self, verdict: &Verdict) -> io::Result<Wire> {
        self.wire.send(&self.transcript.seal(Transcript::VERDICT, verdict))?;
        Ok(self.wire)
    }
}

impl AsFd for Answer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wire.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_disjoint_version_ranges_are_refused() {
        let newest = *VERSIONS.end();
        assert!(check_greeting(&greeting(newest..=newest + 5).unwrap()).is_ok());
        let refusal = check_greeting(&greeting(newest + 1..=newest + 5).unwrap()).unwrap_err();
        assert!(refusal.to_string().contains("protocol versions"), "{refusal}");
    }

    #[test]
    fn a_seal_opens_only_for_its_own_key_step_and_greetings() {
        let transcript = |phrase, nonce| Transcript {
            key: Key::from_phrase(phrase),
            greetings: [vec![1], vec![nonce]],
        };
        let sealed = transcript("key", 2).seal(Transcript::REQUEST, &7_u8);
        let opens = |transcript: Transcript, step| transcript.open::<u8>(step, &sealed).ok();
        assert_eq!(opens(transcript("key", 2), Transcript::REQUEST), Some(7));
        assert_eq!(opens(transcript("other", 2), Transcript::REQUEST), None);
        assert_eq!(opens(transcript("key", 3), Transcript::REQUEST), None);
        assert_eq!(opens(transcript("key", 2), Transcript::VERDICT), None);
    }
}
