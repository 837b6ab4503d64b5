//! Joins a program's PTX and the serve loop's into one module.
//!
//! The driver's linker would leave real calls between the two, where one module lets its compiler
//! inline them. The program comes first and keeps its line numbers, for the compiler's log.

use warpmail_device::__private::SERVE_PTX;
use warpmail_device::abi::{BLOCK_THREADS, VERSION};

use crate::error::{Error, ErrorKind, Result};

const EXPORTS: [&str; 4] = ["run_thread", "run_block", "init", "describe"];
/// Small or hot functions. The compiler inlines a function that has one caller, so each caller of
/// these gets a copy of its own. The program's comes first, since it calls the others.
const INLINED: [&str; 12] = [
    "warpmail_v1_run_thread",
    "warpmail_state",
    "warpmail_params",
    "warpmail_scratch",
    "warpmail_shard",
    "warpmail_partials",
    "warpmail_output",
    "warpmail_lane",
    "warpmail_rank",
    "warpmail_ranks",
    "warpmail_sync",
    "warpmail_exchange",
];

/// What the module is compiled for.
#[derive(Clone, Copy)]
pub struct Target {
    /// The compute capability, such as 90.
    pub sm: u32,
    /// The newest CUDA that the driver supports.
    pub cuda: (u32, u32),
    /// Whether the runtime has a grid.
    pub grid: bool,
}

impl Target {
    /// Whether the module may use what sm_90 added. Its leases then wait for their predecessors
    /// themselves, and so may be launched early.
    pub fn is_hopper(self) -> bool {
        self.sm >= 90 && self.cuda >= (12, 7)
    }
}

fn invalid(problem: &str) -> Error {
    let message = format!(
        "the program is not PTX for warpmail, as {problem}: build it with `warpmail-build`"
    );
    Error::new(ErrorKind::InvalidProgram, message)
}

pub fn splice(program: &str, target: Target) -> Result<String> {
    check_exports(program)?;
    // One-way fences spare an acquire the wait for earlier writes, and a release the loss of L1.
    let one_way = target.is_hopper();
    let program = raise(program, ".version ", if one_way { "8.6" } else { "8.4" })?;
    let program = raise(&program, ".target sm_", if one_way { "90" } else { "75" })?;
    let program = confine_barriers(&declare_services(&program)).replace("%ntid.y", "1");

    let mut module = program + &serve_loop(target.grid, one_way);
    module = module.replace(".visible .func", ".func");
    for name in INLINED {
        module = copy_for_each_caller(&module, name)
            .ok_or_else(|| invalid(&format!("`{name}` is cut short")))?;
    }
    Ok(module)
}

fn check_exports(program: &str) -> Result<()> {
    let version = program
        .match_indices("warpmail_v")
        .find_map(|(at, prefix)| {
            let (digits, rest) = program[at + prefix.len()..].split_once('_')?;
            rest.starts_with(EXPORTS[0])
                .then(|| digits.parse::<u32>().ok())
                .flatten()
        });
    if let Some(version) = version.filter(|version| *version != VERSION) {
        let message = format!(
            "the program was built for device interface {version}, and this warpmail has {VERSION}: rebuild it"
        );
        return Err(Error::new(ErrorKind::Rebuild, message));
    }
    let mut names = EXPORTS
        .iter()
        .map(|export| format!("warpmail_v{VERSION}_{export}"));
    names
        .find(|name| !program.contains(name))
        .map_or(Ok(()), |name| Err(invalid(&format!("it lacks `{name}`"))))
}

/// Raises the number after the directive `prefix` to at least `least`.
fn raise(program: &str, prefix: &str, least: &str) -> Result<String> {
    let start = program
        .find(prefix)
        .ok_or_else(|| invalid(&format!("it has no `{}`", prefix.trim())))?
        + prefix.len();
    let rest = &program[start..];
    let (given, rest) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(rest.len()),
    );
    let value = |number: &str| {
        number
            .split('.')
            .map(|part| part.parse().unwrap_or(0))
            .collect::<Vec<u32>>()
    };
    Ok([
        &program[..start],
        if value(given) < value(least) {
            least
        } else {
            given
        },
        rest,
    ]
    .concat())
}

/// Turns the program's imports of services into declarations of what follows in the module.
fn declare_services(program: &str) -> String {
    let mut parts = program.split(".extern .func");
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (declaration, rest) = part.split_once(';').unwrap_or((part, ""));
        if declaration.contains(" warpmail_") {
            out.extend([".func", &declaration.replace(".noreturn", ""), ";", rest]);
        } else {
            out.extend([".extern .func", part]);
        }
    }
    out
}

/// Gives barriers for the whole block, such as `__syncthreads`, the handler's thread count. The
/// block's other half polls, and would never arrive.
fn confine_barriers(program: &str) -> String {
    let confine = |statement: &str| {
        let start = ["bar.", "barrier."].iter().find_map(|word| {
            let opens = |at: &usize| {
                statement[..*at].ends_with(|c: char| c.is_whitespace() || c == '{') || *at == 0
            };
            let in_code = |at: &usize| {
                !statement[..*at]
                    .rsplit('\n')
                    .next()
                    .is_some_and(|line| line.contains("//"))
            };
            statement
                .match_indices(word)
                .map(|(at, _)| at)
                .find(|at| opens(at) && in_code(at))
        })?;
        let (opcode, operands) = statement[start..].split_once(char::is_whitespace)?;
        let kind = opcode
            .split_once('.')?
            .1
            .replace("cta.", "")
            .replace(".aligned", "");
        let mut operands: Vec<_> = operands.split(',').map(str::to_owned).collect();
        match operands.len() {
            1 if kind == "sync" => operands.push(format!(" {BLOCK_THREADS}")),
            3 if kind.starts_with("red.") => operands.insert(2, format!(" {BLOCK_THREADS}")),
            _ => return None,
        }
        Some(format!(
            "{}barrier.{kind} {}",
            &statement[..start],
            operands.join(",")
        ))
    };
    let statements: Vec<_> = program
        .split(';')
        .map(|statement| confine(statement).unwrap_or_else(|| statement.to_owned()))
        .collect();
    statements.join(";")
}

/// The serve loop without its header and its imports, specialised at its marked instructions.
fn serve_loop(grid: bool, one_way: bool) -> String {
    let body = SERVE_PTX
        .split_once(".address_size 64")
        .map_or("", |(_, body)| body);
    let mut parts = body.split(".extern .func");
    let mut text = parts.next().unwrap_or_default().to_owned();
    text.extend(parts.map(|part| part.split_once(';').map_or("", |(_, rest)| rest)));
    text = text.replace("\n.noreturn", "");
    if let Some(entry) = text.find(".entry warpmail_serve(")
        && let Some(body) = text[entry..].find('{')
    {
        // One block fills an SM's registers at 128 for each thread.
        text.insert_str(entry + body, ".maxntid 256, 2, 1\n.minnctapersm 1\n");
    }
    if !grid {
        text = text.replace("1; // grid", "0;");
    }
    if one_way {
        text = text
            .replace("acq_rel.sys; // acquire", "acquire.sys;")
            .replace("acq_rel.sys; // release", "release.sys;")
            .replace("// sm_90: ", "");
    }
    text
}

/// Where the definition of function `name` starts, where its body does, and where that ends.
fn definition(module: &str, name: &str) -> Option<(usize, usize, usize)> {
    let (start, body) = module.match_indices(name).find_map(|(at, _)| {
        let line = module[..at].rfind('\n').map_or(0, |end| end + 1);
        let rest = &module[at + name.len()..];
        let end = rest.find(['{', ';'])?;
        let defines = module[line..at].trim_start().starts_with(".func")
            && rest.trim_start().starts_with('(');
        (defines && rest[end..].starts_with('{')).then_some((line, at + name.len() + end))
    })?;
    let mut depth = 0;
    let len = module[body..].bytes().position(|byte| {
        depth += i32::from(byte == b'{') - i32::from(byte == b'}');
        depth == 0
    })?;
    Some((start, body, body + len + 1))
}

fn copy_for_each_caller(module: &str, name: &str) -> Option<String> {
    let (start, body, end) = definition(module, name)?;
    let call = format!("{name},");
    let mut parts = module.split(&call);
    let mut out = parts.next()?.to_owned();
    let (mut declarations, mut definitions) = (String::new(), String::new());
    for (index, part) in parts.enumerate() {
        let copy = if index == 0 {
            name.to_owned()
        } else {
            format!("{name}_{index}")
        };
        out.extend([&copy, ",", part]);
        if index > 0 {
            let signature = module[start..body].replacen(name, &copy, 1);
            declarations.extend(
                signature
                    .lines()
                    .map(|line| line.split("//").next().unwrap_or_default())
                    .chain(["; "]),
            );
            definitions.extend(["\n", &signature, &module[body..end], "\n"]);
        }
    }
    let header = ".address_size 64";
    out.insert_str(
        out.find(header)? + header.len(),
        &format!(" {declarations}"),
    );
    Some(out + &definitions)
}
