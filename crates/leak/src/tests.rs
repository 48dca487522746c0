use std::io::Write;
use std::os::unix::fs::symlink;

use fastrand::Rng;
use flate2::write::{DeflateEncoder, ZlibEncoder};
use flate2::{Compression, GzBuilder};

use crate::{Index, Meter, Opaque, Scan};

type Encoding = fn(&[u8]) -> Vec<u8>;

const ENCODINGS: &[(&str, Encoding)] = &[
    ("plain", <[u8]>::to_vec),
    ("url", url),
    ("form", |b| b.split(|&b| b == b' ').map(url).collect::<Vec<_>>().join(&b'+')),
    ("url twice", |b| url(&url(b))),
    ("base64", base64),
    ("base64 in a path", |b| [b"GET /a/bc".to_vec(), url_safe(b)].concat()),
    ("wrapped base64", |b| base64(b).chunks(20).collect::<Vec<_>>().join(b"\r\n".as_slice())),
    ("wrapped base64 in json", |b| json(&base64(b).chunks(20).collect::<Vec<_>>().join(&b'\n'))),
    ("url of base64", |b| url(&base64(b))),
    ("base64 twice", |b| base64(&base64(b))),
    ("hex", hex),
    ("upper hex, odd", |b| [b"f".to_vec(), hex(b).to_ascii_uppercase()].concat()),
    ("json", json),
    ("json twice", |b| json(&json(b))),
    ("gzip", gzip),
    ("url of gzip", |b| url(&gzip(b))),
    ("gzip of json", |b| gzip(&json(b))),
    ("json of base64 of gzip", |b| json(&base64(&gzip(b)))),
    ("git pack", |b| {
        [b"0000PACK\0\0\0\x02\0\0\0\x02\x31".to_vec(), zlib(b"x"), vec![0xb0, 2], zlib(b)].concat()
    }),
    ("zip", |b| zip(8, b)),
];

fn url(bytes: &[u8]) -> Vec<u8> {
    let one = |&b: &u8| if b.is_ascii_alphanumeric() { vec![b] } else { format!("%{b:02X}").into_bytes() };
    bytes.iter().flat_map(one).collect()
}

fn hex(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().flat_map(|b| format!("{b:02x}").into_bytes()).collect()
}

fn base64(bytes: &[u8]) -> Vec<u8> {
    let digits = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let group = |three: &[u8]| {
        let bits = (0..3).fold(0, |bits, i| bits << 8 | usize::from(*three.get(i).unwrap_or(&0)));
        [0, 1, 2, 3].map(|i| if i > three.len() { b'=' } else { digits[bits >> (18 - 6 * i) & 63] })
    };
    bytes.chunks(3).flat_map(group).collect()
}

fn url_safe(bytes: &[u8]) -> Vec<u8> {
    String::from_utf8(base64(bytes)).unwrap().replace('+', "-").replace('/', "_").replace('=', "").into()
}

fn json(bytes: &[u8]) -> Vec<u8> {
    let one = |unit: u16| match u8::try_from(unit) {
        Ok(b'\n') => "\\n".into(),
        Ok(b @ (b'"' | b'\\' | b'/')) => format!("\\{}", b as char),
        Ok(b @ 32..127) => (b as char).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let text: String = String::from_utf8_lossy(bytes).encode_utf16().map(one).collect();
    format!("{{\"text\":\"{text}\"}}").into()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut out = GzBuilder::new().filename("a").extra([1, 2]).write(Vec::new(), Compression::default());
    out.write_all(bytes).unwrap();
    out.finish().unwrap()
}

fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut out = ZlibEncoder::new(Vec::new(), Compression::new(1 + bytes.len() as u32 % 9));
    out.write_all(bytes).unwrap();
    out.finish().unwrap()
}

fn zip(method: u8, bytes: &[u8]) -> Vec<u8> {
    let header = [b"PK\x03\x04\x14\0\0\0", &[method][..], &[0; 17], b"\x01\0\0\0a"].concat();
    let mut out = DeflateEncoder::new(header, Compression::default());
    out.write_all(bytes).unwrap();
    out.finish().unwrap()
}

/// Text in the shape of indented code.
fn source(seed: u64, len: usize) -> Vec<u8> {
    let (mut rng, mut text) = (Rng::with_seed(seed), String::new());
    while text.len() < len {
        text += &"    ".repeat(rng.usize(0..4));
        let mut word = || (0..rng.usize(3..9)).map(|_| rng.lowercase()).collect::<String>();
        text += &format!("let {} = {}(\"{} / 2\") + {};\n", word(), word(), word(), word());
    }
    text.as_bytes()[..len].to_vec()
}

fn watch(files: &[(&str, &[u8])]) -> Meter {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    Meter::new(Index::build(&[folder.path().into()]).unwrap())
}

fn pending(meter: &Meter, bytes: &[u8]) -> Result<u64, Opaque> {
    let mut scan = meter.scan();
    scan.feed(bytes).map(|()| scan.pending())
}

fn commit_within(scan: &mut Scan, limit: u64) -> bool {
    scan.commit_if(|more, total| if more <= limit.saturating_sub(total) { Ok(()) } else { Err(()) }).is_ok()
}

#[test]
fn pieces_of_32_bytes_are_stopped_within_twice_the_limit_in_each_encoding() {
    let real = include_bytes!("index.rs").to_vec();
    for (seed, (name, encode)) in ENCODINGS.iter().enumerate() {
        for text in [&source(seed as u64, 2500), &real] {
            let meter = watch(&[("a", text)]);
            let sent = text[seed..].chunks(32).take_while(|piece| {
                let mut scan = meter.scan();
                scan.feed(&encode(piece)).unwrap();
                commit_within(&mut scan, 1024)
            });
            let sent = sent.count() * 32;
            assert!((960..1600).contains(&sent), "{name}: {sent} bytes left");
            assert!(meter.total() <= 1024);
        }
    }
}

#[test]
fn any_32_bytes_of_text_are_seen() {
    let text = source(1, 600);
    let meter = watch(&[("a", &text)]);
    assert!(text.windows(32).all(|piece| pending(&meter, piece).unwrap() >= 24));
}

#[test]
fn how_a_stream_is_cut_does_not_matter() {
    let mut rng = Rng::with_seed(2);
    let text = [source(2, 300), "naïve 日本語 🦀 ".into(), source(3, 300)].concat();
    let meter = watch(&[("a", &text)]);
    let all = pending(&meter, &text).unwrap();
    assert!(all > text.len() as u64 - 10);
    for (name, encode) in ENCODINGS {
        for longest in [1, 40, 5000] {
            let (bytes, mut scan) = (encode(&text), meter.scan());
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                scan.feed(rest.split_off(..rng.usize(1..=longest).min(rest.len())).unwrap()).unwrap();
            }
            assert_eq!(scan.pending(), all, "{name} in chunks of up to {longest}");
        }
    }
}

#[test]
fn an_unfinished_or_broken_stream_shows_all_that_it_carries() {
    let text = source(4, 40_000);
    let (meter, packed) = (watch(&[("a", &text)]), zlib(&text));
    for cut in [300, packed.len() / 2, packed.len() - 20] {
        for bytes in [packed[..cut].to_vec(), [&packed[..cut], &[0xff; 20]].concat()] {
            let mut carried = Vec::with_capacity(text.len());
            let flush = flate2::FlushDecompress::None;
            flate2::Decompress::new(true).decompress_vec(&packed[..cut], &mut carried, flush).unwrap();
            assert!(carried.len() > cut && pending(&meter, &bytes).unwrap() + 32 > carried.len() as u64);
        }
    }
}

#[test]
fn content_counts_once_and_only_when_committed() {
    let text = source(5, 1000);
    let meter = watch(&[("a", &text), ("copy", &text)]);
    let (mut first, mut second) = (meter.scan(), meter.scan());
    first.feed(&text).unwrap();
    second.feed(&base64(&text)).unwrap();
    assert_eq!(meter.total(), 0);
    assert!(!commit_within(&mut first, 900));
    assert!(commit_within(&mut first, 1024));
    assert!((990..1020).contains(&meter.total()), "{}", meter.total());
    assert_eq!((first.pending(), second.pending()), (0, 0));
    assert!(commit_within(&mut second, 0), "what adds nothing passes, even past the limit");
    assert!(text[7..].chunks(45).all(|piece| pending(&meter, &hex(piece)) == Ok(0)));
}

#[test]
fn text_amid_noise_is_seen() {
    let (mut rng, text) = (Rng::with_seed(10), source(10, 2000));
    let meter = watch(&[("a", &text)]);
    for piece in text.chunks_exact(32) {
        let mut bytes = vec![0; 300];
        rng.fill(&mut bytes);
        let at = rng.usize(..=268);
        bytes[at..at + 32].copy_from_slice(piece);
        assert!(pending(&meter, &base64(&bytes)).unwrap() >= 24, "at {at}");
    }
}

#[test]
fn binary_files_are_counted_roughly() {
    let mut bytes = vec![0; 8000];
    Rng::with_seed(6).fill(&mut bytes);
    let found = pending(&watch(&[("a", &bytes)]), &base64(&bytes)).unwrap();
    assert!((6500..=8000).contains(&found), "{found}");
}

#[test]
fn ordinary_requests_and_boilerplate_count_next_to_nothing() {
    let mut rng = Rng::with_seed(7);
    let mut name = || (0..30).map(|_| rng.lowercase()).collect::<String>();
    let notice = "// Permission is hereby granted, free of charge, to any person obtaining a copy\n";
    let (mut code, mut list, mut traffic) = (notice.to_owned(), String::new(), notice.to_owned());
    for i in 0..30 {
        let (page, package, locked, id) = (name(), name(), name(), hex(&name().as_bytes()[..20]));
        let (id, filler) = (String::from_utf8(id).unwrap(), [" ", "-", "="][i % 3].repeat(30 + i));
        code += &format!("// https://docs.example/{page} {id}\nimport '@acme/{package}';\n{filler};\n");
        list += &format!("\"{locked}\": \"1.0.0\"\n");
        traffic += &format!("GET https://docs.example/{page}\nGET /@acme%2f{package}\nGET /{locked}\n");
        traffic += &format!("0032have {id}\n{filler}?");
    }
    let meter = watch(&[("a.js", code.as_bytes()), ("package-lock.json", list.as_bytes())]);
    assert_eq!(pending(&meter, traffic.as_bytes()), Ok(0));
    assert_eq!(pending(&meter, &gzip(traffic.as_bytes())), Ok(0));
    assert!(pending(&meter, code.as_bytes()).unwrap() > 1024, "the code itself is watched");
}

#[test]
fn what_cannot_be_inspected_is_an_error_that_stays() {
    let meter = watch(&[]);
    let nest = |times| (0..times).fold(source(8, 50), |bytes, _| base64(&bytes));
    assert_eq!(pending(&meter, &gzip(&vec![0; 100_000])), Ok(0));
    assert_eq!(pending(&meter, &gzip(&vec![0; 1 << 20]).repeat(10)), Err(Opaque::Bomb));
    assert_eq!(pending(&meter, &nest(5)), Ok(0));
    assert_eq!(pending(&meter, &nest(7)), Err(Opaque::TooDeep));
    assert_eq!(pending(&meter, &b"\x78\x9c\x07".repeat(10_000)), Err(Opaque::Bomb));
    assert_eq!(pending(&meter, &b"\x78\x01\0\xff\xff\0\0".repeat(300)), Err(Opaque::TooDeep));
    assert!(matches!(pending(&meter, &zip(12, b"a")), Err(Opaque::Format(_))));

    let mut scan = meter.scan();
    let zstd = base64(&[b"\x28\xb5\x2f\xfd\x04".as_slice(), &[7; 30]].concat());
    assert_eq!(scan.feed(&zstd), Err(Opaque::Format("zstd data")));
    assert_eq!(scan.feed(b"more"), Err(Opaque::Format("zstd data")));
}

#[test]
fn noise_and_near_headers_pass_and_hide_nothing() {
    let text = source(9, 200);
    let meter = watch(&[("a", &text)]);
    let parts =
        [b"%".as_slice(), b"\\", b"\\u", b"\\ud83e", b"%2", b"x^2 + ", b"x\x9c", b"PK", b"AAAAAAAAA", b"\n"];
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let part = |_| if rng.bool() { rng.choice(parts).unwrap().to_vec() } else { vec![rng.u8(..)] };
        let noise: Vec<u8> = (0..200).flat_map(part).collect();
        assert_eq!(pending(&meter, &noise), Ok(0), "seed {seed}");
        assert!(pending(&meter, &[noise, gzip(&text)].concat()).unwrap() > 180, "seed {seed}");
    }
}

#[test]
fn the_walk_reads_only_regular_files_and_fails_on_what_it_cannot_watch() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    std::fs::create_dir_all(path("src/deep")).unwrap();
    for (name, len) in [("src/deep/a", 100), ("src/a.lock", 4), ("outside", 3)] {
        std::fs::write(path(name), source(0, len)).unwrap();
    }
    symlink(path("outside"), path("src/link")).unwrap();
    symlink(path("src"), path("alias")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, path("src/pipe"), rustix::fs::Mode::RWXU).unwrap();
    let build = |roots: &[&'static str]| {
        let roots: Vec<_> = roots.iter().map(|root| path(root)).collect();
        Index::build(&roots).map(|index| index.bytes()).map_err(|e| e.to_string())
    };
    assert_eq!(build(&["src", "src/deep", "alias"]), Ok(100));
    assert_eq!(build(&["src/a.lock"]), Ok(4));
    assert!(build(&["missing"]).unwrap_err().contains("missing"));
    assert!(build(&["src/pipe"]).unwrap_err().contains("neither a file nor a folder"));
    std::fs::File::create(path("src/huge")).unwrap().set_len(1 << 28).unwrap();
    assert!(build(&["src"]).unwrap_err().contains("more than 256 MiB"));
}
