
// A run's events, by model turn. The page holds one stretch of the record, and moves either end of it.

const MAX_ROWS = 1000;
const VERDICTS = ["allow", "deny", "ask", "absent"];

function asideOf(event) {
  const { usage } = event;
  return [
    event.program && `by ${event.program.split("/").pop()}`,
    event.route && `route ${event.route}`,
    event.http_status >= 300 && `status ${event.http_status}`,
    usage && `${number(usage.input + usage.cache_read + usage.cache_write)} tokens in, ${number(usage.output)} out`,
    event.cost_usd != null && usd(event.cost_usd),
    event.bytes_sent != null && `sent ${size(event.bytes_sent)}, received ${size(event.bytes_received ?? 0)}`,
    event.answer && `${event.answer}${event.by ? ` by ${event.by}` : ""}`,
    event.ending,
    event.quiet && "expected",
    event.error,
  ].filter(Boolean).join(" · ");
}

function eventRow(event) {
  const { v, run, prev, ...shown } = event;
  const ontoggle = () => {
    const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
    if (!row.querySelector("dl")) row.append(facts(Object.entries(shown).map(([name, value]) => [name, text(value)])));
  };
  const isDenied = event.verdict === "deny" && !event.quiet;
  const row = h(`details.event.${isDenied ? "denied" : ""}.${event.kind === "call" ? "call" : ""}`, { ontoggle },
    h("summary.row",
      h("time.dim", clock(event.time)),
      h("span.kind", event.kind),
      h("span.what",
        h("bdi.mono.target", event.target), event.detail && [" ", h("bdi.mono", event.detail)], " ", h("bdi.dim", asideOf(event)),
        isDenied && event.fix && h("span.line.dim", "Fix: ", h("bdi.mono", event.fix))),
      event.verdict ? badge(event.verdict, event.quiet ? "absent" : event.verdict) : h("span.dim", event.closes != null && "ended")));
  row.turn = event.turn;
  return row;
}

function timelineTab(body, id, fields, signal) {
  const restart = repoller(signal);
  const [list, status] = [h("div.card.flush.events"), h("p.dim.status")];
  let account = { turns: [] };
  /** Pages of `{from, to, rows}`, in order, with no gap. */
  let pages = [];
  let [hasEarlier, hasLater] = [false, false];

  function heading(turn) {
    const known = account.turns.find((it) => it.turn === turn);
    const about = known ? [known.model, known.tokens && counted(known.tokens, "token"), known.cost_usd != null && usd(known.cost_usd)] : [];
    return [turn ? `Turn ${turn}` : account.turns.length ? "Before the first turn" : "Events", h("span.dim", about.filter(Boolean).join(" · "))];
  }

  /** Rows that stay are not moved, so they keep their focus and selection. */
  function draw() {
    const rows = pages.flatMap((page) => page.rows);
    const wanted = rows.flatMap((row, n) => {
      if (rows[n - 1]?.turn === row.turn) return row;
      row.head ??= h("h2.turn");
      fill(row.head, heading(row.turn));
      return [row.head, row];
    });
    const keep = new Set(wanted);
    [...list.children].forEach((node) => keep.has(node) || node.remove());
    wanted.forEach((node, n) => node.parentNode || (n ? wanted[n - 1].after(node) : list.prepend(node)));
    [list.hidden, earlier.hidden, later.hidden] = [!rows.length, !hasEarlier, !hasLater];
  }

  /** Adds a page at one end, and drops what is too much from the other. */
  function add({ events, from, to, more }, isForward) {
    const near = pages.at(isForward ? -1 : 0);
    if (near && !events.length) Object.assign(near, isForward ? { to } : { from });
    else pages[isForward ? "push" : "unshift"]({ from, to, rows: events.map(eventRow) });
    if (isForward) hasLater = more;
    else hasEarlier = more;
    while (pages.reduce((sum, page) => sum + page.rows.length, 0) > MAX_ROWS) {
      pages[isForward ? "shift" : "pop"]();
      if (isForward) hasEarlier = true;
      else hasLater = true;
    }
  }

  const isAtBottom = () => innerHeight + scrollY >= document.documentElement.scrollHeight - 40;

  /** Looks from `place` until it finds events or an end. Then it follows the record, while its end is shown. */
  function seek(place, isForward, scrolls) {
    let isSeeking = true;
    restart(async (signal) => {
      if (!isSeeking && hasLater) return;
      if (!isSeeking) [place, isForward] = [pages.at(-1).to, true];
      const { kind, verdict, text } = fields;
      const page = await get(`runs/${id}/events`, { kind, verdict, text, [isForward ? "after" : "before"]: place });
      if (signal.aborted) return;
      const follows = isSeeking ? scrolls : page.events.length > 0 && isAtBottom() && !cards.size;
      if (!isSeeking && page.more && follows) return jump(null);
      add(page, isForward);
      [place, isSeeking, scrolls] = [isForward ? page.to : page.from, page.more && !page.events.length, follows];
      draw();
      const done = Math.floor((100 * (isForward ? page.to : page.size - page.from)) / (page.size || 1));
      fill(status, isSeeking ? `Searching: ${done}%` : list.hidden && "No event fits.");
      if (follows && !isSeeking) scrollTo(0, document.documentElement.scrollHeight);
      return isSeeking;
    });
  }

  /** To a place in the record, or with null to its end. */
  function jump(place, scrolls = place === null) {
    [pages, hasEarlier, hasLater] = [[], place > 0, false];
    seek(place, place !== null, scrolls);
  }

  const earlier = button("Earlier events", () => pages.length && seek(pages[0].from, false), { class: "more", hidden: true });
  const later = button("Later events", () => pages.length && seek(pages.at(-1).to, true), { class: "more", hidden: true });
  const begin = () => jump(account.run.state === "running" ? null : 0, false);
  const filter = (change) => {
    remember((fields = { ...fields, ...change }));
    begin();
  };
  const kinds = select("Kind", [], fields.kind, (kind) => filter({ kind }));
  const turns = h("select", { "aria-label": "Go to turn", onchange: () => turns.value && jump(Number(turns.value)) });
  fill(body,
    h("div.bar.tools",
      search("Search events", fields.text, (text) => filter({ text })), kinds,
      select("Verdict", VERDICTS, fields.verdict, (verdict) => filter({ verdict })), turns,
      button("Start", () => jump(0)), button("End", () => jump(null))),
    earlier, list, later, status);

  return (latest) => {
    const isFirst = !account.run;
    account = latest;
    kinds.offer(Object.keys(account.kinds));
    turns.hidden = !account.turns.length;
    show(turns, account.turns.length, () => [
      h("option", { value: "" }, "Go to turn"), account.turns.map((it) => h("option", { value: it.at }, `Turn ${it.turn}`)),
    ]);
    if (isFirst) begin();
    else if (pages.length) draw();
  };
}
