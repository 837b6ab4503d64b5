//! Copies and fills of any shape, against plain loops. Every element outside the target is a guard.

use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use warpmail::{Message, Pitched, Runtime, View};
use warpmail_tests::{Rng, deadline, seed};

use crate::{download, mapped, runtime};

/// Elements after the last row.
const GUARD: usize = 9;

/// Where a rectangle sits: the margins around it, and the gap between rows.
#[derive(Clone, Copy, Debug)]
struct Layout {
    x: usize,
    y: usize,
    width: usize,
    height: usize,
    right: usize,
    gap: usize,
}

impl Layout {
    fn pitch(self) -> usize {
        self.x + self.width + self.right + self.gap
    }

    fn len(self) -> usize {
        self.pitch() * (self.y + self.height + 1) + GUARD
    }

    fn shape(self) -> (usize, usize, usize) {
        (
            self.pitch() - self.gap,
            self.y + self.height + 1,
            self.pitch(),
        )
    }

    fn of<'c, T>(self, view: View<'c, T>) -> View<'c, T> {
        view.rect(self.x, self.y, self.width, self.height)
    }

    fn indices(self) -> impl Iterator<Item = usize> {
        let row = move |y| (self.x..self.x + self.width).map(move |x| y * self.pitch() + x);
        (self.y..self.y + self.height).flat_map(row)
    }

    fn noise<T: Message>(self, rng: &mut Rng) -> Vec<T> {
        let mut elements = vec![T::zeroed(); self.len()];
        rng.fill(bytemuck::cast_slice_mut(&mut elements));
        elements
    }
}

macro_rules! rows {
    ($buffer:expr, $layout:expr) => {{
        let (width, height, pitch) = $layout.shape();
        Pitched::new($buffer, width, height, pitch).unwrap()
    }};
}

/// Three layouts of one size. Half of all margins are zero, so that some have no gaps at all.
fn layouts() -> impl Strategy<Value = [Layout; 3]> {
    let margin = || prop_oneof![Just(0_usize), 0..40_usize];
    let size = prop_oneof![
        8 => (0..140_usize, 0..20_usize),
        1 => (Just(101), 1..300_usize),
        1 => (16_000..70_000_usize, 1..3_usize),
    ];
    let margins = [(); 3].map(|()| (margin(), 0..3_usize, margin(), margin()));
    (size, margins).prop_map(|((width, height), margins)| {
        margins.map(|(x, y, right, gap)| Layout {
            x,
            y,
            width,
            height,
            right,
            gap,
        })
    })
}

fn for_any_shape(check: impl Fn(&Runtime, [Layout; 3], &mut Rng)) {
    let (_deadline, runtime) = (deadline(), runtime());
    let config = Config {
        cases: 150,
        rng_seed: RngSeed::Fixed(seed()),
        failure_persistence: None,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&(layouts(), any::<u64>()), |(layouts, seed)| {
        check(&runtime, layouts, &mut Rng::with_seed(seed));
        Ok(())
    });
    result.unwrap();
}

/// Host to device, device to device, device to host, and host to host.
fn copies<T: Message + PartialEq>(runtime: &Runtime, [a, b, c]: [Layout; 3], rng: &mut Rng) {
    let layouts = [a, b, c, a, b];
    let mut expected = layouts.map(|layout| layout.noise::<T>(rng));
    let host = |index: usize| rows!(mapped(runtime, &expected[index]), layouts[index]);
    let device = |index: usize| rows!(runtime.upload(&expected[index]).unwrap(), layouts[index]);
    let ticket = runtime.chain(
        (host(0), device(1), device(2), host(3), host(4)),
        |chain, (v, w, x, y, z)| {
            let views = [a.of(v), b.of(w), c.of(x), a.of(y), b.of(z)];
            views
                .windows(2)
                .fold(chain, |chain, pair| chain.copy(pair[0], pair[1]))
        },
    );
    for step in 1..layouts.len() {
        for (from, to) in layouts[step - 1].indices().zip(layouts[step].indices()) {
            expected[step][to] = expected[step - 1][from];
        }
    }
    let ((), (v, w, x, y, z)) = ticket.unwrap().wait().unwrap();
    let [v, y, z] = [v, y, z].map(|rows| rows.into_inner().to_vec());
    let [w, x] =
        [(w, b), (x, c)].map(|(rows, layout)| download(runtime, rows.into_inner(), layout.len()).0);
    for (index, actual) in [v, w, x, y, z].iter().enumerate() {
        assert!(*actual == expected[index], "buffer {index} is wrong");
    }
}

fn fills<T: Message + PartialEq + Debug>(runtime: &Runtime, [a, b, _]: [Layout; 3], rng: &mut Rng) {
    let (mut on_host, mut on_device) = (a.noise::<T>(rng), b.noise::<T>(rng));
    let value = if rng.u8(..4) == 0 {
        T::zeroed()
    } else {
        on_host[0]
    };
    let buffers = (
        rows!(mapped(runtime, &on_host), a),
        rows!(runtime.upload(&on_device).unwrap(), b),
    );
    let ticket = runtime.chain(buffers, |chain, (host, device)| {
        chain.fill(a.of(host), value).fill(b.of(device), value)
    });
    a.indices().for_each(|index| on_host[index] = value);
    b.indices().for_each(|index| on_device[index] = value);
    let ((), (host, device)) = ticket.unwrap().wait().unwrap();
    assert!(
        host.into_inner()[..] == on_host,
        "the host's fill with {value:?} is wrong"
    );
    assert!(
        download(runtime, device.into_inner(), b.len()).0 == on_device,
        "the device's fill with {value:?} is wrong"
    );
}

#[test]
fn copies_of_bytes() {
    for_any_shape(copies::<u8>);
}

#[test]
fn copies_of_wider_elements() {
    for_any_shape(|runtime, layouts, rng| {
        copies::<[u8; 3]>(runtime, layouts, rng);
        copies::<u64>(runtime, layouts, rng);
    });
}

#[test]
fn fills_of_8_16_32_and_64_bits() {
    for_any_shape(|runtime, layouts, rng| {
        fills::<u8>(runtime, layouts, rng);
        fills::<u16>(runtime, layouts, rng);
        fills::<u32>(runtime, layouts, rng);
        fills::<u64>(runtime, layouts, rng);
    });
}

#[test]
fn fills_of_odd_sizes() {
    for_any_shape(|runtime, layouts, rng| {
        fills::<[u8; 3]>(runtime, layouts, rng);
        fills::<[u16; 3]>(runtime, layouts, rng);
        fills::<[u32; 6]>(runtime, layouts, rng);
    });
}

#[test]
fn padding_covers_all_that_the_copy_does_not() {
    for_any_shape(|runtime, [a, b, _], rng| {
        let inner = Layout {
            width: rng.usize(..=a.width),
            height: rng.usize(..=a.height),
            ..a
        };
        let (from, mut expected) = (a.noise::<u16>(rng), b.noise(rng));
        let buffers = (
            rows!(mapped(runtime, &from), a),
            rows!(runtime.upload(&expected).unwrap(), b),
        );
        let ticket = runtime.chain(buffers, |chain, (from, to)| {
            chain.copy_padded(inner.of(from), b.of(to), 0x0102)
        });
        for (n, (source, target)) in a.indices().zip(b.indices()).enumerate() {
            let copied = n % a.width < inner.width && n / a.width < inner.height;
            expected[target] = if copied { from[source] } else { 0x0102 };
        }
        let to = ticket.unwrap().wait().unwrap().1.1;
        assert!(download(runtime, to.into_inner(), b.len()).0 == expected);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn copies_through_cuda_arrays() {
    for_any_shape(|runtime, [a, b, c], rng| {
        if b.width > 1000 {
            return;
        }
        let (from, mut expected) = (a.noise::<[u16; 2]>(rng), c.noise(rng));
        let arrays = [a, b].map(|layout| {
            runtime
                .cuda_array(layout.shape().0, layout.shape().1)
                .unwrap()
        });
        let ends = (
            rows!(mapped(runtime, &from), a),
            rows!(mapped(runtime, &expected), c),
        );
        let device = runtime.device_buffer_2d(b.width, b.height).unwrap();
        let [first, second] = arrays;
        let ticket = runtime.chain(
            (ends, first, second, device),
            |chain, ((from, to), first, second, device)| {
                chain
                    .copy(a.of(from), a.of(first))
                    .copy(a.of(first), device)
                    .copy(device, b.of(second))
                    .copy(b.of(second), c.of(to))
            },
        );
        a.indices()
            .zip(c.indices())
            .for_each(|(source, target)| expected[target] = from[source]);
        let ((), ((_, to), first, ..)) = ticket.unwrap().wait().unwrap();
        assert!(to.into_inner()[..] == expected);
        crate::refused(
            runtime.fill(first, [0; 2]),
            warpmail::ErrorKind::InvalidBuffer,
            "array",
        );
    });
}
