//! The joiner on small programs written here, and on damaged copies of a real one.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use warpmail_device::__private::{BUILTIN_PTX, SERVE_PTX};

use super::module::Module;
use super::token::tokenize;
use super::{Joined, Stack, Target, frames, join, join_or_reuse, serve};
use crate::error::ErrorKind;

const TURING: Target = Target {
    sm: 75,
    cuda: (12, 4),
    grid: false,
    cluster: false,
    remote: false,
    cache_bytes: 0,
};
const HOPPER: Target = Target {
    sm: 90,
    cuda: (13, 0),
    grid: true,
    cluster: true,
    remote: true,
    cache_bytes: 0,
};
const LANE: &str = ".extern .func (.param .b32 out) warpmail_lane ();";

/// A program with these `items`, whose `thread` handler is `body`.
fn program(items: &str, body: &str) -> String {
    let run = "(.param .b32 op, .param .b64 input, .param .b32 len, .param .b64 output)";
    format!(
        ".version 8.4\n.target sm_75\n.address_size 64\n{items}
.visible .func (.param .b64 out) warpmail_v1_run_thread {run} {{\n{body}\nret; }}
.visible .func (.param .b64 out) warpmail_v1_run_block {run} {{ ret; }}
.visible .func warpmail_v1_init (.param .b64 state) {{ ret; }}
.visible .func (.param .b32 out) warpmail_v1_describe (.param .b64 to, .param .b32 room) {{ ret; }}"
    )
}

fn call(name: &str) -> String {
    format!("{{ .param .b32 got; call.uni (got), {name}, (); ld.param.b32 %r1, [got]; }}")
}

/// The tokens of `text`, with one space between them.
fn spaced(text: &str) -> String {
    let tokens = tokenize(text).unwrap();
    Vec::from_iter(tokens.iter().map(|token| &*token.text)).join(" ")
}

/// The joined module's `function`, as by [`spaced`].
fn body(joined: &Joined, function: &str) -> String {
    let module = Module::parse(&joined.text).unwrap();
    let statements = module.definition(function).unwrap().body.iter();
    Vec::from_iter(
        statements
            .flat_map(|line| &line.0)
            .map(|token| &*token.text),
    )
    .join(" ")
}

fn handler(items: &str, code: &str) -> String {
    body(
        &join(&program(items, code), HOPPER).unwrap(),
        "warpmail_v1_run_thread",
    )
}

#[track_caller]
fn refused(text: &str, words: &str) {
    let error = join(text, HOPPER).err().expect("it is refused");
    assert_eq!(error.kind(), ErrorKind::InvalidProgram);
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn a_service_is_inlined_and_a_function_with_its_name_inside_is_not() {
    let names = ["next_warpmail_lane", "warpmail_lane2", "warpmail_lane$1"];
    let own = names.map(|name| format!(".func (.param .b32 out) {name} () {{ ret; }}"));
    let calls = names.map(call).concat() + &call("warpmail_lane");
    let joined = handler(&(own.concat() + LANE), &calls);
    assert!(
        names
            .iter()
            .all(|name| joined.contains(&spaced(&call(name))))
    );
    assert_eq!(joined.matches("call").count(), names.len(), "{joined}");
}

#[test]
fn every_kind_of_return_stays_out_of_the_caller() {
    let returns = "mov.b32 %r7, 4242; @%p1 ret; @!%p1 ret.uni; ret.uni; { ret ; }";
    let kernel = body(
        &join(&program("", returns), HOPPER).unwrap(),
        "warpmail_serve",
    );
    let branches = "4242; @%p1 bra $wm_end; @!%p1 bra $wm_end; bra $wm_end; { bra $wm_end; }";
    assert!(kernel.contains(&spaced(branches)));
}

#[test]
fn a_body_that_is_not_understood_stays_a_call() {
    for code in [
        "ld.param.u8 %rs1, [op+1];",
        "mov.b64 %rd1, input;",
        "alloca.u64 %rd1, 16;",
        "ld.param.b32 / *, [op];",
    ] {
        let joined = join(&program("", code), HOPPER).unwrap();
        let kernel = body(&joined, "warpmail_serve");
        assert!(!kernel.contains(&spaced(code)), "{code}");
        assert!(!joined.text.contains("warpmail_inlined,"), "{code}");
    }
}

#[test]
fn comments_and_strings_are_not_code() {
    let code = "// bar.sync 0; }\n/* call warpmail_lane; { */ .pragma \"bar.sync 0; %ntid.y }\";";
    assert_eq!(
        handler("", code),
        "{ .pragma \"bar.sync 0; %ntid.y }\" ; ret ; }"
    );
}

#[test]
fn barriers_of_the_whole_block_wait_only_for_the_workers() {
    for (given, wanted) in [
        ("bar.sync 0;", "barrier.sync 0, 256;"),
        (
            "@%p barrier.cta.sync.aligned 1;",
            "@%p barrier.sync 1, 256;",
        ),
        (
            "bar.red.popc.u32 %r, 0, !%p;",
            "barrier.red.popc.u32 %r, 0, 256, !%p;",
        ),
        ("mov.u32 %r, %ntid.y;", "mov.u32 %r, 1;"),
        ("bar.sync 1, 64;", "bar.sync 1, 64;"),
        ("bar.warp.sync -1;", "bar.warp.sync -1;"),
        ("barrier.cluster.wait;", "barrier.cluster.wait;"),
        ("bar: mov.u32 %r, %ntid.yy;", "bar: mov.u32 %r, %ntid.yy;"),
    ] {
        assert_eq!(handler("", given), spaced(&format!("{{ {wanted} ret; }}")));
    }
}

#[test]
fn a_program_s_dynamic_shared_memory_starts_behind_the_serve_loop_s() {
    for (align, start) in [(4, 44_672), (1024, 45_056)] {
        let array = format!(".extern .shared .align {align} .b8 mine[];");
        let joined = join(&program(&array, "ld.shared.u32 %r, [mine+8];"), HOPPER).unwrap();
        assert_eq!(joined.serve_shared_bytes, start);
        assert!(joined.text.contains(&format!("[mine +{start}+8]")));
        assert_eq!(joined.text.contains("warpmail_shared +384"), align == 1024);
    }
}

#[test]
fn the_header_suits_the_serve_loop_and_the_driver() {
    let driver = |cuda| Target { cuda, ..HOPPER };
    for (given, target, wanted) in [
        ("7.0 .target sm_52", TURING, "8.4 .target sm_75"),
        ("9.0 .target sm_75", TURING, "8.4 .target sm_75"),
        ("8.4 .target sm_75", HOPPER, "8.6 .target sm_90"),
        ("9.0 .target sm_90a", driver((12, 6)), "8.5 .target sm_90a"),
        (
            "9.1 .target sm_75, debug",
            driver((12, 9)),
            "8.8 .target sm_90, debug",
        ),
        ("9.1 .target sm_120", HOPPER, "9.0 .target sm_120"),
        ("9.0 .target sm_90", driver((13, 2)), "9.0 .target sm_90"),
    ] {
        let text = program("", "").replace("8.4\n.target sm_75", given);
        let joined = spaced(&join(&text, target).unwrap().text);
        assert!(
            joined.starts_with(&spaced(&format!(".version {wanted}"))),
            "{given}"
        );
    }
}

#[test]
fn the_serve_loop_keeps_no_placeholder() {
    for (target, one_way) in [(TURING, false), (HOPPER, true)] {
        let text = join(BUILTIN_PTX, target).unwrap().text;
        assert!(!text.contains("warpmail.") && !text.contains("%warpmail"));
        assert_eq!(text.contains("fence.acquire.sys;"), one_way);
    }
}

#[test]
fn an_edit_of_the_serve_loop_that_matches_nothing_is_an_error() {
    for name in [
        "warpmail.acquire",
        "warpmail.release",
        "%warpmail_has_grid",
        "warpmail_serve",
    ] {
        let text = SERVE_PTX.replace(name, "other");
        let error = serve::specialise(Module::parse(&text).unwrap(), HOPPER).unwrap_err();
        assert!(error.to_string().contains(name), "{error}");
    }
}

#[test]
fn the_program_keeps_its_line_numbers() {
    let text = program(LANE, &format!("{}\n\nfrobnicate;", call("warpmail_lane")));
    let line = |text: &str| text.lines().position(|line| line.contains("frobnicate"));
    assert_eq!(line(&join(&text, HOPPER).unwrap().text), line(&text));
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_module() {
    let saved = format!("\u{feff}{}", BUILTIN_PTX.replace('\n', "\r\n"));
    let [saved, clean] = [&saved, BUILTIN_PTX].map(|text| join(text, HOPPER).unwrap().text);
    assert!(saved == clean);
}

#[test]
fn a_function_with_a_register_s_name_is_left_to_the_compiler() {
    let joined = join(&program(".func %ntid.y () { ret; }", ""), HOPPER).unwrap();
    assert_eq!(body(&joined, "%ntid.y"), "{ ret ; }");
}

#[test]
fn debugging_information_is_kept() {
    let items = ".file 1 \"a;b.cu\"\n.section .debug_str {\n$L__name:\n.b8 97,0\n}";
    let code = ".loc 1 2 3, function_name $L__name, inlined_at 1 4 5\nbar.sync 0;";
    let joined = spaced(&join(&program(items, code), HOPPER).unwrap().text);
    let by_offset = code.replace("$L__name", ".debug_str+16");
    assert!(handler(items, &by_offset).contains("barrier.sync 0 , 256"));
    assert!(joined.contains(&spaced(items)) && joined.contains("4 5 barrier.sync 0 , 256"));
}

#[test]
fn malformed_text_is_refused_with_its_line() {
    refused("", "lacks `warpmail_v1_run_thread`");
    refused("fn main() {}", "line 1 has `fn`");
    refused(&program("/*", ""), "comment on line 4");
    refused(&program("", ".pragma \"a;"), "string on line 6");
    refused(
        &(program("", "") + ".func f() { {"),
        "on line 10 is not closed",
    );
    refused(&program("", "ld.u32 %r, %rd];"), "line 6 has a stray `]`");
    refused(&program("\0", ""), "line 4 has a '\\0'");
    refused(&program(".func;", ""), "line 4 has no name");
    refused(&program("", "").replace("size 64", "size 32"), "64-bit");
    refused(&program("", "").replace("8.4", "eight"), "`eight`");
    refused(
        &program(".func warpmail_sync () { ret; }", ""),
        "defines `warpmail_sync`",
    );
    refused(
        &program(".extern .func warpmail_lane ();", ""),
        "other parameters",
    );
}

/// The stack of a program whose handler calls `a`, where the functions have these frames.
fn stack(items: &str, frames: &[(&str, usize)]) -> Option<Stack> {
    let guards = join(&program(items, "call a;"), HOPPER).unwrap().guards;
    (!guards.is_empty()).then_some(())?;
    let frames = frames
        .iter()
        .map(|(name, bytes)| (name.to_string(), *bytes));
    Some(guards.stack(frames.collect()))
}

#[test]
fn only_a_program_that_can_recurse_or_call_through_a_pointer_gets_guards() {
    assert!(join(BUILTIN_PTX, HOPPER).unwrap().guards.is_empty());
    let unused = ".func b () { call b; ret; } .func a () { ret; }";
    assert!(stack(unused, &[]).is_none());
    let mutual = ".func a (); .func b () { call a; ret; } .func a () { call b; ret; }";
    let stack = stack(mutual, &[("warpmail_serve", 100), ("a", 30), ("b", 500)]).unwrap();
    // A guard leaves room for the kernel, and for the function that it lets in.
    assert_eq!(stack.limits(2000), [2000 - 100 - 30, 2000 - 100 - 500]);
    assert_eq!(
        (stack.least_bytes, stack.usual_bytes),
        (1130, 1130 + 24 * 500)
    );
}

#[test]
fn a_pointer_can_args_to_any_function_of_its_type_whose_address_is_taken() {
    let items = ".func leaf () { ret; }
        .func small (.param .b32 x) { call leaf; ret; }
        .func wide (.param .b64 x) { ret; }
        .func hidden (.param .b32 x) { ret; }
        .global .u64 table[2] = {small, wide};
        .func a () { { .param .b32 x; st.param.b32 [x], 1; mov.b64 %rd, 0;
            type: .callprototype () _ (.param .b32 _); call %rd, (x), type; } ret; }";
    let frames = [
        ("a", 10),
        ("small", 20),
        ("leaf", 40),
        ("wide", 9000),
        ("hidden", 9000),
    ];
    let stack = stack(items, &frames).unwrap();
    assert_eq!(
        (stack.limits(1024), stack.usual_bytes),
        (vec![1024 - 60], 70)
    );
    // Nothing may stand between a call and its arguments.
    let guarded = body(&join(&program(items, "call a;"), HOPPER).unwrap(), "a");
    assert!(guarded.contains("call warpmail_overflow ; } .param .b32 x ; st.param"));
}

#[test]
fn an_array_on_the_stack_is_no_spill() {
    let items = ".func a () { .local .align 8 .b8 depot[4000]; call a; ret; }";
    assert_eq!(stack(items, &[("a", 4300)]).unwrap().spilled.0, 0);
    assert_eq!(
        stack(items, &[("a", 5512)]).unwrap().spilled,
        (1000, "a".into())
    );
    assert!(stack(items, &[]).unwrap().least_bytes > 2 * 4512);
    assert_eq!(frames(b"not a cubin"), HashMap::new());
}

/// Pieces that change how the text around them is read.
const PIECES: [&str; 20] = [
    "{",
    "}",
    "(",
    ")",
    "[",
    ";",
    ",",
    ":",
    "\"",
    "/*",
    "@",
    "!",
    "\n",
    "é",
    " call ",
    " ret ",
    " bar.red.or ",
    " .func ",
    " .param ",
    " warpmail_sync ",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_ptx_is_joined_or_refused_and_never_panics(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, 0..PIECES.len()), 1..4),
    ) {
        let items = format!("{LANE} .extern .shared .align 4 .b8 mine[]; .func a () {{ call a; ret; }}");
        let code = call("warpmail_lane") + " bar.red.or.pred %p, 0, %q; @%p call a;
            { type: .callprototype () _ (); call %rd, (), type; } ld.param.b32 %r, [op];";
        let text = spaced(&program(&items, &code));
        let mut words = Vec::from_iter(text.split(' '));
        for (at, removed, piece) in edits {
            let at = at.index(words.len());
            words.splice(at..words.len().min(at + removed), [PIECES[piece]]);
        }
        match join(&words.join(" "), HOPPER) {
            Ok(joined) => _ = joined.guards.stack(HashMap::new()).limits(0),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidProgram),
        }
    }

    #[test]
    fn printing_keeps_every_token_and_its_line(
        parts in prop::collection::vec("[a-z%$.0-9]{1,4}|[-+<>:;,{} \n]|::|\"[a-z ;/]*\"|/\\*[a \n]*\\*/|//[a;]*\n", 0..40),
    ) {
        let text = parts.concat();
        let tokens = tokenize(&text).unwrap();
        let printed = super::token::print(tokens.iter());
        let places = |tokens: &[super::token::Token<'_>]| {
            Vec::from_iter(tokens.iter().map(|token| (token.text.to_string(), token.line)))
        };
        prop_assert_eq!(places(&tokenize(&printed).unwrap()), places(&tokens));
    }
}

#[test]
fn a_module_is_reused_only_for_the_same_text_and_target() {
    let (first, second) = (program("", ""), program(LANE, &call("warpmail_lane")));
    for (text, target) in [
        (&first, HOPPER),
        (&first, HOPPER),
        (&first, TURING),
        (&second, TURING),
    ] {
        let reused = join_or_reuse(text, target).unwrap();
        assert!(reused.text == join(text, target).unwrap().text);
    }
}
