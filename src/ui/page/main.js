
// Which view is shown, and the keys.

let leaving = new AbortController();

function navigate() {
  leaving.abort();
  leaving = new AbortController();
  const [path, query] = location.hash.split("?");
  const [, section, id, tab] = path.split("/");
  const [main, fields] = [document.querySelector("main"), Object.fromEntries(new URLSearchParams(query))];
  const view = section === "agents" ? agentsView : section === "fleet" ? fleetView : /^\w+$/.test(id ?? "") ? runView : runsView;
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === (view === agentsView || view === fleetView ? `#/${section}` : "#/runs") ? "page" : null;
  }
  document.querySelector("#trouble").hidden = true;
  scrollTo(0, 0);
  view(main, fields, leaving.signal, id, tab);
  if (document.activeElement === document.body) main.focus({ preventScroll: true });
}

function moveFocus(by) {
  const rows = [...document.querySelectorAll("main .row")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  const inSight = rows.find((row) => row.getBoundingClientRect().top >= 0);
  (at < 0 ? inSight : rows[at + by])?.focus();
}

const openTab = (n) => document.querySelectorAll(".tabs a")[n]?.click();

// No one key approves, applies or discards: it might have been meant for another window.
const KEYS = {
  j: () => moveFocus(1),
  k: () => moveFocus(-1),
  x: () => document.activeElement.closest(".change")?.querySelector("input").click(),
  r: () => (location.hash = "#/runs"),
  a: () => (location.hash = "#/agents"),
  w: () => document.querySelector(".step")?.focus(),
  1: () => openTab(0),
  2: () => openTab(1),
  3: () => openTab(2),
  4: () => openTab(3),
  "/": () => document.querySelector("input[type=search]")?.focus(),
  "?": () => document.querySelector("#keys").showModal(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  const act = isTyping ? event.key === "Escape" && (() => event.target.blur()) : Object.hasOwn(KEYS, event.key) && KEYS[event.key];
  if (!act) return;
  event.preventDefault();
  act();
});
addEventListener("hashchange", navigate);
document.querySelector("#help").onclick = KEYS["?"];
navigate();
poll(new AbortController().signal, watchWaiting);
