"""The two ends of the gateway's bench: a provider that answers at once, and its clients."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import statistics
import sys
import time

EVENT = b'data: {"choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}]}\n\n'
END = b'data: {"choices":[],"usage":{"prompt_tokens":100,"completion_tokens":20}}\n\ndata: [DONE]\n\n'
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
STREAMS, STREAM_EVENTS, EVENT_PAUSE = 200, 100, 0.02
PARAGRAPH = (
    "The test failed at line 214 of src/parser.rs, so I read the function again and found the cause.\n"
    '    let total = items.iter().map(|item| item.price * 100).sum::<u64>(); // see "Totals", 2024-03-18\n'
)


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def request(model: str) -> bytes:
    """A 50 KB conversation of prose and code, with one e-mail address."""
    messages = [{"role": ("user", "assistant")[n % 2], "content": PARAGRAPH * 6} for n in range(40)]
    messages.append({"role": "user", "content": "Tell jo@mail.test."})
    body = json.dumps({"model": model, "stream": True, "max_tokens": 100, "messages": messages}).encode()
    token = os.environ.get("STOCKADE_RUN_TOKEN", "none")
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


async def provide() -> None:
    """The model `slow` starts only when all the streams are open, and then takes its time."""
    everyone = asyncio.Barrier(STREAMS)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
                if b'"slow"' in body[:20]:
                    writer.write(HEAD)
                    await everyone.wait()
                    for _ in range(STREAM_EVENTS):
                        writer.write(chunk(EVENT))
                        await asyncio.sleep(EVENT_PAUSE)
                    writer.write(chunk(END) + LAST_CHUNK)
                else:
                    writer.write(HEAD + chunk(EVENT) + chunk(END) + LAST_CHUNK)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=STREAMS)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


def first_byte(host: str, port: int, calls: int) -> None:
    """Prints the median milliseconds from sending a request to its first event."""
    text, times = request("quick"), []
    with socket.create_connection((host, port), timeout=30) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def read_until(marker: bytes, reply: bytes) -> bytes:
            while marker not in reply:
                more = connection.recv(65536)
                reply += more
                if not more or not reply.startswith(b"HTTP/1.1 200"):
                    raise SystemExit(f"the call failed: {reply!r}")
            return reply

        for _ in range(calls):
            start = time.perf_counter()
            connection.sendall(text)
            reply = read_until(b"data: ", b"")
            times.append(time.perf_counter() - start)
            read_until(b"\r\n" + LAST_CHUNK, reply)
    print("figures", statistics.median(times) * 1000)


async def streams(host: str, port: int) -> None:
    """Prints how many streams came whole, and the seconds that they took together."""
    text = request("slow")

    async def one() -> bool:
        reader, writer = await asyncio.open_connection(host, port)
        writer.write(text)
        reply = await reader.readuntil(b"[DONE]")
        writer.close()
        return reply.count(b"word ") == STREAM_EVENTS

    start = time.perf_counter()
    whole = await asyncio.wait_for(asyncio.gather(*(one() for _ in range(STREAMS))), 120)
    print("figures", sum(whole), time.perf_counter() - start)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["provide"]:
            asyncio.run(provide())
        case ["first-byte", calls, host, port]:
            first_byte(host, int(port), int(calls))
        case ["streams", host, port]:
            asyncio.run(streams(host, int(port)))
        case _:
            raise SystemExit("gateway.py starts this")
