// A tool loop that knows nothing of agenttrace. In this folder, with ANTHROPIC_API_KEY set:
//
//   npm install
//   agenttrace run --max-usd 0.05 -- node --import tsx agent.ts

import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic();
const tools: Anthropic.Tool[] = [
  {
    name: "read_page",
    description: "Read one page of the order book.",
    input_schema: { type: "object", properties: { page: { type: "integer" } }, required: ["page"] },
  },
];
const messages: Anthropic.MessageParam[] = [
  { role: "user", content: "Find the first unpaid order in the order book." },
];

function readPage({ page }: { page: number }): string {
  return `Order ${1000 + page} is ${page === 500 ? "unpaid" : "paid"}.`;
}

try {
  while (true) {
    const reply = await client.messages
      .stream({ model: "claude-sonnet-4-5", max_tokens: 1024, tools, messages })
      .on("text", (text) => process.stdout.write(text))
      .finalMessage();
    const results = reply.content
      .filter((block) => block.type === "tool_use")
      .map(({ id, input }) => ({
        type: "tool_result" as const,
        tool_use_id: id,
        content: readPage(input as { page: number }),
      }));
    if (results.length === 0) break;
    messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
  }
} catch (error) {
  // A stop is a 402, or in mid-stream an error event. Both have this body.
  const stop = error instanceof Anthropic.APIError && error.error?.error;
  if (stop?.type !== "budget_exceeded") throw error;
  console.log(`Stopped. ${stop.message}`);
  process.exitCode = 3;
}
