//! Prints a program's PTX joined with the serve loop's, as the driver gets it. `.ci/assemble` uses it.

use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, file, sm, grid] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: splice PROGRAM.ptx SM GRID, such as `splice a.ptx 90 true`".into());
    };
    let (program, sm, grid) = (fs::read_to_string(file)?, sm.parse()?, grid.parse()?);
    print!("{}", warpmail::Program::__splice(&program, sm, grid)?);
    Ok(())
}
