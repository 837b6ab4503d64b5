//! Making weights, reading them from files, and giving them to a program.

use safetensors::Dtype;
use warpmail::nn::{Dense, Gru, Table};
use warpmail::{Bf16, ErrorKind, F16, Program, Result, Weights};
use warpmail_tests::{LONG, builder, deadline, ptx, rng, safetensors_file};

use crate::programs::AFTER;
use crate::programs::after::{Narrow, Scale};
use crate::programs::layers::{self, in_5};
use crate::reference::random_weights;
use crate::support::{mentions, start_program};

warpmail::weights! {
    struct Net {
        gru: Gru<F16, 2, 1>,
        head: Dense<Bf16, 3, 2, false> = "layers.1",
        words: Table<[[f32; 2]; 3]> = "words.weight",
        ids: Table<[u32; 2]>,
    }
}

type Tensors = Vec<(String, Vec<usize>, Vec<f32>)>;

/// Values that every type holds exactly.
fn tensors(prefix: &str) -> Tensors {
    let shapes: [(_, &[usize]); 6] = [
        ("gru.weight_ih_l0", &[3, 2]),
        ("gru.weight_hh_l0", &[3, 1]),
        ("gru.bias_ih_l0", &[3]),
        ("gru.bias_hh_l0", &[3]),
        ("layers.1.weight", &[2, 3]),
        ("words.weight", &[3, 2]),
    ];
    let mut values = (0..).map(|n| (n + prefix.len()) as f32 / 4.0 - 3.0);
    let tensor = |(name, shape): (_, &[usize])| {
        let values = values.by_ref().take(shape.iter().product()).collect();
        (format!("{prefix}{name}"), shape.to_vec(), values)
    };
    shapes.map(tensor).into()
}

#[track_caller]
fn assert_holds(weights: Result<Weights<Net>>, prefix: &str) {
    let weights = weights.unwrap();
    let found = (weights.tensors()).map(|(name, shape)| {
        (
            format!("{prefix}{name}"),
            shape.to_vec(),
            weights.get(name).unwrap(),
        )
    });
    assert_eq!(Vec::from_iter(found), tensors(prefix));
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidWeights, "{error}");
    mentions(&error, parts);
}

fn read_changed(change: impl FnOnce(&mut Tensors)) -> Result<Weights<Net>> {
    let mut all = tensors("");
    change(&mut all);
    Weights::from_safetensors(&safetensors_file(Dtype::F32, &all))
}

#[test]
fn a_file_of_any_float_type_is_read_under_any_prefix() {
    let _deadline = deadline();
    for dtype in [Dtype::F32, Dtype::F16, Dtype::BF16] {
        for prefix in ["", "model.", "module._orig_mod."] {
            let mut all = tensors(prefix);
            all.push(("optimizer.step".into(), vec![], vec![1.0]));
            assert_holds(
                Weights::from_safetensors(&safetensors_file(dtype, &all)),
                prefix,
            );
        }
    }
}

#[test]
fn a_file_with_two_models_needs_a_prefix() {
    let _deadline = deadline();
    let file = safetensors_file(Dtype::F32, &[tensors("ema."), tensors("model.")].concat());
    refused(
        Weights::<Net>::from_safetensors(&file),
        &["ema.", "model.", "from_safetensors_under"],
    );
    assert_holds(Weights::from_safetensors_under(&file, "ema"), "ema.");
    assert_holds(Weights::from_safetensors_under(&file, "model."), "model.");
}

#[test]
fn a_tensor_that_does_not_fit_is_named() {
    let _deadline = deadline();
    refused(
        read_changed(|all| drop(all.pop())),
        &["words.weight", "name the field"],
    );
    refused(
        read_changed(|all| all[0].1 = vec![6, 1]),
        &["gru.weight_ih_l0", "a GRU three"],
    );
    refused(
        read_changed(|all| drop(all.remove(2))),
        &["no tensor", "gru.bias_ih_l0", "`false`"],
    );
    refused(
        read_changed(|all| all[4].1 = vec![3, 2]),
        &["layers.1.weight", "[3, 2]", "[2, 3]"],
    );
    refused(
        read_changed(|all| all[1].2[2] = 65520.0),
        &["value 2", "gru.weight_hh_l0", "65520", "65504", "f32"],
    );
    refused(
        read_changed(|all| all[3].2[0] = f32::NAN),
        &["gru.bias_hh_l0", "NaN"],
    );
    for unused in [
        "gru.weight_ih_l1",
        "gru.weight_ih_l0_reverse",
        "layers.1.bias",
    ] {
        refused(
            read_changed(|all| all.push((unused.into(), vec![1], vec![1.0]))),
            &[unused],
        );
    }
    let integers = safetensors_file(Dtype::I32, &tensors(""));
    refused(
        Weights::<Net>::from_safetensors(&integers),
        &["gru.weight_ih_l0", "I32"],
    );
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let (_deadline, mut rng) = (deadline(), rng());
    let (file, read) = (
        safetensors_file(Dtype::F16, &tensors("")),
        Weights::<Net>::from_safetensors,
    );
    for len in 0..file.len() {
        refused(read(&file[..len]), &["truncated", &format!("{len} bytes")]);
    }
    refused(
        read(b"PK\x03\x04 and a pickle"),
        &["torch.save", "save_file"],
    );
    refused(
        read(b"version https://git-lfs.github.com/spec/v1\n"),
        &["git lfs pull"],
    );
    for _ in 0..2000 {
        let mut damaged = file.clone();
        damaged[rng.usize(..file.len())] = rng.u8(..);
        assert!(
            read(&damaged)
                .err()
                .is_none_or(|error| error.kind() == ErrorKind::InvalidWeights)
        );
    }
}

#[test]
fn a_refused_value_changes_nothing() {
    let _deadline = deadline();
    let mut weights = read_changed(|_| {}).unwrap();
    refused(
        weights.set("gru.weight_hh_l0", &[1.0, 2.0]),
        &["3 values", "not 2"],
    );
    refused(
        weights.set("gru.weight_hh_l0", &[1.0, 2.0, 1e6]),
        &["1000000"],
    );
    refused(
        weights.set("gru", &[1.0]),
        &["no tensor", "gru.weight_ih_l0"],
    );
    refused(weights.set("ids", &[1.0, 2.0]), &["set_table"]);
    refused(weights.set_table("ids", &[1_u16; 4]), &["u32", "u16"]);
    refused(
        weights.set_table("layers.1.weight", &[1_u32; 2]),
        &["no table"],
    );
    assert_holds(Ok(weights), "");
}

#[test]
fn a_program_starts_only_with_its_own_weights_and_grid() {
    let _deadline = deadline();
    refused(builder().start((AFTER.program)()), &["with_weights"]);
    let another = (AFTER.program)().with_weights(&Weights::<Net>::zeroed());
    assert_eq!(
        builder().start(another).unwrap_err().kind(),
        ErrorKind::LayoutMismatch
    );
    // SAFETY: `cargo ptx` compiled it from that module.
    let split = unsafe { Program::from_ptx::<in_5::Model>(ptx("layers_in_5")) };
    let split = split.with_weights(&random_weights::<layers::Net>(&mut rng()));
    let error = builder().grid_blocks(4).start(split).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidSetting);
    mentions(&error, &["is 4", "5 blocks"]);
}

#[test]
fn weights_outlast_a_refused_set_and_a_new_program() {
    warpmail::weights! {
        struct Lookalike {
            factor: Table<f32>,
        }
    }
    let _deadline = deadline();
    let mut weights = Weights::<Scale>::zeroed();
    weights.set_table("factor", &5_u32).unwrap();
    let runtime = start_program(builder(), (AFTER.program)().with_weights(&weights));
    let client = runtime.client::<Narrow>().unwrap();
    let factor = || client.stream([1, 1]).last().unwrap().unwrap().prepared;
    let error = runtime
        .replace_weights(&Weights::<Lookalike>::zeroed(), LONG)
        .unwrap_err();
    assert_eq!((error.kind(), factor()), (ErrorKind::LayoutMismatch, 5));
    runtime.replace((AFTER.program)(), LONG).unwrap();
    assert_eq!(factor(), 5);
    weights.set_table("factor", &6_u32).unwrap();
    assert_eq!(factor(), 5);
    runtime
        .replace((AFTER.program)().with_weights(&weights), LONG)
        .unwrap();
    assert_eq!(factor(), 6);
}
