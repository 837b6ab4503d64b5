//! The types in a manifest, and the first place where two of them differ.
#![allow(missing_docs, reason = "only the bindings see these")]

use std::fmt;

/// Deeper than any real message, and shallow enough for the stack.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub offset: usize,
    pub layout: Layout,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub name: String,
    /// The bits of its tag.
    pub tag: u64,
    pub data: Layout,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Enum {
    pub tag: Layout,
    /// Where each variant's data starts.
    pub offset: usize,
    pub variants: Vec<Variant>,
    pub size: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Layout {
    Scalar(String, usize),
    Array(Box<Layout>, usize),
    Slice(Box<Layout>),
    Struct(Vec<Field>, usize),
    Enum(Box<Enum>),
    /// A kind of buffer, such as `in`, and its element.
    Buffer(String, Box<Layout>),
}

/// The rest of a type's text, and whether a struct may leave its offsets and its size to C's rules.
struct Parser<'a>(&'a str, bool);

impl<'a> Parser<'a> {
    fn eat(&mut self, mark: char) -> Option<()> {
        self.0 = self.0.strip_prefix(mark)?;
        Some(())
    }

    fn word(&mut self) -> &'a str {
        let end = self
            .0
            .find(|c| "[]{}()<>;:@=,".contains(c))
            .unwrap_or(self.0.len());
        let word;
        (word, self.0) = self.0.split_at(end);
        word.strip_prefix("r#").unwrap_or(word)
    }

    fn number(&mut self) -> Option<usize> {
        self.word().parse().ok()
    }

    /// Where C puts what follows `fields`.
    fn place_after(&self, fields: &[Field], align: usize) -> Option<usize> {
        let end = fields
            .last()
            .map_or(Some(0), |last| last.offset.checked_add(last.layout.size()?));
        end.filter(|_| self.1)?.checked_next_multiple_of(align)
    }

    fn layout(&mut self, depth: usize) -> Option<Layout> {
        let depth = depth.checked_sub(1)?;
        if self.eat('[').is_some() {
            let element = Box::new(self.layout(depth)?);
            let layout = match self.eat(';') {
                Some(()) => Layout::Array(element, self.number()?),
                None => Layout::Slice(element),
            };
            return self.eat(']').map(|()| layout);
        }
        if self.eat('{').is_some() {
            let mut fields = Vec::new();
            while self.eat('}').is_none() {
                let name = self.word().to_owned();
                let given = self.eat('@').map(|()| self.number());
                let layout = self.eat(':').and_then(|()| self.layout(depth))?;
                let offset = given.unwrap_or_else(|| self.place_after(&fields, layout.align()))?;
                self.eat(',')
                    .or((self.1 && self.0.starts_with('}')).then_some(()))?;
                fields.push(Field {
                    name,
                    offset,
                    layout,
                });
            }
            let align = fields.iter().map(|field| field.layout.align()).max();
            let size = self
                .number()
                .or_else(|| self.place_after(&fields, align.unwrap_or(1)))?;
            return Some(Layout::Struct(fields, size));
        }
        if self.eat('(').is_some() {
            return self.rest_of_enum(depth).map(Box::new).map(Layout::Enum);
        }
        let name = self.word();
        if self.eat('<').is_some() {
            let element = Box::new(self.layout(depth)?);
            return self
                .eat('>')
                .map(|()| Layout::Buffer(name.to_owned(), element));
        }
        let bits: usize = match name {
            "bool" => 8,
            "bf16" => 16,
            "char" => 32,
            _ => name.strip_prefix(['u', 'i', 'f'])?.parse().ok()?,
        };
        Some(Layout::Scalar(name.to_owned(), bits / 8))
    }

    fn rest_of_enum(&mut self, depth: usize) -> Option<Enum> {
        let tag = self.layout(depth)?;
        let offset = self.eat('@').and_then(|()| self.number())?;
        self.eat(':')?;
        let mut variants = Vec::new();
        while self.eat(')').is_none() {
            let name = self.word().to_owned();
            let tag = self.eat('=').and_then(|()| self.word().parse().ok())?;
            let data = self.eat(':').and_then(|()| self.layout(depth))?;
            self.eat(',')?;
            variants.push(Variant { name, tag, data });
        }
        Some(Enum {
            tag,
            offset,
            variants,
            size: self.number()?,
        })
    }
}

impl Layout {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parser = Parser(text, false);
        parser.layout(MAX_DEPTH).filter(|_| parser.0.is_empty())
    }

    /// The types in a list that a person has written. It may have commas and white space, and need not have
    /// the offsets and the size of a struct.
    pub fn parse_list(text: &str) -> Option<Vec<Self>> {
        let text = String::from_iter(text.split_whitespace());
        let (mut parser, mut all) = (Parser(&text, true), Vec::new());
        while !parser.0.is_empty() {
            all.push(parser.layout(MAX_DEPTH)?);
            parser.eat(',').or(parser.0.is_empty().then_some(()))?;
        }
        Some(all)
    }

    /// The alignment that C gives it, or a buffer's elements.
    pub fn align(&self) -> usize {
        let most = |all: &mut dyn Iterator<Item = &Self>| all.map(Self::align).max().unwrap_or(1);
        match self {
            Self::Scalar(_, size) => (*size).max(1),
            Self::Array(inner, _) | Self::Slice(inner) | Self::Buffer(_, inner) => inner.align(),
            Self::Struct(fields, _) => most(&mut fields.iter().map(|field| &field.layout)),
            Self::Enum(choice) => most(
                &mut (choice.variants.iter().map(|variant| &variant.data)).chain([&choice.tag]),
            ),
        }
    }

    /// Whether any bytes are such a value.
    pub fn is_plain(&self) -> bool {
        match self {
            Self::Scalar(name, _) => name != "bool" && name != "char",
            Self::Array(inner, _) | Self::Slice(inner) | Self::Buffer(_, inner) => inner.is_plain(),
            Self::Struct(fields, _) => fields.iter().all(|field| field.layout.is_plain()),
            Self::Enum(_) => false,
        }
    }

    /// The size in bytes, unless it varies.
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Scalar(_, size) | Self::Struct(_, size) => Some(*size),
            Self::Enum(choice) => Some(choice.size),
            Self::Array(element, count) => Some(element.size()?.saturating_mul(*count)),
            Self::Slice(_) | Self::Buffer(..) => None,
        }
    }

    /// The size of a buffer's elements, and whether it has two dimensions.
    pub fn elements(&self) -> Option<(usize, bool)> {
        match self {
            Self::Buffer(kind, element) => Some((element.size()?, kind.ends_with("2d"))),
            _ => None,
        }
    }

    /// Whether it is a buffer that a handler may write.
    pub fn is_written(&self) -> bool {
        matches!(self, Self::Buffer(kind, _) if kind.starts_with("out"))
    }

    /// Says where the host's layout, `self`, first differs from the device's. `path` names them.
    pub fn difference(&self, device: &Self, path: &str) -> Option<String> {
        match (self, device) {
            _ if self == device => None,
            (Self::Array(host, m), Self::Array(device, n)) if m == n => {
                host.difference(device, &format!("{path}[]"))
            }
            (Self::Slice(host), Self::Slice(device)) => {
                host.difference(device, &format!("{path}[]"))
            }
            (Self::Buffer(a, host), Self::Buffer(b, device)) if a == b => {
                host.difference(device, &format!("{path}[]"))
            }
            (Self::Struct(host, host_size), Self::Struct(device, device_size)) => {
                let fields = (0..host.len().max(device.len()))
                    .find_map(|at| field_difference(host.get(at), device.get(at), path));
                fields.or_else(|| {
                    Some(format!(
                        "`{path}` has {host_size} bytes on the host and {device_size} on the device"
                    ))
                })
            }
            (Self::Enum(host), Self::Enum(device)) => host.difference(device, path),
            _ => Some(format!(
                "`{path}` is {self} on the host and {device} on the device"
            )),
        }
    }
}

impl Enum {
    fn difference(&self, device: &Self, path: &str) -> Option<String> {
        let count = self.variants.len().max(device.variants.len());
        let variant = |at| variant_difference(self.variants.get(at), device.variants.get(at), path);
        ((self.tag != device.tag).then(|| {
            format!("the tag of `{path}` is {} on the host and {} on the device", self.tag, device.tag)
        }))
        .or_else(|| (0..count).find_map(variant))
        .or_else(|| {
            Some(format!(
                "`{path}` has {} bytes with its data at offset {} on the host, and {} with its data at {} on the device",
                self.size, self.offset, device.size, device.offset
            ))
        })
    }
}

fn variant_difference(
    host: Option<&Variant>,
    device: Option<&Variant>,
    path: &str,
) -> Option<String> {
    match (host, device) {
        (Some(host), Some(device)) if (&host.name, host.tag) == (&device.name, device.tag) => {
            (host.data).difference(&device.data, &format!("{path}::{}", host.name))
        }
        (Some(host), Some(device)) => Some(format!(
            "the host has `{path}::{}` with tag {}, where the device has `{}` with tag {}",
            host.name, host.tag, device.name, device.tag,
        )),
        (Some(host), None) => Some(format!("`{path}::{}` is missing on the device", host.name)),
        (None, Some(device)) => Some(format!("`{path}::{}` is missing on the host", device.name)),
        (None, None) => None,
    }
}

fn field_difference(host: Option<&Field>, device: Option<&Field>, path: &str) -> Option<String> {
    match (host, device) {
        (Some(host), Some(device))
            if (&host.name, host.offset) == (&device.name, device.offset) =>
        {
            host.layout
                .difference(&device.layout, &format!("{path}.{}", host.name))
        }
        (Some(host), Some(device)) => Some(format!(
            "the host has `{path}.{}` at offset {}, where the device has `{}` at offset {}",
            host.name, host.offset, device.name, device.offset,
        )),
        (Some(host), None) => Some(format!("`{path}.{}` is missing on the device", host.name)),
        (None, Some(device)) => Some(format!("`{path}.{}` is missing on the host", device.name)),
        (None, None) => None,
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(name, _) => f.write_str(name),
            Self::Array(element, count) => write!(f, "[{element}; {count}]"),
            Self::Slice(element) => write!(f, "[{element}]"),
            Self::Struct(_, 0) => f.write_str("()"),
            Self::Struct(_, size) => write!(f, "a struct of {size} bytes"),
            Self::Enum(choice) => write!(f, "an enum of {} bytes", choice.size),
            Self::Buffer(kind, element) => write!(f, "{kind}<{element}>"),
        }
    }
}
