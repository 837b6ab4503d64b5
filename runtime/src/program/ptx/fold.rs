//! Works out what is constant in a function from rustc, and drops the code that cannot run.
//!
//! The driver's compiler does only part of that. It keeps loops that run once, with all their registers,
//! and turns a division into a long sequence before it knows the divisor.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::module::{Function, statements};
use super::statement::Statement;
use super::token::Token;

/// The registers whose values are known at some point.
type Known<'s> = HashMap<&'s str, u64>;

fn value(operand: &[Token<'_>], known: &Known<'_>) -> Option<u64> {
    match operand {
        [minus, number] if minus.is("-") => number.text.parse::<u64>().ok().map(u64::wrapping_neg),
        [word] => (word.text.parse().ok()).or_else(|| known.get(&*word.text).copied()),
        _ => None,
    }
}

/// The result of an instruction on whole numbers whose operands are all known.
fn result(statement: &Statement<'_>, known: &Known<'_>) -> Option<u64> {
    let (name, kind) = statement.opcode().rsplit_once('.')?;
    let bits: u32 = match kind.split_at_checked(1)? {
        ("p", "red") => 1,
        ("b" | "u" | "s", bits) => bits.parse().ok().filter(|bits| (8..=64).contains(bits))?,
        _ => return None,
    };
    let mask = u64::MAX >> (64 - bits);
    let operands = statement.operands();
    let values = operands
        .get(1..)?
        .iter()
        .map(|operand| Some(value(operand, known)? & mask));
    let values = values.collect::<Option<Vec<_>>>()?;
    // These agree with their unsigned forms unless an operand is negative.
    let wraps = matches!(name, "add" | "sub" | "mul.lo" | "mad.lo" | "neg");
    if kind.starts_with('s') && !wraps && values.iter().any(|value| *value > mask / 2) {
        return None;
    }
    let result = match (name, &values[..]) {
        ("mov" | "cvt.u64", &[a]) => a,
        ("cvt.u16", &[a]) => a & u64::from(u16::MAX),
        ("cvt.u32", &[a]) => a & u64::from(u32::MAX),
        ("not", &[a]) => !a,
        ("neg", &[a]) => a.wrapping_neg(),
        ("clz", &[a]) => (a.leading_zeros() - (64 - bits)).into(),
        ("popc", &[a]) => a.count_ones().into(),
        ("add", &[a, b]) => a.wrapping_add(b),
        ("sub", &[a, b]) => a.wrapping_sub(b),
        ("mul.lo", &[a, b]) => a.wrapping_mul(b),
        ("mul.wide", &[a, b]) if bits <= 32 => return Some(a * b),
        ("mad.lo", &[a, b, c]) => a.wrapping_mul(b).wrapping_add(c),
        ("div", &[a, b]) => a.checked_div(b)?,
        ("rem", &[a, b]) => a.checked_rem(b)?,
        ("and", &[a, b]) => a & b,
        ("or", &[a, b]) => a | b,
        ("xor", &[a, b]) => a ^ b,
        ("min", &[a, b]) => a.min(b),
        ("max", &[a, b]) => a.max(b),
        ("shl", &[a, b]) if b < bits.into() => a << b,
        ("shr", &[a, b]) if b < bits.into() => a >> b,
        ("selp", &[a, b, condition]) => [b, a][usize::from(condition != 0)],
        ("setp.eq", &[a, b]) => (a == b).into(),
        ("setp.ne", &[a, b]) => (a != b).into(),
        ("setp.lt", &[a, b]) => (a < b).into(),
        ("setp.le", &[a, b]) => (a <= b).into(),
        ("setp.gt", &[a, b]) => (a > b).into(),
        ("setp.ge", &[a, b]) => (a >= b).into(),
        _ => return None,
    };
    Some(result & mask)
}

/// Whether the statement's predicate lets it run, if that is known.
fn runs(statement: &Statement<'_>, known: &Known<'_>) -> Option<bool> {
    match statement.predicate_len() {
        0 => Some(true),
        len => value(&statement.0[len - 1..len], known).map(|value| (value != 0) == (len == 2)),
    }
}

fn execute<'s>(statement: &'s Statement<'_>, known: &mut Known<'s>) {
    let (runs, operands) = (runs(statement, known), statement.operands());
    match (
        operands.first().copied().unwrap_or_default(),
        result(statement, known),
    ) {
        _ if runs == Some(false) => {}
        ([to], Some(result)) if runs == Some(true) => _ = known.insert(&to.text, result),
        ([bracket, ..], _) if bracket.is("[") => {}
        (written, _) => written
            .iter()
            .for_each(|token| _ = known.remove(&*token.text)),
    }
}

fn leaves(statement: &Statement<'_>) -> bool {
    ["bra", "ret", "exit", "trap"]
        .iter()
        .any(|name| statement.is_a(name))
}

/// The runs of statements that are entered only at their start, and left only at their end.
fn blocks(body: &[Statement<'_>]) -> Vec<Range<usize>> {
    let starts = (1..body.len()).filter(|at| body[*at].label().is_some() || leaves(&body[at - 1]));
    let bounds = Vec::from_iter([0].into_iter().chain(starts).chain([body.len()]));
    bounds.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// What is known at the start of each block, or `None` if it never runs.
fn entries<'s>(
    body: &'s [Statement<'_>],
    blocks: &[Range<usize>],
) -> Option<Vec<Option<Known<'s>>>> {
    let labels: HashMap<_, _> = (blocks.iter().enumerate())
        .filter_map(|(index, block)| Some((body[block.start].label()?, index)))
        .collect();
    let (mut entries, mut open) = (vec![None; blocks.len()], BTreeSet::from([0]));
    entries[0] = Some(Known::new());
    while let Some(index) = open.pop_first() {
        let (mut known, block) = (entries[index].clone()?, &body[blocks[index].clone()]);
        block
            .iter()
            .for_each(|statement| execute(statement, &mut known));
        let last = block.last()?;
        let taken = if leaves(last) {
            runs(last, &known)
        } else {
            Some(false)
        };
        let target = match last.is_a("bra") && taken != Some(false) {
            true => Some(*labels.get(&*last.operands().first()?.first()?.text)?),
            false => None,
        };
        for next in target
            .into_iter()
            .chain(Some(index + 1).filter(|next| taken != Some(true) && *next < blocks.len()))
        {
            let before = entries[next].as_ref().map(Known::len);
            let theirs = entries[next].get_or_insert_with(|| known.clone());
            theirs.retain(|name, value| known.get(name) == Some(value));
            if before != Some(theirs.len()) {
                open.insert(next);
            }
        }
    }
    Some(entries)
}

/// Code that does what `statement` does where that is `known`, if there is any simpler.
fn simpler(statement: &Statement<'_>, known: &Known<'_>) -> Option<String> {
    let operands = statement.operands();
    let text = |at: usize| {
        Some(String::from_iter(
            operands.get(at)?.iter().map(|token| &*token.text),
        ))
    };
    let (opcode, to) = (statement.opcode(), text(0)?);
    match runs(statement, known)? {
        false => return Some(String::new()),
        true if statement.is_a("bra") => return Some(format!("bra.uni {to};")),
        true => {}
    }
    // LLVM's names for registers give their types.
    let kinds = [
        ("%rd", "b64"),
        ("%rs", "b16"),
        ("%r", "b32"),
        ("%p", "pred"),
    ];
    let (_, kind) = kinds.iter().find(|(start, _)| to.starts_with(start))?;
    if let Some(result) = result(statement, known) {
        return Some(format!("mov.{kind} {to}, {result};"));
    }
    let last = value(operands.last()?, known)?;
    match opcode {
        _ if statement.is_a("selp") => Some(format!(
            "mov.{kind} {to}, {};",
            text(2 - usize::from(last != 0))?
        )),
        "div.u32" if last.is_power_of_two() => {
            Some(format!("shr.u32 {to}, {}, {};", text(1)?, last.ilog2()))
        }
        "rem.u32" if last.is_power_of_two() => {
            Some(format!("and.b32 {to}, {}, {};", text(1)?, last - 1))
        }
        _ => None,
    }
}

/// It leaves a function alone whose branches it cannot follow.
pub fn fold(function: &mut Function<'_>) {
    let (body, blocks) = (&function.body, blocks(&function.body));
    let Some(entries) =
        entries(body, &blocks).filter(|_| !body.iter().any(|line| line.is_a("brx")))
    else {
        return;
    };
    let mut folded = Vec::new();
    for (block, entry) in blocks.into_iter().zip(entries) {
        let Some(mut known) = entry else {
            folded.extend(
                (body[block].iter())
                    .filter(|line| line.is("{") || line.is("}"))
                    .cloned(),
            );
            continue;
        };
        for statement in &body[block] {
            folded.extend(
                simpler(statement, &known)
                    .map_or_else(|| vec![statement.clone()], |code| statements(&code)),
            );
            execute(statement, &mut known);
        }
    }
    function.body = folded;
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::super::module::Module;
    use super::*;

    fn folded(body: &str) -> String {
        let text = format!(".func f() {{ {body} }}");
        let mut module = Module::parse(&text).unwrap();
        module.functions_mut().for_each(fold);
        String::from_iter(module.print().split_whitespace())
    }

    #[test]
    fn a_loop_is_taken_apart_only_if_it_runs_once() {
        let of = |count| {
            folded(&format!(
                "mov.b32 %r1, 0; L: st.u32 [%r9], %r1; add.s32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, {count}; @%p1 bra L; ret;"
            ))
        };
        assert!(
            of(1).ends_with("mov.b32%r1,1;mov.pred%p1,0;ret;}"),
            "{}",
            of(1)
        );
        assert!(
            of(2).ends_with("add.s32%r1,%r1,1;setp.lt.u32%p1,%r1,2;@%p1braL;ret;}"),
            "{}",
            of(2)
        );
    }

    #[test]
    fn only_what_every_path_agrees_on_is_known() {
        let body = "mov.b32 %r1, 4; mov.b32 %r2, 4; mov.b32 %r3, 4; @%p9 bra A; mov.b32 %r2, 8; A: @%p9 mov.b32 %r3, 2;
            div.u32 %r4, %r9, %r1; div.u32 %r5, %r9, %r2; div.u32 %r6, %r9, %r3; neg.s32 %r7, %r1; max.s32 %r8, %r7, 1;
            setp.eq.b32 %p1, %r1, 4; @!%p1 bra B; ret; B: trap;";
        let code = "shr.u32%r4,%r9,2;div.u32%r5,%r9,%r2;div.u32%r6,%r9,%r3;mov.b32%r7,4294967292;max.s32%r8,%r7,1;mov.pred%p1,1;ret;}";
        assert!(folded(body).ends_with(code), "{}", folded(body));
    }
}
