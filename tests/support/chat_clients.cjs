// Drives the official chat clients. Each line of input is [chat, action, argument], and is answered
// with a line that has the chat's state. NODE_PATH names the folder that holds the packages.
const readline = require("node:readline");
const { HttpAgent } = require("@ag-ui/client");
const ai = require("ai");

const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // the AG-UI client logs each error that it also throws
const pause = () => new Promise((resolve) => setTimeout(resolve, 2));

class Client {
  requests = [];
  error = null;
  busy = 0;

  constructor({ url }) {
    this.url = url;
  }

  /** Sends to `this.url`, keeps what passes, and can cut the connection as a network would. */
  fetch = async (address, options) => {
    const request = { body: options.body ? JSON.parse(options.body) : null, text: "" };
    if (this.requests.push(request) > 30) throw new Error("The client sends without end");
    if (!this.url) throw new TypeError("network error");
    const line = (this.line = new AbortController());
    options.signal?.addEventListener("abort", () => line.abort(options.signal.reason));
    const response = await fetch(address.replace("ROUTE", this.url), { ...options, signal: line.signal });
    request.status = response.status;
    const decoder = new TextDecoder();
    const transform = (bytes, stream) => {
      request.text += decoder.decode(bytes, { stream: true });
      stream.enqueue(bytes);
    };
    return new Response(response.body?.pipeThrough(new TransformStream({ transform })), response);
  };

  track(work) {
    this.busy += 1;
    work.catch((error) => (this.error = error.message)).finally(() => (this.busy -= 1));
  }

  use(url) {
    this.url = url;
  }

  drop() {
    this.line.abort(new TypeError("network error"));
  }

  look() {}

  async settle() {
    do await pause();
    while (this.busy || this.isSending?.());
  }
}

class AgUi extends Client {
  constructor(options) {
    super(options);
    const { headers, thread } = options;
    this.agent = new HttpAgent({ url: "ROUTE", headers, threadId: thread, fetch: this.fetch });
  }

  run(resume) {
    this.error = null;
    const onRunErrorEvent = ({ event }) => void (this.error = event.message);
    this.track(this.agent.runAgent({ resume }, { onRunErrorEvent }));
  }

  send({ text, files }) {
    const parts = files.map(({ mediaType, data, filename }) => ({
      type: mediaType.startsWith("image/") ? "image" : "document",
      source: { type: "data", value: data, mimeType: mediaType },
      metadata: { filename },
    }));
    const content = parts.length ? [{ type: "text", text }, ...parts] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    this.attach();
  }

  attach() {
    const open = this.agent.pendingInterrupts;
    this.run(open.length ? open.map(({ id }) => ({ interruptId: id, status: "cancelled" })) : undefined);
  }

  respond(responses) {
    this.run(responses.map(([interruptId, payload]) => ({ interruptId, status: "resolved", payload })));
  }

  edit({ id, text }) {
    const kept = this.agent.messages.slice(0, this.agent.messages.findIndex((m) => m.id === id));
    this.agent.setMessages([...kept, { id, role: "user", content: text }]);
    this.attach();
  }

  regenerate(id) {
    this.edit({ id, text: this.agent.messages.find((m) => m.id === id).content });
  }

  replace(messages) {
    this.agent.setMessages(messages);
  }

  stop() {
    this.agent.abortRun();
  }

  state() {
    return { messages: this.agent.messages, interrupts: this.agent.pendingInterrupts, error: this.error };
  }
}

class AiSdk extends Client {
  constructor(options) {
    super(options);
    const state = {
      status: "ready",
      error: undefined,
      messages: [],
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
      snapshot: structuredClone,
    };
    this.chat = new (class extends ai.AbstractChat {})({
      id: options.thread,
      state,
      transport: new ai.DefaultChatTransport({ api: "ROUTE", headers: options.headers, fetch: this.fetch }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
    });
  }

  isSending() {
    return ["submitted", "streaming"].includes(this.chat.status);
  }

  send({ text, files }) {
    const parts = files.map(({ mediaType, data, filename }) => ({
      type: "file",
      mediaType,
      filename,
      url: `data:${mediaType};base64,${data}`,
    }));
    this.track(this.chat.sendMessage({ text, files: parts }));
  }

  attach() {
    this.track(this.chat.sendMessage());
  }

  resume() {
    this.track(this.chat.resumeStream());
  }

  async respond(responses) {
    for (const [id, value] of responses) {
      if (typeof value === "string") await this.chat.addToolOutput({ toolCallId: id, output: value });
      else await this.chat.addToolApprovalResponse({ id, ...value });
    }
  }

  edit({ id, text }) {
    this.track(this.chat.sendMessage({ text, messageId: id }));
  }

  regenerate(messageId) {
    this.track(this.chat.regenerate({ messageId }));
  }

  replace(messages) {
    this.chat.messages = messages;
  }

  stop() {
    this.track(this.chat.stop());
  }

  state() {
    return { messages: this.chat.messages, error: this.chat.error?.message ?? this.error };
  }
}

async function serve() {
  const chats = new Map();
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [name, action, argument] = JSON.parse(line);
    if (action === "open") chats.set(name, new { "ag-ui": AgUi, "ai-sdk": AiSdk }[argument.protocol](argument));
    else await chats.get(name)[action](argument);
    const chat = chats.get(name);
    console.log(JSON.stringify({ ...chat.state(), requests: chat.requests, warnings: warnings.splice(0) }));
  }
}

// The AG-UI client cancels the reader of a broken stream, and lets that promise reject.
process.on("unhandledRejection", (error) => {
  if (error.message !== "network error") throw error;
});
serve();
