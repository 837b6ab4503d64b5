//! Saying where an encoding holds what its type does not allow.

use std::fmt;

use warpmail_device::__private::Text;

use super::layout::{Enum, Layout};

/// The most variants that a message lists.
const LISTED: usize = 8;

/// Names the first invalid value in `bytes`, which `path` names and whose type `write` describes.
pub fn invalid_value(write: fn(&mut Text), bytes: &[u8], path: &str) -> String {
    Layout::parse(&Text::collect(write))
        .and_then(|layout| first_invalid(&layout, bytes, format_args!("{path}")))
        .unwrap_or_else(|| format!("`{path}` holds a value that its type does not have"))
}

/// The same for a `layout`, if there is such a value.
pub fn first_invalid(layout: &Layout, bytes: &[u8], path: fmt::Arguments<'_>) -> Option<String> {
    find(layout, bytes).map(|(inner, what)| format!("`{path}{inner}` {what}"))
}

/// The path to the first invalid value, and what is wrong with it.
fn find(layout: &Layout, bytes: &[u8]) -> Option<(String, String)> {
    let within = |step: String, (inner, what): (String, String)| (step + &inner, what);
    let elements = |element: &Layout, bytes: &[u8]| {
        let mut each = bytes
            .chunks_exact(element.size().filter(|size| *size > 0)?)
            .enumerate();
        each.find_map(|(at, bytes)| {
            find(element, bytes).map(|found| within(format!("[{at}]"), found))
        })
    };
    match layout {
        Layout::Scalar(name, _) => {
            let what = match (name.as_str(), number(layout, bytes)?) {
                ("bool", value @ 2..) => format!("is {value}, and a bool is 0 or 1"),
                ("char", value) if char::from_u32(value as u32).is_none() => {
                    format!("is {value:#x}, which is no Unicode scalar value")
                }
                _ => return None,
            };
            Some((String::new(), what))
        }
        Layout::Array(element, _) => elements(element, bytes.get(..layout.size()?)?),
        Layout::Slice(element) => elements(element, bytes),
        Layout::Struct(fields, _) => fields.iter().find_map(|field| {
            let found = find(&field.layout, bytes.get(field.offset..)?)?;
            Some(within(format!(".{}", field.name), found))
        }),
        Layout::Enum(choice) => {
            let tag = number(&choice.tag, bytes)?;
            let Some(variant) = choice.variants.iter().find(|variant| variant.tag == tag) else {
                return Some((String::new(), unknown_tag(choice, tag)));
            };
            let found = find(&variant.data, bytes.get(choice.offset..)?)?;
            Some(within(format!("::{}", variant.name), found))
        }
        Layout::Buffer(..) => None,
    }
}

/// The bits of a scalar of at most 8 bytes.
pub(super) fn number(scalar: &Layout, bytes: &[u8]) -> Option<u64> {
    let (mut word, size) = ([0; 8], scalar.size()?);
    word.get_mut(..size)?.copy_from_slice(bytes.get(..size)?);
    Some(u64::from_le_bytes(word))
}

fn unknown_tag(choice: &Enum, tag: u64) -> String {
    let listed = choice.variants.iter().take(LISTED);
    let listed = Vec::from_iter(listed.map(|one| format!("{} = {}", one.name, one.tag)));
    let more = if choice.variants.len() > LISTED {
        ", ..."
    } else {
        ""
    };
    format!(
        "has tag {tag}, which is none of {}{more}",
        listed.join(", ")
    )
}
