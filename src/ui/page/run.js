
// One run. A tab draws itself, and returns what is called with each new account of the run.

const DENIALS_PAGE = 100;

function explained(mark, subject, aside, reason, fix) {
  const copy = () => navigator.clipboard.writeText(spelled(fix)).then(() => toast("Copied."), (error) => toast(error.message, "deny"));
  return h("article.card.row", { tabindex: -1, "data-key": subject },
    h("div.bar", mark, h("h2.mono", subject), h("span.dim.left", aside)),
    h("p.dim", reason),
    fix && h("div.bar.fix", h("strong", "Fix"), h("code.grow", fix), button("Copy", copy, { class: "quiet", "data-key": `copy ${subject}` })));
}

function denialsTab(body, id) {
  let skip = 0;
  const update = (account) => {
    const { denied, limits, flags, unlisted, quiet } = account;
    const isCounting = account.read != null;
    const aside = (it) => [it.count > 1 && `${number(it.count)} times`, it.programs.length && `by ${it.programs.join(", ")}`].filter(Boolean).join(" ");
    const leftOut = [unlisted > 0 && `${counted(unlisted, "denial")} of other subjects`, quiet > 0 && counted(quiet, "expected denial")].filter(Boolean);
    const go = (to) => {
      skip = to;
      update(account);
    };
    show(body, [denied, limits, flags, unlisted, quiet, skip, isCounting], () => h("div.stack",
      !denied.length && empty(isCounting ? "Still reading the record" : "Nothing was denied"),
      limits.map((it) => explained(badge("limit"), it.key, it.stopped ? "stopped the run" : "was reached", it.reason, it.fix)),
      denied.slice(skip, skip + DENIALS_PAGE).map((it) => explained(badge(it.kind, "deny"), it.target, aside(it), it.reason, it.fix)),
      pager({ total: denied.length, page: DENIALS_PAGE }, skip, go),
      leftOut.length > 0 && h("p.dim", `The timeline also has ${leftOut.join(" and ")}: `, h("a", { href: `#/runs/${id}/timeline?verdict=deny` }, "show every denial")),
      flags.map((it) => explained(badge("check", "ask"), it.path, "before use outside the box", it.reason))));
  };
  return update;
}

const TABS = { timeline: timelineTab, denials: denialsTab, spend: spendTab, changes: changesTab };

function runHead(account) {
  const { run, spend } = account;
  const brief = [
    run.agent && ["Agent ", h("a", { href: `#/runs?${queryOf({ agent: run.agent })}` }, h("bdi", run.agent))],
    run.parent && ["Part of ", h("a.mono", { href: `#/runs/${encodeURIComponent(run.parent)}` }, run.parent)],
    run.cwd && ["In ", h("bdi.mono", run.cwd)],
    account.manifest && ["Under ", h("bdi.mono", account.manifest)],
    spend.calls > 0 && counted(spend.calls, "turn"),
  ];
  const message = run.problem ?? account.message;
  return [
    h("pre.command", account.line),
    h("p.brief.dim", brief.filter(Boolean).map((part) => h("span", part))),
    message && h("p.notice.ask", lines(message)),
  ];
}

/** Says in `node` whether the record is as it was written, and ends once that is known. */
function checkChain(node, id, signal) {
  const known = new AbortController();
  poll(AbortSignal.any([signal, known.signal]), async () => {
    const { done, broken } = await get(`runs/${id}/chain`).catch((error) => ({ broken: { reason: error.message } }));
    const what = broken?.line == null ? "could not be checked" : `is broken at line ${number(broken.line)}`;
    if (broken) fill(node, h("p.notice.deny", { role: "alert" }, `The record's chain ${what}: ${broken.reason}. Do not rely on what this page shows of the run.`));
    else fill(node, h("p.brief.dim", done ? "The record's chain is intact." : "Checking the record's chain…"));
    if (done || broken) known.abort();
    return true;
  });
}

function runView(main, fields, signal, id, tab) {
  if (!Object.hasOwn(TABS, tab)) tab = "timeline";
  const [state, head, body] = [h("div.bar.grow"), h("div"), h("div")];
  const chain = h("div.chain");
  const counts = Object.fromEntries(Object.keys(TABS).map((name) => [name, h("span.count")]));
  const link = (name) => h("a", { href: `#/runs/${id}/${name}`, "aria-current": name === tab && "page", "data-key": name }, name, counts[name]);
  fill(main, h("div.bar.top", h("h1", "Run ", h("span.mono", id)), state), head, chain, h("nav.tabs", { "aria-label": "Run" }, Object.keys(TABS).map(link)), body);
  const update = TABS[tab](body, id, fields, signal);
  poll(signal, async () => {
    const account = await get(`runs/${id}`);
    if (signal.aborted) return;
    const { run, spend, read } = account;
    fill(state, stateOf(run), h("span.dim.left",
      read != null && `Counting: ${Math.floor(100 * read)}% · `, when(run.start), run.duration_ms != null && ` · ${duration(run.duration_ms)}`));
    show(head, [account.line, run.state, spend.calls, account.message], () => runHead(account));
    if (run.state === "running") show(chain, 0, () => h("p.brief.dim", "The record's chain is checked when the run ends."));
    else if (read == null && !chain.isAsked) {
      chain.isAsked = true;
      checkChain(chain, id, signal);
    }
    fill(counts.timeline, number(account.events));
    fill(counts.denials, account.denials > 0 && number(account.denials));
    fill(counts.spend, spend.cost_usd != null && usd(spend.cost_usd));
    await update(account);
    return read != null;
  });
}
