//! The programs that common tools start in the course of their ordinary work.

use Need::{InEach, Installed, Output, Program, Rustup, Temporary};

/// A helper that is not installed is left out.
pub(super) enum Need {
    /// A name on PATH or an absolute path, with its own helpers.
    Program(&'static str),
    /// A file or folder below the tool's prefix, the folder above its `bin`.
    Installed(&'static str),
    /// A file or folder in each child of a folder below the prefix.
    InEach(&'static str, &'static str),
    /// A folder where the program starts, which the tool builds programs into.
    Output(&'static str),
    /// How the names start of the folders in `/tmp` that the tool builds programs into.
    Temporary(&'static str),
    /// A file or folder in each of rustup's toolchains.
    Rustup(&'static str),
}

const SHELL: Need = Program("/bin/sh");

const HELPERS: &[(&[&str], &[Need])] = &[
    (&["git"], &[Installed("libexec/git-core"), Installed("lib/git-core"), Installed("libexec/git"), SHELL]),
    (&["cargo"], &[Program("rustc"), Program("rustdoc"), Rustup("bin"), Rustup("libexec"), Output("target")]),
    (&["rustdoc"], &[Temporary("rustdoctest")]),
    (&["rustc"], &[Rustup("bin/rustc"), Rustup("lib/rustlib"), Installed("lib/rustlib"), Program("cc")]),
    (
        &["cc", "c++", "gcc", "g++", "clang", "clang++"],
        &[
            Installed("libexec/gcc"),
            Installed("lib/gcc"),
            Installed("lib64/gcc"),
            Program("as"),
            Program("ld"),
            Program("ld.bfd"),
            Program("ld.gold"),
            Program("ld.lld"),
            Program("ld.mold"),
        ],
    ),
    (&["npm", "npx", "pnpm", "yarn"], &[Program("node"), Program("/usr/bin/env"), SHELL]),
    (&["make", "gmake"], &[SHELL]),
    (&["go"], &[Installed("pkg/tool"), Temporary("go-build")]),
    (&["java"], &[Installed("lib/jspawnhelper")]),
];

/// What the shell scripts of pyenv and its kind run on the way to the real program. The prefix is their root.
pub(super) const SHIM_NEEDS: &[Need] = &[
    Installed("libexec"),
    InEach("plugins", "bin"),
    Program("basename"),
    Program("dirname"),
    Program("readlink"),
];

/// What pyenv also runs to complete a version such as `3.12`.
pub(super) const VERSION_SEARCH_NEEDS: &[Need] =
    &[Program("awk"), Program("cut"), Program("grep"), Program("sed"), Program("sort")];

/// `gcc-13` and `x86_64-linux-gnu-gcc-13` need what `gcc` does.
pub(super) fn needs_of(name: &str) -> &'static [Need] {
    let name = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || matches!(letter, '.' | '-'));
    let name = name.rsplit_once('-').filter(|(target, _)| is_target(target)).map_or(name, |(_, tool)| tool);
    HELPERS.iter().find(|(names, _)| names.contains(&name)).map_or(&[], |(_, needs)| needs)
}

/// Whether this is a target triple, and not just the first words of a name such as `cargo-make`.
fn is_target(prefix: &str) -> bool {
    prefix.split('-').skip(1).any(|word| matches!(word, "linux" | "none" | "unknown" | "elf" | "w64"))
}
