//! The host's end of a line: from a record's bytes to text.

use core::fmt;
use std::string::String;
use std::{format, vec::Vec};

use super::argument::{Argument, CUT, SLICE, TEXT, scalars};
use super::entries;
use super::format::{Piece, Pieces, Placeholder};
use crate::abi::{AFTER_FAILED, AFTER_PANICKED, RAW_LINE, status};
use crate::handler::panic_note::PanicNote;
use crate::handler::report::Level;
use crate::wire::{BATCH_BYTES, OVERFLOW_LINE};

/// A log line as a handler sent it. Displaying it does the formatting.
pub struct LogLine<'a> {
    kind: u32,
    bytes: &'a [u8],
}

impl<'a> LogLine<'a> {
    /// The line that the `emit` service got as `kind` and `bytes`, which may be anything.
    pub fn new(kind: u32, bytes: &'a [u8]) -> Self {
        Self { kind, bytes }
    }

    /// Its level.
    pub fn level(&self) -> Level {
        match self.kind % RAW_LINE {
            1 => Level::Error,
            2 => Level::Warn,
            3 => Level::Info,
            4 => Level::Debug,
            _ => Level::Trace,
        }
    }
}

impl fmt::Display for LogLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self.kind {
            AFTER_FAILED => failure(Reader(self.bytes)),
            AFTER_PANICKED => panic(Reader(self.bytes)),
            kind if kind & RAW_LINE != 0 => render(Reader(self.bytes)),
            _ => return f.write_str(&String::from_utf8_lossy(self.bytes)),
        };
        match text {
            Some(text) => f.write_str(&text),
            None => write!(f, "a line that fits no known format: {:02x?}", self.bytes),
        }
    }
}

/// The part of a line that is yet to be read.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        Some(&self.0.split_off(..len.next_multiple_of(4))?[..len])
    }

    fn bits<T: Argument>(&mut self) -> Option<u128> {
        let bytes = self.bytes(4 * T::WORDS)?.iter().rev();
        Some(bytes.fold(0, |bits, &byte| bits << 8 | u128::from(byte)))
    }

    /// A count, and whether it is less than the handler had.
    fn count(&mut self) -> Option<(usize, bool)> {
        let word = self.bits::<u32>()? as u32;
        Some(((word & !CUT) as usize, word & CUT != 0))
    }
}

fn failure(mut reader: Reader<'_>) -> Option<String> {
    let (value, code) = (reader.bits::<u32>()?, reader.bits::<u32>()? as u32);
    let cause = match code {
        status::FAILED => format!("with code {value}"),
        status::SCRATCH_EXHAUSTED => format!("for want of {value} bytes of `scratch`"),
        status::NO_SUCH_STREAM => format!("since the program has no stream {value}"),
        _ => format!("with status {code} and value {value}"),
    };
    Some(format!("an `after` function failed {cause}"))
}

fn panic(mut reader: Reader<'_>) -> Option<String> {
    let note = reader.bytes(BATCH_BYTES)?;
    let (len, line) = (reader.bits::<u32>()?, reader.bits::<u32>()? as u32);
    Some(match line {
        OVERFLOW_LINE => "an `after` function ran out of stack: raise `stack_bytes`".into(),
        _ => {
            let site = PanicNote::describe(note.get(..len as usize)?, line);
            format!("an `after` function panicked at {site}")
        }
    })
}

fn render(mut reader: Reader<'_>) -> Option<String> {
    let (types, format) = entries::find(reader.bits::<u64>()? as u64)?;
    let (mut pieces, mut text, mut next) = (Pieces(&format), String::new(), 0..);
    // Where each argument starts, for as many as have been read.
    let mut starts = Vec::from([reader]);
    while let Some(piece) = pieces.next().ok()? {
        let how = match piece {
            Piece::Text(plain) => {
                text += plain;
                continue;
            }
            Piece::Value(how) => how,
        };
        let position = how.position.or_else(|| next.next())?;
        for index in position.min(starts.len() - 1)..=position {
            let mut reader = starts[index];
            let shown = argument(*types.get(index)?, &mut reader, &how)?;
            if index + 1 == starts.len() {
                starts.push(reader);
            }
            if index == position {
                text += &shown;
            }
        }
    }
    Some(text)
}

fn argument(code: u8, reader: &mut Reader<'_>, how: &Placeholder<'_>) -> Option<String> {
    if code & (SLICE | TEXT) == 0 {
        return scalar(code, reader, how);
    }
    let (count, cut) = reader.count()?;
    if code == TEXT {
        let text = String::from_utf8_lossy(reader.bytes(count)?) + if cut { "…" } else { "" };
        return Some(words(&*text, how));
    }
    let elements = (0..count).map(|_| scalar(code & !SLICE, reader, how));
    let elements: Option<Vec<_>> = elements.chain(cut.then(|| Some("…".into()))).collect();
    Some(format!("[{}]", elements?.join(", ")))
}

/// `$value` with the precision and the `#` of `$how`, as the trait that `$style` names shows it.
macro_rules! styled {
    ($value:expr, $how:expr, $style:literal) => {
        match ($how.alternate, $how.precision) {
            (false, None) => format!(concat!("{:", $style, "}"), $value),
            (true, None) => format!(concat!("{:#", $style, "}"), $value),
            (false, Some(digits)) => format!(concat!("{:.*", $style, "}"), digits, $value),
            (true, Some(digits)) => format!(concat!("{:#.*", $style, "}"), digits, $value),
        }
    };
}

macro_rules! readers {
    (integer $ty:ident $bits:ident $how:ident) => { integer($bits as $ty, $how) };
    (float $ty:ident $bits:ident $how:ident) => { decimal($ty::from_bits($bits as _), $how) };
    (truth $ty:ident $bits:ident $how:ident) => { words($bits != 0, $how) };
    (letter $ty:ident $bits:ident $how:ident) => { words(char::from_u32($bits as u32)?, $how) };
    ($($code:literal $ty:ident $family:ident,)*) => {
        fn scalar(code: u8, reader: &mut Reader<'_>, how: &Placeholder<'_>) -> Option<String> {
            match code {
                $($code => {
                    let bits = reader.bits::<$ty>()?;
                    Some(readers!($family $ty bits how))
                })*
                _ => None,
            }
        }
    };
}

scalars!(readers);

fn integer<T>(value: T, how: &Placeholder<'_>) -> String
where
    T: fmt::LowerHex + fmt::UpperHex + fmt::Octal + fmt::Binary,
    T: fmt::Display + fmt::Debug + fmt::LowerExp + fmt::UpperExp,
{
    let digits = match how.style {
        b'x' => styled!(value, how, "x"),
        b'X' => styled!(value, how, "X"),
        b'o' => styled!(value, how, "o"),
        b'b' => styled!(value, how, "b"),
        _ => return decimal(value, how),
    };
    number(&digits, if how.alternate { "0x".len() } else { 0 }, how)
}

fn decimal<T>(value: T, how: &Placeholder<'_>) -> String
where
    T: fmt::Display + fmt::Debug + fmt::LowerExp + fmt::UpperExp,
{
    // With an exponent, `std::fmt` counts one digit more than the precision in its 16 bits.
    let precision = how
        .precision
        .map(|digits| digits.min(u16::MAX as usize - 1));
    let how = &Placeholder { precision, ..*how };
    let digits = match how.style {
        0 => styled!(value, how, ""),
        b'e' => styled!(value, how, "e"),
        b'E' => styled!(value, how, "E"),
        _ => styled!(value, how, "?"),
    };
    number(&digits, usize::from(digits.starts_with('-')), how)
}

/// Signs and pads `digits`. Zeros go after its first `prefix` bytes.
fn number(digits: &str, prefix: usize, how: &Placeholder<'_>) -> String {
    let unsigned = !digits.starts_with('-') && digits != "NaN";
    let sign = if how.plus && unsigned { "+" } else { "" };
    let missing = how.width.saturating_sub(sign.len() + digits.len());
    let zeros = "0".repeat(if how.zero { missing } else { 0 });
    let (prefix, digits) = digits.split_at(prefix);
    pad(format!("{sign}{prefix}{zeros}{digits}"), b'>', how)
}

/// A value that is not a number.
fn words(value: impl fmt::Display + fmt::Debug, how: &Placeholder<'_>) -> String {
    let text = match how.style {
        0 => styled!(value, how, ""),
        _ => styled!(value, how, "?"),
    };
    // `std::fmt` does not pad what it puts in quotes.
    if how.style != 0 && text.starts_with(['"', '\'']) {
        return text;
    }
    pad(text, b'<', how)
}

fn pad(text: String, usual: u8, how: &Placeholder<'_>) -> String {
    let missing = how.width.saturating_sub(text.chars().count());
    let before = match if how.align == 0 { usual } else { how.align } {
        b'<' => 0,
        b'^' => missing / 2,
        _ => missing,
    };
    how.fill.repeat(before) + &text + &how.fill.repeat(missing - before)
}
