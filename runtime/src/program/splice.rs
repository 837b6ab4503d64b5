//! Joins a program's PTX and the serve loop's into one module.
//!
//! The driver's linker would leave real calls between the two, where in one text they can be
//! inlined. The program comes first and keeps its line numbers, for the compiler's log.

use warpmail_device::__private::SERVE_PTX;
use warpmail_device::abi::{BLOCK_THREADS, VERSION};

use super::inline::inline;
use crate::error::{Error, ErrorKind, Result};

const HEADER_END: &str = ".address_size 64";
const EXPORTS: [&str; 4] = ["run_thread", "run_block", "init", "describe"];
/// What is inlined, as the name that is called and the function behind it. The program's own come
/// last, so that they bring their inlined services with them.
const INLINED: [(&str, &str); 13] = [
    ("warpmail_state", "warpmail_state"),
    ("warpmail_params", "warpmail_params"),
    ("warpmail_scratch", "warpmail_scratch"),
    ("warpmail_shard", "warpmail_shard"),
    ("warpmail_partials", "warpmail_partials"),
    ("warpmail_output", "warpmail_output"),
    ("warpmail_destination", "warpmail_destination"),
    ("warpmail_lane", "warpmail_lane"),
    ("warpmail_rank", "warpmail_rank"),
    ("warpmail_ranks", "warpmail_ranks"),
    ("warpmail_sync", "warpmail_sync"),
    ("warpmail_express", "warpmail_v1_run_thread"),
    ("warpmail_v1_run_block", "warpmail_v1_run_block"),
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

    let serve = serve_loop(target.grid, one_way);
    let (variables, serve): (Vec<_>, Vec<_>) = serve
        .lines()
        .partition(|line| line.starts_with(".shared") || line.starts_with(".extern .shared"));
    let serve = serve.join("\n");
    // Inlined services bring the serve loop's own names into the program, so those come first.
    let (header, rest) = program
        .split_once(HEADER_END)
        .ok_or_else(|| invalid("its addresses are not 64-bit"))?;
    let module = format!(
        "{header}{HEADER_END} {} {}{rest}\n{serve}",
        variables.join(" "),
        declarations(&serve)
    );
    let mut module = module.replace(".visible .func", ".func");
    for (called, function) in INLINED {
        module = inline(&module, called, function);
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
        .split_once(HEADER_END)
        .map_or("", |(_, body)| body);
    let mut parts = body.split(".extern .func");
    let mut text = parts.next().unwrap_or_default().to_owned();
    text.extend(parts.map(|part| part.split_once(';').map_or("", |(_, rest)| rest)));
    // A Rust program has private functions of the same names.
    text = text.replace("\n.noreturn", "").replace("_RN", "_serve_RN");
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

/// Declarations of the serve loop's private functions, on one line.
fn declarations(serve: &str) -> String {
    let signatures = serve
        .split("\n.func")
        .skip(1)
        .filter_map(|text| text.split(['{', ';']).next());
    signatures
        .map(|signature| format!(".func{}; ", signature.replace('\n', " ")))
        .collect()
}
