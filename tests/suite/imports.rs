//! The files of the store import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_files_of_a_store_import_each_other_in_a_circle() {
    for folder in ["src/store", "src/store/sqlite", "src/store/postgres"] {
        let mut imports = imports_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
        assert!(imports.values().map(BTreeSet::len).sum::<usize>() > 20, "{imports:?}");
        // Takes away what imports nothing that is left, or is imported by nothing that is left.
        loop {
            let left = imports.clone();
            imports.retain(|name, used| {
                used.iter().any(|it| left.contains_key(it))
                    && left.values().any(|used| used.contains(name))
            });
            if imports.len() == left.len() {
                break;
            }
        }
        assert!(imports.is_empty(), "a circle in {folder}: {imports:#?}");
    }
}

/// The modules in a folder, each with those of the others that it names.
fn imports_in(folder: &Path) -> Imports {
    let mut named = BTreeMap::new();
    for path in entries(folder) {
        let names = if path.is_dir() {
            let all = walkdir::WalkDir::new(&path).into_iter().map(|it| it.unwrap().into_path());
            let files = all.filter(|path| path.is_file());
            files.flat_map(|file| names_after("crate::store::", &code_of(&file))).collect()
        } else {
            names_after("super::", &code_of(&path))
        };
        named.insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), names);
    }
    let root = code_of(&folder.join("mod.rs"));
    let home_of = |name: &String| {
        let exports =
            |module: &&String| names_after(&format!("use {module}::"), &root).contains(name);
        let module = named.keys().find(|module| *module == name).or(named.keys().find(exports));
        module.map_or("mod", |it| it).to_owned()
    };
    let mut imports = Imports::new();
    for (module, names) in &named {
        imports
            .insert(module.clone(), names.iter().map(home_of).filter(|it| it != module).collect());
    }
    let used_by_root = named.keys().filter(|module| root.contains(&format!("{module}::")));
    imports.insert("mod".into(), used_by_root.cloned().collect());
    imports
}

fn entries(folder: &Path) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// Without comments and unit tests.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The first name of each path that follows the prefix: `a` and `c` in `prefix::{a::B, c}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let first_name = |path: &str| {
        path.trim().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect()
    };
    let lists = code.split(prefix).skip(1).map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap(),
        None => rest.split(',').next().unwrap(),
    });
    lists
        .flat_map(|list| list.split(','))
        .filter(|it| !["", "self"].contains(&it.trim()))
        .map(first_name)
        .collect()
}
