//! No files import each other in a circle, so each can be read knowing only those that it names.

mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};

type Names = Vec<String>;

#[derive(Default)]
struct File {
    path: PathBuf,
    submodules: Vec<(String, Option<String>)>,
    /// By the name that each brings into scope.
    imports: BTreeMap<String, Names>,
    /// Every path in the file, imports included.
    mentions: Vec<Names>,
}

impl File {
    fn add_use(&mut self, tree: &syn::UseTree, mut names: Names) {
        let (name, alias) = match tree {
            syn::UseTree::Path(path) => {
                names.push(path.ident.to_string());
                return self.add_use(&path.tree, names);
            }
            syn::UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, names.clone()));
            }
            syn::UseTree::Glob(_) => return self.mentions.push(names),
            syn::UseTree::Name(it) => (&it.ident, None),
            syn::UseTree::Rename(it) => (&it.ident, Some(it.rename.to_string())),
        };
        names.extend((name != "self").then(|| name.to_string()));
        self.mentions.push(names.clone());
        self.imports.insert(alias.unwrap_or(names.last().unwrap().clone()), names);
    }
}

impl Visit<'_> for File {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, Vec::new());
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mentions.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// `pub(in path)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    /// Inline modules hold tests or re-exports, and are passed over.
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        let path = item.attrs.iter().find_map(|attribute| match &attribute.meta {
            syn::Meta::NameValue(it) if it.path.is_ident("path") => match &it.value {
                syn::Expr::Lit(syn::ExprLit { lit: syn::Lit::Str(path), .. }) => Some(path.value()),
                _ => None,
            },
            _ => None,
        });
        self.submodules.extend(item.content.is_none().then(|| (item.ident.to_string(), path)));
    }
}

/// The files of one crate, by their module paths.
struct Crate(BTreeMap<Names, File>);

impl Crate {
    fn read(root: &Path) -> Self {
        let (mut files, mut unread) = (BTreeMap::new(), vec![(Names::new(), root.to_owned())]);
        while let Some((module, path)) = unread.pop() {
            let mut file = File { path: path.clone(), ..File::default() };
            file.visit_file(&syn::parse_file(&std::fs::read_to_string(&path).unwrap()).unwrap());
            for (name, given) in &file.submodules {
                let places =
                    given.clone().into_iter().chain([".rs", "/mod.rs"].map(|it| name.clone() + it));
                let found = places.map(|it| path.with_file_name(it)).find(|it| it.exists());
                unread.push(([module.clone(), vec![name.clone()]].concat(), found.unwrap()));
            }
            files.insert(module, file);
        }
        Self(files)
    }

    /// The module that defines what `names` means in `module`, past any re-exports.
    fn resolve(&self, module: &[String], names: &[String]) -> Option<Names> {
        let Some((first, rest)) = names.split_first() else { return Some(module.to_vec()) };
        let submodule = [module, std::slice::from_ref(first)].concat();
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(module, rest),
            "super" => self.resolve(module.split_last()?.1, rest),
            _ if self.0.contains_key(&submodule) && !rest.is_empty() => {
                self.resolve(&submodule, rest)
            }
            _ => match self.0[module].imports.get(first) {
                Some(import) if import[0] != *first || self.0.contains_key(&submodule) => {
                    self.resolve_from(module, &[import, rest].concat())
                }
                Some(_) => None,
                None if self.0.contains_key(&submodule) => Some(submodule),
                None => Some(module.to_vec()),
            },
        }
    }

    /// Nothing for a path into another crate.
    fn resolve_from(&self, module: &[String], names: &[String]) -> Option<Names> {
        let is_local = ["crate", "self", "super"].contains(&names[0].as_str())
            || self.0[module].imports.contains_key(&names[0])
            || self.0.contains_key(&[module, &names[..1]].concat());
        is_local.then(|| self.resolve(module, names))?
    }

    /// The files that lie on a circle, or between two.
    fn circles(&self) -> Vec<&Path> {
        let imports = |(module, file): (&Names, &File)| {
            let targets = file.mentions.iter().filter_map(|it| self.resolve_from(module, it));
            (module.clone(), targets.filter(|it| it != module).collect())
        };
        let mut graph: BTreeMap<Names, BTreeSet<Names>> = self.0.iter().map(imports).collect();
        loop {
            let before = graph.clone();
            graph.retain(|module, targets| {
                targets.iter().any(|it| before.contains_key(it))
                    && before.values().any(|it| it.contains(module))
            });
            if graph.len() == before.len() {
                return graph.keys().map(|module| self.0[module].path.as_path()).collect();
            }
        }
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    for (root, least_files) in [("src/lib.rs", 100), ("benches/load/main.rs", 15)] {
        let files = Crate::read(&support::project(root));
        assert!(files.0.len() > least_files);
        assert_eq!(files.circles(), Vec::<&Path>::new());
    }
}

#[test]
fn a_circle_is_found_through_a_re_export_and_a_path_in_an_expression() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; mod c; pub use b::B;");
    write("a.rs", "use crate::B; pub fn a() {}");
    write("b.rs", "pub struct B; fn b() { super::a::a() }");
    write("c.rs", "use super::{a, b::B};");
    let files = Crate::read(&folder.path().join("lib.rs"));
    assert_eq!(files.circles(), ["a.rs", "b.rs"].map(|it| folder.path().join(it)));
}

#[test]
fn no_layer_speaks_of_one_that_it_must_not_know() {
    let of_the_host = ["wasm", "reader", "bridge", "http call"];
    for (folder, words) in [
        ("src/engine", &of_the_host[..]),
        ("src/store", &of_the_host),
        ("src/config/validated", &["document::"]),
        ("src/config/patterns", &["document::", "validated::"]),
    ] {
        let files = Crate::read(&support::project(&format!("{folder}/mod.rs")));
        assert!(files.0.len() > 10);
        for File { path, .. } in files.0.values() {
            let text = std::fs::read_to_string(path).unwrap().to_lowercase();
            assert_eq!(words.iter().find(|word| text.contains(*word)), None, "{path:?}");
        }
    }
}

#[test]
fn the_native_hosts_unsafe_code_is_in_one_file() {
    let is_unsafe = |path: &PathBuf| std::fs::read_to_string(path).unwrap().contains("unsafe");
    let found =
        Vec::from_iter(support::files("src/host/native", "rs").into_iter().filter(is_unsafe));
    assert_eq!(found, [support::project("src/host/native/abi.rs")]);
}
