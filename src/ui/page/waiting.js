
// Steps that wait for a person. They stand above every view.

/** Once a card has come or moved, its buttons rest so long: a click must not land on a step that was not read. */
const SETTLE_MS = 700;
/** The most lines of an action that get a node each. The rest is still shown whole. */
const MAX_ACTION_LINES = 5000;

const cards = new Map();

function actionOf(detail) {
  const all = detail.split("\n");
  const shown = all.slice(0, MAX_ACTION_LINES).map((line) => h("span.line", line));
  const rest = all.slice(MAX_ACTION_LINES).map((line) => spelled(line)).join("\n");
  return h("pre.action", shown, rest && document.createTextNode(rest));
}

function cardOf(step) {
  const answer = async (verb, fields, done) => {
    controls.disabled = true;
    try {
      const { manifest } = await post(`runs/${step.run}/${verb}`, { step: step.step, ...fields });
      const untrusted = manifest?.needs_trust && !manifest.trusted;
      const added = manifest ? ` Added "${manifest.entry}" to ${spelled(manifest.path)}.` : "";
      const warning = untrusted ? "\nThat file is not trusted as it stands: `stockade trust` shows what changed." : "";
      toast(`${done} step ${step.step} of run ${step.run}.${added}${warning}`, untrusted ? "ask" : "");
    } catch (error) {
      toast(error.message, "deny");
      controls.disabled = false;
    }
  };
  const approve = (label, scope, more) => button(label, () => answer("approve", { scope }, "Approved"), more);
  const reason = h("input", { placeholder: "Reason to decline (optional)", "aria-label": "Reason to decline", maxlength: 1000 });
  const controls = h("fieldset.bar",
    approve(step.grantable ? "Approve once" : "Approve", "once", { class: "primary" }),
    step.grantable && [approve("For this run", "run"), approve("Add to manifest", "manifest")],
    reason,
    button("Decline", () => answer("decline", { reason: reason.value || null }, "Declined"), { class: "danger" }));
  const count = step.detail.split("\n").length;
  const card = h("article.card.step", { tabindex: -1, "aria-label": `Step ${step.step} of run ${step.run}` },
    h("div.bar", badge("waiting", "ask"), h("h2.mono", step.subject), h("span.dim.left")),
    actionOf(step.detail),
    h("p.dim",
      "Step ", step.step, " of ", h("a.mono", { href: `#/runs/${step.run}` }, step.run),
      step.agent && [", agent ", h("bdi", step.agent)], step.program && [", asked by ", h("bdi.mono", step.program)],
      ". Waits as: ", h("bdi", step.reason), ". ", h("strong.long", { hidden: true }, `The action has ${counted(count, "line")}: scroll to read it all.`)),
    h("p.dim.approver"),
    controls);
  return card;
}

/** Rests the buttons of each card where they are new, or have moved for whatever cause. */
function settle() {
  for (const card of cards.values()) {
    const top = card.querySelector("fieldset").offsetTop;
    if (card.buttonsAt === top) continue;
    const rest = (isResting) => card.querySelectorAll("button").forEach((it) => (it.disabled = isResting));
    rest(true);
    clearTimeout(card.timer);
    Object.assign(card, { buttonsAt: top, timer: setTimeout(() => rest(false), SETTLE_MS) });
  }
}

async function watchWaiting() {
  const [section, count] = ["#waiting", "#count"].map((id) => document.querySelector(id));
  const { steps, problems } = await get("waiting");
  const keyOf = (step) => `${step.run} ${step.step}`;
  for (const [key, card] of cards) {
    if (steps.some((step) => keyOf(step) === key)) continue;
    card.remove();
    cards.delete(key);
  }
  settle();
  for (const step of steps) {
    if (!cards.has(keyOf(step))) {
      const whole = await get(`runs/${step.run}/step`, { step: step.step }).catch(() => null);
      if (!whole) continue;
      const card = section.appendChild(cardOf(whole));
      const action = card.querySelector(".action");
      card.querySelector(".long").hidden = action.scrollHeight <= action.clientHeight;
      cards.set(keyOf(step), card);
    }
    const card = cards.get(keyOf(step));
    fill(card.querySelector(".left"), `refused in ${duration(Math.max(1, step.expires_in_sec) * 1000)}`);
    show(card.querySelector(".approver"), step.approver, () => step.approver && ["The approver: ", step.approver]);
    settle();
  }
  count.hidden = !steps.length;
  fill(count, `${steps.length} waiting`);
  count.onclick = (event) => {
    event.preventDefault();
    section.querySelector(".step")?.focus();
  };
  document.title = `${steps.length ? `(${steps.length}) ` : ""}stockade`;
  if (problems.length) throw new Error(problems.join("\n"));
}

const waitsIn = (id) => [...cards.keys()].some((key) => key.startsWith(`${id} `));
