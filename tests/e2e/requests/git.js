// A script for `Https`: git's own server behind a password, for the repositories below ROOT. Any other path
// under a repository is a store of large files.
const send = (status, headers, text) => res.writeHead(status, headers).end(text);
const login = Buffer.from((req.headers.authorization ?? '').slice(6), 'base64').toString();
const [path, query = ''] = req.url.split('?');
if (!login.endsWith(':PASSWORD')) return send(401, { 'www-authenticate': 'Basic realm="git"' });
if (path.endsWith('/lfs/objects/batch')) {
  const { operation, objects } = JSON.parse(body);
  const href = oid => `https://git.test${path.replace('batch', oid)}`;
  const offer = ({ oid, size }) => ({ oid, size, actions: { [operation]: { href: href(oid) } } });
  return send(200, { 'content-type': 'application/vnd.git-lfs+json' }, JSON.stringify({ objects: objects.map(offer) }));
}
if (path.includes('/lfs/')) return send(path.includes('/locks') ? 404 : 200, {});
const env = {
  PATH: process.env.PATH, GIT_PROJECT_ROOT: 'ROOT', GIT_HTTP_EXPORT_ALL: '1', REMOTE_USER: 'agent',
  REQUEST_METHOD: req.method, PATH_INFO: path, QUERY_STRING: query, CONTENT_TYPE: req.headers['content-type'],
  HTTP_CONTENT_ENCODING: req.headers['content-encoding'], GIT_PROTOCOL: req.headers['git-protocol'],
};
const output = require('child_process').spawnSync('git', ['http-backend'], { env, input: body, maxBuffer: 1e9 }).stdout;
const end = output.indexOf('\r\n\r\n');
const { Status = '200', ...headers } =
  Object.fromEntries(output.subarray(0, end).toString().split('\r\n').map(line => line.split(': ')));
send(parseInt(Status), headers, output.subarray(end + 4));
