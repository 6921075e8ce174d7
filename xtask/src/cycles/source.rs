//! A crate's modules: the names that each declares, and the paths that it mentions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, mem};

use anyhow::{Context, Result};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Ident, Item, Meta, Token, UseTree};

/// A path's segments. An absolute one starts below the crate root, whose own path is empty.
pub(super) type Segments = Vec<String>;

pub(super) struct Crate {
    pub(super) modules: BTreeMap<Segments, Module>,
}

#[derive(Default)]
pub(super) struct Module {
    pub(super) items: BTreeSet<String>,
    /// The path that `use` gave each name, as it is written.
    pub(super) aliases: BTreeMap<String, Segments>,
    pub(super) globs: Vec<Segments>,
    pub(super) mentions: Vec<Mention>,
}

pub(super) struct Mention {
    pub(super) path: Segments,
    pub(super) is_use: bool,
    pub(super) file: PathBuf,
    pub(super) line: usize,
}

impl Crate {
    /// Leaves out what is compiled only for tests or for rustdoc.
    pub(super) fn read(workspace: &Path, folder: &Path) -> Result<Self> {
        let mut modules = BTreeMap::new();
        let mut files = vec![(Segments::new(), folder.join("lib.rs"))];
        while let Some((module, file)) = files.pop() {
            let text = fs::read_to_string(workspace.join(&file))
                .with_context(|| format!("cannot read {}", file.display()))?;
            let syntax = syn::parse_file(&text).map_err(|error| {
                anyhow::anyhow!("{}:{}: {error}", file.display(), error.span().start().line)
            })?;
            let (modules, file) = (&mut modules, &file);
            let mut reader =
                Reader { modules, module, file, is_left_out: false, unread: Vec::new() };
            reader.module();
            reader.visit_file(&syntax);
            for module in reader.unread {
                let stem = folder.join(module.join("/"));
                let nested = stem.join("mod.rs");
                let is_nested = workspace.join(&nested).exists();
                files.push((module, if is_nested { nested } else { stem.with_extension("rs") }));
            }
        }
        Ok(Self { modules })
    }
}

/// Reads one file.
struct Reader<'a> {
    modules: &'a mut BTreeMap<Segments, Module>,
    module: Segments,
    file: &'a Path,
    /// Set by a `cfg` attribute, until the end of the syntax that it is on.
    is_left_out: bool,
    /// Modules that were declared here, and have files of their own.
    unread: Vec<Segments>,
}

impl Reader<'_> {
    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.module.clone()).or_default()
    }

    fn mention(&mut self, path: &[Ident], is_use: bool) {
        let Some(last) = path.last().filter(|_| !self.is_left_out) else { return };
        let (file, line) = (self.file.to_owned(), last.span().start().line);
        self.module().mentions.push(Mention { path: segments(path), is_use, file, line });
    }

    fn use_tree(&mut self, prefix: &[Ident], tree: &UseTree) {
        let with = |name: &Ident| match name == "self" && !prefix.is_empty() {
            true => prefix.to_vec(),
            false => prefix.iter().chain([name]).cloned().collect(),
        };
        let (path, alias) = match tree {
            UseTree::Path(path) => return self.use_tree(&with(&path.ident), &path.tree),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.use_tree(prefix, tree));
            }
            UseTree::Name(name) => (with(&name.ident), with(&name.ident).pop()),
            UseTree::Rename(rename) => (with(&rename.ident), Some(rename.rename.clone())),
            UseTree::Glob(_) => (prefix.to_vec(), None),
        };
        self.mention(&path, true);
        match alias {
            Some(alias) => _ = self.module().aliases.insert(alias.to_string(), segments(&path)),
            None => self.module().globs.push(segments(&path)),
        }
    }

    /// Finds the paths and `use` trees among a macro's tokens. Each goes on from `prefix`.
    fn tokens(&mut self, prefix: &[Ident], tokens: TokenStream) {
        let mut path = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            let continues = mem::take(&mut colons) == 2;
            if !continues {
                self.mention(&mem::take(&mut path), false);
            }
            match token {
                TokenTree::Ident(name) => {
                    if !continues {
                        path = prefix.to_vec();
                    }
                    path.push(name);
                }
                TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                    self.tokens(&mem::take(&mut path), group.stream());
                }
                TokenTree::Group(group) => self.tokens(&[], group.stream()),
                _ => {}
            }
        }
        self.mention(&path, false);
    }

    fn declare(&mut self, item: &Item) {
        let name = match item {
            Item::Const(item) => &item.ident,
            Item::Enum(item) => &item.ident,
            Item::Fn(item) => &item.sig.ident,
            Item::Static(item) => &item.ident,
            Item::Struct(item) => &item.ident,
            Item::Trait(item) => &item.ident,
            Item::Type(item) => &item.ident,
            Item::Union(item) => &item.ident,
            Item::Macro(syn::ItemMacro { ident: Some(name), attrs, .. }) => {
                let is_exported = attrs.iter().any(|it| it.path().is_ident("macro_export"));
                if is_exported && !self.module.is_empty() {
                    let path = [&self.module[..], &[name.to_string()]].concat();
                    let root = self.modules.entry(Segments::new()).or_default();
                    root.aliases.insert(name.to_string(), path);
                }
                name
            }
            _ => return,
        };
        self.module().items.insert(name.to_string());
    }
}

/// Visits syntax that can have attributes, and ends the effect of its `cfg` afterwards.
macro_rules! scope_attributes {
    ($($method:ident: $syntax:ident),*) => {$(
        fn $method(&mut self, syntax: &syn::$syntax) {
            if !self.is_left_out {
                visit::$method(self, syntax);
                self.is_left_out = false;
            }
        }
    )*};
}

impl Visit<'_> for Reader<'_> {
    scope_attributes! {
        visit_arm: Arm, visit_expr: Expr, visit_field: Field, visit_field_value: FieldValue,
        visit_fn_arg: FnArg, visit_foreign_item: ForeignItem, visit_impl_item: ImplItem,
        visit_stmt: Stmt, visit_trait_item: TraitItem, visit_variant: Variant
    }

    fn visit_item(&mut self, item: &Item) {
        if !self.is_left_out {
            visit::visit_item(self, item);
            if !mem::take(&mut self.is_left_out) {
                self.declare(item);
            }
        }
    }

    fn visit_attribute(&mut self, attribute: &syn::Attribute) {
        if attribute.path().is_ident("cfg") {
            self.is_left_out |= attribute.parse_args().is_ok_and(|it| holds(&it) == Some(false));
        } else if let Meta::List(list) = &attribute.meta {
            let is_conditional = list.path.is_ident("cfg_attr");
            let condition = arguments(list).into_iter().next().filter(|_| is_conditional);
            if condition.is_none_or(|it| holds(&it) != Some(false)) {
                self.tokens(&[], list.tokens.clone());
            }
        }
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if self.is_left_out {
            return;
        }
        self.module.push(item.ident.to_string());
        self.module();
        match &item.content {
            Some((_, items)) => items.iter().for_each(|item| self.visit_item(item)),
            None => self.unread.push(self.module.clone()),
        }
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if !self.is_left_out && item.leading_colon.is_none() {
            self.use_tree(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let names: Vec<_> = path.segments.iter().map(|it| it.ident.clone()).collect();
            self.mention(&names, false);
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.tokens(&[], call.tokens.clone());
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn segments(path: &[Ident]) -> Segments {
    path.iter().map(Ident::to_string).collect()
}

/// Whether a `cfg` condition holds when the library is built for use, or `None` if that depends.
fn holds(condition: &Meta) -> Option<bool> {
    let Meta::List(list) = condition else {
        let is_named = |name: &&str| condition.path().is_ident(name);
        return ["test", "doc", "doctest"].iter().any(is_named).then_some(false);
    };
    let values: Vec<_> = arguments(list).iter().map(holds).collect();
    let decided_by = |value: bool| match values.contains(&Some(value)) {
        true => Some(value),
        false => (!values.contains(&None)).then_some(!value),
    };
    match list.path.get_ident()?.to_string().as_str() {
        "all" => decided_by(false),
        "any" => decided_by(true),
        "not" => values.first()?.map(|value| !value),
        _ => None,
    }
}

fn arguments(list: &syn::MetaList) -> Vec<Meta> {
    let arguments = list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated);
    arguments.into_iter().flatten().collect()
}
