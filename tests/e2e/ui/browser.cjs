// What a person does on the page, for browser.rs.

const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const [scene, executablePath, url, nextDoor] = process.argv.slice(2);
const SHOWN = String.raw`<img src=x onerror=alert(1)>\u{1b}[2J\u{202e}txt`;

function watch(page) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
  const button = (name) => page.getByRole("button", { name, exact: true });
  const sees = async (selector, hasText) => {
    await page.locator(selector, { hasText }).first().waitFor();
    assert.equal(await page.locator("img, main b:text('Bash')").count(), 0);
    assert.doesNotMatch(await page.locator("body").textContent(), /[\x1b\u202e]/);
  };
  return { faults, button, sees };
}

async function tour(page) {
  const { faults, button, sees } = watch(page);
  await page.goto(url);
  await sees(".step .action", "<img src=x onerror=alert(1)>");
  await sees("tbody tr", "waiting");
  await page.keyboard.press("j");
  await page.keyboard.press("Enter");
  await sees(".command", "<img src=x onerror=alert(1)>");
  await sees(".turn", "Turn 1");
  await sees(".event.call", "<b>Bash</b> <img src=x onerror=alert(1)>");

  // By keyboard alone: the card, its link to the run, its first button.
  await page.locator(".step button:enabled").first().waitFor();
  for (const key of ["w", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  await sees(".event", SHOWN);
  await sees(".step", "host:a.test:80");
  await button("For this run").click();
  await page.locator(".step", { hasText: "host:a.test:80" }).waitFor({ state: "detached" });
  await sees(".step", "host:b.test:80");
  await page.getByLabel("Reason to decline").fill("not that one");
  await button("Decline").click();
  await sees(".event .kind", "exit");

  await page.getByLabel("Verdict").selectOption("deny");
  await page.getByLabel("Search events").fill("PASSWD");
  await page.locator(".event", { hasText: "b.test" }).first().waitFor({ state: "detached" });
  await sees(".event.denied", "/etc/passwd");
  await page.keyboard.press("Escape");
  await page.keyboard.press("2");
  await sees(".fix", "b.test");
  await page.keyboard.press("3");
  await page.getByRole("img", { name: "$0.30 in 1 turn, of a budget of $2.00" }).waitFor();
  await sees(".meter", "This month$0.30 of $9.00");

  await page.keyboard.press("4");
  await sees(".patch .new", SHOWN);
  await page.getByLabel(`Choose ${SHOWN}`).check();
  await button("Apply 1 ticked").click();
  await sees(".change summary:has(.applied)", SHOWN);
  await button("Discard").click();
  await page.getByRole("dialog").getByRole("button", { name: "Discard" }).click();
  await sees(".change:has(.discarded)", "unwanted");
  await page.keyboard.press("a");
  await sees("article", "helper1 run");
  assert.deepEqual(faults, []);

  // Markup cannot be made from text even by a slip in the page's own script.
  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<i>")), /TrustedHTML/);
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] });
  await page.evaluate((address) => void (location.href = address), nextDoor);
  await page.waitForURL(nextDoor);
}

async function grants(page) {
  const { faults, button, sees } = watch(page);
  await page.goto(url);
  await page.locator("tbody tr", { hasText: "curl" }).locator(".row").click();
  await sees(".chain", "checked when the run ends");

  // Buttons that anything moves take a rest.
  await page.locator(".step button:enabled").first().waitFor();
  await page.evaluate(() => new Promise((rested) => {
    const approve = document.querySelector(".step button");
    new MutationObserver(() => approve.disabled && rested()).observe(approve, { attributes: true });
    document.querySelector(".action").append("one more line");
  }));

  await button("Add to manifest").click();
  await sees("#toast", 'Added "a.test" to');
  await sees(".chain", "intact");
  await page.keyboard.press("4");
  await button("Apply all").click();
  await sees("dialog[open]", "1 of them may later run outside the box");
  await button("Cancel").click();
  await button("Apply all").click();
  await button("Apply").click();
  await sees(".notice", "Applied 2 changes.");

  await page.keyboard.press("r");
  await page.locator("tbody tr", { hasText: "theirs" }).getByText("changes to review").click();
  await sees(".chain", "is broken at line 2");
  await sees(".change", "Conflict: it has appeared");
  await button("Apply all").click();
  await sees(".notice", "nothing was applied");
  assert.deepEqual(faults, []);

  // The control: the neighbour's own page does show in a frame.
  await page.goto(nextDoor);
  const framed = async (src) => {
    const frame = await page.evaluateHandle((src) => new Promise((loaded) => {
      document.body.append(Object.assign(document.createElement("iframe"), { src, onload: ({ target }) => loaded(target) }));
    }), src);
    return (await frame.contentFrame()).evaluate(() => location.href);
  };
  assert.equal(await framed(`${nextDoor}inner`), `${nextDoor}inner`);
  assert.match(await framed(url), /^chrome-error:/);
  assert.match(faults.join(), /frame-ancestors/);
}

async function fleet(page) {
  const { faults, sees } = watch(page);
  await page.goto(url);
  await page.getByRole("link", { name: "Fleet" }).click();
  await sees("ol li", `b reads ./${SHOWN}`);
  await sees(".node.place text", "./<img src=x onerror");
  await sees("ul li", "b: remove its channel to c");
  assert.equal(await page.locator(".arrow.breaks").count(), 5);
  assert.deepEqual(faults, []);
}

(async () => {
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage();
  page.setDefaultTimeout(40_000);
  try {
    await { tour, grants, fleet }[scene](page);
    console.log("done");
  } catch (error) {
    console.error(await page.locator("body").innerText(), error);
    process.exitCode = 1;
  }
  await browser.close();
})();
