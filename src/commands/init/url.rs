//! A registry's URL, without the credentials that it may hold.

use stockade_policy::{Host, HostRule};

use stockade_policy::keylike;

/// A part of a path that is this long, and only letters and digits, may be a token.
const MIN_TOKEN: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Url {
    /// As an entry of `network`.
    pub host: String,
    /// With no user, password or query. `None` if its path may hold a token, or is not plain text.
    pub clean: Option<String>,
    /// Whether anything was left out.
    pub was_cut: bool,
}

impl Url {
    /// `None` for anything but HTTP and HTTPS, and where a password cannot be told from the host.
    pub fn parse(text: &str) -> Option<Url> {
        let (scheme, rest) = text.trim().split_once("://")?;
        let default_port = match scheme.trim_start_matches("sparse+") {
            "https" => 443,
            "http" => 80,
            _ => return None,
        };
        let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // A password with a `/` in it would otherwise pass for a host and a path.
        if rest.contains('@') {
            return None;
        }
        let address = authority.rsplit('@').next()?;
        let path = rest.split(['?', '#']).next()?;
        let (host, port) = Host::with_port(address).ok()?;
        let entry = host.authority(port.or(host.is_localhost().then_some(default_port)));
        let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~%+".contains(c));
        let clean = (is_plain && !path.split('/').any(is_token))
            .then(|| format!("{scheme}://{}{path}", host.authority(port)));
        let was_cut = address != authority || path != rest;
        entry.parse::<HostRule>().is_ok().then_some(Url { host: entry, clean, was_cut })
    }
}

fn is_token(part: &str) -> bool {
    let is_mixed =
        part.chars().all(|c| c.is_ascii_alphanumeric()) && part.contains(|c: char| c.is_ascii_digit());
    (part.len() >= MIN_TOKEN && is_mixed) || keylike::word(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_and_ports_are_kept() {
        for (text, host) in [
            ("https://Mirror.example/simple/", "mirror.example"),
            ("sparse+https://mirror.example:8443/index/", "mirror.example:8443"),
            ("http://localhost/npm/", "localhost:80"),
            ("http://[fd00::5]:81", "[fd00::5]:81"),
        ] {
            let url = Url::parse(text).unwrap();
            assert_eq!((&*url.host, url.clean, url.was_cut), (host, Some(text.to_lowercase()), false));
        }
        for text in ["direct", "file:///srv/packages", "https://*.example/", "https://", "https://a\"b/"] {
            assert_eq!(Url::parse(text), None, "{text}");
        }
    }

    #[test]
    fn no_password_gets_through_whatever_it_holds() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let mut noise = || {
                (0..random.usize(..3))
                    .map(|_| char::from(*random.choice(b"/?#@:%1a").unwrap()))
                    .collect::<String>()
            };
            let text = format!("https://user:{}hunter{}@mirror.example/x?token=hunter", noise(), noise());
            let url = format!("{:?}", Url::parse(&text));
            assert!(!url.contains("hunter") && !url.contains("user"), "{text}: {url}");
        }
        assert_eq!(Url::parse("https://mirror.example/0123456789abcdef0123/simple").unwrap().clean, None);
    }
}
