//! What a module is compiled for, and the header that says so.

use super::module::{Item, Module};
use super::token::{Token, invalid};
use crate::error::{Error, Result};

/// A GPU, its driver, and how the runtime uses them.
#[derive(Clone, Copy, PartialEq)]
pub struct Target {
    /// The compute capability, such as 90.
    pub sm: u32,
    /// The newest CUDA that the driver supports.
    pub cuda: (u32, u32),
    /// Whether the runtime has a grid.
    pub grid: bool,
    /// Whether that may be launched as a cluster.
    pub cluster: bool,
    /// Whether it is a server's, whose lanes check their requests.
    pub remote: bool,
    /// The shared memory that a block has for weights.
    pub cache_bytes: usize,
}

impl Target {
    /// A current driver, and with a `grid` all of the serve loop's code.
    pub fn for_tools(sm: u32, grid: bool) -> Self {
        let (cuda, cluster) = ((13, 0), grid);
        Self {
            sm,
            cuda,
            grid,
            cluster,
            remote: grid,
            cache_bytes: 170 * 1024,
        }
    }

    /// Whether the module may use what sm_90 added.
    pub fn is_hopper(self) -> bool {
        self.sm >= 90 && self.cuda >= (12, 7)
    }

    /// The newest PTX that the driver reads, from the release history in NVIDIA's PTX manual.
    fn newest_ptx(self) -> (u32, u32) {
        match self.cuda {
            (12, minor @ 6..) => (8, minor - 1),
            (major, minor) => (major.saturating_sub(4), minor),
        }
    }

    /// Makes the program's header fit the serve loop and the driver. Returns the number of items
    /// in the header.
    pub(super) fn adapt_header(self, program: &mut Module<'_>) -> Result<usize> {
        let (least_ptx, least_sm) = match self.is_hopper() {
            true => ((8, 6), 90),
            false => ((8, 4), 75),
        };
        // nvcc stamps its own version whatever the module uses, and an older driver then refuses
        // it unread. If the module does need more, the compiler names the instruction.
        let (_, version) = value_of(program, ".version")?;
        let numbers = version.text.split_once('.');
        let given = numbers.and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
        let (major, minor) = given
            .ok_or_else(|| unknown(version))?
            .min(self.newest_ptx())
            .max(least_ptx);
        version.text = format!("{major}.{minor}").into();

        let (_, sm) = value_of(program, ".target")?;
        let number = sm.text.strip_prefix("sm_").unwrap_or_default();
        let given: Option<u32> = number.trim_end_matches(['a', 'f']).parse().ok();
        if given.ok_or_else(|| unknown(sm))? < least_sm {
            sm.text = format!("sm_{least_sm}").into();
        }

        match value_of(program, ".address_size")? {
            (at, bits) if bits.is("64") => Ok(at + 1),
            _ => Err(invalid("its addresses are not 64-bit")),
        }
    }
}

fn unknown(value: &Token<'_>) -> Error {
    let (text, line) = (&value.text, value.line);
    invalid(format_args!("its header has `{text}` on line {line}"))
}

/// The place of the directive `name`, and its first value.
fn value_of<'m, 'a>(module: &'m mut Module<'a>, name: &str) -> Result<(usize, &'m mut Token<'a>)> {
    let mut items = module.0.iter_mut().enumerate();
    let found = items.find_map(|(at, item)| match item {
        Item::Directive(line) if line.is_a(name) => Some((at, line.0.get_mut(1)?)),
        _ => None,
    });
    found.ok_or_else(|| invalid(format_args!("it has no `{name}`")))
}
