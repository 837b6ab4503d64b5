//! A layout, and a value of it, as text.

use warpmail_device::{Bf16, F16};

use super::invalid::number;
use super::layout::Layout;

fn scalar(name: &str, bytes: &[u8]) -> String {
    let bits = (bytes.iter().rev()).fold(0_u128, |bits, byte| bits << 8 | u128::from(*byte));
    let unused = 128 - 8 * bytes.len().clamp(1, 16);
    match name {
        "bool" => (bits != 0).to_string(),
        "char" => format!("{:?}", char::from_u32(bits as u32).unwrap_or_default()),
        "f16" => format!("{:?}", F16::from_bits(bits as u16).to_f32()),
        "bf16" => format!("{:?}", Bf16::from_bits(bits as u16).to_f32()),
        "f32" => format!("{:?}", f32::from_bits(bits as u32)),
        "f64" => format!("{:?}", f64::from_bits(bits as u64)),
        _ if name.starts_with('i') => ((bits << unused) as i128 >> unused).to_string(),
        _ => bits.to_string(),
    }
}

impl Layout {
    /// In the grammar of a manifest.
    pub fn text(&self) -> String {
        match self {
            Self::Scalar(name, _) => name.clone(),
            Self::Array(element, count) => format!("[{};{count}]", element.text()),
            Self::Slice(element) => format!("[{}]", element.text()),
            Self::Buffer(kind, element) => format!("{kind}<{}>", element.text()),
            Self::Struct(fields, size) => {
                let each = fields
                    .iter()
                    .map(|one| format!("{}@{}:{},", one.name, one.offset, one.layout.text()));
                format!("{{{}}}{size}", String::from_iter(each))
            }
            Self::Enum(choice) => {
                let each = choice
                    .variants
                    .iter()
                    .map(|one| format!("{}={}:{},", one.name, one.tag, one.data.text()));
                format!(
                    "({}@{}:{}){}",
                    choice.tag.text(),
                    choice.offset,
                    String::from_iter(each),
                    choice.size
                )
            }
        }
    }

    /// The value that `bytes` start with, much as `Debug` would print it.
    pub fn show(&self, bytes: &[u8]) -> String {
        let from = |offset: usize| bytes.get(offset..).unwrap_or_default();
        let listed = |each: &mut dyn Iterator<Item = String>| Vec::from_iter(each).join(", ");
        match self {
            Self::Scalar(name, size) => scalar(name, bytes.get(..*size).unwrap_or_default()),
            Self::Array(element, count) => {
                let size = element.size().unwrap_or(0);
                format!(
                    "[{}]",
                    listed(
                        &mut (0..*count.min(&bytes.len())).map(|at| element.show(from(at * size)))
                    )
                )
            }
            Self::Struct(fields, _) => format!(
                "{{ {} }}",
                listed(&mut fields.iter().map(|one| format!(
                    "{}: {}",
                    one.name,
                    one.layout.show(from(one.offset))
                )))
            ),
            Self::Enum(choice) => {
                let tag = number(&choice.tag, bytes);
                match choice
                    .variants
                    .iter()
                    .find(|variant| Some(variant.tag) == tag)
                {
                    Some(variant) if variant.data.size() == Some(0) => variant.name.clone(),
                    Some(variant) => format!(
                        "{}({})",
                        variant.name,
                        variant.data.show(from(choice.offset))
                    ),
                    None => "?".to_owned(),
                }
            }
            Self::Slice(_) | Self::Buffer(..) => "?".to_owned(),
        }
    }
}
