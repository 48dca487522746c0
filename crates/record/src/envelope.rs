//! A DSSE envelope around an in-toto statement.

use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::Engine;
use serde::{Deserialize, Serialize};

use crate::{Error, Key, PublicKey};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
/// Each one costs a pass over the payload.
const MAX_SIGNATURES: usize = 16;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Signature {
    /// Not signed, so never relied on.
    #[serde(default)]
    keyid: String,
    sig: String,
}

impl Envelope {
    pub fn sign(statement: &[u8], key: &Key) -> Result<Envelope, Error> {
        let signature =
            Signature { keyid: key.public()?.id(), sig: BASE64.encode(key.sign(&pae(statement))?) };
        let (payload_type, payload) = (PAYLOAD_TYPE.to_owned(), BASE64.encode(statement));
        Ok(Envelope { payload_type, payload, signatures: vec![signature] })
    }

    /// The envelope in `bytes`, and its statement, which nothing vouches for yet. The error says what is wrong.
    pub fn open(bytes: &[u8]) -> Result<(Envelope, Vec<u8>), String> {
        // Serde's own words may quote any amount of the file.
        let envelope: Envelope = serde_json::from_slice(bytes).map_err(|cause| {
            format!("it is not a DSSE envelope (line {}, column {})", cause.line(), cause.column())
        })?;
        if envelope.payload_type != PAYLOAD_TYPE {
            return Err(format!("its payloadType is not {PAYLOAD_TYPE}"));
        } else if envelope.signatures.len() > MAX_SIGNATURES {
            return Err(format!("it has more than {MAX_SIGNATURES} signatures"));
        }
        let statement = decode(&envelope.payload).ok_or("its payload is not base64")?;
        Ok((envelope, statement))
    }

    pub fn is_signed(&self, statement: &[u8], key: &PublicKey) -> bool {
        let message = pae(statement);
        self.signatures.iter().filter_map(|one| decode(&one.sig)).any(|sig| key.signed(&message, &sig))
    }
}

/// DSSE's pre-authentication encoding: the bytes that are signed.
fn pae(payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len()).as_bytes(), payload].concat()
}

/// DSSE lets a writer use either alphabet.
fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.replace('-', "+").replace('_', "/")).ok()
}
