import { Locked, byId, call, showError } from "./api.js";
import { setUpChat } from "./chat.js";
import { setUpTranslate } from "./translate.js";
import { setUpWrite } from "./write.js";

const tabs = [...byId("modes").children];

function show(mode) {
  for (const tab of tabs) {
    tab.setAttribute("aria-pressed", tab.dataset.mode === mode);
    byId(tab.dataset.mode).hidden = tab.dataset.mode !== mode;
  }
  showError(null);
  byId(mode).querySelector("textarea").focus();
}

function setUp(model) {
  document.title = `${model.name} · Octavo`;
  byId("model").textContent = model.name;
  for (const id of ["chat-temperature", "write-temperature"]) byId(id).value = model.temperature;
  const anyTwo = model.languages.flatMap(([from, fromName]) =>
    model.languages.filter(([to]) => to !== from).map(([to, toName]) => ({ from, to, fromName, toName })),
  );
  const offered = { translate: model.pairs.length + anyTwo.length > 0, chat: model.chat, write: !model.chat };
  if (offered.translate) setUpTranslate([...model.pairs, ...anyTwo], model.pairs[0] ?? { from: "en", to: "de" });
  model.chat ? setUpChat() : setUpWrite(model.context);
  for (const tab of tabs) {
    tab.hidden = !offered[tab.dataset.mode];
    tab.addEventListener("click", () => show(tab.dataset.mode));
  }
  byId("modes").hidden = !offered.translate;
  show(model.chat && anyTwo.length ? "chat" : tabs.find((tab) => !tab.hidden).dataset.mode);
}

async function start() {
  byId("unlock").hidden = true;
  try {
    setUp(await (await call("page/model")).json());
  } catch (error) {
    if (!(error instanceof Locked)) return showError(error);
    showError(sessionStorage.getItem("key") && new Error("That key is not the right one."));
    sessionStorage.removeItem("key");
    byId("unlock").hidden = false;
    byId("key").focus();
  }
}

byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  byId("key").value = "";
  start();
});
start();
