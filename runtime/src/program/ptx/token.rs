//! PTX text into tokens, and back.

use std::borrow::Cow;

use crate::error::{Error, ErrorKind, Result};

/// A word, a string or one punctuation mark. Directives, opcodes, names and numbers are all words.
#[derive(Clone, Debug, PartialEq)]
pub struct Token<'a> {
    pub text: Cow<'a, str>,
    /// Its line in the program, or zero if it is printed on whatever line is current.
    pub line: u32,
    /// No space stood before it, as in `1.0e-5`, and none may be printed.
    pub attached: bool,
}

impl Token<'_> {
    /// A token that the program does not have.
    pub fn new(text: impl Into<Cow<'static, str>>) -> Self {
        Self {
            text: text.into(),
            line: 0,
            attached: false,
        }
    }

    pub fn is(&self, text: &str) -> bool {
        self.text == text
    }

    /// Whether it can name a variable, a function, a register or a label.
    pub fn is_name(&self) -> bool {
        (self.text).starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c))
    }
}

/// The error for text that warpmail cannot use, which has `problem`.
pub fn invalid(problem: impl std::fmt::Display) -> Error {
    let message = format!(
        "the program is not PTX for warpmail, as {problem}: build it with `warpmail-build`"
    );
    Error::new(ErrorKind::InvalidProgram, message)
}

/// The length of the word that `text` starts with. `::` joins, as in `ld.shared::cta`.
fn word_len(text: &[u8]) -> usize {
    let mut len = 0;
    loop {
        match text[len..] {
            [b':', b':', ..] if len > 0 => len += 2,
            [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => len += 1,
            _ => return len,
        }
    }
}

/// The length of the string that `text` starts with, if it ends on its line.
fn string_len(text: &[u8]) -> Option<usize> {
    let mut len = 1;
    loop {
        match text.get(len)? {
            b'"' => return Some(len + 1),
            b'\n' => return None,
            b'\\' if text.get(len + 1) != Some(&b'\n') => len += 2,
            _ => len += 1,
        }
    }
}

/// The tokens of `text`, without its comments.
pub fn tokenize(text: &str) -> Result<Vec<Token<'_>>> {
    let mut rest = text.trim_start_matches('\u{feff}');
    let (mut tokens, mut line, mut attached) = (Vec::new(), 1, false);
    while let Some(first) = rest.chars().next() {
        let unclosed = |what| invalid(format_args!("the {what} on line {line} does not end"));
        let (len, is_token) = match first {
            '/' if rest.starts_with("//") => (rest.find('\n').unwrap_or(rest.len()), false),
            '/' if rest.starts_with("/*") => {
                let inside = rest[2..].find("*/").ok_or_else(|| unclosed("comment"))?;
                (inside + 4, false)
            }
            '"' => {
                let len = string_len(rest.as_bytes()).ok_or_else(|| unclosed("string"))?;
                (len, true)
            }
            _ if first.is_ascii_whitespace() => (1, false),
            _ if first.is_ascii_graphic() => (word_len(rest.as_bytes()).max(1), true),
            _ => return Err(invalid(format_args!("line {line} has a {first:?}"))),
        };
        let text;
        (text, rest) = rest.split_at(len);
        if is_token {
            tokens.push(Token {
                text: text.into(),
                line,
                attached,
            });
        } else {
            line += text.matches('\n').count() as u32;
        }
        attached = is_token;
    }
    Ok(tokens)
}

/// Text in which the program's tokens are on their own lines, so that the compiler's log fits it.
pub fn print<'t>(tokens: impl Iterator<Item = &'t Token<'t>>) -> String {
    let (mut text, mut line) = (String::new(), 1);
    for token in tokens {
        if token.line > line {
            text.extend((line..token.line).map(|_| '\n'));
            line = token.line;
        } else if !token.attached {
            text.push(' ');
        }
        text.push_str(&token.text);
    }
    text + "\n"
}
