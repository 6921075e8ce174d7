//! What reaches the user's terminal.

use std::error::Error;
use std::io::{self, Write};
use std::{fmt, iter};

use tracing::subscriber::NoSubscriber;

/// `text` with whatever a terminal would obey written as an escape. A second pass changes nothing.
pub fn printable(text: &str) -> String {
    const QUOTING: [char; 3] = ['"', '\'', '\\'];
    let escape = |piece: &str| {
        let plain = piece.trim_end_matches(QUOTING);
        format!("{}{}", plain.escape_debug(), &piece[plain.len()..])
    };
    text.split_inclusive(QUOTING).map(escape).collect()
}

/// Logs a warning, or prints it if the program keeps no log.
pub fn warn(message: impl fmt::Display) {
    if tracing::dispatcher::get_default(|current| current.is::<NoSubscriber>()) {
        print_warning(message);
    } else {
        tracing::warn!("{message}");
    }
}

/// Prints a warning on standard error.
pub fn print_warning(message: impl fmt::Display) {
    // In one piece, since ranks often share a terminal. If it is closed, nobody is reading.
    let _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
}

/// An error's `Debug`, which is what a `main` that returns it prints: its message and its causes.
pub fn debug_error(error: &dyn Error, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    write!(f, "{error}")?;
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    causes.try_for_each(|cause| write!(f, ": {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_terminal_would_obey_is_escaped_and_only_once() {
        for (text, shown) in [
            ("a \"b\" 'c' \\d größe नमस्ते 🦀", "a \"b\" 'c' \\d größe नमस्ते 🦀"),
            ("\x1b[2J\x07\r\n\u{9b}\u{202e}\"\0", r#"\u{1b}[2J\u{7}\r\n\u{9b}\u{202e}"\0"#),
        ] {
            assert_eq!(printable(text), shown);
            assert_eq!(printable(shown), shown);
        }
    }
}
