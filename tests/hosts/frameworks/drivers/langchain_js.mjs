// A tool loop over LangChain.js's history and window memory. Each line of input is a turn; its outcome is printed.
import { createInterface } from "node:readline";
import { ChatAnthropic } from "@langchain/anthropic";
import { BufferWindowMemory } from "@langchain/classic/memory";
import { PostgresChatMessageHistory } from "@langchain/community/stores/message/postgres";
import { HumanMessage, ToolMessage } from "@langchain/core/messages";
import { ChatOpenAI } from "@langchain/openai";

function chatModel(url, api, model) {
  const settings = { model, apiKey: "not-a-key", maxRetries: 0 };
  if (api === "anthropic") return new ChatAnthropic({ ...settings, anthropicApiUrl: url.replace(/\/v1$/, "") });
  return new ChatOpenAI({ ...settings, useResponsesApi: api === "responses", configuration: { baseURL: url } });
}

async function turn({ url, store, prompt, k = 100, api = "chat", model: name = "gpt-4.1", picture }) {
  const chatHistory = new PostgresChatMessageHistory({ poolConfig: store, sessionId: "s1", tableName: "n8n_chat_histories" });
  try {
    const model = chatModel(url, api, name);
    const { history } = await new BufferWindowMemory({ chatHistory, k, returnMessages: true }).loadMemoryVariables({});
    const image = { type: "image_url", image_url: { url: `data:image/png;base64,${picture}` } };
    const added = [new HumanMessage({ content: picture ? [{ type: "text", text: prompt }, image] : prompt })];
    for (let calls = [null]; calls.length; ) {
      const reply = await model.invoke([...history, ...added]);
      calls = reply.tool_calls;
      added.push(reply, ...calls.map(({ id, name }) => new ToolMessage({ content: "The kiln is free.", tool_call_id: id, name })));
    }
    for (const message of added) await chatHistory.addMessage(message);
  } finally {
    await chatHistory.end();
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await turn(JSON.parse(line)).then(() => "ok", String)));
}
