//! The stack frames of compiled functions.
//!
//! The compiler's log has them too, but the driver's cache keeps no log. A cubin is an ELF file whose
//! `.nv.info` section is a list of attributes, which `cuobjdump -elf` prints.

use std::collections::HashMap;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolIndex};

/// The format of an attribute that is followed by as many bytes as its last two say.
const SIZED: u8 = 4;
/// `EIATTR_FRAME_SIZE`, which holds a symbol's number and its frame's bytes.
const FRAME_SIZE: u8 = 0x11;

/// The bytes of each function's frame, or none at all if `cubin` is not understood.
pub fn frames(cubin: &[u8]) -> HashMap<String, usize> {
    read(cubin).unwrap_or_default()
}

fn read(cubin: &[u8]) -> Option<HashMap<String, usize>> {
    let file = ElfFile64::<LittleEndian>::parse(cubin).ok()?;
    let (mut rest, mut frames) = (
        file.section_by_name(".nv.info")?.data().ok()?,
        HashMap::new(),
    );
    while let Some((&[format, attribute, low, high], after)) = rest.split_first_chunk() {
        let len = if format == SIZED {
            u16::from_le_bytes([low, high])
        } else {
            0
        };
        let value;
        (value, rest) = after.split_at_checked(len.into())?;
        if attribute == FRAME_SIZE {
            let [symbol, bytes]: [u32; 2] = bytemuck::try_pod_read_unaligned(value).ok()?;
            let symbol = file.symbol_by_index(SymbolIndex(symbol as usize)).ok()?;
            frames.insert(symbol.name().ok()?.to_owned(), bytes as usize);
        }
    }
    Some(frames)
}
