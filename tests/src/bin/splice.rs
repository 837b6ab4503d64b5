//! Prints a program's PTX joined with the serve loop's, as the driver gets it. `.ci/assemble` uses it.

use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, file, sm] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: splice PROGRAM.ptx SM, with SM such as 75 or 90".into());
    };
    // With the grid's code in, since leaving it out only removes some.
    print!(
        "{}",
        warpmail::Program::__splice(&fs::read_to_string(file)?, sm.parse()?, true)?
    );
    Ok(())
}
