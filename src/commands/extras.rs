//! `stockade completions` and `stockade extras`: what a package installs beside the binary, made from its own tables.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use clap::Command;
use clap_complete::Shell;

use crate::error::{Error, Result};
use crate::output;

/// Where each shell looks, below `share`.
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/stockade"),
    (Shell::Fish, "fish/vendor_completions.d/stockade.fish"),
    (Shell::Zsh, "zsh/site-functions/_stockade"),
];

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will read them
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Args {
    /// A `share` folder, such as ~/.local/share
    #[arg(value_name = "FOLDER")]
    share: PathBuf,
    /// The path that the AppArmor profile is for [default: this binary's]
    #[arg(long, value_name = "PATH")]
    program: Option<PathBuf>,
}

pub fn completions(args: Completions, cli: Command) -> Result<u8> {
    output::print(&String::from_utf8_lossy(&script(args.shell, cli)))?;
    Ok(0)
}

pub fn run(args: Args, cli: Command) -> Result<u8> {
    let program = args.program.map_or_else(std::env::current_exe, Ok)?;
    write(&args.share, &program, cli).map_err(|cause| {
        Error::new(format!("cannot write in {}: {cause}", args.share.display()))
            .hint("name a folder of your own, such as ~/.local/share")
    })?;
    Ok(0)
}

fn write(share: &Path, program: &Path, cli: Command) -> io::Result<()> {
    let schema = serde_json::to_string_pretty(&super::schema::manifest())? + "\n";
    let ours = [
        ("stockade/apparmor", (stockade_sandbox::apparmor_profile(program) + "\n").into_bytes()),
        ("stockade/stockade.schema.json", schema.into_bytes()),
    ];
    for (name, bytes) in
        COMPLETIONS.map(|(shell, name)| (name, script(shell, cli.clone()))).into_iter().chain(ours)
    {
        let path = share.join(name);
        fs::create_dir_all(path.parent().unwrap_or(share))?;
        fs::write(path, bytes)?;
    }
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(cli, pages)
}

fn script(shell: Shell, mut cli: Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "stockade", &mut script);
    script
}
