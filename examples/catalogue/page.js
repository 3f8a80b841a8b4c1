import { lockHeader, offerLock, showLock } from "/checkout.js";

const FIELDS = { name: "Name", description: "Description", stock: "Stock" };
const NO_REPLY = "No reply came, so the change may or may not be stored. It is safe to try again.";

const fields = Object.keys(FIELDS);
const $ = (selector) => document.querySelector(selector);
const element = (tag, properties, ...children) => {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
};

let address; // The product's URL.
let filled; // The product that the form was filled from, as the form holds it: a browser changes line ends.
let stored; // The newest product that the server has shown.
let etag; // Its version.
let merge; // What has happened since the form was filled.

const say = (text) => ($("#status").textContent = text);
const typed = (field) => (field === "stock" ? $("#stock").valueAsNumber : $(`#${field}`).value);
const isMine = (field) => merge.mine.has(field) || typed(field) !== filled[field];

function fill(product) {
  stored = product;
  for (const field of fields) $(`#${field}`).value = product[field];
  filled = Object.fromEntries(fields.map((field) => [field, typed(field)]));
  merge = {
    // The fields that each side has changed. One stays here if it gets its first value back, which is a change too.
    mine: new Set(),
    theirs: new Set(),
    choices: new Map(), // The side that the user has chosen for a field.
    inDoubt: false, // Whether one of our own saves may be stored.
  };
  $("#conflict").hidden = true;
  $("tbody").replaceChildren();
  $("button").textContent = "Save";
}

// A field that only one side changed is decided. One that both changed must be chosen, even if the two values
// are equal: two people who each sold one have both typed the same stock.
function side(field) {
  if (merge.choices.has(field)) return merge.choices.get(field);
  if (!isMine(field)) return "theirs";
  return merge.theirs.has(field) ? undefined : "yours";
}

function conflictRow(field) {
  const choice = (value, text) => {
    const checked = side(field) === value;
    const radio = element("input", { type: "radio", name: `keep-${field}`, value, required: true, checked });
    radio.addEventListener("change", () => {
      merge.choices.set(field, value);
      say("");
    });
    return element("td", {}, element("label", {}, radio, element("span", {}, String(text))));
  };
  return element(
    "tr",
    { id: `row-${field}`, className: isMine(field) && merge.theirs.has(field) ? "collision" : "" },
    element("th", { scope: "row" }, FIELDS[field]),
    choice("yours", $(`#${field}`).value),
    choice("theirs", stored[field]),
  );
}

function showConflict(product) {
  for (const field of fields.filter((field) => product[field] !== stored[field])) {
    merge.theirs.add(field);
    // A choice was made against the value that was shown, and says nothing about a newer one.
    merge.choices.delete(field);
  }
  stored = product;
  $("h2").textContent = merge.inDoubt
    ? "This product has changed, perhaps by your own save"
    : "Someone else saved this product first";
  $("tbody").replaceChildren(...fields.map(conflictRow));
  $("#conflict").hidden = false;
  $("button").textContent = "Save the merge";
}

// Gives the status, the ETag and the whole body, or nothing if the reply is lost.
async function request(url, options) {
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(30_000) });
    return { status: response.status, etag: response.headers.get("ETag"), text: await response.text() };
  } catch {
    return undefined;
  }
}

async function load(url) {
  const reply = await request(url);
  if (reply?.status !== 200) throw new Error(reply?.text ?? "The server did not reply. Reload the page to try again.");
  return reply;
}

async function save() {
  const sent = fields.filter((field) => side(field) === "yours");
  for (const field of sent) merge.mine.add(field);
  // Nothing can be typed while the answer, which refills the form, is on its way.
  $("fieldset").disabled = true;
  say("Saving…");
  const reply = await request(address, {
    method: "PATCH",
    headers: { "Content-Type": "application/json", "If-Match": etag, ...lockHeader(address) },
    body: JSON.stringify(Object.fromEntries(sent.map((field) => [field, typed(field)]))),
  });
  if (reply?.status === 423) {
    sessionStorage.removeItem(address);
    await showLock(address, request);
  }
  $("fieldset").disabled = false;
  if (reply?.status !== 200 && reply?.status !== 412) {
    // Another try carries the same ETag, so it is refused if this one was stored.
    merge.inDoubt ||= !reply || reply.status === 502;
    return say(`${reply?.text ?? NO_REPLY} Your text is still in the form.`);
  }
  const product = JSON.parse(reply.text);
  etag = reply.etag;
  $("nav [aria-current]")?.replaceChildren(product.name);
  if (reply.status === 200) {
    fill(product);
    return say("Saved.");
  }
  // A browser may repeat a request by itself when the reply is lost, and then it meets its own save.
  merge.inDoubt ||= sent.length > 0 && sent.every((field) => product[field] === typed(field));
  showConflict(product);
  say(merge.inDoubt ? "Compare the two, and save again." : "Not saved yet.");
  merge.inDoubt = false;
}

function edit(field) {
  // Typing leaves a choice as it is, so the user must hear if the text will go nowhere.
  const unused = merge.choices.get(field) === "theirs";
  say(unused ? `${FIELDS[field]} is set to "Theirs". Choose "Yours" to save what you type.` : "");
  if ($("#conflict").hidden) return;
  merge.mine.add(field);
  $(`#row-${field}`).replaceWith(conflictRow(field));
}

async function start() {
  const products = JSON.parse((await load("/products")).text);
  const id = new URLSearchParams(location.search).get("id") ?? products[0]?.id;
  for (const product of products) {
    const ariaCurrent = product.id === Number(id) ? "page" : null;
    $("nav").append(element("a", { href: `?id=${product.id}`, ariaCurrent }, product.name));
  }
  if (id === undefined) return say("The catalogue is empty.");
  // Other text, such as "..", could lead to another address.
  if (!/^-?\d+$/.test(id)) return say("That is not a product's id. Choose a product above.");
  address = `/products/${id}`;
  const reply = await load(address);
  etag = reply.etag;
  fill(JSON.parse(reply.text));
  await offerLock(address, request, say);
  $("fieldset").disabled = false;
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  save();
});
for (const field of fields) $(`#${field}`).addEventListener("input", () => edit(field));
addEventListener("beforeunload", (event) => {
  if (merge && fields.some(isMine)) event.preventDefault();
});
start().catch((error) => say(error.message));
