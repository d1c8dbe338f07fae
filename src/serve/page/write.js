import { byId, following, onSubmit, stream } from "./api.js";

const draft = byId("draft");

async function goOn(signal) {
  const body = {
    prompt: draft.value,
    temperature: byId("write-temperature").valueAsNumber,
    max_tokens: byId("write-tokens").valueAsNumber,
  };
  draft.readOnly = true;
  try {
    for await (const choice of stream("v1/completions", body, signal)) {
      following(draft, () => (draft.value += choice.text));
    }
  } finally {
    draft.readOnly = false;
  }
}

export function setUpWrite(context) {
  byId("write-tokens").value = Math.min(128, Math.ceil(context / 4));
  onSubmit(byId("write"), byId("go-on"), goOn);
}
