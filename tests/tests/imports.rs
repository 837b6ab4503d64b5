//! Imports run one way: from each folder to those below it, and never in a circle of files.
//!
//! A file imports whatever its `use` items and its paths name, followed through re-exports to the
//! file that defines it. Test modules, doc links and a folder's re-exports of its own files do not
//! count. Nor do method calls, which only the compiler can resolve.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Item, UseTree};

/// Folders and files, without `.rs`, of which each may import only from those after it.
type Order<'a> = &'a [&'a str];

#[test]
fn needs_cargo_the_runtimes_imports_run_one_way() {
    let order = "bindings server runtime transfer client lease mailbox backend lane program buffer memory driver \
                 sync settings gpu_model error";
    let server = "server/builder server/handle server/client server/supervisor server/gpu_process server/protocol";
    check(
        "runtime",
        &[
            &Vec::from_iter(order.split(' ')),
            &Vec::from_iter(server.split(' ')),
        ],
    );
}

#[test]
fn needs_cargo_the_device_crates_imports_run_one_way() {
    let top = ["nn", "serve", "handler", "abi", "platform", "wire", "math"];
    let serve = [
        "serve/entry",
        "serve/poll",
        "serve/execute",
        "serve/grid",
        "serve/lease",
    ];
    check("device-kernels", &[&top, &serve]);
}

#[test]
fn needs_cargo_planted_mistakes_are_found() {
    let found = |low: &str, a: &str| {
        let source = tempfile::tempdir().unwrap();
        fs::create_dir(source.path().join("high")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod high; mod low; pub use high::B;"),
            ("low.rs", low),
            ("high/mod.rs", "mod a; mod b; pub use a::A; pub use b::*;"),
            ("high/a.rs", &format!("pub struct A; {a}")),
            ("high/b.rs", "pub struct B(super::A, crate::low::Low);"),
        ] {
            fs::write(source.path().join(file), text).unwrap();
        }
        mistakes(source.path(), &[&["high", "low"]]).join("\n")
    };
    let harmless = "/// [`crate::B`]\npub struct Low; #[cfg(test)] mod tests { use crate::B; }";
    assert_eq!(found(harmless, ""), "");
    for circle in [
        "use super::{B as C};",
        "fn f(_: crate::B) {}",
        "use super::b; fn f() { assert!(b::B::ok()) }",
    ] {
        let message = "a circle of files: high/a.rs -> high/b.rs -> high/a.rs";
        assert_eq!(found(harmless, circle), message);
    }
    assert_eq!(
        found("pub use crate::high::A;", ""),
        "low.rs imports from high/a.rs, but `low` is below `high`"
    );
}

fn check(package: &str, orders: &[Order]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mistakes = mistakes(&root.join(package).join("src"), orders).join("\n");
    assert!(
        mistakes.is_empty(),
        "in {package}/src, move what both sides need into a file below them:\n{mistakes}"
    );
}

/// The first of `orders` must list everything at the top of the crate.
fn mistakes(source: &Path, orders: &[Order]) -> Vec<String> {
    let imports = Crate::read(source).imports();
    let rank = |order: Order, file: &str| {
        let holds = |name| file == format!("{name}.rs") || file.starts_with(&format!("{name}/"));
        order.iter().position(holds)
    };
    let mut mistakes = BTreeSet::new();
    for (from, targets) in &imports {
        if from != "lib.rs" && rank(orders[0], from).is_none() {
            mistakes.insert(format!("{from} has no place in this test's order"));
        }
        for (to, order) in targets
            .iter()
            .flat_map(|to| orders.iter().map(move |o| (to, o)))
        {
            if let (Some(low), Some(high)) = (rank(order, from), rank(order, to))
                && low > high
            {
                let (low, high) = (order[low], order[high]);
                mistakes.insert(format!(
                    "{from} imports from {to}, but `{low}` is below `{high}`"
                ));
            }
        }
        if let Some(mut circle) = shortest_circle(&imports, from) {
            // Each of its files finds it, and it is reported once.
            let first = (0..circle.len()).min_by_key(|&at| circle[at]).unwrap();
            circle.rotate_left(first);
            circle.push(circle[0]);
            mistakes.insert(format!("a circle of files: {}", circle.join(" -> ")));
        }
    }
    Vec::from_iter(mistakes)
}

/// The files that each file imports from.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn shortest_circle<'a>(imports: &'a Imports, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut routes, mut seen) = (vec![vec![start]], BTreeSet::new());
    while !routes.is_empty() {
        let route = routes.remove(0);
        for next in &imports[*route.last()?] {
            if next == start {
                return Some(route);
            }
            if seen.insert(next) {
                routes.push([&route[..], &[next.as_str()]].concat());
            }
        }
    }
    None
}

type Segments = Vec<String>;

/// The names that one module has, and the paths that it mentions.
#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What each `use` brings in, and from where. A glob's name is `*`.
    used: Vec<(String, Segments)>,
    mentioned: Vec<Segments>,
    exported: Vec<Segments>,
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, public: bool) {
        let (last, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree, public);
            }
            UseTree::Group(group) => {
                return (group.items.iter())
                    .for_each(|tree| self.add_use(path.clone(), tree, public));
            }
            UseTree::Glob(_) => return self.used.push(("*".into(), path)),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        path.extend((last != "self").then(|| last.to_string()));
        let name = name.unwrap_or_else(|| path[path.len() - 1].clone());
        self.used.push((name, path.clone()));
        match public {
            true => self.exported.push(path),
            false => self.mentioned.push(path),
        }
    }

    /// Finds the paths in a macro's tokens. `$crate` is left out, since it expands elsewhere.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut paths, mut before) = (Vec::<Segments>::new(), String::new());
        for token in tokens {
            match &token {
                TokenTree::Punct(mark) => before.push(mark.as_char()),
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Ident(name) => match (paths.last_mut(), &*before) {
                    (Some(path), "::") => path.push(name.to_string()),
                    _ if before.ends_with(['$', '.']) => paths.push(vec!["$".into()]),
                    _ => paths.push(vec![name.to_string()]),
                },
                TokenTree::Literal(_) => {}
            }
            if !matches!(token, TokenTree::Punct(_)) {
                before.clear();
            }
        }
        self.mentioned.extend(paths);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let public = !matches!(item.vis, syn::Visibility::Inherited);
        self.add_use(Vec::new(), &item.tree, public);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|step| step.ident.to_string());
        self.mentioned.push(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_attribute(&mut self, _: &syn::Attribute) {}
}

/// Every module but those of tests, by its path.
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(source: &Path) -> Self {
        let mut all = Self(BTreeMap::new());
        all.add_file(source, &[], "lib.rs".into());
        all
    }

    fn add_file(&mut self, source: &Path, at: &[String], file: String) {
        let text = fs::read_to_string(source.join(&file)).expect(&file);
        let items = syn::parse_file(&text).expect(&file).items;
        self.add_module(source, at, file, &items);
    }

    fn add_module(&mut self, source: &Path, at: &[String], file: String, items: &[Item]) {
        let mut module = Module {
            file,
            ..Module::default()
        };
        for item in items {
            let Item::Mod(child) = item else {
                module
                    .defined
                    .extend(name_of(item).map(|name| name.to_string()));
                module.visit_item(item);
                continue;
            };
            let at = [at, &[child.ident.to_string()]].concat();
            let [alone, folder] = [".rs", "/mod.rs"].map(|end| at.join("/") + end);
            match &child.content {
                _ if child.attrs.iter().any(is_for_tests) => {}
                Some((_, items)) => self.add_module(source, &at, module.file.clone(), items),
                None if source.join(&alone).exists() => self.add_file(source, &at, alone),
                None => self.add_file(source, &at, folder),
            }
        }
        self.0.insert(at.to_vec(), module);
    }

    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (at, module) in &self.0 {
            let resolve = |path: &Segments| self.resolve(at, path, Lookup::Local, 0);
            let foreign =
                (module.exported.iter().flat_map(resolve)).filter(|to| !to.starts_with(at));
            let targets = module.mentioned.iter().flat_map(resolve).chain(foreign);
            let files = targets.map(|to| self.0[&to].file.clone());
            let known = imports.entry(module.file.clone()).or_default();
            known.extend(files.filter(|file| *file != module.file));
        }
        imports
    }

    /// The modules that define what `path` names in module `at`: several if `cfg` chooses among
    /// them, and none for a module, a local or another crate's item.
    fn resolve(
        &self,
        at: &[String],
        path: &[String],
        lookup: Lookup,
        depth: usize,
    ) -> Vec<Segments> {
        // Globs may lead to each other, and `use name;` leads to itself.
        const DEEPEST: usize = 16;
        let (Some((name, rest)), Some(module), ..DEEPEST) =
            (path.split_first(), self.0.get(at), depth)
        else {
            return Vec::new();
        };
        let enter = |at: &[String]| self.resolve(at, rest, lookup.qualified(), depth + 1);
        let child = [at, std::slice::from_ref(name)].concat();
        let is_child = self.0.contains_key(&child);
        match &**name {
            "crate" => return enter(&[]),
            "self" => return enter(at),
            "super" => return enter(&at[..at.len().saturating_sub(1)]),
            // A function may have the name of its module.
            _ if is_child && !rest.is_empty() => return enter(&child),
            _ if module.defined.contains(name) => return vec![at.to_vec()],
            _ => {}
        }
        let through = |wanted: &str, rest: &[String], lookup| {
            let uses = module.used.iter().filter(|(name, _)| name == wanted);
            let follow = |(_, from): &(_, Segments)| {
                self.resolve(at, &[from, rest].concat(), lookup, depth + 1)
            };
            Vec::from_iter(uses.flat_map(follow))
        };
        if module.used.iter().any(|(used, _)| used == name) {
            return through(name, rest, Lookup::Local);
        }
        match through("*", path, Lookup::Glob) {
            // A macro must have defined it.
            none if none.is_empty() && lookup == Lookup::Qualified && !is_child => {
                vec![at.to_vec()]
            }
            found => found,
        }
    }
}

/// Why a name is looked for in a module.
#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    /// It is written there, and may be anything.
    Local,
    /// A path says that it is there.
    Qualified,
    /// A glob may have brought it from there.
    Glob,
}

impl Lookup {
    fn qualified(self) -> Self {
        if self == Self::Glob {
            self
        } else {
            Self::Qualified
        }
    }
}

fn name_of(item: &Item) -> Option<&syn::Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_for_tests(attribute: &syn::Attribute) -> bool {
    attribute.meta.require_list().is_ok_and(|list| {
        let condition = list.tokens.to_string().replace(' ', "");
        list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
    })
}
