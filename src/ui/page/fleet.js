
// The fleet that `ui --fleet` names: its graph, and what the check finds.

const MAX_DRAWN = 150;
const NODE = { width: 190, height: 38, across: 215, down: 84, letters: 25 };

/** Rows by the distance from the data, so that a route reads downwards. */
function fleetRows({ nodes, arrows }) {
  const depths = new Map(nodes.flatMap((node, n) => (node.kind === "data" ? [[n, 0]] : [])));
  const grow = (among) => {
    for (const [from, depth] of depths) {
      for (const { to } of among.filter((arrow) => arrow.from === from && !depths.has(arrow.to))) depths.set(to, depth + 1);
    }
  };
  grow(arrows.filter((arrow) => arrow.breaks));
  grow(arrows);
  for (const n of nodes.keys()) {
    if (depths.has(n)) continue;
    depths.set(n, 1);
    grow(arrows);
  }
  return [...Map.groupBy(depths, ([, depth]) => depth)].sort(([a], [b]) => a - b).map(([, row]) => row.map(([n]) => n));
}

function fleetGraph(picture) {
  if (picture.nodes.length > MAX_DRAWN) return h("p.dim", `The graph has over ${MAX_DRAWN} nodes, and is not drawn.`);
  const rows = fleetRows(picture);
  const [width, height] = [Math.max(...rows.map((row) => row.length)) * NODE.across + 160, rows.length * NODE.down - 30];
  const at = new Map(rows.flatMap((row, down) => row.map((n, across) =>
    [n, [width / 2 + (across - (row.length - 1) / 2) * NODE.across, 27 + down * NODE.down]])));
  const arrow = ({ from, to, label, breaks }) => {
    const [[x1, y1], [x2, y2]] = [at.get(from), at.get(to)];
    const [way, span, edge] = [Math.sign(y2 - y1), Math.abs(y2 - y1) / NODE.down, NODE.height / 2];
    // One that skips rows bows out past them, and one within a row dips below it.
    const [side, bow] = [span > 1 ? way * 80 : way < 0 ? -24 : 0, span > 1 ? way * 110 : 0];
    const [start, end] = [[x1 + side, y1 + (way || 1) * edge], [x2 + side, y2 - (way || -1) * edge]];
    const turn = [(start[0] + end[0]) / 2 + bow, (start[1] + end[1]) / 2 + (way ? 0 : x1 < x2 ? 30 : 55)];
    const middle = [0, 1].map((axis) => (start[axis] + 2 * turn[axis] + end[axis]) / 4);
    return h(`:g.arrow.${breaks ? "breaks" : ""}`,
      h(":path", { d: `M${start}Q${turn} ${end}`, "marker-end": "url(#tip)" }),
      label && h(":text", { x: middle[0] + 7, y: middle[1] + 4 }, label));
  };
  const node = ({ kind, name }, n) => {
    const [[x, y], letters] = [at.get(n), [...spelled(name)]];
    return h(`:g.node.${kind}`, h(":title", spelled(name)),
      h(":rect", { x: x - NODE.width / 2, y: y - NODE.height / 2, width: NODE.width, height: NODE.height, rx: kind === "way_out" ? 19 : 6 }),
      h(":text", { x, y: y + 4 }, letters.length > NODE.letters ? `${letters.slice(0, NODE.letters - 1).join("")}…` : letters.join("")));
  };
  return h(":svg.fleet", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "The fleet's agents, and the ways between them" },
    h(":marker", { id: "tip", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 9, markerHeight: 9, markerUnits: "userSpaceOnUse", orient: "auto" },
      h(":path", { d: "M0 0L8 4L0 8z" })),
    picture.arrows.map(arrow), picture.nodes.map(node));
}

function rulingCard(ruling, near) {
  const origin = (item) => h("span.dim", ` ${near(item.origin)}`);
  const changes = (title, cut) => cut.length > 0 && [h("p.dim", title), h("ul", cut.map((it) => h("li", `${it.agent}: ${it.fix}`, origin(it))))];
  return h("article.card",
    h("div.bar", ruling.holds ? badge("holds", "exited") : badge("broken", "deny"), h("h2.mono", `${near(ruling.from)} never to ${near(ruling.to)}`)),
    !ruling.holds && h("ol", ruling.route.map((step) => h("li", step.text, origin(step)))),
    changes("The smallest change that cuts every route", ruling.cut),
    changes("Or, to keep the data's readers and the ways out", ruling.cut_between),
    ruling.relies_on.map((it) => h("p", `Relies on ${it.filter}, from ${it.from} to ${it.to}: up to ${counted(it.max_bytes, "byte")} a message.`)));
}

function fleetView(main, _, signal) {
  const body = h("div.stack");
  fill(main, h("div.bar.top", h("h1", "Fleet")), body);
  poll(signal, async () => {
    const fleet = await get("fleet");
    const near = (text) => text.replace(`${fleet.cwd}/`, "./");
    show(body, fleet, () => !fleet ? empty("No fleet is shown", h("code", "stockade ui --fleet FILE"), " shows one.") : [
      fleet.report.warnings.map((warning) => h("p.notice.ask", warning)),
      h("div.beside",
        h("div.card.drawn", fleetGraph(fleet.picture)),
        h("div.stack",
          fleet.report.never.map((ruling) => rulingCard(ruling, near)),
          fleet.report.joins.map((join) => h("p.notice.ask",
            `Private data (${near(join.private)}), untrusted words (${near(join.untrusted)}) and a way out can meet in ${join.agent}.`)),
          h("article.card", h("h2", "Together the agents may"),
            facts(fleet.report.permissions.map((it) => [near(it.subject), it.agents.join(", ")]))))),
    ]);
  });
}
