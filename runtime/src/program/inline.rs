//! Inlines PTX functions whose arguments are scalars, which the driver's compiler never does.
//!
//! A call costs a lone warp about a hundred cycles. A body can stand in for it because braces
//! scope registers and labels. Whatever is not understood stays a call, which is only slower.

/// Longer bodies stay calls. They gain little, and the compiler's time grows faster than their size.
const LONGEST_BODY: usize = 192 * 1024;

/// Replaces the calls of `called` with the body of `function`. Line numbers stay as they were.
pub fn inline(module: &str, called: &str, function: &str) -> String {
    let body = body_of(module, function)
        .filter(|body| body.len() <= LONGEST_BODY)
        .and_then(|body| as_block(body, function));
    let (mut out, mut rest) = (String::new(), module);
    while let Some(start) = rest.find("{ // callseq")
        && let Some(len) = rest[start..].find("} // callseq")
    {
        let (before, sequence) = rest[..start + len].split_at(start);
        out.push_str(before);
        if sequence.contains(&format!("{called},")) {
            let inlined = body.as_deref().and_then(|body| expand(sequence, body));
            out.push_str(&inlined.unwrap_or_else(|| sequence.replace(called, function)));
        } else {
            out.push_str(sequence);
        }
        rest = &rest[start + len..];
    }
    out + rest
}

/// The text between the braces of the definition of `name`.
fn body_of<'a>(module: &'a str, name: &str) -> Option<&'a str> {
    let text = module.match_indices(name).find_map(|(at, _)| {
        let line = module[..at].rsplit('\n').next()?;
        let rest = &module[at + name.len()..];
        let defines = line.trim_start().starts_with(".func") && rest.trim_start().starts_with('(');
        rest[rest.find(['{', ';'])?..]
            .strip_prefix('{')
            .filter(|_| defines)
    })?;
    let mut depth = 1;
    let len = text.bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    Some(&text[..len])
}

/// A line without its comment.
fn code(line: &str) -> &str {
    line.split("//").next().unwrap_or_default().trim()
}

/// The bits, the register and the parameter of a whole-parameter `ld.param` or `st.param`.
fn access<'a>(line: &'a str, opcode: &str) -> Option<(&'a str, &'a str, &'a str)> {
    let (kind, operands) = line
        .strip_prefix(opcode)?
        .strip_suffix(';')?
        .split_once(char::is_whitespace)?;
    let (a, b) = operands.split_once(',')?;
    let (place, value) = if a.contains('[') { (a, b) } else { (b, a) };
    let place = place.trim().strip_prefix('[')?.strip_suffix(']')?;
    let place = place.strip_suffix("+0").unwrap_or(place);
    let bits = kind
        .strip_prefix(['b', 'u'])
        .filter(|bits| ["32", "64"].contains(bits))?;
    (!place.contains('+')).then_some((bits, value.trim(), place))
}

/// Moves `bits` from the 64-bit register `from` into `to`. Both compilers name 64-bit ones `%rd`.
fn narrow(bits: &str, to: &str, from: &str) -> String {
    match (bits, to.starts_with("%rd")) {
        ("32", false) => format!("cvt.u32.u64 {to}, {from};"),
        ("32", true) => format!("and.b64 {to}, {from}, 4294967295;"),
        _ => format!("mov.b64 {to}, {from};"),
    }
}

/// Moves `bits` from `from`, a register or a number, into the 64-bit register `to`.
fn widen(bits: &str, to: &str, from: &str) -> String {
    if bits == "32" && from.starts_with('%') {
        format!("cvt.u64.u32 {to}, {from};")
    } else {
        format!("mov.b64 {to}, {from};")
    }
}

/// A body on one line, with registers `%wm_0`, `%wm_1`, ... and `%wm_out` for its parameters. A
/// body that is inlined into it later declares its own, which hide these.
fn as_block(body: &str, name: &str) -> Option<String> {
    let parameter = format!("{name}_param_");
    let lines = body.lines().map(code).map(|line| {
        if line.contains(&parameter) {
            let (bits, to, place) = access(line, "ld.param.")?;
            Some(narrow(bits, to, &place.replace(&parameter, "%wm_")))
        } else if line.contains("func_retval") {
            access(line, "st.param.").map(|(bits, from, _)| widen(bits, "%wm_out", from))
        } else if line.starts_with(".loc") && !line.starts_with(".local") {
            Some(String::new())
        } else {
            Some(
                line.strip_suffix("ret;")
                    .map_or_else(|| line.to_owned(), |guard| format!("{guard}bra $wm_end;")),
            )
        }
    });
    Some(format!(
        "{{ {} $wm_end: }}",
        lines.collect::<Option<Vec<_>>>()?.join(" ")
    ))
}

/// A call sequence with `body` in place of the call.
fn expand(sequence: &str, body: &str) -> Option<String> {
    let mut in_call = false;
    let lines = sequence.split('\n').map(code).map(|line| {
        if in_call || line.starts_with("call") {
            in_call = !line.ends_with(';');
            Some(if in_call {
                String::new()
            } else {
                body.to_owned()
            })
        } else if let Some(declared) = line.strip_prefix(".param") {
            let name = declared.split_whitespace().last()?;
            Some(format!(
                ".reg .b64 {}",
                name.replace("param", "%wm_").replace("retval0", "%wm_out")
            ))
            .filter(|_| !name.contains('['))
        } else if line.starts_with("st.param") {
            access(line, "st.param.")
                .map(|(bits, from, place)| widen(bits, &place.replace("param", "%wm_"), from))
        } else if line.starts_with("ld.param") {
            access(line, "ld.param.")
                .filter(|(_, _, place)| *place == "retval0")
                .map(|(bits, to, _)| narrow(bits, to, "%wm_out"))
        } else {
            Some(line.to_owned()).filter(|_| !line.contains("call"))
        }
    });
    Some(lines.collect::<Option<Vec<_>>>()?.join("\n"))
}
