//! Writes the C++ twin of the device interface from `abi.rs`, and compares it with the header.

use std::fmt::Write;
use std::fs;

use warpmail_device::abi;
use warpmail_tests::deadline;

const SOURCE: &str = concat!(
    include_str!("../../../device-kernels/src/abi.rs"),
    include_str!("../../../device-kernels/src/wire/buffer.rs"),
);
const HEADER: &str = "../device-kernels/include/warpmail/abi.cuh";

/// The lines of the item that opens with `start`, without comments.
fn body(start: &str) -> impl Iterator<Item = &'static str> {
    let (_, rest) = SOURCE.split_once(start).expect(start);
    (rest
        .lines()
        .skip(1)
        .take_while(|line| !line.starts_with('}')))
    .map(str::trim)
    .filter(|line| !line.starts_with("//"))
}

fn c_type(rust: &str) -> &'static str {
    match rust {
        "" => "void",
        "u32" => "uint32_t",
        "u64" => "uint64_t",
        "*mut u8" => "void*",
        "*const u8" => "const void*",
        other => panic!("teach this test the C++ for `{other}`"),
    }
}

/// `fn name(a: u32) -> u32;` as C++ declares it.
fn prototype(line: &str) -> String {
    let (name, rest) = line.strip_prefix("fn ").unwrap().split_once('(').unwrap();
    let (arguments, result) = rest.split_once(')').unwrap();
    let arguments = (arguments.split(", ").filter_map(|one| one.split_once(": ")))
        .map(|(name, rust)| format!("{} {name}", c_type(rust)));
    let result = c_type(result.trim_start_matches(" -> ").trim_end_matches(';'));
    let (result, arguments) = (
        result.replace("void*", "uint8_t*"),
        Vec::from_iter(arguments),
    );
    format!(
        "__device__ {result} warpmail_{name}({});",
        arguments.join(", ")
    )
}

/// Every constant of the interface, with the value that the compiler gives it.
fn constants() -> Vec<(&'static str, u64)> {
    use abi::status::*;
    use abi::*;
    macro_rules! values {
        ($($name:ident)*) => { vec![$((stringify!($name), $name as u64)),*] };
    }
    let all = values!(
        VERSION BLOCK_THREADS SMALL_BYTES EVENT_BYTES PARTIAL_BYTES EXCHANGE_BYTES MAX_BATCH DELIVERED FENCE
        TO_LEADER EVENT_KIND RAW_LINE OK FAILED REPLY_TOO_LARGE SCRATCH_EXHAUSTED INTERRUPTED
        UNKNOWN_OPERATION PANICKED CANCELLED STOPPED EXCHANGE_TOO_LARGE
        ERROR_BYTES INVALID_INPUT INVALID_STORED FAILED_WITH
        NO_SUCH_STREAM INVALID_BUFFER REPLIED GRID_COPIES LEASE_BEGINS IN_GRID FIRST_LEASE AFTER_FAILED AFTER_PANICKED
    );
    let items = SOURCE
        .lines()
        .filter(|line| line.contains("pub const") || line.contains("pub use"));
    let words = items.flat_map(|line| line.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for name in
        words.filter(|word| word.len() > 1 && word.chars().all(|c| c.is_uppercase() || c == '_'))
    {
        assert!(
            all.iter().any(|(known, _)| *known == name),
            "add {name} to this list"
        );
    }
    all
}

fn header() -> String {
    let mut text = String::from(
        "// Written from src/abi.rs, which documents each item, by the test suite. Do not edit.\n\
         #pragma once\n\n#include <cstdint>\n\nextern \"C\" {\n",
    );
    body("macro_rules! services").for_each(|line| text += &(prototype(line) + "\n"));
    text += "}\n\nnamespace warpmail::detail {\n\n";
    // Users' builds often define these two as macros, and the header needs neither.
    for (name, value) in constants()
        .into_iter()
        .filter(|(name, _)| !["VERSION", "OK"].contains(name))
    {
        writeln!(text, "constexpr uint32_t {name} = {value};").unwrap();
    }
    let fields = body("pub struct BufferArg").map(|line| {
        let (name, rust) = line.trim_start_matches("pub ").split_once(": ").unwrap();
        format!("{} {name}; ", c_type(rust.trim_end_matches(',')))
    });
    let fields = String::from_iter(fields);
    text + &format!("\nstruct BufferArg {{ {fields}}};\n\n}}  // namespace warpmail::detail\n")
}

#[test]
fn needs_cargo_the_header_has_the_interface_of_the_rust_source() {
    let _deadline = deadline();
    let wanted = header();
    if std::env::var_os("WARPMAIL_WRITE_HEADER").is_some() {
        fs::write(HEADER, &wanted).unwrap();
    }
    let found = fs::read_to_string(HEADER).unwrap();
    assert!(
        found.lines().eq(wanted.lines()),
        "{HEADER} is out of date: run this test with WARPMAIL_WRITE_HEADER=1"
    );
}
