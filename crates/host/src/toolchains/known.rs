//! What is known about each kind of toolchain.

use stockade_policy::Origin;

use crate::layout::built_in;

/// A kind of installation, told by what lies in its root: the folder above its `bin` or `shims`.
pub(super) struct Install {
    pub name: &'static str,
    /// All of these exist below the root.
    pub markers: &'static [&'static str],
    pub parts: Parts,
    /// Passed on from the caller, since they select a version.
    pub variables: &'static [&'static str],
    /// Whether links among its programs may lead to other installations.
    pub links_lead_out: bool,
}

impl Install {
    pub fn origin(&self) -> Origin {
        built_in(format!("toolchain: {}", self.name))
    }
}

pub(super) enum Parts {
    /// The root holds nothing but the toolchain.
    All,
    Only(&'static [&'static str]),
}

/// Any other root, which may be a project or hold data. nvm's and fnm's versions of Node need no more.
pub(super) static PLAIN: Install = Install {
    name: "on PATH",
    markers: &[],
    parts: Parts::Only(&["bin", "include", "lib", "lib64", "libexec", "share"]),
    variables: &[],
    links_lead_out: true,
};

const WHOLE: Install =
    Install { name: "", markers: &[], parts: Parts::All, variables: &[], links_lead_out: false };

pub(super) static INSTALLS: &[Install] = &[
    Install {
        name: "pyenv, rbenv or the like",
        markers: &["shims", "versions"],
        variables: &["GOENV_VERSION", "JENV_VERSION", "NODENV_VERSION", "PYENV_VERSION", "RBENV_VERSION"],
        ..WHOLE
    },
    Install {
        name: "mise or asdf",
        markers: &["shims", "installs"],
        variables: &[
            "ASDF_GOLANG_VERSION",
            "ASDF_NODEJS_VERSION",
            "ASDF_PYTHON_VERSION",
            "ASDF_RUBY_VERSION",
            "MISE_GO_VERSION",
            "MISE_NODE_VERSION",
            "MISE_PYTHON_VERSION",
            "MISE_RUBY_VERSION",
        ],
        links_lead_out: true,
        ..WHOLE
    },
    Install { name: "conda", markers: &["conda-meta"], ..WHOLE },
    Install { name: "Volta", markers: &["tools", "bin/volta-shim"], ..WHOLE },
    Install { name: "JDK", markers: &["release", "bin/java"], ..WHOLE },
    Install { name: "Go", markers: &["VERSION", "pkg/tool"], ..WHOLE },
    // Its standalone package keeps helpers beside `bin`.
    Install { name: "Codex", markers: &["codex-package.json", "bin/codex"], ..WHOLE },
    // `python -m venv .` makes a project its own root.
    Install {
        name: "virtual environment",
        markers: &["pyvenv.cfg"],
        parts: Parts::Only(&["bin", "include", "lib", "lib64", "pyvenv.cfg", "share"]),
        ..WHOLE
    },
    // Its `etc` and `var` hold the settings and data of servers.
    Install {
        name: "Homebrew",
        markers: &["Cellar"],
        parts: Parts::Only(&[
            "Cellar",
            "bin",
            "etc/ca-certificates",
            "etc/openssl@3/cert.pem",
            "etc/openssl@3/openssl.cnf",
            "include",
            "lib",
            "opt",
            "share",
        ]),
        ..WHOLE
    },
    // Its `conf/settings.xml` holds passwords.
    Install {
        name: "Maven",
        markers: &["boot", "bin/mvn"],
        parts: Parts::Only(&["bin", "boot", "conf/logging", "lib"]),
        ..WHOLE
    },
];

/// Files below a root that may hold tokens or passwords.
pub(super) const CREDENTIALS: &[&str] = &[
    ".condarc",
    ".mambarc",
    ".npmrc",
    "conda-meta/state",
    "condarc",
    "credentials",
    "credentials.toml",
    "etc/npmrc",
    "pip.conf",
    "vars",
];

/// Variables that name a toolchain's folder, each with those that go with it.
pub(super) const PATH_VARIABLES: &[(&str, &[&str])] = &[
    ("ASDF_DATA_DIR", &[]),
    ("ASDF_DIR", &[]),
    ("CONDA_PREFIX", &["CONDA_DEFAULT_ENV"]),
    ("GOENV_ROOT", &[]),
    ("GOROOT", &[]),
    ("HOMEBREW_PREFIX", &[]),
    ("JAVA_HOME", &[]),
    ("LOCALE_ARCHIVE", &[]),
    ("MISE_DATA_DIR", &[]),
    ("NODENV_ROOT", &[]),
    ("PYENV_ROOT", &[]),
    ("RBENV_ROOT", &[]),
    ("TZDIR", &[]),
    ("UV_PYTHON_INSTALL_DIR", &[]),
    ("VIRTUAL_ENV", &[]),
    ("VOLTA_HOME", &[]),
];

/// Folders that hold much besides a toolchain.
pub(super) const SHARED: &[&str] = &[
    "/", "/dev/shm", "/etc", "/home", "/media", "/mnt", "/opt", "/run", "/srv", "/sys", "/tmp", "/var",
    "/var/lib", "/var/tmp",
];

/// The same, in anybody's home.
pub(super) const SHARED_IN_HOME: &[&str] =
    &[".aws", ".cache", ".cargo", ".config", ".gnupg", ".local", ".local/share", ".local/state", ".ssh"];
