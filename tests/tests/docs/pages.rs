//! Checks the pages against the source: their examples run, and the tests that they cite exist.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use warpmail_tests::deadline;

macro_rules! pages {
    ($($path:literal,)*) => {
        [$(($path, include_str!(concat!("../../../", $path)))),*]
    };
}

/// Each page's path from the repository's root, and its text.
const PAGES: &[(&str, &str)] = &pages![
    "README.md",
    "docs/architecture.md",
    "docs/benchmarks.md",
    "docs/buffers.md",
    "docs/c.md",
    "docs/clients.md",
    "docs/cust.md",
    "docs/dependencies.md",
    "docs/deploying.md",
    "docs/development.md",
    "docs/figures.md",
    "docs/grids.md",
    "docs/guarantees.md",
    "docs/handlers-cuda.md",
    "docs/handlers.md",
    "docs/messages.md",
    "docs/models.md",
    "docs/logging.md",
    "docs/protocol.md",
    "docs/pushing.md",
    "docs/python.md",
    "docs/server.md",
    "docs/sharing.md",
    "docs/testing.md",
    "docs/workloads.md",
];

/// The one page that cites tests.
const GUARANTEES: &str = "docs/guarantees.md";

/// The code that may hold a page's example, because all of it runs.
const RUNNING: [&str; 5] = [
    "tests/tests/docs",
    "tests/tests/cust/docs.rs",
    "tests/programs",
    "examples/basics",
    "runtime/c/example",
];

/// The pages whose files `tests/guide` builds and runs.
const GUIDES: [&str; 2] = ["docs/handlers.md", "docs/handlers-cuda.md"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The files at or under `path` that have one of these extensions.
fn files(path: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .flat_map(|entry| files(&entry.unwrap().path(), extensions))
            .collect();
    }
    let wanted = (path.extension()).is_some_and(|has| extensions.iter().any(|&one| has == one));
    Vec::from_iter(wanted.then(|| path.to_owned()))
}

/// The Rust, C and C++ under `paths`, without this file, whose samples are not examples.
fn sources(paths: &[&str]) -> Vec<String> {
    (paths.iter())
        .flat_map(|path| files(&root().join(path), &["rs", "cu", "c", "cpp", "hpp"]))
        .filter(|file| !file.ends_with(file!()))
        .map(|file| fs::read_to_string(file).unwrap())
        .collect()
}

/// The `rust`, `c` and `cpp` blocks of a page.
fn examples(page: &str) -> impl Iterator<Item = &str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| {
        let (info, code) = block.split_once('\n')?;
        matches!(info.split([',', ' ']).next()?, "rust" | "c" | "cpp").then_some(code)
    })
}

/// `code` without what formatting may change: line comments, white space and trailing commas.
fn essence(code: &str) -> String {
    let dense: String = (code.lines())
        .flat_map(|line| line.split("//").next().unwrap_or(line).split_whitespace())
        .collect();
    (dense.replace(",)", ")").replace(",]", "]")).replace(",}", "}")
}

/// Whether `tests/guide/follow` makes a file of this example.
fn is_a_guide_s_file(page: &str, code: &str) -> bool {
    let starts = ["// build.rs\n", "// src/", "// handlers/src/"];
    GUIDES.contains(&page) && starts.iter().any(|start| code.starts_with(start))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

/// The name of every test in the workspace.
fn test_names() -> BTreeSet<String> {
    let sources = sources(&["device-kernels", "examples", "runtime", "tests"]);
    (sources.iter())
        .flat_map(|source| source.split("#[test]").skip(1))
        .filter_map(|rest| words(rest.split_once("fn ")?.1).next())
        .map(str::to_owned)
        .collect()
}

/// What stands in backticks in the last column of a page's tables.
fn citations(page: &str) -> impl Iterator<Item = &str> {
    (page.lines())
        .filter_map(|line| line.strip_suffix('|')?.rsplit('|').next())
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
}

#[test]
fn needs_cargo_every_example_on_every_page_is_run() {
    let _deadline = deadline();
    for file in files(&root().join("docs"), &["md"]) {
        let listed = PAGES.iter().any(|(path, _)| root().join(path) == file);
        assert!(listed, "add {} to `PAGES`", file.display());
    }
    let running: Vec<_> = sources(&RUNNING).iter().map(|code| essence(code)).collect();
    let mut missing = String::new();
    for (path, page) in PAGES {
        for code in examples(page).filter(|code| !is_a_guide_s_file(path, code)) {
            let wanted = essence(code);
            if !running.iter().any(|source| source.contains(&wanted)) {
                missing += &format!("\n{path}:\n{code}");
            }
        }
    }
    assert!(missing.is_empty(), "not in {RUNNING:?}:\n{missing}");
}

#[test]
fn needs_cargo_every_cited_test_exists() {
    let _deadline = deadline();
    let (_, page) = PAGES.iter().find(|(path, _)| *path == GUARANTEES).unwrap();
    let tests = test_names();
    // A citation with a space is a command.
    let cited: Vec<_> = citations(page).filter(|name| !name.contains(' ')).collect();
    assert!(!cited.is_empty(), "{GUARANTEES} cites no test");
    let missing: Vec<_> = (cited.into_iter())
        .filter(|name| !(tests.contains(*name) || name.contains('/') && root().join(name).exists()))
        .collect();
    assert!(missing.is_empty(), "{GUARANTEES} cites {missing:#?}");
}

#[test]
fn needs_cargo_only_the_guarantees_cite_tests() {
    let _deadline = deadline();
    let tests = test_names();
    // A name of one word, such as `cuda`, has other uses.
    let is_a_test = |word: &&str| word.contains('_') && tests.contains(*word);
    let mut found = Vec::new();
    let mut pages = PAGES.to_vec();
    pages.retain(|(path, _)| *path != GUARANTEES);
    for (path, page) in pages {
        let folders = ["tests/tests/", "tests/programs/"].into_iter();
        let cited = (words(page).filter(is_a_test)).chain(folders.filter(|f| page.contains(f)));
        found.extend(cited.map(|name| format!("{path}: {name}")));
    }
    assert!(found.is_empty(), "move to {GUARANTEES}: {found:#?}");
}

#[test]
fn examples_are_found_and_only_their_formatting_is_ignored() {
    let _deadline = deadline();
    let page = "```sh\nls\n```\n`a`\n```rust,no_run\nf(1, 2);\n```\n```cpp\ng();\n```\n";
    assert_eq!(Vec::from_iter(examples(page)), ["f(1, 2);\n", "g();\n"]);
    assert_eq!(essence("f(\n  1, // one\n  2,\n);"), essence("f(1, 2);"));
    assert_ne!(essence("f(1, 2);"), essence("f(12);"));
    assert_eq!(essence("// f(1, 2);"), "");
}
