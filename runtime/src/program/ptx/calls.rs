//! Which function of a module can call which.

use std::collections::{HashMap, HashSet};

use super::module::{Function, Module, Prototype};
use super::statement::declared;

/// The functions that have a body, numbered in the module's order.
pub struct CallGraph {
    pub functions: Vec<Node>,
}

pub struct Node {
    pub name: String,
    pub is_kernel: bool,
    /// The local memory that it declares. Its frame also holds registers.
    pub local_bytes: usize,
    pub calls: Vec<Site>,
    /// What it can reach by direct calls alone, itself included.
    pub reaches: HashSet<usize>,
}

/// One `call` instruction.
pub struct Site {
    /// Its place in the caller's body.
    pub statement: usize,
    pub targets: Vec<usize>,
    pub kind: CallKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CallKind {
    /// A direct call that cannot lead back to the caller by direct calls.
    Plain,
    Recursive,
    /// Through a pointer.
    Indirect,
}

/// The functions whose address is used for something other than a call.
fn pointed_to(module: &Module<'_>, numbers: &HashMap<&str, usize>) -> Vec<usize> {
    let bodies = module.definitions().flat_map(|function| &function.body);
    let tokens = bodies.chain(module.directives()).flat_map(|statement| {
        let target = statement.call().map(|call| call.target);
        (statement.0.iter()).filter(move |token| target.is_none_or(|t| !std::ptr::eq(t, *token)))
    });
    let mut found: Vec<_> =
        (tokens.filter_map(|token| numbers.get(&*token.text).copied())).collect();
    found.sort_unstable();
    found.dedup();
    found
}

/// The sizes in the prototype that has `label`, which is the last such before statement `at`.
fn prototype(function: &Function<'_>, at: usize, label: &str) -> Option<[Vec<usize>; 2]> {
    let place = (0..at).rfind(|place| function.body[*place].label() == Some(label))?;
    Prototype::of(&function.body[place + 1].0).map(|signature| signature.sizes())
}

/// What `starts` lead to through the calls that `follow` accepts, themselves included.
fn reach(
    functions: &[Node],
    starts: impl IntoIterator<Item = usize>,
    follow: impl Fn(&Site) -> bool,
) -> HashSet<usize> {
    let (mut seen, mut open) = (HashSet::new(), Vec::from_iter(starts));
    while let Some(next) = open.pop() {
        if seen.insert(next) {
            let sites = functions[next].calls.iter().filter(|site| follow(site));
            open.extend(sites.flat_map(|site| &site.targets));
        }
    }
    seen
}

impl CallGraph {
    pub fn of(module: &Module<'_>) -> Self {
        let defined: Vec<_> = module.definitions().collect();
        let numbers: HashMap<_, _> = defined.iter().map(|f| f.name()).zip(0..).collect();
        let mut pointed_to = pointed_to(module, &numbers);
        pointed_to.retain(|target| !defined[*target].is(".entry"));
        let sizes: Vec<_> = defined.iter().map(|f| f.signature().sizes()).collect();

        let site = |function: &Function<'_>, statement: usize| {
            let call = function.body[statement].call()?;
            let (kind, targets) = match call.prototype {
                // The driver sees to the stack of its own functions, such as `vprintf`.
                None => (CallKind::Plain, vec![*numbers.get(&*call.target.text)?]),
                Some(label) => {
                    let (wanted, mut targets) = (
                        prototype(function, statement, &label.text),
                        pointed_to.clone(),
                    );
                    targets.retain(|target| wanted.as_ref().is_none_or(|w| *w == sizes[*target]));
                    (CallKind::Indirect, targets)
                }
            };
            Some(Site {
                statement,
                targets,
                kind,
            })
        };
        let node = |function: &&Function<'_>| {
            let locals = function.body.iter().filter(|line| line.is_a(".local"));
            let locals = locals.filter_map(|line| declared(&line.0));
            let calls = (0..function.body.len()).filter_map(|at| site(function, at));
            Node {
                name: function.name().to_owned(),
                is_kernel: function.is(".entry"),
                local_bytes: locals.map(|(_, size)| size).fold(0, usize::saturating_add),
                calls: calls.collect(),
                reaches: HashSet::new(),
            }
        };
        let mut graph = Self {
            functions: defined.iter().map(node).collect(),
        };
        graph.find_recursion();
        graph
    }

    fn find_recursion(&mut self) {
        let direct = |from| {
            reach(&self.functions, [from], |site| {
                site.kind != CallKind::Indirect
            })
        };
        let reaches: Vec<_> = (0..self.functions.len()).map(direct).collect();
        for (caller, node) in self.functions.iter_mut().enumerate() {
            for site in &mut node.calls {
                if site.kind == CallKind::Plain && reaches[site.targets[0]].contains(&caller) {
                    site.kind = CallKind::Recursive;
                }
            }
        }
        for (node, reaches) in self.functions.iter_mut().zip(reaches) {
            node.reaches = reaches;
        }
    }

    /// The functions that a kernel can come to, with each after those that it calls plainly.
    pub fn live(&self) -> Vec<usize> {
        let kernels = (0..self.functions.len()).filter(|at| self.functions[*at].is_kernel);
        let mut live = Vec::from_iter(reach(&self.functions, kernels, |_| true));
        live.sort_unstable_by_key(|at| (self.functions[*at].reaches.len(), *at));
        live
    }
}
