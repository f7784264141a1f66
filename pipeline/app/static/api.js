// Calls to the server, and its latest overview of the run.

/** Sends the event "change" whenever `overview` is replaced. */
export const store = Object.assign(new EventTarget(), { overview: null });

export async function call(path, options = {}) {
  const response = await fetch(`/api/${path}`, options).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The server does not answer. Start 'stackfold review' again, and reload.");
  });
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  const isWorded = typeof content.detail === "string";
  throw new Error(isWorded ? content.detail : `The server refused that (${response.status}).`);
}

function publish(overview) {
  store.overview = overview;
  store.dispatchEvent(new Event("change"));
}

export const refresh = async () => publish(await call("overview"));

export const listKeys = (selection) => call(`keys?${new URLSearchParams(selection)}`);

export const listCards = (keys) => call(`images?${keys.map((key) => `key=${key}`).join("&")}`);

export const pictureUrl = (size, key) => `/pictures/${size}/${key}`;

/** An empty label leaves the image out, and null goes back to the data's. Returns its card. */
export async function choose(key, label) {
  const { image, overview } = await call(`images/${key}/label`, {
    method: "PUT",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ label }),
  });
  publish(overview);
  return image;
}

/** Returns the key of the image whose choice was undone. */
export async function undo() {
  const { key, overview } = await call("undo", { method: "POST" });
  publish(overview);
  return key;
}

export const setRetraining = async (isOn) =>
  publish(await call("retraining", { method: isOn ? "POST" : "DELETE" }));
