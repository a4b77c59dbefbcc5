// Continue's command `cn`. Each line of input is a turn; its outcome is printed. `store` is the folder of sessions.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";

// It has no setting that turns its check for updates off, so that request is refused here.
const withoutUpdateCheck = `const real = fetch;
  globalThis.fetch = (to, ...rest) =>
    new URL(to.url ?? to).hostname === "127.0.0.1" ? real(to, ...rest) : Promise.reject(new Error("offline"));`;

function turn({ url, store, prompt, api, model }) {
  const home = dirname(store);
  const config = join(home, "config.yaml");
  const provider = api === "anthropic" ? "anthropic" : "openai";
  const models = [{ name: model, model, provider, apiKey: "not-a-key", apiBase: `${url}/` }];
  mkdirSync(home, { recursive: true });
  writeFileSync(config, JSON.stringify({ name: "test", version: "1.0.0", schema: "v1", models }));
  const words = ["--import", `data:text/javascript,${encodeURIComponent(withoutUpdateCheck)}`];
  words.push(resolve("node_modules/@continuedev/cli/dist/cn.js"), "--config", config, "--auto");
  words.push(...(existsSync(store) ? ["--resume"] : []), "--print", prompt);
  const quiet = { CONTINUE_CLI_ENABLE_TELEMETRY: "0", CONTINUE_METRICS_ENABLED: "0" };
  const env = { ...process.env, ...quiet, CONTINUE_GLOBAL_DIR: home, PATH: "/usr/bin:/bin", SHELL: "/bin/sh" };
  const done = spawnSync(process.execPath, words, { cwd: home, env, encoding: "utf8", input: "", timeout: 120000 });
  return done.status === 0 ? "ok" : `${done.stdout}${done.stderr}`;
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(turn(JSON.parse(line))));
}
