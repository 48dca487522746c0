//! Manifests that are built in, for `extends` and `--profile`.

use super::file::File;
use crate::{Caller, Error, Policy};

/// A built-in manifest.
#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    pub text: &'static str,
}

/// Every profile. None extends another.
pub static PROFILES: &[Profile] = &[
    Profile { name: "go", text: include_str!("../../../../profiles/go.toml") },
    Profile { name: "java", text: include_str!("../../../../profiles/java.toml") },
    Profile { name: "node", text: include_str!("../../../../profiles/node.toml") },
    Profile { name: "python", text: include_str!("../../../../profiles/python.toml") },
    Profile { name: "rust", text: include_str!("../../../../profiles/rust.toml") },
];

const NOT_BUILT: &[&str] = &["claude", "codex", "opencode", "pi"];

/// Words that mean a profile without looking like it.
const OTHER_WORDS: &[(&str, &[&str])] = &[
    ("go", &["golang"]),
    ("java", &["maven", "mvn", "gradle", "jvm", "kotlin"]),
    ("node", &["npm", "pnpm", "yarn", "js", "javascript", "typescript"]),
    ("python", &["pip", "uv", "py", "poetry"]),
    ("rust", &["cargo"]),
];

/// A name is cut to this many characters before it is compared or shown.
const MAX_NAME: usize = 64;

impl Profile {
    /// The profile of that name, or an error that names the nearest.
    pub fn find(name: &str) -> Result<&'static Profile, Error> {
        if let Some(profile) = PROFILES.iter().find(|profile| profile.name == name) {
            return Ok(profile);
        }
        let name: String = name.chars().take(MAX_NAME).collect();
        let names: Vec<_> = PROFILES.iter().map(|profile| profile.name).collect();
        let all = format!("the profiles are {}", names.join(", "));
        if NOT_BUILT.contains(&name.as_str()) {
            return Err(Error::new(format!("the profile `{name}` is not built yet")).hint(all));
        }
        let loose = name.trim().to_lowercase();
        let other = OTHER_WORDS.iter().find(|(_, words)| words.contains(&loose.as_str()));
        let distance = |name: &&str| strsim::damerau_levenshtein(&loose, name);
        let near = |name: &&str| distance(name) <= loose.len().div_ceil(3);
        let nearest = names.iter().copied().filter(near).min_by_key(distance);
        let hint = match other.map(|(name, _)| *name).or(nearest) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => all,
        };
        Err(Error::new(format!("there is no profile `{name}`")).hint(hint))
    }

    /// What it is for: the comment on its first line.
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

impl Policy {
    /// Puts a profile on top, as `--profile` does.
    pub fn add_profile(&mut self, profile: &'static Profile, caller: &Caller) -> Result<(), Error> {
        File::of_profile(profile)?.apply_to(self, caller)
    }
}
