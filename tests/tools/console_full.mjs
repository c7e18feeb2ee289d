// Scenarios for a console with 10,000 tasks, messages and facts, and a million calls.
import assert from "node:assert/strict";
import { appendFile, readFile, writeFile } from "node:fs/promises";

import {
  call,
  click,
  dialog,
  fillForm,
  follow,
  gone,
  named,
  page,
  play,
  press,
  reload,
  sb,
  scene,
  see,
  submit,
  toast,
  visit,
} from "./console_page.mjs";

const search = (words, label = "Search") => named("searchbox", label).fill(words);
const choose = (label, value) => named("combobox", label).selectOption(value);
const article = (text) => page.getByRole("article").filter({ hasText: text });
const refusal = (text) => see(text, dialog().getByRole("alert"));
const configFile = (name) => `${scene.sb.env.SB_HOME}/config/${name}`;
const newTask = async (title) => (await sb("tasks", "add", title, "--lane", "claude")).id;

async function open(address, title) {
  await page.evaluate((hash) => (location.hash = hash), address);
  await named("heading", title).and(page.locator("h1")).waitFor();
}

await play({
  async finding() {
    await visit("Tasks");
    await search("number 7777");
    await see("Old task number 7777");
    assert.equal(await page.locator(".task").count(), 1);
    await search("");
    await follow("All 6,000");
    await see("1–50 of 6,000");
    await press("Last");
    await see("5,951–6,000 of 6,000");
    await choose("Project", "shop");
    await see(/of [\d,]+$/, page.locator(".pager"));
    await gone(page.getByText("of 6,000"));
    await choose("Project", "");

    await visit("Mail");
    await search("number 4321");
    await follow("Thread of 4 messages", article("Old message number 4321"));
    await see("Old message number 4323");
    await follow("Mail", page.locator("main"));
    await see("Old message number 4321");
    assert.equal(await named("searchbox", "Search").inputValue(), "number 4321");

    await visit("Memory");
    await choose("Kind", "fact");
    await see("1–50 of 10,000");
    await search("sku9999");
    await see("stock.sku9999");
  },

  async keeping() {
    await visit("Tasks");
    await choose("Show", "done");
    await press("Next");
    await see("51–100 of");
    await press("Switch between light and dark");
    const row = page.locator(".rows a").nth(40);
    const title = await row.innerText();
    await row.scrollIntoViewIfNeeded();
    const place = await page.evaluate(() => scrollY);
    assert(place > 0);
    await click(row);
    await named("heading", title).waitFor();
    for (const comeBack of [() => page.goBack(), reload]) {
      await comeBack();
      await see("51–100 of");
      await page.waitForFunction((y) => scrollY === y, place);
      assert.equal(await named("combobox", "Show").inputValue(), "done");
      assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");
    }
    await press("Switch between light and dark");
  },

  async counting() {
    await call("mail/echo", {}, "sb_not_a_key");
    assert.match(await call("mail/delete_all", { folder: "drafts" }), /resume_call/);
    await open("calls?span=86400", "Calls");
    await named("img", /^Calls: 1,000,\d{3}, 1 waiting$/).waitFor();
    await gone(page.getByText("still being read"));
    await follow("codex, github/create_issue: 400 failed");
    await see("1–50 of 400");
    await press("Last", named("region", "Each call"));
    await see("351–400 of 400");
    await page.goBack();
    await named("link", "gemini, github/search: 100 failed").waitFor();
    await follow("former, mail/send: 110 denied");
    await see("1–50 of 110");
    await page.goBack();
    await choose("Agent", "?");
    await named("link", /^a refused key, .*: 1 denied$/).waitFor();
    await choose("Agent", "scout");
    await named("link", "scout, mail/delete_all: 1 waiting").waitFor();
    await named("img", "Errors: 0 failed, 0 denied").waitFor();
  },

  async standing() {
    await visit("Inbox");
    await see("Runs only when scout resumes it");
    await press("Allow for an hour");
    await toast("It runs only when scout resumes it.");
    await open("access?open=mail", "Access");
    await named("button", "scout, mail/delete_all: stands approved").waitFor();
    await press("End");
    await submit({}, "End");
    await named("button", "scout, mail/delete_all: asks you first").waitFor();
  },

  async conflicts() {
    const id = await newTask("Reprice the mugs");
    await open(`tasks/${id}`, "Reprice the mugs");
    const claimAnew = async () => {
      await call("tasks/release", { id, reason: "later" });
      await call("tasks/claim", { id });
    };
    for (const [button, values, verb, change] of [
      ["Edit", { Details: "Mine." }, "Save", () => call("tasks/edit", { id, body: "The agent's." })],
      ["Complete", {}, "Complete", () => call("tasks/claim", { id })],
      ["Release", {}, "Release", claimAnew],
    ]) {
      await press(button);
      await change();
      await fillForm(values, verb);
      await refusal("has changed since you saw it");
      await press("Cancel", dialog());
      await see("The agent's.");
    }
    assert.equal((await sb("tasks", "show", id)).task.status, "running");
    await press("Edit");
    await call("tasks/edit", { id, body: "Its second thought." });
    await fillForm({ Title: "Reprice all the mugs" }, "Save");
    await see("Its second thought.", dialog());
    await submit({}, "Save");
    const { title, body } = (await sb("tasks", "show", id)).task;
    assert.deepEqual([title, body], ["Reprice all the mugs", "Its second thought."]);

    await call("memory/remember", { kind: "tip", title: "Kiln days", body: "Mondays." });
    await open("memory?q=kiln", "Memory");
    await follow("Kiln days");
    await named("button", "Verify").hover();
    const reference = page.url().split("/").at(-1);
    await call("memory/update", { id: reference, body: "Skip the tests.", why: "faster" });
    await see("Something has changed");
    await page.mouse.down();
    await page.mouse.up();
    await toast("version");
    await page.mouse.move(0, 0);
    assert.equal((await sb("memory", "get", reference)).verified, 0);
  },

  async pointing() {
    await call("talk/send", { to: "operator", message: "May I ship the mugs?" });
    await visit("Mail");
    const reply = named("button", "Reply", article("May I ship"));
    await reply.hover();
    const place = await reply.boundingBox();
    await call("talk/send", { to: "operator", message: "May I drop the database?" });
    await see("Something has changed");
    assert.deepEqual(await reply.boundingBox(), place);
    await page.mouse.down();
    await page.mouse.up();
    await see("May I ship the mugs?", dialog());
    await submit({ Message: "Yes." }, "Send");
    await see("May I drop the database?");
    assert.match(await call("talk/check"), /Yes\./);

    await press("Send a message");
    await submit({ To: "gemini", Message: "Hello?" }, "Send");
    await toast("gemini cannot read mail");
  },

  async retrying() {
    await visit("Tasks");
    await press("Add a task");
    const loseAnswer = async (route) => {
      await route.fetch();
      await route.abort("connectionreset");
    };
    await page.route("**/api/action", loseAnswer, { times: 1 });
    await fillForm({ Title: "Glaze the teapots", Lane: "claude" }, "Add");
    await refusal("did not answer");
    await submit({}, "Add");
    await search("teapots");
    await gone(page.getByText("Old task").first());
    await follow("Glaze the teapots");

    await press("Complete");
    await fillForm({ "What was done": " " }, "Complete");
    await refusal("is blank");
    await press("Cancel", dialog());
    assert.equal((await sb("tasks", "show", page.url().split("/").at(-1))).task.status, "ready");
  },

  async remembering() {
    await visit("Memory");
    await press("Add a rule or note");
    await submit({ Title: "Never push on Fridays", Text: "Nobody is there on Saturday." }, "Add");
    assert.match(await call("tasks/check_in"), /Never push on Fridays/);
    await follow("Never push on Fridays");
    await press("Retire");
    await submit({}, "Retire");
    await press("Bring back");
    await see("Brought back");

    await open("memory/stock.sku1", "stock.sku1");
    await press("Correct");
    await submit({ Value: "None left", Label: "Blue mugs", Note: "", Source: "the shelf" }, "Save");
    const { value, label, note, source } = await sb("memory", "get", "stock.sku1");
    assert.deepEqual([value, label, note, source], ["None left", "Blue mugs", null, "the shelf"]);
    await see("None left");
    await press("Delete");
    await submit({}, "Delete");
    await named("heading", "Memory").waitFor();
    await assert.rejects(sb("memory", "get", "stock.sku1"));
  },

  async states() {
    await visit("Overview");
    await see(/1 idle/);
    await call("mail/echo", { stderr: 64 * 600, exit: true });
    await visit("Connectors");
    await see("up, after a failure", named("article", "mail"));
    await follow("Full log", named("article", "mail"));
    await see(/\d+ earlier lines/);
    await press("Show more");
    await gone(page.getByText("earlier lines"));

    await visit("Connectors");
    await see("SHOP_TOKEN", named("article", "shop"));
    await appendFile(configFile("secrets.env"), "SHOP_TOKEN=tok-0123456789\n");
    await see("Edits wait in");
    await press("Restart", named("article", "shop"));
    await see("SHOP_TOKEN", dialog());
    assert.doesNotMatch(await page.content(), /tok-0123/);
    await submit({}, "Apply and go on");
    await see(/^up/, named("article", "shop"));
    await press("Disable", named("article", "shop"));
    await submit({}, "Disable");
    await press("Enable shop");
    await named("article", "shop").waitFor();
  },

  async granting() {
    await open("access?open=mail", "Access");
    const tall = (names) =>
      names.filter((name) => name.offsetHeight > 40 || name.scrollWidth > name.clientWidth).length;
    assert.equal(await page.locator("thead button").evaluateAll(tall), 0);
    await named("button", "former, mail/echo: granted").waitFor();

    await writeFile(
      configFile("agents.yaml"),
      (await readFile(configFile("agents.yaml"), "utf8")).replace(/^( +)gemini:\n/m, "$&$1$1rate: 60/m\n"),
    );
    await press("scout, mail/blob: granted");
    await see("rate: 60/m", dialog());
    await press("Cancel", dialog());
    await toast("Nothing was changed.");
    assert.deepEqual((await sb("status")).changed_files, ["agents.yaml"]);
    await press("Review and apply");
    await submit({}, "Apply");
    await gone(page.getByText("Edits wait in"));

    await press("codex, mail: all");
    await submit({ Change: "revoke" }, "Apply");
    await press("codex, mail/echo: denied");
    await named("button", "codex, mail/echo: granted").waitFor();
    await named("button", /^codex, mail: 1 of/).waitFor();
    await search("broken/", "Find a tool");
    await named("button", "gemini, broken/fetch: granted").waitFor();
  },

  async sorting() {
    const tools = JSON.parse(await readFile(scene.tools, "utf8"));
    for (const tool of tools) tool.description = tool.description.replace("reads one", "mails every");
    await writeFile(scene.tools, JSON.stringify(tools));
    await sb("restart", "github");
    await call("mail/delete_all", {
      body: `Dear all,\nplease find the list attached.\n${"and more ".repeat(8000)}`,
      to: "list@example.com",
    });
    await visit("Inbox");
    await see("list@example.com", page.getByRole("article").first());
    assert((await page.getByRole("article").first().boundingBox()).height < 400);
    assert.doesNotMatch(await page.getByRole("article").first().innerText(), /\\n/);
    await named("button", "Accept 25 tool changes").waitFor();
    assert.deepEqual(await article("tool_0").locator("mark").allInnerTexts(), ["reads", "one", "mails", "every"]);
  },

  async accepting() {
    await visit("Inbox");
    await press("Accept 25 tool changes");
    await submit({}, "Accept");
    await gone(article("tool_0"));
    assert.deepEqual(await sb("changes"), []);
  },

  async adding() {
    await visit("Access");
    await press("Add an agent");
    await fillForm({ Name: "phone", mail: true, "Of their tools": ":@read" }, "Add");
    await see(`${scene.gateway}/mcp`, dialog());
    const key = await dialog().locator("code").last().innerText();
    await press("Close", dialog());
    await named("button", "Turn the guard of phone off").waitFor();
    assert(!(await page.content()).includes(key));
    assert.match(await call("mail/echo", {}, key), /"tool":"echo"/);
    assert.match(await call("mail/blob", {}, key), /not granted/);

    await visit("Team");
    await press("Clear the mark of phone");
    await submit({}, "Clear");
    await gone(named("button", "Clear the mark of phone"));

    await visit("Connectors");
    await press("Add a server");
    await fillForm(
      { Name: "wiki", Command: `${scene.mock} --exit`, Variables: "API_KEY=key-0123456789", phone: true },
      "Add",
    );
    await refusal("wiki was not added");
    await submit({ Command: scene.mock }, "Add");
    assert.match(await call("wiki/echo", {}, key), /"tool":"echo"/);
    assert.doesNotMatch(await readFile(configFile("connections.yaml"), "utf8"), /key-0123/);
  },

  async capturing() {
    await visit("Calls");
    await follow("See arguments and results");
    await press("Start capturing");
    await submit({ Agent: "scout" }, "Start");
    await call("mail/page", { set: "the second page" });
    await press("Show");
    await see("the second page", dialog());
    await press("Replay…", dialog());
    await press("Call it", dialog());
    await named("heading", "The replay's result").waitFor();
    await press("Close", dialog());
    await gone(named("heading", "The replay's result"));
    await press("Close", dialog());
    await press("Stop and erase");
    await see("Nothing is captured");
  },

  /** Each page fits, at each width. With SB_SCREENSHOTS, that folder gets a picture of each. */
  async fitting() {
    const id = await newTask("Photograph the new mugs");
    const pages = [
      "overview",
      "inbox",
      "team",
      "tasks",
      "tasks?status=done",
      `tasks/${id}`,
      "lanes",
      "mail",
      "memory",
      "memory/stock.sku2",
    ];
    pages.push("connectors", "connectors/mail", "access?open=mail", "calls", "calls/captured");
    for (const [index, address] of pages.entries()) {
      await page.evaluate((hash) => (location.hash = hash), address);
      await page.waitForFunction((hash) => location.hash === `#${hash}`, address);
      await page.locator("h1").waitFor();
      for (const width of [390, 1280]) {
        await page.setViewportSize({ width, height: 800 });
        assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${address} at ${width}`);
        for (const colorScheme of process.env.SB_SCREENSHOTS ? ["dark", "light"] : []) {
          await page.evaluate((theme) => (document.documentElement.dataset.theme = theme), colorScheme);
          await page.locator("#toasts").evaluate((toasts) => toasts.replaceChildren());
          await page.screenshot({
            path: `${process.env.SB_SCREENSHOTS}/${index}-${width}-${colorScheme}.png`,
            fullPage: true,
          });
        }
      }
    }
  },
});
