//! One statement of PTX, and the questions that the edits ask about it.

use std::borrow::Cow;

use super::token::Token;

/// An instruction or a directive with its semicolon, a label with its colon, or a brace.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement<'a>(pub Vec<Token<'a>>);

/// The parts of a `call` instruction.
pub struct CallParts<'s, 'a> {
    pub results: Vec<&'s Token<'a>>,
    /// A function, or a register that points to one.
    pub target: &'s Token<'a>,
    pub arguments: Vec<&'s Token<'a>>,
    /// The label of an indirect call's prototype or list of targets.
    pub prototype: Option<&'s Token<'a>>,
}

/// Splits at the commas that are outside all brackets.
pub fn split_at_commas<'s, 'a>(tokens: &'s [Token<'a>]) -> Vec<&'s [Token<'a>]> {
    let mut depth = 0;
    let parts = tokens.split(|token| {
        depth += nesting(token);
        depth == 0 && token.is(",")
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// One for an opening bracket of any kind, and minus one for a closing one.
pub fn nesting(token: &Token<'_>) -> i32 {
    match &*token.text {
        "(" | "[" | "{" => 1,
        ")" | "]" | "}" => -1,
        _ => 0,
    }
}

/// What stands between the parentheses that `tokens` starts with, and what follows them.
pub fn parenthesised<'s, 'a>(
    tokens: &'s [Token<'a>],
) -> Option<(&'s [Token<'a>], &'s [Token<'a>])> {
    let mut depth = 0;
    tokens.first().filter(|first| first.is("("))?;
    let end = tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0
    })?;
    Some((&tokens[1..end], &tokens[end + 1..]))
}

/// The name in a declaration such as `.param .align 8 .b8 name[16]`, and the bytes that it takes.
pub fn declared<'s>(tokens: &'s [Token<'_>]) -> Option<(&'s str, usize)> {
    let at = tokens.iter().position(Token::is_name)?;
    let bits = tokens[..at].iter().find_map(|token| {
        let kind = token.text.rsplit('.').next()?;
        kind.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok()
    });
    let counts = tokens[at..].iter().filter_map(|n| n.text.parse().ok());
    let bytes = counts.fold(bits.unwrap_or(0_usize) / 8, usize::saturating_mul);
    Some((&tokens[at].text, bytes))
}

impl<'a> Statement<'a> {
    /// Whether it is just the brace `mark`.
    pub fn is(&self, mark: &str) -> bool {
        matches!(&self.0[..], [only] if only.is(mark))
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.iter().any(|token| token.is(word))
    }

    pub fn label(&self) -> Option<&str> {
        match &self.0[..] {
            [name, colon] if colon.is(":") => Some(&name.text),
            _ => None,
        }
    }

    /// The number of tokens in a predicate such as `@!%p1`, which comes before the opcode.
    pub fn predicate_len(&self) -> usize {
        match &self.0[..] {
            [at, not, _, _, ..] if at.is("@") && not.is("!") => 3,
            [at, _, _, ..] if at.is("@") => 2,
            _ => 0,
        }
    }

    /// The opcode with its modifiers, or the directive. A label has none.
    pub fn opcode(&self) -> &str {
        let token = self.0.get(self.predicate_len());
        (token.filter(|_| self.label().is_none())).map_or("", |token| &token.text)
    }

    /// Whether the opcode is `name`, with any modifiers.
    pub fn is_a(&self, name: &str) -> bool {
        (self.opcode().strip_prefix(name))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    /// Replaces the opcode, which the statement must have.
    pub fn set_opcode(&mut self, opcode: impl Into<Cow<'a, str>>) {
        let at = self.predicate_len();
        self.0[at].text = opcode.into();
    }

    pub fn operands(&self) -> Vec<&[Token<'a>]> {
        let range = self.predicate_len() + 1..self.0.len().saturating_sub(1);
        split_at_commas(self.0.get(range).unwrap_or_default())
    }

    pub fn call(&self) -> Option<CallParts<'_, 'a>> {
        fn list<'s, 'a>(operand: &&'s [Token<'a>]) -> Option<Vec<&'s Token<'a>>> {
            let (inside, _) = parenthesised(operand)?;
            Some(inside.iter().filter(|token| !token.is(",")).collect())
        }
        let operands = self.is_a("call").then(|| self.operands())?;
        let at = operands.iter().position(|part| !part[0].is("("))?;
        let after = &operands[at + 1..];
        Some(CallParts {
            results: operands[..at].iter().find_map(list).unwrap_or_default(),
            target: &operands[at][0],
            arguments: after.iter().find_map(list).unwrap_or_default(),
            prototype: after.iter().map(|part| &part[0]).find(|t| t.is_name()),
        })
    }

    /// The same statement, to be printed on whatever line is current.
    pub fn without_lines(mut self) -> Self {
        self.0.iter_mut().for_each(|token| token.line = 0);
        self
    }
}
