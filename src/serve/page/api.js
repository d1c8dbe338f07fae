// Paths are relative, so that the page also works under a proxy's prefix.

export const byId = (id) => document.getElementById(id);

export class Locked extends Error {}

export function showError(error) {
  if (error?.name === "AbortError") return;
  byId("error").hidden = !error;
  byId("error").textContent = error?.message ?? "";
}

export async function call(path, body, signal) {
  const key = sessionStorage.getItem("key");
  const isForm = body instanceof FormData;
  const headers = { ...(!isForm && { "Content-Type": "application/json" }), ...(key && { Authorization: `Bearer ${key}` }) };
  const options = { method: body ? "POST" : "GET", body: isForm ? body : body && JSON.stringify(body), headers, signal };
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  const message = refusal.error?.message ?? refusal.message ?? `The server answered ${response.status}.`;
  throw response.status === 401 ? new Locked(message) : new Error(message);
}

// Yields the first choice of each chunk.
export async function* stream(path, body, signal) {
  const response = await call(path, { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  let ended = false;
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unfinished + part.value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      ended = event === "data: [DONE]";
      if (ended) break;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk.choices[0];
    }
  }
  if (!ended) throw new Error("The connection closed before the answer ended.");
}

// Submitting the form starts the task, and while that runs its button stops it. Returns a function that stops it too.
export function onSubmit(form, button, task) {
  const label = button.textContent;
  let running = null;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (running) return running.abort();
    running = new AbortController();
    button.textContent = "Stop";
    showError(null);
    await task(running.signal).catch(showError);
    running = null;
    button.textContent = label;
  });
  return () => running?.abort();
}

// Runs a change, and keeps the end in view unless the reader has scrolled away from it.
export function following(box, change) {
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  change();
  if (atEnd) box.scrollTop = box.scrollHeight;
}
