// Draws the OpenAPI schema, with a way to try each operation.

import { el, fill } from "./dom.js";

const schema = await (await fetch("/openapi.json")).json();

const typeOf = (field) => field.type ?? field.anyOf.map(typeOf).join(" or ");

function response(status, { description, content }) {
  const name = content["application/json"].schema.$ref.split("/").at(-1);
  const fields = Object.entries(schema.components.schemas[name].properties).map(([key, field]) => {
    const cells = [el("code", {}, key), el("span.muted", {}, typeOf(field)), field.description];
    return el("tr", {}, cells.map((cell) => el("td", {}, cell)));
  });
  return [el("h3", {}, `${status}: ${description}`), el("table", {}, fields)];
}

async function answerTo(path, options) {
  try {
    const answer = await fetch(path, options);
    return `${answer.status}\n${JSON.stringify(await answer.json(), null, 2)}`;
  } catch {
    return "The server does not answer. Start 'stackfold serve' again.";
  }
}

function operation(path, method, { description, requestBody, responses }) {
  const output = el("pre", { hidden: true });
  let latest;
  async function send(body) {
    fill(output, "Waiting for the answer…").hidden = false;
    const text = (latest = answerTo(path, { method, body }));
    const found = await text;
    if (text === latest) fill(output, found);
  }
  const file = el("input", { type: "file", onchange: () => send(file.files[0]) });
  const button = el("button", { onclick: () => send() }, "Try it");
  const options = requestBody ? "--data-binary @photo.jpg " : "";
  return el(
    "section",
    {},
    el("h2", {}, `${method.toUpperCase()} ${path}`),
    el("p", {}, description),
    el("pre", {}, `curl ${options}${location.origin}${path}`),
    requestBody ? el("label", {}, "Try it ", file) : button,
    output,
    Object.entries(responses).map((entry) => response(...entry)),
  );
}

fill(
  document.querySelector("main"),
  Object.entries(schema.paths).map(([path, methods]) =>
    Object.entries(methods).map((entry) => operation(path, ...entry)),
  ),
);
