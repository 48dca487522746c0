//! The patterns of git's `includeIf`: `*`, `?` and `[a-z]` within a name, and `**` for any number of names.

pub(super) fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let is_slash = |byte: &u8| *byte == b'/';
    let pattern: Vec<_> =
        pattern.split(is_slash).map(|name| (name != b"**").then(|| letters(name))).collect();
    let names: Vec<_> = text.split(is_slash).collect();
    sequence(&pattern, &names, |letters, name| sequence(letters, name, Letter::fits))
}

/// Matches item by item; `None` in the pattern stands for any run of items. Never worse than quadratic.
fn sequence<P, T>(pattern: &[Option<P>], items: &[T], fits: impl Fn(&P, &T) -> bool) -> bool {
    let (mut in_pattern, mut in_items, mut last_run) = (0, 0, None);
    while let Some(item) = items.get(in_items) {
        match (pattern.get(in_pattern), last_run) {
            (Some(None), _) => {
                in_pattern += 1;
                last_run = Some((in_pattern, in_items));
            }
            (Some(Some(part)), _) if fits(part, item) => {
                (in_pattern, in_items) = (in_pattern + 1, in_items + 1)
            }
            (_, Some((after_run, run_end))) => {
                (in_pattern, in_items) = (after_run, run_end + 1);
                last_run = Some((in_pattern, in_items));
            }
            _ => return false,
        }
    }
    pattern.iter().skip(in_pattern).all(Option::is_none)
}

/// A set of bytes, as ranges.
struct Letter {
    ranges: Vec<(u8, u8)>,
    negated: bool,
}

impl Letter {
    fn fits(&self, byte: &u8) -> bool {
        self.ranges.iter().any(|(low, high)| (low..=high).contains(&byte)) != self.negated
    }
}

fn letters(name: &[u8]) -> Vec<Option<Letter>> {
    let exactly = |byte| Some(Letter { ranges: vec![(byte, byte)], negated: false });
    let mut bytes = name.iter().copied().peekable();
    let mut letters = Vec::new();
    while let Some(byte) = bytes.next() {
        letters.push(match byte {
            b'*' => None,
            b'?' => Some(Letter { ranges: Vec::new(), negated: true }),
            b'\\' => exactly(bytes.next().unwrap_or(byte)),
            b'[' => {
                let negated = bytes.next_if(|byte| b"!^".contains(byte)).is_some();
                let mut ranges = Vec::new();
                while let Some(low) = bytes.next().filter(|&byte| byte != b']') {
                    ranges.push((low, bytes.next_if_eq(&b'-').and_then(|_| bytes.next()).unwrap_or(low)));
                }
                Some(Letter { ranges, negated })
            }
            _ => exactly(byte),
        });
    }
    letters
}
