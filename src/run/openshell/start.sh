# Fetches the relay through the door, and becomes it. Older sandboxes reach a host only by their proxy.
set -e
proxy=${HTTP_PROXY:-${http_proxy:-}}
proxy=${proxy#http://}
proxy=${proxy%/}
to=${proxy:-$door}
exec 3<>"/dev/tcp/${to%:*}/${to##*:}"
if [[ $proxy ]]; then
    printf 'CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n' "$door" "$door" >&3
    read -r line <&3
    [[ $line == HTTP/1.?\ 200* ]] || { echo "the sandbox's proxy refused $door: $line" >&2; exit 1; }
    while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
fi
printf %s "$hello" >&3
mkdir -m 700 "$folder"
cat <&3 >"$folder/stockade"
exec 3<&-
chmod 700 "$folder/stockade"
exec "$folder/stockade" openshell-relay "$folder" "$door" ${proxy:+"$proxy"} </dev/null
