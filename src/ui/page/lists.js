
// The runs, and the named agents.

const STATES = ["running", "detached", "exited", "denied", "limit", "stopped", "error", "crashed", "unreadable"];

function stateOf(run) {
  if (waitsIn(run.id)) return badge("waiting", "ask");
  return run.state === "exited" && run.status ? badge(`exited ${run.status}`, "failed") : badge(run.state);
}

function table(heads, rows) {
  return h("div.card.flush", h("table", h("thead", h("tr", heads.map(([title, style]) => h(`th.${style ?? ""}`, title)))), h("tbody", rows)));
}

function runRow(run) {
  const link = (tab) => `#/runs/${run.id}/${tab}`;
  return h("tr",
    h("td", h("a.mono.row", { href: link("timeline"), "data-key": run.id }, run.id)),
    h("td", stateOf(run)),
    h("td.wide", h("div.bar",
      h("a.mono.cut.plain", { href: link("timeline"), tabindex: -1, title: run.line }, run.problem ?? run.line),
      run.held && h("a.badge.held", { href: link("changes"), "data-key": `${run.id} held` }, "changes to review"))),
    h("td", h("span.cut.agent", run.agent)),
    h("td.dim", when(run.start)),
    h("td.figure.dim", run.duration_ms != null && duration(run.duration_ms)),
    h("td.figure", run.denials > 0 && h("a.refused", { href: link("denials"), "data-key": `${run.id} denials` }, number(run.denials))),
    h("td.figure", run.counted ? run.cost_usd != null && usd(run.cost_usd) : "…"));
}

function runsView(main, fields, signal) {
  const [body, restart] = [h("div"), repoller(signal)];
  const heads = [["Run"], ["State"], ["Command"], ["Agent"], ["Started"], ["Took", "figure"], ["Denials", "figure"], ["Cost", "figure"]];
  const nothing = () => fields.text || fields.state || fields.agent
    ? empty("No run fits these filters")
    : empty("No runs yet", h("code", "stockade run -- COMMAND"), " makes one, and it shows here as it goes.");
  const load = (change) => {
    fields = { ...fields, skip: null, ...change };
    remember(fields);
    restart(async (signal) => {
      const list = await get("runs", fields);
      if (signal.aborted) return;
      show(body, [list, [...cards.keys()]], () => [
        list.total ? table(heads, list.runs.map(runRow)) : nothing(),
        pager(list, Number(fields.skip ?? 0), (skip) => load({ skip })),
      ]);
      return list.runs.some((run) => !run.counted);
    });
  };
  fill(main,
    h("div.bar.top",
      h("h1", "Runs", fields.agent && [" of ", h("bdi", fields.agent)]),
      search("Search id, command, agent, folder", fields.text, (text) => load({ text })),
      select("State", STATES, fields.state, (state) => load({ state }))),
    body);
  load({ skip: fields.skip });
}

function agentCard(agent, daysInMonth) {
  const { runs, running, last } = agent.activity;
  return h("article.card",
    h("div.bar",
      h("h2", h("a.row", { href: `#/runs?${queryOf({ agent: agent.name })}`, "data-key": agent.name }, agent.name)),
      running > 0 && badge(`${running} running`, "running"),
      h("span.dim.left", counted(runs, "run"), last && `, the last on ${when(last)}`)),
    h("p.dim", agent.stored ? h("span.mono", agent.line) : "Named in a manifest of its own. Its runs show their budgets."),
    agent.problem && h("p.notice.deny", lines(agent.problem)),
    monthOf(agent, agent.budget, daysInMonth));
}

function agentsView(main, _, signal) {
  const body = h("div.stack");
  fill(main, h("div.bar.top", h("h1", "Agents")), body);
  poll(signal, async () => {
    const list = await get("agents");
    show(body, list, () => [
      list.agents.map((agent) => agentCard(agent, list.days_in_month)),
      list.total > list.agents.length && h("p.dim", `And ${number(list.total - list.agents.length)} more.`),
      !list.total && empty("No named agents yet", h("code", "stockade agent set NAME -- COMMAND"), " makes one."),
    ]);
  });
}
