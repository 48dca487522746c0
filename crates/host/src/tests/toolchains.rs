use super::*;

const EMPTY: Option<Place> = Some(Place::File(Vec::new()));

fn variable(survey: &Survey, name: &str) -> Option<PathBuf> {
    survey.env.get(std::ffi::OsStr::new(name)).map(PathBuf::from)
}

#[test]
fn w10_rustup_comes_without_cargos_home() {
    let mut tree = Tree::new();
    tree.program("u/.cargo/bin/rustup", "").link("u/.cargo/bin/cargo", "rustup");
    tree.program("u/.rustup/toolchains/stable/bin/cargo", "");
    tree.file("u/.cargo/credentials.toml", "").file("u/.cargo/registry/cache", "");
    tree.set("RUSTUP_TOOLCHAIN", "stable").set("CARGO_HOME", "@/u/.cargo");
    assert_eq!(variable(&tree.survey(""), "RUSTUP_TOOLCHAIN"), None);

    let survey = tree.set("PATH", "@/u/.cargo/bin").survey("");
    let seen = ["u/.cargo/bin/cargo", "u/.rustup/toolchains/stable/bin/cargo"];
    tree.check_reads(&survey, &seen, &["u/.cargo/credentials.toml", "u/.cargo/registry/cache"]);
    let variables = ["RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "CARGO_HOME"].map(|name| variable(&survey, name));
    assert_eq!(variables, [Some(tree.path("u/.rustup")), Some("stable".into()), None]);
}

#[test]
fn w10_a_version_manager_comes_whole_but_for_credentials() {
    let mut tree = Tree::new();
    tree.program("home/.pyenv/shims/python", "").file("home/.pyenv/versions/3.12.1/pip.conf", "token");
    tree.set("PYENV_ROOT", "@/home/.pyenv").set("PYENV_VERSION", "3.12.1").set("JAVA_HOME", "@/home");
    let survey = tree.set("PATH", "@/home/.pyenv/shims").survey("");
    assert_eq!(tree.entry(&survey, "home/.pyenv"), Some(Place::Read));
    assert_eq!(tree.entry(&survey, "home/.pyenv/versions/3.12.1/pip.conf"), EMPTY);
    let variables = ["PYENV_ROOT", "PYENV_VERSION", "JAVA_HOME"].map(|name| variable(&survey, name));
    assert_eq!(variables, [Some(tree.path("home/.pyenv")), Some("3.12.1".into()), None]);
}

#[test]
fn w10_one_version_of_node_through_a_link() {
    let mut tree = Tree::new();
    tree.program("nvm/v20/bin/node", "").file("nvm/v20/lib/npm.js", "").file("nvm/v20/etc/npmrc", "token");
    tree.program("nvm/v18/bin/node", "").link("shells/123", "@/nvm/v20");
    let survey = tree.set("PATH", "@/shells/123/bin").survey("");
    tree.check_reads(
        &survey,
        &["shells/123/bin/node", "nvm/v20/lib/npm.js"],
        &["nvm/v20/etc/npmrc", "nvm/v18"],
    );
}

#[test]
fn conda_the_jdk_and_go_come_whole() {
    let mut tree = Tree::new();
    tree.folder("conda/condabin").folder("conda/conda-meta").file("conda/.condarc", "token");
    tree.program("jdk/bin/java", "").file("jdk/release", "").link("current", "jdk");
    tree.folder("go/bin").folder("go/pkg/tool").file("go/VERSION", "");
    let survey =
        tree.set("PATH", "@/conda/condabin:@/jdk/bin:@/go/bin").set("JAVA_HOME", "@/current").survey("");
    tree.check_reads(&survey, &["conda/conda-meta", "current/release", "go/pkg/tool"], &[]);
    assert_eq!(tree.entry(&survey, "conda/.condarc"), EMPTY);
    assert_eq!(variable(&survey, "JAVA_HOME"), Some(tree.path("current")));
}

#[test]
fn mise_brings_its_tools_but_not_its_environment() {
    let mut tree = Tree::new();
    tree.program("home/.local/bin/mise", "")
        .link("home/.local/share/mise/shims/node", "@/home/.local/bin/mise");
    tree.program("home/.local/share/mise/installs/node/20/bin/node", "");
    tree.file("home/.config/mise/config.toml", "[env]\nA = 'x'\n[tools]\nnode = '20'\n[vars]\nB = 'x'\n");
    let survey = tree.set("PATH", "@/home/.local/share/mise/shims").survey("");
    tree.check_reads(
        &survey,
        &["home/.local/share/mise/shims/node", "home/.local/share/mise/installs/node"],
        &[],
    );
    let tools = Place::File(b"[tools]\nnode = '20'\n".into());
    assert_eq!(tree.entry(&survey, "home/.config/mise/config.toml"), Some(tools));
}

#[test]
fn a_linked_tool_brings_its_virtual_environment_and_base_interpreter() {
    let mut tree = Tree::new();
    let venv = "home/.local/share/pipx/venvs/tool";
    tree.program(&format!("{venv}/bin/tool"), "").file(&format!("{venv}/pyvenv.cfg"), "");
    tree.link(&format!("{venv}/bin/python"), "@/python/bin/python3")
        .file(&format!("{venv}/project/.env"), "");
    tree.program("python/bin/python3", "").file("python/lib/os.py", "");
    tree.link("home/.local/bin/tool", &format!("@/{venv}/bin/tool"))
        .file("home/.local/share/keyrings/login", "");
    tree.link("home/.local/bin/key", "@/home/.ssh/id").file("home/.ssh/id", "");
    let survey = tree.set("PATH", "@/home/.local/bin").survey("");
    let unseen = ["home/.local/share/keyrings/login", "home/.ssh/id", &format!("{venv}/project/.env")];
    tree.check_reads(
        &survey,
        &["home/.local/bin/tool", &format!("{venv}/pyvenv.cfg"), "python/lib/os.py"],
        &unseen,
    );
}

#[test]
fn a_plain_folder_brings_only_well_known_siblings() {
    let mut tree = Tree::new();
    tree.program("app/bin/tool", "").file("app/lib/a", "").file("app/data/a", "").link("app/share", "@/home");
    tree.program("home/bin/tool", "")
        .file("home/lib/a", "")
        .program("flat/x/tool", "")
        .file("flat/lib/a", "");
    let survey = tree.set("PATH", "@/app/bin:@/home/bin:@/flat/x").survey("");
    let seen = ["app/bin/tool", "app/lib/a", "home/bin/tool", "flat/x/tool"];
    tree.check_reads(&survey, &seen, &["app/data/a", "home/lib/a", "flat/lib/a"]);
}

#[test]
fn g8_wide_relative_and_writable_folders_on_path_add_nothing() {
    let mut tree = Tree::new();
    tree.program("far/bin/tool", "").link("work/bin/tool", "@/far/bin/tool").link("work/out", "@/far/bin");
    tree.folder("home/.local/share").folder("home/.ssh");
    let before = tree.survey("fs_write = ['.']").rules.view;
    let path = "/usr/bin:/bin::.:../far/bin:/:/tmp:/etc:/proc:@:@/home:@/home/.local:@/home/.local/share:@/home/.ssh:\
                @/work/bin:@/work/out";
    assert_eq!(tree.set("PATH", path).survey("fs_write = ['.']").rules.view, before);
}

#[test]
fn g8_a_box_cannot_dress_a_project_up_as_a_toolchain() {
    let mut tree = Tree::new();
    tree.folder("work/bin").file("work/.env", "").program("private/bin/python3", "");
    tree.run(&[], |tree| tree.folder("work/conda-meta"));
    tree.set("PATH", "@/work/bin");
    tree.check_reads(&tree.survey(""), &["work/bin"], &["work/.env"]);
    tree.run(&[], |tree| {
        tree.file("work/pyvenv.cfg", "home = @/private/bin\n").program("work/bin/python", "")
    });
    tree.check_reads(&tree.survey(""), &["work/pyvenv.cfg"], &["private/bin/python3"]);
}

#[test]
fn only_the_terminals_own_description_is_shown() {
    let mut tree = Tree::new();
    tree.file("kitty/x/xterm-kitty", "").file("kitty/other", "");
    let survey = tree.set("TERM", "xterm-kitty").set("TERMINFO", "@/kitty").survey("");
    tree.check_reads(&survey, &["kitty/x/xterm-kitty"], &["kitty/other"]);
}
