// The conformance suite cannot send a token, and tests only localhost. This adds the token, and
// puts the endpoint's name in place of its own in Host and Origin. Any other name passes unchanged.

const http = require("node:http");
const { spawn } = require("node:child_process");

const endpoint = new URL(process.env.STOCKADE_MCP_URL);
const shim = http.createServer((request, response) => {
  const headers = { ...request.headers, authorization: `Bearer ${process.env.STOCKADE_RUN_TOKEN}` };
  for (const name of ["host", "origin"].filter((name) => name in headers)) {
    headers[name] = headers[name].replace(`127.0.0.1:${shim.address().port}`, endpoint.host);
  }
  const passed = http.request(endpoint, { method: request.method, headers }, (reply) => {
    reply.pipe(response.writeHead(reply.statusCode, reply.headers));
  });
  request.pipe(passed);
});
shim.listen(0, "127.0.0.1", () => {
  const words = [process.argv[2], "server", "--suite", "all", "--url", `http://127.0.0.1:${shim.address().port}/mcp`];
  spawn(process.execPath, words, { stdio: "inherit" }).on("exit", () => process.exit());
});
