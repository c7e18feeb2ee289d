// Scenarios for a small console.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFile } from "node:fs/promises";

import {
  browser,
  call,
  click,
  dialog,
  fillForm,
  focusIsOn,
  follow,
  gone,
  named,
  page,
  play,
  press,
  sb,
  scene,
  see,
  submit,
  visit,
} from "./console_page.mjs";

const { link, gateway, markup } = scene;

await play({
  async approvals() {
    await page.keyboard.press("2");
    await page.getByRole("heading", { name: "Inbox", level: 1 }).waitFor();
    await see("Nothing waits for you");
    const approved = call("mock/delete_all", '{"folder": "drafts", "after": 12345678901234567891, "note": "a\u202eb"}');
    await see("12345678901234567891");
    await see("a\\u{202e}b");
    assert.equal(await page.title(), "(1) Inbox · Switchboard");

    await named("button", "Approve").focus();
    const denied = call("mock/delete_all", { folder: "everything" });
    await see("everything");
    await focusIsOn(named("button", "Approve").first());
    await page.keyboard.press("Enter");
    assert.match(await approved, /drafts/);

    await page.getByText("drafts").waitFor({ state: "detached" });
    await press("Deny");
    await submit({ "What to tell scout": "not today" }, "Deny");
    assert.match(await denied, /not today/);
    await see("Nothing waits for you");
  },

  async board() {
    const title = "Export the catalogue";
    const card = (column) => named("link", title, named("region", column));
    await visit("Tasks");
    await press("Add a task");
    await submit({ Title: title, Details: "As CSV." }, "Add");
    await click(card("Backlog"));
    await see("As CSV.");
    await press("Edit");
    await submit({ Lane: "claude", Priority: "3" }, "Save");
    await visit("Tasks");
    await card("Ready").waitFor();

    const { id } = JSON.parse(await call("tasks/next")).task;
    await see("scout", named("region", "Running"));
    await press("Release");
    await submit({}, "Release");
    await card("Ready").waitFor();
    assert.match(await call("tasks/heartbeat", { id }), /don't hold/);

    await call("tasks/next");
    await call("tasks/block", { id, reason: "Which currency?" });
    await click(card("Needs you"));
    await see("Which currency?");
    await press("Comment");
    await submit({ Comment: "Euros." }, "Add");
    assert.match(await call("tasks/show", { id }), /Euros/);
    await press("Unblock");
    await press("Complete");
    await submit({ "What was done": "It is in exports/" }, "Complete");
    await visit("Tasks");
    await card("Done").waitFor();
  },

  async deciding() {
    const title = "Add the tax";
    const { id } = JSON.parse(await call("tasks/start", { title })).task;
    const handIn = async () => {
      await call("tasks/claim", { id });
      await call("tasks/complete", { id, result: "Added.", reviewer: "operator" });
    };
    await visit("Inbox");
    await call("tasks/block", { id, reason: "Which rate?", kind: "needs_input" });
    await press("Answer");
    await submit({ Answer: "Nineteen." }, "Answer");
    await see("Nothing waits for you");
    await handIn();
    await press("Send back");
    await submit({ "What must change": "Round it." }, "Send back");
    await see("Nothing waits for you");
    await handIn();
    await press("Accept");
    await see("Nothing waits for you");
    await call("memory/propose_fact", { key: "shop.banner", value: markup, source: "the page", why: "missing" });
    await see(markup);
    await press("Approve");
    await see("Nothing waits for you");

    await visit("Tasks");
    await click(named("link", title));
    await press("Reopen");
    await submit({ "What is still to do": "Refunds." }, "Reopen");
    await press("Cancel task");
    await submit({ Reason: "Not this year." }, "Cancel task");
  },

  async steering() {
    await visit("Access");
    await press(/^mock \d+ tools$/);
    const cell = (tool, access) => named("button", `scout, mock/${tool}: ${access}`);
    await cell("delete_all", "asks you first").focus();
    await page.keyboard.press("ArrowUp");
    await page.keyboard.press("Space");
    await cell("echo", "denied").waitFor();
    await focusIsOn(cell("echo", "denied"));
    assert.match(await call("mock/echo"), /not granted/);
    await page.keyboard.press("Space");
    await cell("echo", "granted").waitFor();
    assert.match(await call("mock/echo", { stderr: 64 }), /"tool":"echo"/);
    await press(/^scout, notes: 0 of/);
    await submit({ Change: "grant" }, "Apply");
    await named("button", "scout, notes: all").waitFor();

    await visit("Calls");
    await named("img", "Errors: 0 failed, 1 denied").waitFor();
    await call("mock/fail", { error: { code: 1, message: "no" } });
    await named("img", "Errors: 1 failed, 1 denied").waitFor();
    await named("img", "Calls: 3").waitFor();
    await see("mock/fail");

    await visit("Connectors");
    await follow("Full log");
    await see("eeee");
    await see(/\d [kM]B/);
    await press("Restart");
    await page.locator("dl div", { hasText: "Restarts" }).getByText("1", { exact: true }).waitFor();

    await visit("Mail");
    await press("Send a message");
    await submit({ To: "scout", Message: "Leave checkout alone." }, "Send");
    assert.match(await call("talk/check"), /Leave checkout alone/);
    await call("talk/send", { to: "operator", message: "Until when?" });
    await press("Reply");
    await submit({ Message: "Until Friday." }, "Send");
    assert.match(await call("talk/check"), /Until Friday/);

    await visit("Memory");
    await click(named("link", "door.code"));
    await named("button", "Show").waitFor();
    assert.doesNotMatch(await page.content(), />4711</);
    await press("Show");
    await see("4711");
    await visit("Memory");
    await press("Add a fact");
    await fillForm({ Key: "shop.port", Value: "1" }, "Save");
    await see("version 1", page.getByRole("alert"));
    await page.keyboard.press("Escape");
    await click(named("link", "shop.port"));
    await press("Correct");
    await submit({ Value: "9090", Why: "It moved." }, "Save");
    await see("Was: 8080");

    await visit("Access");
    await press("Revoke scout");
    await submit({}, "Revoke");
    await named("button", "Enable scout").waitFor();
  },

  async tidying() {
    await visit("Memory");
    await named("combobox", "Show").selectOption("flagged");
    await click(named("link", "Deploy days"));
    await see("scout flagged this: out of date");
    await press("Clear the flag");
    await see("Unflagged");
    await press("Verify");
    await named("button", "Verify").waitFor({ state: "detached" });
    await press("Correct");
    await submit({ Text: "Monday to Wednesday." }, "Save");
    await see("Monday to Wednesday.");
    await press("Retire");
    await submit({}, "Retire");
    await see("Retired by");

    await visit("Tasks");
    await click(named("link", "Oil the door"));
    await press("Park");
    await submit({ Reason: "No oil." }, "Park");
    await see("Why it is parked");

    await visit("Mail");
    await press("Mark as read");
    await named("button", "Mark as read").waitFor({ state: "detached" });

    await visit("Access");
    await press("Enable resting");
    await submit({}, "Enable");
    await press("Sign out");
    await submit({}, "Sign out");
    await named("region", "Signed-in apps").waitFor({ state: "detached" });
    await named("searchbox", "Find a tool").fill("heartbeat");
    await named("button", "resting, tasks/heartbeat: granted").waitFor();
  },

  async markup() {
    const metadata = { client_name: markup, redirect_uris: ["https://app.example.com/callback"] };
    const { client_id } = await (
      await fetch(`${gateway}/oauth/register`, { method: "POST", body: JSON.stringify(metadata) })
    ).json();
    const challenge = { code_challenge: "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM", code_challenge_method: "S256" };
    await fetch(
      `${gateway}/oauth/authorize?${new URLSearchParams({ client_id, response_type: "code", ...challenge })}`,
    );
    await call("tasks/start", { board: "default", title: markup });
    await call("talk/send", { to: "operator", message: markup + "long".repeat(100) });
    await call("agents/agents.request", { to: "other", type: "info", subject: markup });
    await call("mock/add_tool", { name: "<b>new</b>" });
    const held = call("mock/delete_all", { "<b>key</b>": 1 });

    await page.setViewportSize({ width: 360, height: 740 });
    const expected = {
      Overview: [markup],
      Connectors: ["mock"],
      Access: [markup, "<b>new</b>"],
      Calls: ["mock/add_tool"],
      Tasks: [markup],
      Mail: [markup],
      Memory: [markup],
      Inbox: [markup, "mock/<b>new</b>", "<b>key</b>", "New pair"],
    };
    for (const [title, texts] of Object.entries(expected)) {
      await visit(title);
      if (title === "Access") await press("mock");
      for (const text of texts) await see(text);
      assert.equal(await page.locator("main img, main b").count(), 0, title);
      assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${title} is too wide`);
    }

    const item = (kind) => page.getByRole("article").filter({ has: page.getByText(kind, { exact: true }) });
    for (const [kind, verb] of [
      ["Sign-in", "Deny"],
      ["Agent request", "Approve"],
      ["Tool change", "Accept"],
      ["Held call", "Allow for an hour"],
    ]) {
      await press(verb, item(kind));
      await item(kind).waitFor({ state: "detached" });
    }
    assert.match(await held, /delete_all/);
    assert.match(await call("mock/delete_all"), /"tool":"delete_all"/);
  },

  async empty() {
    const nextSteps = {
      Inbox: "sb agent set",
      Team: "sb setup",
      Lanes: "sb lanes watch",
      Connectors: "sb import",
      Access: "sb client add",
      Calls: "sb call",
      Tasks: "give it a lane",
      Mail: "sb agent grant",
      Memory: "every agent that is granted",
    };
    for (const [title, nextStep] of Object.entries(nextSteps)) {
      await visit(title);
      await see(nextStep);
    }

    const ground = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await ground();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.notEqual(await ground(), light);
    await press("Switch between light and dark");
    assert.equal(await ground(), light);

    const stranger = await browser.newPage();
    stranger.setDefaultTimeout(60_000);
    await stranger.goto(link);
    await see("needs a fresh link", stranger);
    const secondTab = page.waitForEvent("popup");
    await page.evaluate(() => void open("/#tasks"));
    await see("No tasks yet", await secondTab);
  },

  async lanes() {
    await visit("Lanes");
    await follow("Slowly count the stock", named("article", "codex"));
    await see("first step");
    await writeFile(`${scene.sb.env.HOME}/gate`, "");
    await see("second step");
    await press("Cancel run");
    await submit({}, "Stop it");
    await gone(named("button", "Cancel run"));

    await visit("Inbox");
    await see("The price is 12 euros");
    assert.deepEqual(
      await page
        .locator("mark")
        .allInnerTexts()
        .then((marked) => marked.slice(-2)),
      ["10", "12"],
    );
    await press("Accept and merge");
    const [{ id }] = await sb("tasks", "list", "--status", "review");
    const cwd = (await sb("tasks", "show", id)).task.worktree.path;
    execFileSync("sh", ["-c", "echo Slipped in > late.txt && git add . && git commit -qm late"], {
      cwd,
      env: scene.sb.env,
    });
    await fillForm({}, "Merge");
    await see("has changed since you saw it", dialog());
    await press("Cancel", dialog());
    await see("Slipped in");
    await press("Accept and merge");
    await submit({}, "Merge");
    await gone(page.getByText("Slipped in"));
  },

  async edgeless() {
    await see("No edge", page);
    process.kill(scene.core);
    await see("Offline", page);
    await see("Switchboard is not running");
  },
});
