// Calls to the server.

import { update } from "./state.js";

export const OFFLINE = "The server does not answer. Start 'stackfold review' again, and reload.";

let lastWrite = Promise.resolve();
let nWriting = 0;

export async function request(path, options = {}) {
  const response = await fetch(`/api/${path}`, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(OFFLINE);
  });
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  const isWorded = typeof content.detail === "string";
  throw new Error(isWorded ? content.detail : `The server refused that (${response.status}).`);
}

/** It waits for this tab's earlier writes, so that it sees them. */
export const read = (path, options) => lastWrite.then(() => request(path, options));

/** Writes reach the server one at a time, in the order in which they were made. */
export function write(method, path, content = {}) {
  const headers = { "Content-Type": "application/json" };
  nWriting += 1;
  const answer = read(path, { method, headers, body: JSON.stringify(content) }).then((found) => {
    if (found.overview) update({ overview: found.overview });
    return found;
  });
  lastWrite = answer.catch(() => {}).then(() => (nWriting -= 1));
  return answer;
}

export const isWriting = () => nWriting > 0;

export const written = () => lastWrite;

export async function refresh() {
  try {
    const before = lastWrite;
    const overview = await read("overview");
    // A write that has overtaken it brings a newer one.
    if (lastWrite === before) update({ overview, isOffline: false });
  } catch (error) {
    update({ isOffline: error.message === OFFLINE });
    throw error;
  }
}

export const listKeys = (selection) => read(`keys?${new URLSearchParams(selection)}`);

export const listCards = (keys) => read(`images?${keys.map((key) => `key=${key}`).join("&")}`);

export const pictureUrl = (size, key) => `/pictures/${size}/${key}`;
