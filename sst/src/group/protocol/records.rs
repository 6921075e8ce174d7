//! A queue of records, kept as the words that cross a link.
//!
//! ```text
//! | kind: 8 | rank: 8 | bytes: 48 |   number   |   payload, padded to a word   |
//! ```

/// What an empty queue keeps, in words.
const IDLE_CAPACITY: usize = 1 << 17;
const HEADER_WORDS: usize = 2;
/// A payload of up to so many bytes can be copied out at this fixed length, with no call.
pub(in crate::group) const SHORT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Its number is its round.
    Message,
    /// Its number is the sender's clock, and its payload what it has.
    Status,
    /// Part of the application's state. Its number is the view that the state is from.
    Chunk,
    /// Anything rare. On a link it holds a `Control`, and among deliveries it stands for a notice.
    Control,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record<'a> {
    pub(super) kind: Kind,
    /// That of a message's sender.
    pub(super) rank: usize,
    pub(super) number: u64,
    pub(super) bytes: &'a [u8],
}

/// Records that are next to each other at the front of a queue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Prefix {
    pub(super) count: u64,
    /// The number of the last.
    pub(super) last: u64,
    words: usize,
}

#[derive(Debug, Default)]
pub(super) struct Records {
    /// The queue is `head..tail`. Unless it is empty, at least `SHORT` stale bytes follow.
    buffer: Vec<u64>,
    head: usize,
    tail: usize,
}

impl Records {
    /// The room that a record with so many bytes takes.
    #[inline]
    pub(super) fn size_of(length: usize) -> usize {
        8 * (HEADER_WORDS + length.div_ceil(8))
    }

    /// In bytes.
    #[inline]
    pub(super) fn size(&self) -> usize {
        8 * (self.tail - self.head)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    #[inline]
    pub(super) fn words(&self) -> &[u64] {
        &self.buffer[self.head..self.tail]
    }

    /// Adds a record that is no member's message.
    pub(super) fn push(&mut self, kind: Kind, number: u64, bytes: &[u8]) {
        self.push_record(Record { kind, rank: 0, number, bytes });
    }

    /// Gives the words that it has become.
    #[inline(always)]
    pub(super) fn push_record(&mut self, record: Record<'_>) -> &[u64] {
        let Record { kind, rank, number, bytes } = record;
        let words = self.append(HEADER_WORDS + bytes.len().div_ceil(8));
        // The padding.
        words[words.len() - 1] = 0;
        words[0] = header(kind, rank, bytes.len());
        words[1] = number;
        bytemuck::cast_slice_mut(&mut words[HEADER_WORDS..])[..bytes.len()].copy_from_slice(bytes);
        words
    }

    #[inline(never)]
    pub(super) fn push_words(&mut self, words: &[u64]) {
        self.append(words.len()).copy_from_slice(words);
    }

    /// Adds so many words, for the caller to fill.
    #[inline(always)]
    pub(super) fn append(&mut self, words: usize) -> &mut [u64] {
        if self.tail + words + SHORT / 8 > self.buffer.len() {
            self.make_room(words + SHORT / 8);
        }
        let start = self.tail;
        self.tail += words;
        &mut self.buffer[start..][..words]
    }

    #[cold]
    fn make_room(&mut self, words: usize) {
        const GROWTH: usize = 512;
        // Moving fewer words than were consumed keeps this constant time on average.
        if 4 * self.head >= 3 * self.tail {
            self.buffer.copy_within(self.head..self.tail, 0);
            (self.head, self.tail) = (0, self.tail - self.head);
        }
        self.buffer.resize(self.buffer.len().max(self.tail + words + GROWTH), 0);
    }

    /// `None` also while the first record has only partly arrived.
    #[inline(always)]
    pub(super) fn front(&self) -> Option<Record<'_>> {
        parse(self.words())
    }

    /// For when there is a [`front`](Self::front): its payload, and then whatever follows.
    #[inline(always)]
    pub(super) fn short_front(&self) -> &[u64; SHORT / 8] {
        let payload = &self.buffer[self.head + HEADER_WORDS..];
        payload.first_chunk().expect("stale bytes follow the last record")
    }

    /// For when there is a [`front`](Self::front).
    #[inline(always)]
    pub(super) fn pop(&mut self) {
        self.consume(Self::size_of((self.buffer[self.head] >> 16) as usize) / 8);
    }

    /// Moves records to the back of another queue, for as long as they are `wanted`.
    #[inline(always)]
    pub(super) fn move_while(
        &mut self,
        to: &mut Self,
        wanted: impl Fn(Record<'_>) -> bool,
    ) -> Prefix {
        let (words, mut prefix) = (self.words(), Prefix::default());
        while let Some(record) = parse(&words[prefix.words..]).filter(|&record| wanted(record)) {
            let words = prefix.words + Self::size_of(record.bytes.len()) / 8;
            prefix = Prefix { count: prefix.count + 1, last: record.number, words };
        }
        if prefix.words == words.len() && to.is_empty() {
            std::mem::swap(self, to);
        } else {
            to.push_words(&words[..prefix.words]);
            self.consume(prefix.words);
        }
        prefix
    }

    #[inline(always)]
    pub(super) fn consume(&mut self, words: usize) {
        self.head += words;
        if self.is_empty() {
            (self.head, self.tail) = (0, 0);
            if self.buffer.len() > IDLE_CAPACITY {
                self.shrink();
            }
        }
    }

    #[cold]
    fn shrink(&mut self) {
        self.buffer.truncate(IDLE_CAPACITY);
        self.buffer.shrink_to_fit();
    }
}

/// The first word of a record with so many bytes.
#[inline(always)]
pub(super) fn header(kind: Kind, rank: usize, length: usize) -> u64 {
    (length as u64) << 16 | (rank as u64) << 8 | kind as u64
}

#[inline(always)]
fn parse(words: &[u64]) -> Option<Record<'_>> {
    let (&[header, number], rest) = words.split_first_chunk()?;
    let kind = match header & 3 {
        0 => Kind::Message,
        1 => Kind::Status,
        2 => Kind::Chunk,
        _ => Kind::Control,
    };
    let bytes = bytemuck::cast_slice(rest).get(..(header >> 16) as usize)?;
    Some(Record { kind, rank: usize::from((header >> 8) as u8), number, bytes })
}
