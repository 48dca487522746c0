use super::*;
use crate::runs_later;

fn names(tree: &Tree, flagged: &[Flagged]) -> Vec<String> {
    flagged
        .iter()
        .map(|flag| flag.path.strip_prefix(tree.path("work")).unwrap().display().to_string())
        .collect()
}

#[test]
fn names_that_run_later() {
    for path in
        [".envrc", "a/b/.envrc", ".envrc.tmp.1", ".github/workflows/ci.yml", "a/.git", "a/.git/hooks/x"]
    {
        assert!(runs_later(&Path::new("/w").join(path)), "{path}");
    }
    for path in
        ["a.envrc", ".envrcs", ".github/x.md", ".git/objects/ab", ".gitignore", "node_modules/a/.npmrc"]
    {
        assert!(!runs_later(&Path::new("/w").join(path)), "{path}");
    }
}

#[test]
fn only_files_that_changed_in_the_run_are_flagged() {
    let tree = Tree::new();
    tree.file("work/.envrc", "")
        .file("work/.vscode/tasks.json", "")
        .file("work/.github/workflows/old.yml", "");
    tree.file("work/script", "").file("work/a/.mcp.json", "").let_the_clock_move();
    assert_eq!(tree.run(&["work/a/.mcp.json", "work/gone/.envrc", "home/.bashrc"], |tree| tree), []);

    let flagged = tree.run(&["work/b/.envrc.tmp", "work/lib/.git/config.lock"], |tree| {
        fs::rename(tree.path("work/script"), tree.path("work/.envrc")).unwrap();
        tree.file("work/b/.envrc", "")
            .file("work/lib/.git/config", "")
            .file("work/.github/workflows/new.yml", "");
        tree.link("work/.cargo", "elsewhere").file("work/.vscode/notes.txt", "").folder("work/.git")
    });
    let expected = [".cargo", ".envrc", ".git", ".github/workflows/new.yml", "b/.envrc", "lib/.git"];
    assert_eq!(names(&tree, &flagged), expected);
}

#[test]
fn a_guarded_repository_is_not_flagged() {
    let tree = Tree::new();
    tree.file("work/.git/config", "").folder("work/.git/hooks");
    assert_eq!(tree.run(&["work/.git/config.lock"], |tree| tree.file("work/.git/index", "")), []);
}

#[test]
fn a_file_granted_alone_is_flagged() {
    let tree = Tree::new();
    tree.file("work/.bashrc", "").let_the_clock_move();
    let watch = tree.survey("fs_write = ['.bashrc']").watch(&tree.path("keep")).unwrap();
    tree.file("work/.bashrc", "changed");
    assert_eq!(names(&tree, &watch.finish(&[])), [".bashrc"]);
}

#[test]
fn a_full_folder_is_flagged_once() {
    let tree = Tree::new();
    let flagged =
        tree.run(&[], |tree| (0..100).fold(tree, |tree, n| tree.file(&format!("work/.idea/{n}"), "")));
    assert_eq!(names(&tree, &flagged), [".idea"]);
}
