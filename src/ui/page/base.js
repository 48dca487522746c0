// What every view uses. The files of this folder are served as one script, this one first.

const TOKEN = new URLSearchParams(location.search).get("token");
const POLL_MS = 1000;

// Text

/** Controls, bidi and other invisible characters, and spaces that pass for a plain one. */
const UNSEEN = /((?:(?! )[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const UNSEEN_BUT_TABS = new RegExp(UNSEEN.source.replace("(?! )", "(?![ \\t])"), "u");
/** Past so many in one text, escapes are still written out, but not set off. */
const MAX_MARKS = 200;

function escaped(unseen) {
  const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
  return Array.from(unseen, (c) => named[c] ?? `\\u{${c.codePointAt(0).toString(16)}}`).join("");
}

function spelled(text, unseen = UNSEEN) {
  return text.split(unseen).map((piece, n) => (n % 2 ? escaped(piece) : piece)).join("");
}

function visible(text, unseen = UNSEEN) {
  const pieces = text.split(unseen);
  if (pieces.length > 2 * MAX_MARKS) return [document.createTextNode(spelled(text, unseen))];
  return pieces.map((piece, n) => (n % 2 ? h("span.unseen", escaped(piece)) : document.createTextNode(piece)));
}

/** The one way to a node: h("a.big", {href}, "text", [more]). A string is always text. */
function h(name, ...rest) {
  const [tag, ...classes] = name.split(".");
  const node = tag.startsWith(":")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(1))
    : document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(key, value === true ? "" : spelled(String(value)));
  }
  node.append(...nodes(rest));
  return node;
}

function nodes(children) {
  const present = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  return present.flatMap((child) => (child instanceof Node ? child : visible(String(child))));
}

/** Replaces what a node holds. The focus goes to whatever now has its `data-key`. */
function fill(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  node.replaceChildren(...nodes(children));
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** As `fill`, unless the node shows this very data: a selection in it then survives the poll. */
function show(node, data, draw) {
  const json = JSON.stringify(data);
  if (node.shown !== json) fill(node, draw());
  node.shown = json;
}

const lines = (text) => text.split("\n").map((line) => h("span.line", line));
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const usd = (sum) => `$${sum.toLocaleString("en-US", { minimumFractionDigits: 2, maximumFractionDigits: sum < 1 ? 4 : 2 })}`;
const clock = (time) => new Date(time).toTimeString().slice(0, 8);
const when = (time) => `${new Date(time).toLocaleDateString(undefined, { month: "short", day: "numeric" })} ${clock(time).slice(0, 5)}`;

function duration(ms) {
  const [s, two] = [Math.floor(ms / 1000), (n) => String(Math.floor(n)).padStart(2, "0")];
  if (s < 60) return s ? `${s}s` : `${ms}ms`;
  return s < 3600 ? `${Math.floor(s / 60)}m${two(s % 60)}s` : `${Math.floor(s / 3600)}h${two((s % 3600) / 60)}m`;
}

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(bytes || 1) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${["", "KiB", "MiB", "GiB"][power]}` : `${bytes} B`;
}

// The server

const queryOf = (fields) => new URLSearchParams(Object.entries(fields).filter(([, v]) => v != null && v !== ""));

async function call(path, options) {
  const reply = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${TOKEN}` } }).catch(() => {
    throw new Error("stockade ui does not answer. Start it again, and open the new address that it prints.");
  });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

const get = (path, fields = {}) => call(`${path}?${queryOf(fields)}`);
const post = (path, body) => call(path, { method: "POST", body: JSON.stringify(body) });

/** Calls `step(signal)` each second until `signal` aborts, and again at once if it returns true. */
async function poll(signal, step) {
  const trouble = document.querySelector("#trouble");
  while (!signal.aborted) {
    let again = false;
    try {
      again = await step(signal);
      if (trouble.owner === step) trouble.hidden = true;
    } catch (error) {
      if (signal.aborted) return;
      show(trouble, error.message, () => lines(error.message));
      Object.assign(trouble, { hidden: false, owner: step });
    }
    if (again !== true) await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}

/** Gives a function that starts polling with a step, and ends the polling that it started before. */
function repoller(signal) {
  let latest;
  return (step) => {
    latest?.abort();
    latest = new AbortController();
    document.querySelector("#trouble").hidden = true;
    poll(AbortSignal.any([signal, latest.signal]), step);
  };
}

// Parts

const button = (label, onclick, more = {}) => h("button", { type: "button", onclick, ...more }, label);
const badge = (word, tone = word) => h(`span.badge.${/^[a-z]+$/.test(tone) ? tone : ""}`, word);
const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
const facts = (rows) => h("dl.facts", rows.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));

function select(label, options, value, onchange) {
  const option = (word) => h("option", { value: word, selected: word === value }, word);
  const node = h("select", { "aria-label": label, onchange: () => onchange(node.value) });
  node.offer = (words) => show(node, words, () => {
    value = node.options.length ? node.value : value;
    return [h("option", { value: "" }, `Any ${label.toLowerCase()}`), [...new Set([...words, value])].filter(Boolean).map(option)];
  });
  node.offer(options);
  return node;
}

function search(label, value, onchange) {
  const node = h("input", { type: "search", placeholder: label, "aria-label": label, maxlength: 500 });
  node.value = value ?? "";
  node.oninput = () => {
    clearTimeout(node.timer);
    node.timer = setTimeout(() => node.isConnected && onchange(node.value), 150);
  };
  return node;
}

function pager({ total, page }, skip, go) {
  if (total <= page && !skip) return null;
  const turn = (to) => () => {
    go(to);
    scrollTo(0, 0);
  };
  return h("div.pager",
    h("span.dim", `${number(Math.min(skip + 1, total))} to ${number(Math.min(skip + page, total))} of ${number(total)}`),
    button("Previous", turn(Math.max(0, skip - page)), { disabled: !skip, "data-key": "previous" }),
    button("Next", turn(skip + page), { disabled: skip + page >= total, "data-key": "next" }));
}

/** Keeps a view's filters in the address, for a reload and for Back. */
function remember(fields) {
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/runs"}?${queryOf(fields)}`);
}

function toast(text, tone = "") {
  const note = h(`p.notice.${tone}`, lines(text));
  document.querySelector("#toast").replaceChildren(note);
  setTimeout(() => note.remove(), tone ? 15000 : 5000);
}

/** Resolves to whether the person agreed. */
function confirmed(question, detail, verb) {
  return new Promise((resolve) => {
    const onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
    const dialog = h("dialog", { onclose, "aria-label": question }, h("h2", question), h("p", detail),
      h("form", { method: "dialog" }, h("button", { autofocus: true }, "Cancel"), h("button.danger", { value: "yes" }, verb)));
    document.body.append(dialog);
    dialog.showModal();
  });
}
