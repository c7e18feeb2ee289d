// Plays the operator in Chromium, and an agent over REST. A scenario fails on an unmet expectation, an
// error in the page, or a request to anywhere but the console.
// Its scripts take: SCENARIO[,SCENARIO…] '{"link": …, "gateway": …, "key": …, "markup": …, "sb": …}'
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { launchChromium } from "./chromium.mjs";

export const scene = JSON.parse(process.argv[3]);
const complaints = [];

export const browser = await launchChromium();
export const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
// Under the minute after which the page reads again unasked.
page.setDefaultTimeout(55_000);
// A refusal that a scenario provokes is logged as a resource that failed.
const PROVOKED = /status of (409|428|502|503)|ERR_CONNECTION_RESET/;
page.on(
  "console",
  (message) => message.type() === "error" && !PROVOKED.test(message.text()) && complaints.push(message.text()),
);
page.on("pageerror", (error) => complaints.push(error.message));
page.on(
  "request",
  (request) => new URL(request.url()).origin === new URL(scene.link).origin || complaints.push(request.url()),
);
let loads = 0;
page.on("load", () => loads++);

export const named = (role, name, within = page) => within.getByRole(role, { name, exact: true });
export const see = (text, within = page.locator("main")) => within.getByText(text).first().waitFor();
export const gone = (locator) => locator.waitFor({ state: "detached" });
export const toast = (text) => see(text, page.locator("#toasts"));
export const dialog = () => page.getByRole("dialog").last();
export const focusIsOn = async (locator) =>
  assert(await locator.evaluate((element) => element === document.activeElement));

/** A pointer that stayed would hold changes back. */
export async function click(locator) {
  await locator.click();
  await page.mouse.move(0, 0);
}

export const press = (name, within) => click(named("button", name, within));
export const follow = (name, within) => click(named("link", name, within));

export async function reload() {
  loads--;
  await page.reload();
}

export async function visit(title) {
  await click(page.getByRole("navigation").getByRole("link", { name: title }));
  await named("heading", title).and(page.locator("h1")).waitFor();
}

export async function fillForm(values, verb) {
  for (const [label, value] of Object.entries(values)) {
    const field = dialog().getByLabel(label).and(page.locator("input, select, textarea")).first();
    if (value === true) await named("checkbox", label, dialog()).check();
    else if (await field.evaluate((element) => element.matches("select"))) await field.selectOption(value);
    else await field.fill(value);
  }
  await press(verb, dialog());
}

export async function submit(values, verb) {
  await fillForm(values, verb);
  await gone(page.getByRole("dialog"));
}

/** Resolves to the text of the answer. `given` may be JSON already. */
export async function call(tool, given = {}, key = scene.key) {
  const body = typeof given === "string" ? given : JSON.stringify(given);
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  const answer = await (await fetch(`${scene.gateway}/api/call/${tool}`, { method: "POST", headers, body })).json();
  return answer.text ?? JSON.stringify(answer);
}

export async function sb(...args) {
  const { program, env } = scene.sb;
  return JSON.parse((await promisify(execFile)(program, ["--json", ...args], { env, cwd: env.HOME })).stdout);
}

export async function play(scenarios) {
  let name;
  try {
    await page.goto(scene.link);
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    assert(!page.url().includes("link="));
    for (name of process.argv[2].split(",")) await scenarios[name]();
    assert.deepEqual({ complaints, loads }, { complaints: [], loads: 1 });
  } catch (error) {
    console.error(name, complaints, (await page.locator("body").innerText()).slice(0, 3000));
    throw error;
  } finally {
    await browser.close();
  }
}
