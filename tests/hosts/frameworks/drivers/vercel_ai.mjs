// A chat route on the Vercel AI SDK that keeps its messages in a file. Each line of input is a turn; its outcome is printed.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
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

async function turn({ url, store, prompt, layout = "ui", openai }) {
  const access = { baseURL: url, apiKey: "not-a-key" };
  const model = openai ? createOpenAI(access)("gpt-5") : createAnthropic(access)("claude-sonnet-4-5");
  const settings = { model, tools, providerOptions: { openai }, stopWhen: stepCountIs(5), maxRetries: 0 };
  const stored = existsSync(store) ? JSON.parse(readFileSync(store, "utf8")) : [];
  const save = (messages) => writeFileSync(store, JSON.stringify(messages, null, 1));
  if (layout === "model") {
    const messages = [...stored, { role: "user", content: prompt }];
    return save([...messages, ...(await generateText({ ...settings, messages })).responseMessages]);
  }
  const asked = { id: generateId(), role: "user", parts: [{ type: "text", text: prompt }] };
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
