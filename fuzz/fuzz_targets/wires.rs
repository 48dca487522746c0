//! The frames of a pod, and the lines of OpenShell's relay and of a fleet's link.

#![no_main]

#[path = "../../src/backend/kubernetes/wire.rs"]
#[allow(unused, reason = "only a part is called")]
mod pod;
#[path = "../../src/run/openshell/wire.rs"]
#[allow(unused, reason = "only a part is called")]
mod relay;

use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_services::mail::wire as link;

const MOST: usize = 512;

fn frame<T: Serialize + DeserializeOwned>(data: &[u8]) {
    let mut rest = data;
    let read = pod::decode::<T>(&mut rest, MOST);
    assert!(data.len() - rest.len() <= 4 + MOST);
    let Ok((frame, size)) = read else { return };
    assert_eq!(size as usize, data.len() - rest.len());
    let written = pod::encode(&frame);
    assert_eq!(pod::encode(&pod::decode::<T>(&mut &*written, MOST).unwrap().0), written);
}

fn line<T: Serialize + DeserializeOwned>(data: &[u8]) {
    let mut rest = data;
    let read = relay::receive::<T>(&mut rest, MOST as u64);
    let taken = &data[..data.len() - rest.len()];
    assert!(taken.len() <= MOST && taken.split_inclusive(|byte| *byte == b'\n').count() <= 1);
    let Ok(value) = read else { return };
    let mut written = Vec::new();
    relay::send(&mut written, &value).unwrap();
    relay::receive::<T>(&mut &*written, u64::MAX).unwrap();
}

// No more is read than one frame or line within its bound, and what is read can be written and read again.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    frame::<pod::Down>(data);
    frame::<pod::Up>(data);
    line::<relay::Environment>(data);
    line::<relay::Report>(data);
    if let Some(word) = link::read::<link::Up>(&mut &*data) {
        let mut written = Vec::new();
        link::write(&mut written, &word).unwrap();
        link::read::<link::Up>(&mut &*written).unwrap();
    }
});
