// The official TypeScript clients, of both major versions, read the page that they are given.

async function read({ Client }, { StreamableHTTPClientTransport }, options) {
  const client = new Client({ name: "test", version: "1" }, options);
  const requestInit = { headers: { Authorization: `Bearer ${process.env.STOCKADE_RUN_TOKEN}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(process.env.STOCKADE_MCP_URL), { requestInit }));
  await client.listTools();
  const result = await client.callTool({ name: "read_text_file", arguments: { path: process.argv[2] } });
  console.log(client.getNegotiatedProtocolVersion?.() ?? "first-major", result.content[0].text);
  await client.close();
}

(async () => {
  const current = require("@modelcontextprotocol/client");
  await read(current, current, { versionNegotiation: { mode: "auto" } });
  await read(current, current, {});
  const older = (name) => require(`@modelcontextprotocol/sdk/client/${name}.js`);
  await read(older("index"), older("streamableHttp"), {});
})();
