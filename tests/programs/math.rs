//! Applies any float function to a list of arguments.

use warpmail::{Block, Failure, Float, Reply};

/// Declares, from one list, the functions' names, their results by [`Float`], and by `std`.
macro_rules! functions {
    ($x:ident, $y:ident; $($name:ident($($argument:expr),*) $(.$part:tt)?,)*) => {
        #[cfg(not(target_arch = "nvptx64"))]
        pub const NAMES: &[&str] = &[$(concat!(stringify!($name) $(, ".", stringify!($part))?)),*];

        fn apply<T: Float + Small>(function: usize, $x: T, $y: T) -> T {
            let mut numbers = 0..;
            $(if numbers.next() == Some(function) {
                return Float::$name($x $(, $argument)*)$(.$part)?;
            })*
            panic!("there is no such function");
        }

        #[cfg(not(target_arch = "nvptx64"))]
        pub fn by_std(function: usize, $x: f64, $y: f64) -> f64 {
            let all: &[&dyn Fn() -> f64] = &[$(&|| f64::$name($x $(, $argument)*)$(.$part)?),*];
            all[function]()
        }
    };
}

functions! {
    x, y;
    floor(), ceil(), trunc(), round(), round_ties_even(), fract(), mul_add(y, x), sqrt(),
    cbrt(), hypot(y), powi(y.small()), powf(y),
    exp(), exp2(), exp_m1(), ln(), ln_1p(), log2(), log10(), sinh(), cosh(), tanh(),
    sin(), cos(), sin_cos().0, sin_cos().1, tan(), asin(), acos(), atan(), atan2(y),
}

/// Makes an exponent from -4 to 4 of a float.
trait Small: Copy + Into<f64> {
    fn small(self) -> i32 {
        (self.into() as i32) % 5
    }
}
impl Small for f32 {}
impl Small for f64 {}

/// The input is triples of a function's number and its two arguments.
fn evaluate<T>(cx: &mut Block<Math>, cases: &[[T; 3]], reply: Reply<T>) -> Result<(), Failure>
where
    T: warpmail::Message + Float + Small,
{
    let mut results = cx.reply(reply, cases.len())?;
    cx.for_each(&mut results, |index, result| {
        let [function, x, y] = cases[index];
        *result = apply(function.into() as usize, x, y);
    });
    Ok(())
}

warpmail::program! {
    pub struct Math;
    block Single([[f32; 3]]) -> [f32] = evaluate;
    block Double([[f64; 3]]) -> [f64] = evaluate;
}
