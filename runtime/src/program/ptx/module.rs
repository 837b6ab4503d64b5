//! A PTX module as a list of directives and functions. Only its structure is checked: the rest is
//! the compiler's business.

use std::iter::Peekable;
use std::vec;

use super::statement::{Statement, declared, nesting, parenthesised, split_at_commas};
use super::token::{Token, invalid, print, tokenize};
use crate::error::Result;

/// The directives that end with their line, and have no semicolon.
const LINE_DIRECTIVES: [&str; 5] = [".version", ".target", ".address_size", ".file", ".loc"];

#[derive(Clone, Debug, PartialEq)]
pub struct Module<'a>(pub Vec<Item<'a>>);

#[derive(Clone, Debug, PartialEq)]
pub enum Item<'a> {
    /// A line of the header, a variable or a section.
    Directive(Statement<'a>),
    Function(Function<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function<'a> {
    /// Everything before the body, or before the semicolon of a declaration.
    pub head: Vec<Token<'a>>,
    /// With its outer braces. A declaration has only its semicolon.
    pub body: Vec<Statement<'a>>,
}

/// The name of a function or a prototype, and the name and size of each result and parameter.
pub struct Prototype<'s> {
    pub name: &'s str,
    pub results: Vec<(&'s str, usize)>,
    pub parameters: Vec<(&'s str, usize)>,
}

impl<'s> Prototype<'s> {
    /// Reads what follows `.func`, `.entry` or `.callprototype` in `tokens`.
    pub fn of(tokens: &'s [Token<'_>]) -> Option<Self> {
        fn list<'s, 'a>(tokens: &'s [Token<'a>]) -> (Vec<(&'s str, usize)>, &'s [Token<'a>]) {
            let (inside, rest) = parenthesised(tokens).unwrap_or((&[], tokens));
            let declarations = split_at_commas(inside).into_iter().filter_map(declared);
            (declarations.collect(), rest)
        }
        let keyword = |token: &Token<'_>| opens_function(token) || token.is(".callprototype");
        let mut rest = &tokens[tokens.iter().position(keyword)? + 1..];
        if rest.first()?.is(".attribute") {
            rest = parenthesised(&rest[1..])?.1;
        }
        let (results, rest) = list(rest);
        let (name, rest) = rest.split_first().filter(|(name, _)| name.is_name())?;
        Some(Self {
            name: &name.text,
            results,
            parameters: list(rest).0,
        })
    }

    /// What a call and its target must agree on.
    pub fn sizes(&self) -> [Vec<usize>; 2] {
        [&self.results, &self.parameters].map(|list| list.iter().map(|(_, size)| *size).collect())
    }
}

fn opens_function(token: &Token<'_>) -> bool {
    token.is(".func") || token.is(".entry")
}

impl Function<'_> {
    pub fn signature(&self) -> Prototype<'_> {
        Prototype::of(&self.head).expect("the parser takes no function without one")
    }

    pub fn name(&self) -> &str {
        self.signature().name
    }

    pub fn is_defined(&self) -> bool {
        self.body.len() > 1
    }

    /// Whether its head has `directive`, such as `.entry`.
    pub fn is(&self, directive: &str) -> bool {
        self.head.iter().any(|token| token.is(directive))
    }

    pub fn remove(&mut self, directive: &str) {
        self.head.retain(|token| !token.is(directive));
    }

    pub fn declaration(&self) -> Self {
        Self {
            head: Statement(self.head.clone()).without_lines().0,
            body: vec![Statement(vec![Token::new(";")])],
        }
    }
}

struct PtxParser<'a>(Peekable<vec::IntoIter<Token<'a>>>);

impl<'a> PtxParser<'a> {
    /// `first` and the tokens after it, up to the one that is `last`, outside all brackets.
    fn until(
        &mut self,
        first: Token<'a>,
        last: impl Fn(&[Token<'a>], &Token<'a>) -> bool,
    ) -> Result<Vec<Token<'a>>> {
        let (line, mut tokens, mut depth) = (first.line, Vec::new(), 0);
        for token in [first].into_iter().chain(&mut self.0) {
            let before = depth;
            depth += nesting(&token);
            if depth < 0 {
                let (mark, line) = (&token.text, token.line);
                return Err(invalid(format_args!("line {line} has a stray `{mark}`")));
            }
            let ends = depth.min(before) == 0 && last(&tokens, &token);
            tokens.push(token);
            if ends {
                return Ok(tokens);
            }
        }
        Err(invalid(format_args!(
            "the statement on line {line} does not end"
        )))
    }

    fn statement(&mut self, first: Token<'a>) -> Result<Statement<'a>> {
        let line = first.line;
        let tokens = if first.is("{") || first.is("}") {
            vec![first]
        } else if LINE_DIRECTIVES.contains(&&*first.text) {
            let follows = |next: &Token<'_>| {
                next.line == line && (!next.text.starts_with('.') || next.is(".debug_str"))
            };
            let rest = std::iter::from_fn(|| self.0.next_if(follows));
            [first].into_iter().chain(rest).collect()
        } else if let Some(colon) = self.0.next_if(|next| next.is(":")) {
            vec![first, colon]
        } else {
            self.until(first, |_, token| token.is(";"))?
        };
        Ok(Statement(tokens))
    }

    /// The statements from `brace` to the one that closes it.
    fn body(&mut self, brace: Token<'a>) -> Result<Vec<Statement<'a>>> {
        let (line, mut body, mut depth) = (brace.line, vec![Statement(vec![brace])], 1);
        while depth > 0 {
            let unclosed = || invalid(format_args!("the `{{` on line {line} is not closed"));
            let first = self.0.next().ok_or_else(unclosed)?;
            let statement = self.statement(first)?;
            depth += i32::from(statement.is("{")) - i32::from(statement.is("}"));
            body.push(statement);
        }
        Ok(body)
    }

    fn item(&mut self, first: Token<'a>) -> Result<Item<'a>> {
        let (text, line) = (&first.text, first.line);
        if !text.starts_with('.') {
            let start: String = text.chars().take(40).collect();
            let problem = format_args!("line {line} has `{start}` where a directive should be");
            return Err(invalid(problem));
        }
        if LINE_DIRECTIVES.contains(&&**text) {
            return self.statement(first).map(Item::Directive);
        }
        let is_section = first.is(".section");
        let mut head = self.until(first, |before, token| match &*token.text {
            // A kernel's head may hold `.pragma "text";`.
            ";" => !matches!(before, [_, .., pragma, _] if pragma.is(".pragma")),
            "{" => before.iter().any(opens_function),
            "}" => is_section,
            _ => false,
        })?;
        let Some(end) = head
            .iter()
            .any(opens_function)
            .then(|| head.pop())
            .flatten()
        else {
            return Ok(Item::Directive(Statement(head)));
        };
        Prototype::of(&head)
            .ok_or_else(|| invalid(format_args!("the function on line {line} has no name")))?;
        let body = match end.is("{") {
            true => self.body(end)?,
            false => vec![Statement(vec![end])],
        };
        Ok(Item::Function(Function { head, body }))
    }
}

/// The statements of `code`, which this crate wrote, to go into a body.
pub fn statements(code: &str) -> Vec<Statement<'static>> {
    let mut parser = PtxParser(own_tokens(code).into_iter().peekable());
    let mut next = || parser.0.next().map(|first| parser.statement(first));
    let statements: Result<_> = std::iter::from_fn(&mut next).collect();
    statements.expect("it is this crate's own text")
}

/// The directive in `code`, which this crate wrote.
pub fn directive(code: &str) -> Item<'static> {
    Item::Directive(Statement(own_tokens(code)))
}

fn own_tokens(code: &str) -> Vec<Token<'static>> {
    let tokens = tokenize(code).expect("it is this crate's own text");
    let own = |token: Token<'_>| Token {
        attached: token.attached,
        ..Token::new(token.text.into_owned())
    };
    tokens.into_iter().map(own).collect()
}

impl<'a> Module<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut parser = PtxParser(tokenize(text)?.into_iter().peekable());
        let mut next = || parser.0.next().map(|first| parser.item(first));
        std::iter::from_fn(&mut next)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn print(&self) -> String {
        print(self.0.iter().flat_map(|item| {
            let (head, body) = match item {
                Item::Directive(statement) => (&statement.0, &[][..]),
                Item::Function(function) => (&function.head, &function.body[..]),
            };
            head.iter().chain(body.iter().flat_map(|line| &line.0))
        }))
    }

    pub fn tokens_mut(&mut self) -> impl Iterator<Item = &mut Token<'a>> {
        self.0.iter_mut().flat_map(|item| {
            let (head, body) = match item {
                Item::Directive(statement) => (&mut statement.0, &mut [][..]),
                Item::Function(function) => (&mut function.head, &mut function.body[..]),
            };
            (head.iter_mut()).chain(body.iter_mut().flat_map(|line| &mut line.0))
        })
    }

    pub fn directives(&self) -> impl Iterator<Item = &Statement<'a>> {
        self.0.iter().filter_map(|item| match item {
            Item::Directive(statement) => Some(statement),
            Item::Function(_) => None,
        })
    }

    /// The functions that have a body.
    pub fn definitions(&self) -> impl Iterator<Item = &Function<'a>> {
        self.0.iter().filter_map(|item| match item {
            Item::Function(function) if function.is_defined() => Some(function),
            _ => None,
        })
    }

    pub fn definition(&self, name: &str) -> Option<&Function<'a>> {
        self.definitions().find(|function| function.name() == name)
    }

    /// The functions, with a body or without.
    pub fn functions_mut(&mut self) -> impl Iterator<Item = &mut Function<'a>> {
        self.0.iter_mut().filter_map(|item| match item {
            Item::Function(function) => Some(function),
            Item::Directive(_) => None,
        })
    }

    /// The statements of all bodies.
    pub fn statements_mut(&mut self) -> impl Iterator<Item = &mut Statement<'a>> {
        self.functions_mut().flat_map(|function| &mut function.body)
    }

    /// Replaces each token that is `old`, and tells how many were.
    pub fn rename(&mut self, old: &str, new: &str) -> usize {
        let tokens = self.tokens_mut().filter(|token| token.is(old));
        tokens
            .map(|token| token.text = new.to_owned().into())
            .count()
    }

    /// Adds `bytes` to each use that a function makes of the address `variable`.
    pub fn offset(&mut self, variable: &str, bytes: usize) {
        for statement in self.statements_mut().filter(|line| line.has(variable)) {
            for token in std::mem::take(&mut statement.0) {
                let offset = (token.is(variable)).then(|| own_tokens(&format!("+{bytes}")));
                (statement.0).extend([token].into_iter().chain(offset.into_iter().flatten()));
            }
        }
    }
}
