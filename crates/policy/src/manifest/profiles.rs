//! Manifests that are built in, for `extends` and `--profile`.

use super::file::File;
use crate::{Caller, Error, Origin, Policy};

/// A built-in manifest.
#[derive(Debug)]
pub struct Profile {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! profiles {
    ($($name:literal)*) => {
        &[$(Profile { name: $name, text: include_str!(concat!("../../../../profiles/", $name, ".toml")) }),*]
    };
}

/// Every profile.
pub static PROFILES: &[Profile] = profiles! {
    "claude" "claude-login" "codex" "codex-login" "go" "java" "node" "opencode" "opencode-login" "pi" "pi-login"
    "python" "rust"
};

/// Words that mean a profile without looking like it.
const OTHER_WORDS: &[(&str, &[&str])] = &[
    ("claude", &["anthropic", "claude-code", "claudecode"]),
    ("codex", &["openai", "chatgpt"]),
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

    /// The profile that a rule came from.
    pub fn of(origin: &Origin) -> Option<&'static Profile> {
        let Origin::BuiltIn(text) = origin else { return None };
        PROFILES.iter().find(|profile| text.strip_prefix("profile ") == Some(profile.name))
    }

    /// What it is for: the comment on its first line.
    pub fn description(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

impl Policy {
    /// Puts a profile on top, as `--profile` does. The manifest keeps its name, since its budgets hang on that.
    pub fn add_profile(&mut self, profile: &'static Profile, caller: &Caller) -> Result<(), Error> {
        let name = self.agent.name.clone().filter(|name| PROFILES.iter().all(|profile| profile.name != name));
        self.apply_profile(profile, caller)?;
        if name.is_some() {
            self.agent.name = name;
        }
        super::sources::pull_in(self, caller)
    }

    fn apply_profile(&mut self, profile: &'static Profile, caller: &Caller) -> Result<(), Error> {
        let file = File::of_profile(profile)?;
        for (_, extends) in file.fields(caller)?.iter().filter(|(key, _)| key.name == "extends") {
            for entry in extends.list()? {
                self.apply_profile(entry.read(Profile::find)?, caller)?;
            }
        }
        file.apply_to(self, caller)
    }
}
