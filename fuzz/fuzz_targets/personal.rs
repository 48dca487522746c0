//! The detectors of personal data, and the masks.

#![no_main]

use stockade_gate::personal::{Masks, redact};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (whole, mut masks) = (String::from_utf8_lossy(data), Masks::default());
    // The masks remember what a label gave away in an earlier text.
    for text in whole.split('\0') {
        let found = masks.find(text);
        assert!(found.iter().all(|one| text.get(one.at.clone()).is_some_and(|value| !value.is_empty())));
        assert!(found.is_sorted_by(|one, next| one.at.end <= next.at.start));
        let hidden = masks.hide(text, &found).unwrap();
        assert_eq!(masks.restore(&hidden, |value| Some(value.into())).unwrap_or(hidden), text);
        redact(text);
    }
});
