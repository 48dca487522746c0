
// The changes that `--review` holds.

/** So many patches are open at first. The rest load when they are opened. */
const OPEN_PATCHES = 10;
const SIGNS = { "+": "new", "-": "old", "@": "hunk", " ": "both" };

function patchLine([sign, old, now, text, goesOn]) {
  return h(`div.${SIGNS[sign]}`, h("i", old), h("i", now), h("b", sign !== "@" && sign),
    h("span", visible(text.replace(/\n$/, ""), UNSEEN_BUT_TABS), !text.endsWith("\n") && h("em", goesOn ? "the line goes on" : "no newline")));
}

async function loadPatch(node, id, place, skip) {
  const { instead, lines: piece, total } = await get(`runs/${id}/patch`, { place, skip }).catch((error) => ({ instead: error.message }));
  if (instead || !total) return fill(node, h("p.dim", lines(instead ?? "No lines differ.")));
  node.append(...piece.map(patchLine));
  const next = skip + piece.length;
  const more = button(`${counted(total - next, "more line")}`, () => {
    more.remove();
    loadPatch(node, id, place, next);
  }, { class: "more" });
  if (next < total) node.append(more);
}

function noteOf({ old, new: now, git_files }) {
  if (git_files) return `${counted(git_files, "file")} of git's own: objects, refs, logs and the index`;
  const [what, mode] = [(now ?? old)?.what, (node) => node.mode.toString(8)];
  return [
    old && now && old.what !== now.what ? `${old.what} → ${now.what}` : what !== "file" && what,
    old && now && old.what === now.what && old.mode !== now.mode && `mode ${mode(old)} → ${mode(now)}`,
    !old && what === "file" && now.mode & 0o111 && "executable",
    now?.what === "file" && size(now.size),
  ].filter(Boolean).join(" · ");
}

function changesTab(body, id, _, signal) {
  const ticked = new Set();
  const outcome = h("div", { role: "alert" });
  let [skip, cwd, isStarted] = [0, "", false];
  const short = (path) => (cwd && path.startsWith(`${cwd}/`) ? path.slice(cwd.length + 1) : path);

  async function act(verb, what) {
    body.querySelector("fieldset").disabled = true;
    try {
      const { applied, kept = [] } = await post(`runs/${id}/${verb}`, what);
      const done = verb === "discard" ? "Discarded what was held."
        : applied ? `Applied ${counted(applied, "change")}.` : "Nothing more was applied: that was no longer held.";
      ticked.clear();
      fill(outcome, h("p.notice", done, kept.map((path) => h("span.line", "Kept ", path, ", which holds other files."))));
    } catch (error) {
      fill(outcome, h("p.notice.deny", lines(error.message)));
    }
    await load();
  }

  function changeRow(change, isOpen, onTick) {
    const patch = h("div.patch");
    const isHeld = change.state === "held";
    const hasPatch = isHeld && !change.git_files;
    const onchange = ({ target }) => {
      ticked[target.checked ? "add" : "delete"](change.place);
      onTick();
    };
    const ontoggle = () => {
      if (hasPatch && !patch.isAsked) loadPatch(patch, id, change.place, 0);
      patch.isAsked = true;
    };
    return h("article.card.flush.change",
      h("input", { type: "checkbox", "aria-label": `Choose ${short(change.path)}`, checked: ticked.has(change.place), disabled: !isHeld, onchange }),
      h("details", { open: isOpen && hasPatch && (!!change.runs_later || !["renamed", "mode"].includes(change.kind)), ontoggle },
        h("summary.row.bar", { "data-key": change.place },
          badge(change.git_files ? "git" : change.kind),
          h("span.mono.path", change.kind === "renamed" && !change.git_files && [h("bdi", short(change.from)), " → "], h("bdi", short(change.path))),
          h("span.dim.left", noteOf(change)), !isHeld && badge(change.state),
          isHeld && change.runs_later && h("span.notice.ask", "May run outside the box: ", change.runs_later),
          isHeld && change.git_deleted > 0 && h("span.notice.ask", `${number(change.git_deleted)} of them deleted, which may lose commits, branches or stashes`),
          isHeld && change.conflict && h("span.notice.deny", "Conflict: ", change.conflict)),
        hasPatch && patch));
  }

  function draw(list) {
    const some = button("", () => act("apply", { places: [...ticked] }));
    const onTick = () => {
      some.disabled = !ticked.size;
      fill(some, `Apply ${ticked.size} ticked`);
    };
    onTick();
    const discard = async () => {
      const detail = "What the run changed and you have not applied is deleted. Your own files stay as they are.";
      if (await confirmed("Discard the held changes?", detail, "Discard")) act("discard", {});
    };
    const applyAll = async () => {
      const detail = `${number(list.run_later)} of them may later run outside the box, with your rights. Those are listed first.`;
      if (!list.run_later || (await confirmed("Apply all the changes?", detail, "Apply"))) act("apply", "all");
    };
    return h("div.stack",
      list.open && h("fieldset.bar.tools",
        h("span.grow", h("strong", counted(list.held, "change")), " held", list.run_later > 0 && `, of which ${number(list.run_later)} may run outside the box`),
        button("Discard", discard, { class: "danger" }), some,
        button("Apply all", applyAll, { class: "primary" })),
      outcome,
      list.conflicts > 0 && h("p.notice.deny", `${counted(list.conflicts, "path")} in conflict. Tick the other changes, or run `,
        h("code", `stockade apply ${id} --skip-conflicts`), ".",
        h("span.line", "To replace a file of yours: ", h("code", `stockade apply ${id} --force PATH`))),
      list.interrupted && h("p.notice.ask", "An apply stopped half way. Apply again to finish it."),
      !list.total && empty("No changes are held"),
      list.changes.map((change, n) => changeRow(change, n < OPEN_PATCHES, onTick)),
      pager(list, skip, (to) => load((skip = to))),
      list.left_out_total > 0 && h("article.card", h("h2", `Not held: ${number(list.left_out_total)}`),
        list.left_out.map(({ path, reason }) => h("p", h("bdi.mono", short(path)), " ", h("span.dim", reason)))));
  }

  async function load() {
    const shown = await get(`runs/${id}/changes`, { skip }).then(draw, (error) => h("p.notice.deny", lines(error.message)));
    if (!signal.aborted) fill(body, shown);
  }

  return ({ run, reviewed }) => {
    cwd = run.cwd;
    if (!reviewed) show(body, 0, () => empty("This run holds no changes", "With ", h("code", "stockade run --review"), ", changes wait here until you apply them."));
    else if (run.state === "running") show(body, 1, () => empty("The run is still going", "Its changes show here when it ends."));
    else if (!isStarted) return (isStarted = true), load();
  };
}
