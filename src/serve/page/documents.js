import { byId, call, showError } from "./api.js";

const POLL_MS = 400;

async function translate(file, { terms, ...languages }) {
  const form = new FormData();
  for (const entry of Object.entries({ ...languages, terms: JSON.stringify(terms), file })) form.append(...entry);
  const { document_id: id, document_key } = await (await call("v2/document", form)).json();
  for (;;) {
    const { status, error_message } = await (await call(`v2/document/${id}`, { document_key })).json();
    if (status === "error") throw new Error(error_message);
    if (status === "done") return (await call(`v2/document/${id}/result`, { document_key })).blob();
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

export function setUpDocuments(request) {
  const [input, status, link] = ["document", "document-status", "download"].map(byId);
  byId("upload").addEventListener("click", () => input.click());
  input.addEventListener("change", async () => {
    const [file] = input.files;
    if (!file) return;
    const asked = request();
    showError(null);
    link.hidden = byId("upload").disabled = true;
    status.textContent = `Translating ${file.name}…`;
    try {
      const result = await translate(file, asked);
      URL.revokeObjectURL(link.href);
      link.href = URL.createObjectURL(result);
      link.textContent = link.download = file.name.replace(/(\.[^.]*)?$/, `.${asked.target_lang}$&`);
      link.hidden = false;
      link.click();
    } catch (error) {
      showError(error);
    }
    status.textContent = input.value = "";
    byId("upload").disabled = false;
  });
}
