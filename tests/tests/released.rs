//! The PTX that users of a release have committed still starts and answers.

#[path = "../released/632d442/counter.rs"]
mod counter;

use std::time::Duration;

use warpmail::{ErrorKind, In, Out, Program, Residency, Runtime};
use warpmail_tests::{LONG, builder, deadline};

const COUNTER: &str = include_str!("../released/632d442/counter.ptx");
const VECTORS: &str = include_str!("../released/632d442/vectors.ptx");

warpmail::program! {
    struct Vectors {
        scratch: 1024,
    }
    block Axpy(f32, In<f32>, Out<f32>) -> ();
    grid Number(u32, Out<u32>) -> ();
    block Pass(u32) -> u32;
}

#[test]
fn a_rust_program_of_the_first_release_answers() {
    use counter::{Add, Counter, Rabbits, Visit};
    let _deadline = deadline();
    let leases = Residency::Leased(Duration::from_millis(1));
    // SAFETY: that release compiled it from this module.
    let program = unsafe { Program::from_ptx::<Counter>(COUNTER) };
    let runtime = builder()
        .grid_blocks(3)
        .residency(leases)
        .start(program)
        .unwrap();
    runtime.params::<Counter>().unwrap().set(&2);

    let add = runtime.client::<Add>().unwrap();
    assert_eq!(add.call(&5).unwrap(), 110);
    assert_eq!(
        runtime
            .events::<Counter>()
            .unwrap()
            .recv_timeout(LONG)
            .unwrap(),
        110
    );
    let error = add.call(&13).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Panicked);
    assert!(error.to_string().contains("counter.rs:"), "{error}");
    assert_eq!(add.call(&1).unwrap(), 112);

    let rabbits = runtime.client::<Rabbits>().unwrap();
    assert_eq!(rabbits.call(&20).unwrap(), 6765);
    assert_eq!(rabbits.call(&31).unwrap_err().handler_code(), Some(31));

    let visit = runtime.client::<Visit>().unwrap();
    for round in 1..=2000 {
        assert_eq!(
            visit.call(&10).unwrap(),
            [10, 11, 12].map(|step| step * round)
        );
    }
    runtime.shutdown(LONG).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn a_cuda_program_of_the_first_release_answers() {
    let _deadline = deadline();
    // SAFETY: it writes only its outputs, its scratch and its own variable.
    let program = unsafe { Program::from_ptx::<Vectors>(VECTORS) };
    let runtime = Runtime::builder().grid_blocks(3).start(program).unwrap();

    let [mut x, mut y] = [(); 2].map(|()| runtime.mapped_buffer::<f32>(1000).unwrap());
    x.fill(3.0);
    y.fill(1.0);
    let ((), (_, y)) = runtime
        .client::<Axpy>()
        .unwrap()
        .call_with(&2.0, (x, y))
        .unwrap();
    assert_eq!(y[..], [7.0; 1000]);

    let numbers = runtime.mapped_buffer::<u32>(5000).unwrap();
    let ((), numbers) = runtime
        .client::<Number>()
        .unwrap()
        .call_with(&7, numbers)
        .unwrap();
    assert!(numbers.iter().copied().eq(7..5007));

    let pass = runtime.client::<Pass>().unwrap();
    (0..100).for_each(|first| assert_eq!(pass.call(&first).unwrap(), 2 * first + 255 + 254));
    runtime.shutdown(LONG).unwrap();
}
