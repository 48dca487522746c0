"""A gateway for the real `openshell` command: gateway.py LOG STOCKADE.

Its sandbox is a native box that has none of the caller's files, and reaches only the policy's endpoints.
The image `direct:1` has no proxy variables, `broken:1` cannot be created, and `slow:1` never gets ready.
"""

import importlib
import json
import os
import selectors
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

grpc = importlib.import_module("grpc")
json_format = importlib.import_module("google.protobuf.json_format")
pb = importlib.import_module("openshell._proto.openshell_pb2")

LOG, STOCKADE = sys.argv[1:]
sandboxes: dict[str, Any] = {}
boxes: dict[str, subprocess.Popen[bytes]] = {}


def log(call: str, request: Any, **more: object) -> None:
    fields = json_format.MessageToDict(request, preserving_proto_field_name=True)
    with open(LOG, "a") as file:
        file.write(json.dumps({"call": call, **fields, **more}) + "\n")


def create(request: Any, context: Any) -> Any:
    log("create", request)
    if request.spec.template.image == "broken:1":
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, "no such image")
    sandbox = sandboxes[request.name] = pb.Sandbox(spec=request.spec)
    sandbox.metadata.id = sandbox.metadata.name = request.name
    sandbox.status.phase = pb.SANDBOX_PHASE_PROVISIONING
    return pb.SandboxResponse(sandbox=sandbox)


def watch(request: Any, context: Any) -> Iterator[Any]:
    sandbox = sandboxes[request.id]
    yield pb.SandboxStreamEvent(sandbox=sandbox)
    while sandbox.spec.template.image == "slow:1" and context.is_active():
        time.sleep(0.05)
    sandbox.status.phase = pb.SANDBOX_PHASE_READY
    yield pb.SandboxStreamEvent(sandbox=sandbox)


def get(request: Any, _context: Any) -> Any:
    return pb.SandboxResponse(sandbox=sandboxes[request.name])


def execute(request: Any, _context: Any) -> Iterator[Any]:
    spec = sandboxes[request.sandbox_id].spec
    endpoints = [endpoint for rule in spec.policy.network_policies.values() for endpoint in rule.endpoints]
    with open("sandbox.toml", "w") as manifest:
        manifest.write(
            f"capabilities.network = {[f'{endpoint.host}:{endpoint.port}' for endpoint in endpoints]}\n"
            "network.resolve = { 'host.openshell.internal' = '127.0.0.1' }\n"
            "policy = { on_denial = 'warn', observe = 'off' }\n"
            "agent.env = { PATH = '/usr/bin:/bin', FROM_IMAGE = 'yes' }\n"
        )
    unset = ["-u", "HTTP_PROXY", "-u", "http_proxy"] if spec.template.image == "direct:1" else []
    command = [STOCKADE, "run", "--quiet", "--config", "sandbox.toml", "--", "env", *unset, *request.command]
    box = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    boxes[request.sandbox_id] = box
    assert box.stdin and box.stdout and box.stderr
    box.stdin.write(request.stdin)
    box.stdin.close()
    with selectors.DefaultSelector() as selector:
        selector.register(box.stdout, selectors.EVENT_READ, "stdout")
        selector.register(box.stderr, selectors.EVENT_READ, "stderr")
        while selector.get_map():
            for key, _ in selector.select():
                if data := os.read(key.fd, 65536):
                    yield pb.ExecSandboxEvent(**{key.data: {"data": data}})
                else:
                    selector.unregister(key.fileobj)
    log("exec", request, status=box.wait())
    yield pb.ExecSandboxEvent(exit={"exit_code": box.returncode})


def delete(request: Any, _context: Any) -> Any:
    if box := boxes.pop(request.name, None):
        box.kill()
        box.wait()
    log("delete", request)
    return pb.DeleteSandboxResponse(deleted=sandboxes.pop(request.name, None) is not None)


def main() -> None:
    unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
    calls = {
        "CreateSandbox": (unary, create),
        "WatchSandbox": (stream, watch),
        "GetSandbox": (unary, get),
        "ExecSandbox": (stream, execute),
        "DeleteSandbox": (unary, delete),
    }
    handlers = {
        name: kind(serve, getattr(pb, f"{name}Request").FromString, lambda reply: reply.SerializeToString())
        for name, (kind, serve) in calls.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("openshell.v1.OpenShell", handlers)]
    )
    print(f"port {server.add_insecure_port('127.0.0.1:0')}", flush=True)
    server.start()
    server.wait_for_termination()


main()
