import { byId, call, showError } from "./api.js";
import { setUpDocuments } from "./documents.js";

const PAUSE_MS = 300; // of typing, after which the text is sent
const [from, to, source, translation] = ["from", "to", "source", "translation"].map(byId);
let running = null;
let timer = 0;

function offer(select, names, wanted) {
  select.replaceChildren(...[...new Map(names)].map(([code, name]) => new Option(name, code, false, code === wanted)));
  select.disabled = select.length === 1;
}

// A line for each term: its source, and after a tab or an equals sign its target.
function terms() {
  const lines = byId("glossary").value.split("\n").map((line) => line.match(/^(.*?)[\t=](.*)$/)?.slice(1) ?? []);
  return Object.fromEntries(lines.map((sides) => sides.map((side) => side.trim())).filter(([term, wanted]) => term && wanted));
}

const request = () => ({ source_lang: from.value, target_lang: to.value, terms: terms() });

function showAlternative(text) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: text, dir: "auto" });
  button.addEventListener("click", () => {
    [translation.textContent, button.textContent] = [button.textContent, translation.textContent];
  });
  return button;
}

function showResult({ text = "", alternatives = [] }) {
  translation.textContent = text;
  byId("alternatives").replaceChildren(...alternatives.map(showAlternative));
  translation.setAttribute("aria-busy", false);
  byId("translate-status").textContent = "";
  byId("copy").textContent = "Copy";
  byId("copy").hidden = !text || !navigator.clipboard;
}

async function translate() {
  running?.abort();
  const { signal } = (running = new AbortController());
  showError(null);
  const count = [...source.value].length;
  byId("count").textContent = count ? `${count.toLocaleString()} character${count === 1 ? "" : "s"}` : "";
  if (!source.value.trim()) return showResult({});
  translation.setAttribute("aria-busy", true);
  byId("translate-status").textContent = "Translating…";
  try {
    const alternatives = byId("more").checked ? 3 : 0;
    const body = { ...request(), text: [source.value], tag_handling: byId("tags").value, alternatives };
    showResult((await (await call("v2/translate", body, signal)).json()).translations[0]);
  } catch (error) {
    if (!signal.aborted) showResult({});
    showError(error);
  }
}

export function setUpTranslate(pairs, first) {
  function choose(wantedFrom, wantedTo) {
    offer(from, pairs.map((pair) => [pair.from, pair.fromName]), wantedFrom);
    offer(to, pairs.filter((pair) => pair.from === from.value).map((pair) => [pair.to, pair.toName]), wantedTo);
    byId("swap").disabled = !pairs.some((pair) => pair.from === to.value && pair.to === from.value);
    [source.lang, translation.lang] = [from.value, to.value];
    translate();
  }

  for (const select of [from, to]) select.addEventListener("change", () => choose(from.value, to.value));
  byId("swap").addEventListener("click", () => {
    source.value = translation.textContent || source.value;
    choose(to.value, from.value);
  });
  for (const id of ["source", "glossary", "tags", "more"]) {
    byId(id).addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(translate, PAUSE_MS);
    });
  }
  byId("copy").addEventListener("click", () => {
    navigator.clipboard.writeText(translation.textContent).then(() => (byId("copy").textContent = "Copied"), showError);
  });
  setUpDocuments(request);
  choose(first.from, first.to);
}
