// The server behind `Https` in servers.rs. Its one argument is the settings, as JSON.
const fs = require('fs'), crypto = require('crypto');
const settings = JSON.parse(process.argv[2]);
const script = new Function('req', 'res', 'body', 'require', 'state', settings.script);
const state = {};
let connections = 0;

function log(req, body) {
  fs.appendFileSync(settings.log, JSON.stringify({
    method: req.method, url: req.url, version: req.httpVersion, headers: req.headers, trailers: req.trailers,
    connection: req.socket.number ?? req.stream.session.number, length: body.length,
    sha256: crypto.createHash('sha256').update(body).digest('hex'), body: body.subarray(0, 65536).toString(),
  }) + '\n');
}

function answer(req, res) {
  const parts = [];
  req.on('data', part => parts.push(part)).on('end', () => {
    const body = Buffer.concat(parts);
    log(req, body);
    script(req, res, body, require, state);
  });
}

// Agrees to any upgrade, sends a WebSocket's first frame in the same write, then echoes bytes.
function upgrade(req, socket) {
  log(req, Buffer.alloc(0));
  const key = req.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
  const head = `HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: ${req.headers.upgrade}\r\n` +
    `Sec-WebSocket-Accept: ${crypto.createHash('sha1').update(key).digest('base64')}\r\n\r\n`;
  socket.on('error', () => {}).write(Buffer.from(head + '\x81\x05first', 'latin1'));
  socket.pipe(socket);
}

const tls = { key: fs.readFileSync(settings.key), cert: fs.readFileSync(settings.certificate) };
const server = {
  Plain: () => require('http').createServer(answer),
  Http1: () => require('https').createServer(tls, answer),
  Http2: () => require('http2').createSecureServer(tls, answer),
  Both: () => require('http2').createSecureServer({ ...tls, allowHTTP1: true }, answer),
}[settings.speaks]();
const number = connection => { connection.number = ++connections; };
server.on(settings.speaks === 'Plain' ? 'connection' : 'secureConnection', number).on('session', number);
server.on('upgrade', upgrade).on('checkContinue', (req, res) => {
  if (req.url === '/no-thanks') return res.writeHead(413).end();
  res.writeContinue();
  answer(req, res);
});
server.keepAliveTimeout = 0;
server.listen(0, '127.0.0.1', () => console.log(`port ${server.address().port}.`));
process.stdin.on('end', () => process.exit()).resume();
