// A tool loop over LangChain.js's history and window memory. Each line of input is a turn; its outcome is printed.
import { createInterface } from "node:readline";
import { BufferWindowMemory } from "@langchain/classic/memory";
import { PostgresChatMessageHistory } from "@langchain/community/stores/message/postgres";
import { HumanMessage, ToolMessage } from "@langchain/core/messages";
import { ChatOpenAI } from "@langchain/openai";

async function turn({ url, store, prompt, k = 100 }) {
  const chatHistory = new PostgresChatMessageHistory({ poolConfig: store, sessionId: "s1", tableName: "n8n_chat_histories" });
  try {
    const model = new ChatOpenAI({ model: "gpt-4.1", apiKey: "not-a-key", maxRetries: 0, configuration: { baseURL: url } });
    const { history } = await new BufferWindowMemory({ chatHistory, k, returnMessages: true }).loadMemoryVariables({});
    const added = [new HumanMessage(prompt)];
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
