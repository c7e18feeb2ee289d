// The system's Chromium, headless, making no requests of its own.
import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";

const { chromium } = createRequire(join(process.env.SB_TEST_TOOLS, "node/"))("playwright-core");

export function launchChromium() {
  return chromium.launch({
    executablePath: process.env.PATH.split(delimiter).map((dir) => join(dir, "chromium")).find(existsSync),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
}
