//! Has every runtime in the box trust the run's own authority and `ca_files`, beside the system's roots.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use stockade_host::Survey;
use stockade_policy::{Caller, Entry, Grant, Origin, Place, View};
use stockade_services::{Authority, certificates_in, java_keystore};

use crate::error::{Error, Result};

/// Of the files that this puts into the view.
pub const ORIGIN: &str = "certificates";
/// A bundle of all the public roots is about 220 KB.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Where distributions keep their roots.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// For a system that has none.
const OWN_BUNDLE: &str = "/etc/stockade/ca-bundle.pem";
/// Only what this run adds.
const ADDED: &str = "/etc/stockade/ca.pem";

/// These replace a runtime's roots, so they name the whole bundle. `AWS_CA_BUNDLE` is left out: AWS's
/// libraries also read others of these, and with it a Go program that has its own transport refuses to start.
const BUNDLE_VARIABLES: [&str; 12] = [
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// These add to a runtime's own roots, and are read at each of its starts.
const ADDED_VARIABLES: [&str; 2] = ["DENO_CERT", "NODE_EXTRA_CA_CERTS"];

/// Returns the authority, if any host is inspected, and the certificates of `ca_files` as PEM.
pub fn prepare(survey: &mut Survey, caller: &Caller) -> Result<(Option<Authority>, Vec<u8>)> {
    let files = &survey.rules.policy.network.ca_files;
    let named = files.iter().map(|file| read(file, caller)).collect::<Result<String>>()?;
    let authority = survey.rules.inspects_any().then(Authority::new).transpose();
    let authority = authority
        .map_err(|cause| Error::new(format!("cannot make the run's certificate authority: {cause}")))?;
    let added = authority.as_ref().map(Authority::certificate).unwrap_or_default() + &named;
    if !added.is_empty() {
        trust(survey, added);
    }
    Ok((authority, named.into_bytes()))
}

fn read(file: &Grant<PathBuf>, caller: &Caller) -> Result<String> {
    let path = &file.value;
    let bad = |why: &str| Error::new(format!("{}: {} in ca_files {why}", file.origin, path.display()));
    stockade_host::check_links(path, caller)?;
    let mut pem = Vec::new();
    // Opening a pipe would wait for a writer.
    let opened =
        fs::File::options().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(path);
    opened.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut pem)).map_err(|cause| {
        bad(&format!("cannot be read: {cause}")).hint("a relative path starts at the manifest's folder")
    })?;
    if pem.len() as u64 > MAX_FILE_BYTES {
        return Err(
            bad(&format!("is over {} MiB", MAX_FILE_BYTES >> 20)).hint("name a PEM file of certificates")
        );
    }
    certificates_in(&pem).ok_or_else(|| {
        bad("holds no certificate, or a damaged one")
            .hint("it must be PEM; `openssl x509 -inform der -in FILE` converts a binary one")
    })
}

/// The longer bundle takes the place of the system's, so that it also serves a program that clears
/// its environment. Java reads no variable that it would not announce, so its stores are replaced too.
fn trust(survey: &mut Survey, added: String) {
    let view = &survey.rules.view;
    let system = SYSTEM_BUNDLES.iter().filter_map(|path| shown(view, Path::new(path)));
    let found = system.filter_map(|path| Some((fs::read(&path).ok()?, path))).next();
    let (roots, at) = found.unwrap_or_else(|| (Vec::new(), OWN_BUNDLE.into()));
    // Some hosts have start-up hooks that look for a root of theirs at the bundle's end, and would write it again.
    let bundle = [added.as_bytes(), b"\n", &roots].concat();

    // No file can be added to a granted `/etc`. The bundle serves as well, and only takes longer to read.
    let added = view.covering(Path::new(ADDED)).is_none().then(|| (PathBuf::from(ADDED), added.into_bytes()));
    let added_at = added.as_ref().map_or(&at, |(path, _)| path);

    survey.env.extend(BUNDLE_VARIABLES.map(|name| (name.into(), at.clone().into())));
    survey.env.extend(ADDED_VARIABLES.map(|name| (name.into(), added_at.into())));
    let stores = java_stores(survey);
    let keystore = if stores.is_empty() { Vec::new() } else { java_keystore(&bundle) };
    let stores = stores.into_iter().map(|store| (store, keystore.clone()));
    for (path, content) in stores.chain([(at, bundle)]).chain(added) {
        let entry = Entry { place: Place::File(content), origin: Origin::BuiltIn(ORIGIN.into()) };
        survey.rules.view.entries.insert(path, entry);
    }
}

/// The trust stores of the system's Javas, of `JAVA_HOME`, and of the first `java` on the `PATH`.
fn java_stores(survey: &Survey) -> BTreeSet<PathBuf> {
    let variable = |name| survey.env.get(OsStr::new(name));
    let mut folders = variable("PATH").into_iter().flat_map(std::env::split_paths);
    let on_path = folders.find_map(|folder| Some(folder.join("java")).filter(|java| java.exists()));
    let on_path = on_path.and_then(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let installed = fs::read_dir("/usr/lib/jvm").into_iter().flatten().flatten().map(|entry| entry.path());
    let homes = installed.chain(on_path).chain(variable("JAVA_HOME").map(PathBuf::from));
    let stores = homes.flat_map(|home| ["lib", "jre/lib"].map(|lib| home.join(lib).join("security/cacerts")));
    stores.filter_map(|store| shown(&survey.rules.view, &store)).collect()
}

/// The file that `path` leads to, if the box sees the host's, read-only.
fn shown(view: &View, path: &Path) -> Option<PathBuf> {
    let file = path.is_file().then(|| path.canonicalize().ok())??;
    matches!(view.covering(&file)?.1.place, Place::System | Place::Read).then_some(file)
}
