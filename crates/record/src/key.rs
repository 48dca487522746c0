//! The Ed25519 key that signs receipts, and from which the key of each run's `mac` is derived.

use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::Error;
use crate::store::{create_private, open_plain};
use crate::text::{digest, hex};

/// RFC 8410 gives each kind of key one DER form: these bytes, then the key's 32.
const PRIVATE_DER: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const PUBLIC_DER: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const MAX_FILE: u64 = 4096;

pub struct Key {
    seed: [u8; 32],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl Key {
    /// None if there is no such file.
    pub(crate) fn read(path: &Path) -> Result<Option<Key>, Error> {
        let mut text = String::with_capacity(MAX_FILE as usize);
        let cause = match open_plain(path).and_then(|file| file.take(MAX_FILE).read_to_string(&mut text)) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => cause,
            Ok(_) => match from_pem(&text, "PRIVATE KEY", PRIVATE_DER) {
                Some(seed) => return Ok(Some(Key { seed })),
                None => io::Error::other("it is not an Ed25519 private key in PEM"),
            },
        };
        Err(Error::Key { path: path.to_owned(), cause })
    }

    pub(crate) fn read_or_make(path: &Path) -> Result<Key, Error> {
        if let Some(key) = Key::read(path)? {
            return Ok(key);
        }
        make(path).map_err(|cause| Error::io("make the signing key", path, cause))?;
        // Of several that made one at once, all go on with the one that got the name.
        Key::read(path)?.ok_or_else(|| Error::io("read", path, ErrorKind::NotFound))
    }

    pub fn public(&self) -> Result<PublicKey, Error> {
        self.pair()?.public_key().as_ref().try_into().map(PublicKey).map_err(|_| Error::Signing)
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.pair()?.sign(message).as_ref().to_vec())
    }

    fn pair(&self) -> Result<Ed25519KeyPair, Error> {
        Ed25519KeyPair::from_seed_unchecked(&self.seed).map_err(|_| Error::Signing)
    }

    /// A key for one other purpose, which tells nothing of this one.
    pub(crate) fn derive(&self, purpose: &str) -> hmac::Tag {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.seed), purpose.as_bytes())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

impl PublicKey {
    pub fn from_pem(text: &str) -> Option<PublicKey> {
        from_pem(text, "PUBLIC KEY", PUBLIC_DER).map(PublicKey)
    }

    pub fn pem(&self) -> String {
        pem("PUBLIC KEY", PUBLIC_DER, &self.0)
    }

    /// The SHA-256 of its DER form, in hex.
    pub fn id(&self) -> String {
        digest(&[PUBLIC_DER, &self.0].concat())
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

/// The file gets its name only when it is whole and on the disk, and never takes the place of another.
fn make(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().mode(0o700).recursive(true).create(folder)?;
    let draft = path.with_extension(hex(&random::<8>()?));
    let mut file = create_private(&draft)?;
    let mut fill = || {
        file.write_all(pem("PRIVATE KEY", PRIVATE_DER, &random()?).as_bytes())?;
        file.sync_all()?;
        match renameat_with(CWD, &draft, CWD, path, RenameFlags::NOREPLACE) {
            // NFS lacks the flag.
            Err(Errno::INVAL) => fs::hard_link(&draft, path),
            renamed => Ok(renamed?),
        }
    };
    let made = fill();
    let _ = fs::remove_file(&draft);
    match made {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| File::open(folder)?.sync_all()),
    }
}

/// The kernel never cuts short a request of up to 256 bytes.
fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom(&mut bytes[..], GetRandomFlags::empty())?;
    Ok(bytes)
}

fn pem(label: &str, der: &[u8], key: &[u8; 32]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        BASE64_STANDARD.encode([der, key].concat())
    )
}

fn from_pem(text: &str, label: &str, der: &[u8]) -> Option<[u8; 32]> {
    // RFC 7468 allows a note before the key.
    let (_, body) = text.trim().split_once(&format!("-----BEGIN {label}-----"))?;
    let body: String = body.strip_suffix(&format!("-----END {label}-----"))?.split_whitespace().collect();
    BASE64_STANDARD.decode(body).ok()?.strip_prefix(der)?.try_into().ok()
}
