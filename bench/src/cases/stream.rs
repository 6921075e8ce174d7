//! Tagged messages one way: a window of non-blocking calls, and then one acknowledgement.

use std::ops::DerefMut;

use anyhow::Result;
use farside_msgpass::{BufferMut, OwnedBuffer, Tag};

use super::tagged::{Ends, TIMED, shared};
use super::{Buffers, Workload};
use crate::pair::{Pair, Role};
use crate::payload::{Touch, blank, damaged};

const ACKNOWLEDGEMENT: Tag = Tag(1);
const WINDOW: usize = 64;
/// Each message of a window has its own buffer, so long messages get a shorter window.
const WINDOW_BYTES: usize = 16 << 20;

pub(super) fn set_up(pair: &mut Pair, size: usize, buffers: Buffers) -> Result<Box<dyn Workload>> {
    let (ends, window) = (Ends::new(pair)?, 0..(WINDOW_BYTES / size.max(1)).clamp(2, WINDOW));
    let vectors = window.clone().map(|_| blank(size));
    Ok(match buffers {
        Buffers::Borrowed => Stream::boxed(ends, vectors.collect(), Stream::run_borrowed),
        Buffers::Owned => Stream::boxed(ends, vectors.collect(), Stream::run_owned),
        Buffers::Library => {
            let buffers = window.map(|_| shared(size)).collect::<Result<_>>()?;
            Stream::boxed(ends, buffers, Stream::run_owned)
        }
    })
}

struct Stream<B> {
    ends: Ends,
    buffers: Vec<B>,
    run: fn(&mut Self, u64) -> Result<()>,
    /// Of the windows that are over.
    messages: u64,
}

impl<B: OwnedBuffer + BufferMut + DerefMut<Target = [u8]>> Stream<B> {
    fn boxed(
        ends: Ends,
        buffers: Vec<B>,
        run: fn(&mut Self, u64) -> Result<()>,
    ) -> Box<dyn Workload> {
        Box::new(Self { ends, buffers, run, messages: 0 })
    }

    fn run_owned(&mut self, rounds: u64) -> Result<()> {
        let Self { ends, buffers, messages, .. } = self;
        let &Ends { ref world, other, role, touch } = &*ends;
        let mut requests = Vec::with_capacity(buffers.len());
        for _ in 0..rounds {
            for (mut buffer, number) in buffers.drain(..).zip(*messages + 1..) {
                requests.push(if role == Role::Leader {
                    touch.write(&mut buffer, number);
                    world.start_send(other, TIMED, buffer)?
                } else {
                    world.start_recv(other, TIMED, buffer)?
                });
            }
            for request in requests.drain(..) {
                buffers.push(request.wait()?.0);
            }
            Self::end_window(ends, buffers, messages)?;
        }
        Ok(())
    }

    fn run_borrowed(&mut self, rounds: u64) -> Result<()> {
        let Self { ends, buffers, messages, .. } = self;
        let &Ends { ref world, other, role, touch } = &*ends;
        for _ in 0..rounds {
            let window = buffers.iter_mut().zip(*messages + 1..);
            world.scope(|scope| {
                for (buffer, number) in window {
                    let slice: &mut [u8] = buffer;
                    if role == Role::Leader {
                        touch.write(slice, number);
                        _ = scope.send(other, TIMED, slice)?;
                    } else {
                        _ = scope.recv(other, TIMED, slice)?;
                    }
                }
                Ok(())
            })?;
            Self::end_window(ends, buffers, messages)?;
        }
        Ok(())
    }

    #[inline]
    fn end_window(ends: &Ends, buffers: &[B], messages: &mut u64) -> Result<()> {
        if ends.role == Role::Leader {
            ends.world.recv(ends.other, ACKNOWLEDGEMENT, &mut [0_u8; 0])?;
        } else {
            for (buffer, number) in buffers.iter().zip(*messages + 1..) {
                if !ends.touch.finds(buffer, buffer.len(), number) {
                    return Err(damaged(number));
                }
            }
            ends.world.send(ends.other, ACKNOWLEDGEMENT, b"")?;
        }
        *messages += buffers.len() as u64;
        Ok(())
    }
}

impl<B> Workload for Stream<B> {
    fn run(&mut self, rounds: u64) -> Result<()> {
        (self.run)(self, rounds)
    }

    fn set_touch(&mut self, touch: Touch) {
        self.ends.touch = touch;
    }

    fn messages_per_round(&self) -> usize {
        self.buffers.len()
    }

    fn transport(&self) -> String {
        self.ends.transport()
    }
}
