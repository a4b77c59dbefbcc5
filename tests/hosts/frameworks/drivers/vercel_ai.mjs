// A chat route on the Vercel AI SDK that keeps its messages in a file. Each line of input is a turn; its outcome is printed.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { createAmazonBedrock } from "@ai-sdk/amazon-bedrock";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, generateId, generateText, stepCountIs, streamText, tool, validateUIMessages } from "ai";
import { z } from "zod";

globalThis.AI_SDK_LOG_WARNINGS = false;
const inputSchema = z.object({});
const tools = {
  look_up: tool({ inputSchema, execute: async () => "The kiln is free." }),
  fail_silently: tool({ inputSchema, execute: async () => Promise.reject(new Error("")) }),
  ask_browser: tool({ inputSchema }),
  book: tool({ inputSchema, needsApproval: true, execute: async () => "Booked." }),
};

function modelOn(url, api, name) {
  const root = url.replace(/\/v1$/, "");
  const apiKey = "not-a-key";
  if (api === "anthropic") return createAnthropic({ baseURL: url, apiKey })(name ?? "claude-sonnet-4-5");
  if (api === "gemini") return createGoogleGenerativeAI({ baseURL: `${root}/v1beta`, apiKey })(name);
  if (api === "bedrock") return createAmazonBedrock({ baseURL: root, apiKey, region: "us-east-1" })(name);
  return createOpenAI({ baseURL: url, apiKey })[api](name ?? "gpt-5");
}

async function turn({ url, store, prompt, layout = "ui", openai, api = openai ? "responses" : "anthropic", model: name, picture, pdf }) {
  const model = modelOn(url, api, name);
  const attached = Object.entries({ "image/png": picture, "application/pdf": pdf }).filter(([, data]) => data);
  const text = { type: "text", text: prompt };
  const settings = { model, tools, providerOptions: { openai }, stopWhen: stepCountIs(5), maxRetries: 0 };
  const stored = existsSync(store) ? JSON.parse(readFileSync(store, "utf8")) : [];
  const save = (messages) => writeFileSync(store, JSON.stringify(messages, null, 1));
  if (layout === "model") {
    const files = attached.map(([mediaType, data]) => ({ type: "file", mediaType, data }));
    const messages = [...stored, { role: "user", content: files.length ? [text, ...files] : prompt }];
    return save([...messages, ...(await generateText({ ...settings, messages })).responseMessages]);
  }
  const files = attached.map(([mediaType, data]) => ({ type: "file", mediaType, url: `data:${mediaType};base64,${data}` }));
  const asked = { id: generateId(), role: "user", parts: [text, ...files] };
  const originalMessages = await validateUIMessages({ messages: [...stored, asked] });
  let failure;
  const messages = await convertToModelMessages(originalMessages);
  const stream = streamText({ ...settings, messages, onError: ({ error }) => (failure = error) }).toUIMessageStream({
    originalMessages,
    generateMessageId: generateId,
    onError: (error) => error.message,
    onFinish: ({ messages }) => save(messages),
  });
  for await (const _ of stream);
  if (failure) throw failure;
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await turn(JSON.parse(line)).then(() => "ok", String)));
}
