//! Real S3 clients with placeholder keys, against a real server that checks signatures.

use std::net::TcpStream;

use serde_json::json;

use super::*;

const KEY_ID: &str = "AKIAMADEUPFORTESTS77";
const KEY: &str = "Zq7realW9xK2m/4Tb+8Hn5vR3cYd6madeUpKey00";
const SESSION: &str = "made/up+session=token/0123456789==";

/// SeaweedFS has fixed ports and puts sockets in `/tmp`, so it gets an address and a `/tmp` of its own.
fn serve_seaweed(world: &World) -> Running {
    certify(world);
    let credentials = [json!({ "accessKey": KEY_ID, "secretKey": KEY })];
    let identity = json!({ "name": "test", "credentials": credentials, "actions": ["Admin"] });
    world.write("../outside/s3.json", json!({ "identities": [identity] }).to_string());
    let script = "exec /proc/self/fd/3 server -dir=. -ip=127.5.0.8 -master.peers=none -master.telemetry=false \
                  -master.volumeSizeLimitMB=64 -volume.max=30 -volume.minFreeSpace=0 \
                  -s3 -s3.config=s3.json -s3.cert.file=cert.pem -s3.key.file=key.pem >log 2>&1";
    let setup = format!("exec 3<{}; mount -n -t tmpfs none /tmp", cached("s3/bin/weed"));
    let server = own_mounts(world.host_sh(script).cwd(&world.outside), &setup)
        .env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
        .spawn();
    wait_until("SeaweedFS", || TcpStream::connect("127.5.0.8:8333").is_ok());
    declare(world, "127.5.0.8:8333");
    server
}

/// Makes `address` the host `s3.test`, with both keys as its secrets.
fn declare(world: &World, address: &str) {
    let (library, names) = (cached("boto"), ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]);
    let secret = |name| format!("[secrets.{name}]\nfrom = 'env:{name}'\nhosts = ['s3.test']\n");
    world.manifest(format!(
        "[capabilities]\nfs_write = ['work']\nfs_read = ['{library}']\nnetwork = ['s3.test']
         [policy]\nquiet = ['socket:/**'] # rclone looks for syslog
         [network]\nca_files = ['outside/ca.pem']\nresolve = {{ 's3.test' = '{address}' }}
         [agent]\nenv = {{ PYTHONPATH = '{library}', PYTHONDONTWRITEBYTECODE = '1' }}\n{}",
        names.iter().map(secret).collect::<String>()
    ));
}

fn with_keys(command: Cmd) -> Cmd {
    command.env("AWS_ACCESS_KEY_ID", KEY_ID).env("AWS_SECRET_ACCESS_KEY", KEY)
}

/// One server for both clients, since it takes seconds to start.
#[test]
fn boto3_and_rclone_write_list_and_read_with_placeholder_keys() {
    let world = World::new();
    let _server = serve_seaweed(&world);
    boto3_sends_each_kind_of_payload_ranges_and_presigned_urls(&world);
    rclone_copies_an_oddly_named_file(&world);
}

fn rclone_copies_an_oddly_named_file(world: &World) {
    let script = r#"
        s3() { rclone -q --s3-provider Other --s3-env-auth --s3-endpoint https://s3.test --retries 1 --low-level-retries 1 "$@"; }
        seq 20000 >file && s3 copyto file ':s3:bucket/in/a b+c=é' && s3 lsf :s3:bucket/in &&
        s3 cat ':s3:bucket/in/a b+c=é' | cmp - file && s3 cat --offset 3888 --count 5 ':s3:bucket/in/a b+c=é'"#;
    with_keys(world.sh(&[], script)).ok().stdout_is("a b+c=é\n1000\n");
    // The server does check.
    let wrong = with_keys(world.sh(&[], script)).env("AWS_SECRET_ACCESS_KEY", "another-made-up-key");
    wrong.output().code(1).stderr_has("status code: 403");
    assert_eq!(world.targets("http", "deny"), [""; 0]);
}

fn boto3_sends_each_kind_of_payload_ranges_and_presigned_urls(world: &World) {
    let script = r#"
import boto3, botocore.config, urllib.request
def client(**config):
    config = botocore.config.Config(signature_version="s3v4", retries={"max_attempts": 3}, **config)
    return boto3.client("s3", endpoint_url="https://s3.test", region_name="us-east-1", config=config)
data = bytes(range(256)) * 400
client().create_bucket(Bucket="bucket")
for signed in True, False:
    s3 = client(request_checksum_calculation="when_required", s3={"payload_signing_enabled": signed})
    s3.put_object(Bucket="bucket", Key=f"{signed} (1)%~", Body=data, Metadata={"note": "a  b"})
    assert s3.get_object(Bucket="bucket", Key=f"{signed} (1)%~")["Body"].read() == data
where = {"Bucket": "bucket", "Key": "True (1)%~"}
assert s3.get_object(Range="bytes=5000-5009", **where)["Body"].read() == data[5000:5010]
assert urllib.request.urlopen(s3.generate_presigned_url("get_object", where)).read() == data
print([item["Key"] for item in s3.list_objects_v2(Bucket="bucket", Prefix="T")["Contents"]])
big = {"Bucket": "bucket", "Key": "parts"}
upload = {**big, "UploadId": s3.create_multipart_upload(**big)["UploadId"]}
parts = [{"PartNumber": n, "ETag": s3.upload_part(PartNumber=n, Body=part, **upload)["ETag"]} for n, part in ((1, data * 52), (2, data))]
s3.complete_multipart_upload(MultipartUpload={"Parts": parts}, **upload)
assert s3.get_object(PartNumber=2, **big)["Body"].read() == data
client().put_object(Bucket="bucket", Key="trailer", Body=data)
assert client().get_object(Bucket="bucket", Key="trailer")["Body"].read() == data
"#;
    with_keys(world.run(&[], &[PYTHON, "-c", script])).ok().stdout_is("['True (1)%~']\n");
    let wrong = with_keys(world.run(&[], &[PYTHON, "-c", script]))
        .env("AWS_SECRET_ACCESS_KEY", "another-made-up-key");
    wrong.output().code(1).stderr_has("SignatureDoesNotMatch");
}

/// curl signs for any service, and the mirror shows what a server would get.
#[test]
fn the_new_signature_is_the_one_that_the_real_key_makes_and_never_comes_back() {
    let mirror = Mirror::start();
    mirror.secret_from("env:REAL", "[secrets.SESSION]\nfrom = 'env:SESSION'\nhosts = ['api.test']");
    let in_box = |script: &str| mirror.sh(script).env("REAL", KEY).env("SESSION", SESSION).ok();
    let curl = |key: &str| {
        format!(
            "curl -sS --aws-sigv4 aws:amz:eu-west-1:sqs -u \"AKID:{key}\" -H 'X-Amz-Date: 20270105T100000Z' \
             -H \"X-Amz-Security-Token: $SESSION\" -H 'Host: api.test' -d Action=Send 'https://api.test/echo?a=1&b=2'"
        )
    };
    let connect = format!(" --cacert ../outside/ca.pem --connect-to ::127.0.0.1:{}", mirror.port);
    mirror.world.host_sh(&(curl(KEY) + &connect)).env("SESSION", SESSION).ok();
    let real = mirror.last()["headers"]["authorization"].as_str().unwrap().to_owned();
    let signature = real.rsplit('=').next().unwrap();
    in_box(&curl("$TOKEN")).stdout_has("Signature=").stdout_lacks(signature);
    assert_eq!(mirror.last()["headers"]["authorization"], real);
    assert_eq!(mirror.last()["headers"]["x-amz-security-token"], SESSION);
    assert_eq!(mirror.last()["body"], "Action=Send");
    // Somebody else's signature is left alone.
    in_box(&curl("another"));
    assert_ne!(mirror.last()["headers"]["authorization"], real);
}

#[test]
fn what_cannot_be_signed_is_refused_and_the_signing_key_is_never_sent() {
    let mirror = Mirror::start();
    let sign = "curl -sS --aws-sigv4 aws:amz:r:s3 https://api.test/ok -u";
    let refused = |script: &str, cause: &str| {
        mirror.sh(script).env("AWS_SECRET_ACCESS_KEY", KEY).output().code(123).stdout_has(cause);
    };
    refused(&format!("{sign} $TOKEN:undeclared"), "declare the secret key too");
    mirror.secret_from(
        "env:REAL",
        "[secrets.AWS_SECRET_ACCESS_KEY]\nfrom = 'env:AWS_SECRET_ACCESS_KEY'\nhosts = ['api.test']",
    );
    let chunks = "-H 'x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD'";
    refused(&format!("{sign} $TOKEN:$AWS_SECRET_ACCESS_KEY {chunks}"), "each chunk");
    for scheme in ["AWS $TOKEN:x", "AWS4-ECDSA-P256-SHA256 Credential=$TOKEN/x", "AWS4-HMAC-SHA256 $TOKEN"] {
        refused(&format!("curl -sS -H \"Authorization: {scheme}\" https://api.test/"), "Signature Version 4");
    }
    assert!(mirror.requests().is_empty());
    let script = "get -H \"X-Amz-Meta-Note: $AWS_SECRET_ACCESS_KEY\" https://api.test/ok";
    mirror.sh(script).env("AWS_SECRET_ACCESS_KEY", KEY).ok();
    assert_eq!(mirror.last()["headers"]["x-token"], VALUE);
    assert_ne!(mirror.last()["headers"]["x-amz-meta-note"], KEY);
}

#[test]
fn what_is_signed_has_bounds() {
    let mirror = Mirror::start();
    let sign = "curl -sS --aws-sigv4 aws:amz:r:sqs -u AKID:$TOKEN";
    let post = |bytes: usize| {
        format!("yes | head -c {bytes} >body; {sign} -H Expect: --data-binary @body https://api.test/ok")
    };
    mirror.sh(&post(1 << 20)).ok().stdout_is("ok");
    mirror.sh(&post((10 << 20) + 1)).output().code(123).stdout_has("x-amz-content-sha256");
    let long = format!(
        "curl -sS --aws-sigv4 aws:amz:r:sqs -u $TOKEN:$TOKEN https://api.test/ok?a={}",
        "b".repeat(16384)
    );
    mirror.sh(&long).output().code(123).stdout_has("at most 16384 bytes").stdout_has("stockade: denied");
    assert_eq!(mirror.requests().len(), 1);
}
