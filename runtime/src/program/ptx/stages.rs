//! Turns the PTX of the device crate's `sequence` into a program, for one model's stages.

use std::collections::BTreeSet;

use warpmail_device::__private::{Number, SEQUENCE_PTX, Stage, StageKind};

use super::calls::CallGraph;
use super::fold::fold;
use super::inline::inline;
use super::module::{Function, Item, Module, directive};
use super::serve::applied;
use crate::error::Result;

/// Stands, with an index, for a word of the stage.
const WORD: &str = "%warpmail_word_";
/// Opens the name of each function of a stage.
const STAGE: &str = "warpmail_stage_";
/// The kinds of work. Each has a chain of calls through the stages that do it.
const WORK: [&str; 3] = ["step", "catch_up", "reset"];

fn has_words(function: &Function<'_>) -> bool {
    (function.body.iter().flat_map(|line| &line.0)).any(|token| token.text.starts_with(WORD))
}

fn put_words(module: &mut Module<'_>, stage: &Stage) {
    let words = stage.words();
    for token in module.tokens_mut() {
        let index = token
            .text
            .strip_prefix(WORD)
            .and_then(|index| index.parse::<usize>().ok());
        if let Some(word) = index.and_then(|index| words.get(index)) {
            token.text = word.to_string().into();
        }
    }
    module.functions_mut().for_each(fold);
}

/// The function that does that `work` for `stage`, if it has any.
fn entry(work: &str, stage: &Stage) -> Option<String> {
    let number = Number::name(stage.dimensions.first.number);
    match (stage.kind, work) {
        (StageKind::Recurrent, _) => Some(format!("{STAGE}{work}_recurrent_{number}")),
        (StageKind::Dense, "step") => Some(format!("{STAGE}step_dense_{number}")),
        (_, "step") => Some(format!("{STAGE}step_plain")),
        _ => None,
    }
}

/// Has `module` call the `next` stages.
fn link(module: &mut Module<'_>, next: &[String; 3]) {
    for (work, next) in WORK.iter().zip(next) {
        module.rename(&format!("warpmail_next_{work}"), next);
    }
}

/// The program whose model has `stages`, of which there is at least one, and that gives `manifest`.
pub fn with_stages(stages: &[Stage], manifest: &str) -> Result<String> {
    let template = Module::parse(SEQUENCE_PTX)?;
    let (graph, defined) = (
        CallGraph::of(&template),
        Vec::from_iter(template.definitions()),
    );
    let mut next = WORK.map(|_| format!("{STAGE}end"));
    let (mut copies, mut entries) = (Vec::new(), vec![next[0].clone()]);
    for (index, stage) in stages.iter().enumerate().rev() {
        let own = WORK.map(|work| entry(work, stage));
        let nodes = (graph.functions.iter()).filter(|node| own.contains(&Some(node.name.clone())));
        let reached = BTreeSet::from_iter(nodes.flat_map(|node| &node.reaches));
        let open = Vec::from_iter(
            reached
                .into_iter()
                .map(|at| defined[*at])
                .filter(|f| has_words(f)),
        );
        applied(open.len(), STAGE)?;
        let mut copy = Module(open.iter().map(|f| Item::Function((*f).clone())).collect());
        for name in open.iter().map(|function| function.name()) {
            copy.rename(name, &format!("{name}_{index}"));
        }
        put_words(&mut copy, stage);
        link(&mut copy, &next);
        copies.extend(copy.0);
        for (next, own) in next.iter_mut().zip(own) {
            if let Some(own) = own {
                *next = format!("{own}_{index}");
                entries.push(next.clone());
            }
        }
    }

    let mut program = template.clone();
    program.0.retain(|item| match item {
        Item::Function(function) => {
            let whole = template.definition(function.name());
            function.name().starts_with("warpmail_v")
                || !function.name().starts_with("warpmail_next_") && !whole.is_some_and(has_words)
        }
        Item::Directive(_) => true,
    });
    put_words(&mut program, &stages[0]);
    link(&mut program, &next);
    let bytes = Vec::from_iter(manifest.bytes().map(|byte| byte.to_string()));
    let variable = format!(
        ".global .b8 warpmail_manifest[{}] = {{{}}};",
        bytes.len(),
        bytes.join(", ")
    );
    let exports = program.0.iter().position(|item| matches!(item, Item::Function(f) if f.is_defined() && f.name().starts_with("warpmail_v")));
    let exports = exports.unwrap_or_default();
    program.0.splice(
        exports..exports,
        [directive(&variable)].into_iter().chain(copies),
    );

    for name in &entries {
        inline(&mut program, name, name);
        let is_called = |program: &Module<'_>| {
            program
                .definitions()
                .flat_map(|f| &f.body)
                .any(|line| line.has(name))
        };
        if !is_called(&program) {
            (program.0).retain(|item| !matches!(item, Item::Function(f) if f.name() == name));
        }
    }
    // A line for each statement, which the copies' own numbers no longer give.
    let (mut line, mut ended) = (0, true);
    for token in program.tokens_mut() {
        line += u32::from(
            ended || token.is(".target") || token.is(".address_size") || token.is(".extern"),
        );
        (token.line, ended) = (line, token.is(";"));
    }
    Ok(program.print())
}
