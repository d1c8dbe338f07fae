import { byId, following, onSubmit, stream } from "./api.js";

const [log, input] = ["messages", "message"].map(byId);

function addMessage(role, text) {
  const message = Object.assign(document.createElement("div"), { className: `message ${role}`, dir: "auto" });
  message.dataset.role = role;
  message.textContent = text;
  log.append(message);
  log.scrollTop = log.scrollHeight;
  return message;
}

async function ask(signal) {
  if (!input.value.trim()) return;
  const question = addMessage("user", input.value);
  const messages = [...log.children].map((message) => ({ role: message.dataset.role, content: message.textContent }));
  const answer = addMessage("assistant", "");
  answer.setAttribute("aria-busy", true);
  input.value = "";
  input.focus();
  try {
    const body = { messages, temperature: byId("chat-temperature").valueAsNumber };
    for await (const choice of stream("v1/chat/completions", body, signal)) {
      following(log, () => {
        answer.append(choice.delta.content);
        if (choice.delta.reasoning_content) answer.dataset.note = "Reasoning…";
        if (choice.delta.content || choice.finish_reason) delete answer.dataset.note;
        if (choice.finish_reason === "length") answer.dataset.note = "The model’s context is full. Start a new chat.";
      });
    }
  } catch (error) {
    if (!answer.textContent && answer.isConnected) {
      input.value ||= question.textContent;
      question.remove();
      answer.remove();
    }
    throw error;
  } finally {
    answer.setAttribute("aria-busy", false);
  }
}

export function setUpChat() {
  const stop = onSubmit(byId("composer"), byId("send"), ask);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!log.querySelector('[aria-busy="true"]')) byId("composer").requestSubmit();
  });
  byId("clear").addEventListener("click", () => {
    stop();
    log.replaceChildren();
    input.focus();
  });
}
