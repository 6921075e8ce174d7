//! A trace's file as text.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};

use super::limits::{FILE_BYTES, LINE_BYTES, LINES};

const NOT_TEXT: &str = "it is not UTF-8 text; a trace is UTF-8 CSV with the columns \
    action,addr,size,stream or id,lower,upper,size. Save a spreadsheet or a UTF-16 file as \"CSV \
    UTF-8\", and unpack a compressed one. From a PyTorch snapshot, write the alloc and \
    free_completed entries of its device_traces as rows: docs/reference/gpu-memory.md has a script";

pub(super) fn read(file: impl Read) -> Result<String> {
    let (mut file, mut bytes) = (BufReader::new(file.take(FILE_BYTES as u64 + 1)), Vec::new());
    // Without a byte-order mark, UTF-16 passes for UTF-8 with many zeros. Looking for them first
    // also keeps a long binary file from being called a long trace.
    ensure!(!file.fill_buf()?.contains(&0), NOT_TEXT);
    file.read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= FILE_BYTES,
        "it has over {} MiB, the most that a trace may have; replay its first rows",
        FILE_BYTES >> 20
    );
    let lines = bytes.split(|&byte| byte == b'\n' || byte == b'\r').filter(|it| !it.is_empty());
    for (before, line) in lines.enumerate() {
        ensure!(
            before < LINES,
            "it has over {LINES} lines, the most that a trace may have; replay its first rows"
        );
        ensure!(
            line.len() <= LINE_BYTES,
            "a line has over {} MiB; a trace is CSV, with a line for each allocation",
            LINE_BYTES >> 20
        );
    }
    String::from_utf8(bytes).ok().context(NOT_TEXT)
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_file_that_is_not_utf8_is_told_what_is_expected() {
        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1 = b"id,lower,upper,size\ncaf\xe9,0,1,8\n".to_vec();
        let pickle = b"\x80\x04\x95\x12\0\0\0\0\0\0\0}\x94\x8c\x08segments".to_vec();
        for bytes in [utf16("id,lower,upper,size"), utf16("\u{feff}id"), latin1, pickle] {
            assert_eq!(read(&bytes[..]).unwrap_err().to_string(), NOT_TEXT);
        }
    }

    #[test]
    fn a_file_is_refused_past_each_limit_even_if_it_is_endless() {
        let error = |file: &mut dyn Read| read(file).unwrap_err().to_string();
        assert_eq!(error(&mut io::repeat(0)), NOT_TEXT);
        assert!(error(&mut io::repeat(b'\n')).starts_with("it has over 256 MiB"));
        let commas = |count| io::repeat(b',').take(count as u64);
        assert!(error(&mut commas(LINE_BYTES + 1)).starts_with("a line has over 1 MiB"));
        read(commas(LINE_BYTES)).unwrap();
        let lines = b"x\n".repeat(LINES + 1);
        assert!(error(&mut &lines[..]).starts_with("it has over 10000000 lines"));
    }
}
