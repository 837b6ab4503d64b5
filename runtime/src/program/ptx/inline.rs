//! Puts a function's body in place of its calls: a service in a program, or a handler in the loop.
//!
//! A call costs a lone warp about a hundred cycles. A body can stand in for it because braces
//! scope registers and labels. Whatever is not understood stays a call, which is only slower.

use super::module::{Function, Module, statements};
use super::statement::{Statement, declared};
use super::token::Token;

/// Longer bodies stay calls. They gain little, and the compiler's time grows faster than their size.
const MOST_STATEMENTS: usize = 20_000;
/// Holds the result. Arguments are in `%wm_0`, `%wm_1` and so on. A body that is inlined into
/// another declares its own, which hide the outer ones.
const RESULT: &str = "%wm_out";

/// Turns each call of `called` into the body of `function`, or else into a call of it. Returns
/// the number of those calls.
pub fn inline(module: &mut Module<'_>, called: &str, function: &str) -> usize {
    let block = module.definition(function).and_then(as_block);
    let is_its_call = |line: &Statement<'_>| line.call().is_some_and(|call| call.target.is(called));
    let mut count = 0;
    for Function { body, .. } in module.functions_mut() {
        let mut next = 0;
        while let Some(at) = (next..body.len()).find(|at| is_its_call(&body[*at])) {
            (next, count) = (at + 1, count + 1);
            if let Some(start) = (1..at).rfind(|start| body[*start].is("{"))
                && let Some(end) = (at..body.len()).find(|end| body[*end].is("}"))
                && let Some(block) = &block
                && let Some(inlined) = expand(&body[start + 1..end], at - start - 1, block)
            {
                next = start + 1 + inlined.len();
                body.splice(start + 1..end, inlined);
            }
        }
    }
    module.rename(called, function);
    count
}

/// Each parameter or result, with the register that takes its place.
fn registers<'s>(
    parameters: impl IntoIterator<Item = &'s str>,
    results: impl IntoIterator<Item = &'s str>,
) -> Vec<(&'s str, String)> {
    let parameters = (0..).map(|index| format!("%wm_{index}")).zip(parameters);
    let results = [RESULT.to_owned()].into_iter().zip(results);
    let pairs = parameters.chain(results);
    pairs.map(|(register, name)| (name, register)).collect()
}

/// `statement`, with its load or store of a whole parameter turned into a move. `None` if it uses
/// one of `registers`' parameters in any other way.
fn through_registers<'a>(
    statement: &Statement<'a>,
    registers: &[(&str, String)],
) -> Option<Statement<'a>> {
    let Some((name, register)) = registers.iter().find(|(name, _)| statement.has(name)) else {
        return Some(statement.clone());
    };
    let whole = |place: &[Token<'_>]| {
        let texts: Vec<_> = place.iter().map(|token| &*token.text).collect();
        texts == ["[", name, "]"] || texts == ["[", name, "+", "0", "]"]
    };
    // Only a register or a number, so that it reads the same when it is put into new text.
    let text = |tokens: &[Token<'_>]| {
        let plain =
            |t: &Token<'_>| t.is("-") || t.is_name() || t.text.starts_with(char::is_numeric);
        (tokens.iter().map(|t| plain(t).then_some(&*t.text))).collect::<Option<String>>()
    };
    let (access, kind) = statement.opcode().rsplit_once('.')?;
    let bits = kind.strip_prefix(['b', 'u'])?;
    // Like a load and a store, `cvt` takes a register that is wider than its type.
    let code = match (access, bits, &statement.operands()[..]) {
        ("ld.param", "32", [to, from]) if whole(from) => {
            format!("cvt.u32.u64 {}, {register};", text(to)?)
        }
        ("ld.param", "64", [to, from]) if whole(from) => {
            format!("mov.b64 {}, {register};", text(to)?)
        }
        ("st.param", "32", [to, [from]]) if whole(to) && from.is_name() => {
            format!("cvt.u64.u32 {register}, {};", from.text)
        }
        ("st.param", "32" | "64", [to, from]) if whole(to) => {
            format!("mov.b64 {register}, {};", text(from)?)
        }
        _ => return None,
    };
    let predicate = &statement.0[..statement.predicate_len()];
    let mut moved = statements(&code).pop()?;
    moved.0.splice(..0, predicate.iter().cloned());
    Some(moved)
}

/// The body of `function`, with registers for its parameters and a branch for each return.
fn as_block<'a>(function: &Function<'a>) -> Option<Vec<Statement<'a>>> {
    let (signature, mut block) = (function.signature(), Vec::new());
    let [parameters, results] =
        [&signature.parameters, &signature.results].map(|list| list.iter().map(|(name, _)| *name));
    let (registers, (_, inside)) = (registers(parameters, results), function.body.split_last()?);
    // What `alloca` takes is given back only by a real return.
    if inside.len() > MOST_STATEMENTS || inside.iter().any(|line| line.is_a("alloca")) {
        return None;
    }
    for statement in inside.iter().filter(|line| !line.is_a(".loc")) {
        let mut statement = through_registers(statement, &registers)?.without_lines();
        if statement.is_a("ret") {
            statement.set_opcode("bra");
            (statement.0).insert(statement.predicate_len() + 1, Token::new("$wm_end"));
        }
        block.push(statement);
    }
    block.extend(statements("$wm_end: }"));
    Some(block)
}

/// The statements between a call's braces, with `block` in place of the call, which is `at`.
fn expand<'a>(
    sequence: &[Statement<'a>],
    at: usize,
    block: &[Statement<'a>],
) -> Option<Vec<Statement<'a>>> {
    let call = sequence[at].call()?;
    let [arguments, results] =
        [&call.arguments, &call.results].map(|list| list.iter().map(|token| &*token.text));
    let (registers, mut expanded, mut declarations) = (registers(arguments, results), vec![], 0);
    for (index, statement) in sequence.iter().enumerate() {
        let parameter = declared(&statement.0).filter(|_| statement.is_a(".param"));
        if index == at && statement.predicate_len() == 0 {
            expanded.extend_from_slice(block);
        } else if statement.is_a("call") || statement.is("{") || statement.is("}") {
            return None;
        } else if let Some((name, _)) = parameter {
            let (_, register) = registers.iter().find(|(known, _)| *known == name)?;
            expanded.extend(statements(&format!(".reg .b64 {register};")));
            declarations += 1;
        } else {
            expanded.push(through_registers(statement, &registers)?);
        }
    }
    (declarations == registers.len()).then_some(expanded)
}
