// A Mastra agent with its memory in SQLite. Each line of input is a turn; its outcome is printed.
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { z } from "zod";

process.env.MASTRA_TELEMETRY_DISABLED = "1";
const { Mastra } = await import("@mastra/core");
const { Agent } = await import("@mastra/core/agent");
const { createTool } = await import("@mastra/core/tools");
const { LibSQLStore } = await import("@mastra/libsql");
const { Memory } = await import("@mastra/memory");
const print = console.log;
console.log = console.info = console.warn = console.error = () => {};

const tool = (id, execute, more) => createTool({ id, description: id, inputSchema: z.object({}), execute, ...more });
const tools = {
  look_up: tool("look_up", async () => "The kiln is free."),
  count: tool("count", async () => ({ shelves: 3 })),
  say_nothing: tool("say_nothing", async () => undefined),
  fail: tool("fail", async () => Promise.reject(new Error("The door is stuck."))),
  ask_first: tool("ask_first", async () => "Booked.", { requireApproval: true }),
};

function modelOn(baseURL, api, name) {
  const settings = { baseURL, apiKey: "not-a-key" };
  if (api === "anthropic") return createAnthropic(settings)(name);
  if (api === "gemini") return createGoogleGenerativeAI(settings)(name);
  return createOpenAI(settings)[api](name);
}

async function turn({ url, store, prompt, api, model, picture }) {
  const storage = new LibSQLStore({ id: "memory", url: `file:${store}` });
  const memory = new Memory({ storage });
  const agent = new Agent({ id: "a", name: "a", instructions: "Be brief.", model: modelOn(url, api, model), tools, memory });
  const mastra = new Mastra({ agents: { agent }, storage, logger: false });
  const content = [{ type: "text", text: prompt }];
  if (picture) content.push({ type: "image", image: `data:image/png;base64,${picture}`, mimeType: "image/png" });
  try {
    const options = { memory: { thread: "s1", resource: "dev" }, modelSettings: { maxRetries: 0 } };
    const result = await mastra.getAgent("agent").generate([{ role: "user", content }], options);
    return result.error ? String(result.error) : "ok";
  } catch (error) {
    return String(error);
  } finally {
    await storage.close();
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  print(JSON.stringify(await turn(JSON.parse(line))));
}
process.exit(0);
