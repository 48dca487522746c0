
// Spend against budget.

/** The most bars in a chart. More turns share them. */
const MAX_BARS = 120;

function meter(label, used, budget, format) {
  const tone = used >= budget ? "deny" : used >= 0.8 * budget ? "ask" : "";
  return h("div.meter",
    h("span.dim", label),
    h("div", h("strong", format(used)), h("span.dim", budget != null ? ` of ${format(budget)}` : "")),
    budget != null && h(`progress.${tone}`, { value: Math.min(used, budget), max: budget, "aria-label": `${label}, against its budget` }));
}

/** A round number of which four reach `most`. */
function tick(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  return [1, 2, 2.5, 5, 10].find((step) => 4 * step * power >= most) * power;
}

/** A bar for each of `amounts`, their running total, and the budget of that total. `slots` may leave room to come. */
function chart({ amounts, names, slots = amounts.length, unit, budget, format, height = 260 }) {
  const [width, left, right, top, bottom] = [1000, 76, 12, 22, 26];
  const share = Math.ceil(slots / MAX_BARS);
  const bars = [];
  let total = 0;
  for (let first = 0; first < amounts.length; first += share) {
    const part = amounts.slice(first, first + share);
    const amount = part.reduce((sum, it) => sum + it);
    const name = part.length > 1 ? `${names[first]} to ${names[first + part.length - 1]}` : names[first];
    bars.push({ first, name, amount, total: (total += amount) });
  }
  const step = tick(Math.max(total, budget ?? 0) || 1);
  const slot = (width - left - right) / Math.ceil(slots / share);
  const [x, y] = [(n) => left + (n + 0.5) * slot, (sum) => height - bottom - (sum / (4 * step)) * (height - top - bottom)];
  const level = (style, sum) => h(`:line.${style}`, { x1: left, x2: width - right, y1: y(sum), y2: y(sum) });
  const [thick, every] = [Math.min(36, slot * 0.6), Math.ceil(56 / slot)];
  const points = [[left, y(0)], ...bars.map((bar, n) => [x(n), y(bar.total)])];
  const summary = `${format(total)} in ${counted(amounts.length, unit)}${budget != null ? `, of a budget of ${format(budget)}` : ""}`;
  return h("figure",
    h(":svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
      [0, 1, 2, 3, 4].map((n) => [level("grid", n * step), h(":text", { x: left - 8, y: y(n * step) + 4, "text-anchor": "end" }, format(n * step))]),
      h(":polygon.area", { points: [...points, [points.at(-1)[0], y(0)]].join(" ") }),
      bars.map((bar, n) => [
        h(":rect", { x: x(n) - thick / 2, y: y(bar.amount), width: thick, height: y(0) - y(bar.amount), rx: 2 },
          h(":title", `${unit} ${bar.name}: ${format(bar.amount)}, ${format(bar.total)} so far`)),
        n % every === 0 && h(":text", { x: x(n), y: height - 8, "text-anchor": "middle" }, names[bar.first]),
      ]),
      h(":polyline.total", { points: points.join(" ") }),
      budget != null && [level("budget", budget), h(":text.limit", { x: left + 6, y: y(budget) - 7 }, `Budget ${format(budget)}`)]),
    h("figcaption.dim", h("span.key.each", `Each ${unit}`), h("span.key.sum", "Running total")));
}

function monthOf({ days }, budget, slots) {
  const [month, names] = [days.reduce((sum, it) => sum + it, 0), days.map((_, n) => n + 1)];
  return [
    h("div.meters",
      meter("Today (UTC)", days.at(-1), budget?.max_cost_usd_per_day, usd),
      meter("This month", month, budget?.max_cost_usd_per_month, usd)),
    month > 0 && chart({ amounts: days, names, slots, unit: "day", budget: budget?.max_cost_usd_per_month, format: usd, height: 190 }),
  ];
}

function runSpend({ spend, turns, steps, budget }) {
  const { input, output, cache_read, cache_write, estimated } = spend.usage;
  const isPriced = spend.cost_usd != null;
  const notes = [
    `${counted(spend.calls, "model call")}: ${number(input + cache_read + cache_write)} tokens in (${number(cache_read)} cached), ${number(output)} out.`,
    estimated && "Some counts are estimates.",
    spend.unpriced > 0 && `${counted(spend.unpriced, "call")} had no price.`,
    spend.unsettled > 0 && `${counted(spend.unsettled, "call")} without an end.`,
    turns.length < spend.calls && `The chart shows the first ${counted(turns.length, "turn")}.`,
  ];
  return h("article.card", h("h2", "This run"),
    h("div.meters",
      isPriced && meter("Cost", spend.cost_usd, budget?.max_cost_usd, usd),
      meter("Tokens", input + output + cache_read + cache_write, budget?.max_tokens, number),
      meter("Steps", steps, budget?.max_steps, number)),
    chart({
      amounts: turns.map((turn) => (isPriced ? turn.cost_usd ?? 0 : turn.tokens)),
      names: turns.map((turn) => turn.turn),
      unit: "turn",
      budget: isPriced ? budget?.max_cost_usd : budget?.max_tokens,
      format: isPriced ? usd : number,
    }),
    h("p.dim", notes.filter(Boolean).join(" ")));
}

function spendTab(body) {
  const [own, month] = [h("div"), h("div")];
  fill(body, h("div.stack", own, month));
  return async (account) => {
    const { spend, steps, run, budget } = account;
    show(own, [spend, steps], () => (spend.calls ? runSpend(account) : empty("This run has called no model")));
    if (!run.agent) return;
    const list = await get("agents");
    const agent = list.agents.find((it) => it.name === run.agent);
    show(month, agent?.days, () => agent && h("article.card", h("h2", "All runs of ", h("bdi", agent.name)), monthOf(agent, budget, list.days_in_month)));
  };
}
