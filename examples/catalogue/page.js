const FIELDS = { name: "Name", description: "Description", stock: "Stock" };
const fields = Object.keys(FIELDS);
const $ = (selector) => document.querySelector(selector);
const element = (tag, properties, ...children) => {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
};

let base; // The product that the form was filled from.
let filled; // The same as the form holds it, since a browser changes line ends.
let stored; // The newest product that the server has shown.
let etag; // Its version.

const typed = (field) => (field === "stock" ? $("#stock").valueAsNumber : $(`#${field}`).value);
const edited = (field) => typed(field) !== filled[field];

function fill(product) {
  base = product;
  for (const field of fields) $(`#${field}`).value = product[field];
  filled = Object.fromEntries(fields.map((field) => [field, typed(field)]));
  $("#conflict").hidden = true;
  $("tbody").replaceChildren();
  $("button").textContent = "Save";
}

// A field that only one side changed is decided. One that both changed must be chosen, even if the two values
// are equal: two people who each sold one have both typed the same stock.
function conflictRow(field) {
  const [mine, theirs] = [edited(field), stored[field] !== base[field]];
  const choice = (side, value, checked) => {
    const radio = element("input", { type: "radio", name: `keep-${field}`, value: side, required: true, checked });
    return element("td", {}, element("label", {}, radio, element("span", {}, String(value))));
  };
  return element(
    "tr",
    { id: `row-${field}`, className: mine && theirs ? "collision" : "" },
    element("th", { scope: "row" }, FIELDS[field]),
    choice("yours", $(`#${field}`).value, mine && !theirs),
    choice("theirs", stored[field], !mine),
  );
}

function showConflict() {
  $("tbody").replaceChildren(...fields.map(conflictRow));
  $("#conflict").hidden = false;
  $("button").textContent = "Save the merge";
}

async function receive(response) {
  if (!response.ok && response.status !== 412) throw new Error(await response.text());
  stored = await response.json();
  etag = response.headers.get("ETag");
}

async function save() {
  const choices = new FormData($("form"));
  const sent = $("#conflict").hidden ? edited : (field) => choices.get(`keep-${field}`) === "yours";
  // Nothing can be typed while the answer, which refills the form, is on its way.
  $("fieldset").disabled = true;
  $("#status").textContent = "Saving…";
  try {
    const response = await fetch(`/products/${base.id}`, {
      method: "PATCH",
      headers: { "Content-Type": "application/json", "If-Match": etag },
      body: JSON.stringify(Object.fromEntries(fields.filter(sent).map((field) => [field, typed(field)]))),
    });
    await receive(response);
    if (response.ok) fill(stored);
    else showConflict();
    $("nav [aria-current]").textContent = stored.name;
    $("#status").textContent = response.ok ? "Saved." : "Not saved yet.";
  } catch (error) {
    $("#status").textContent = `${error.message} Your text is still in the form.`;
  }
  $("fieldset").disabled = false;
}

async function start() {
  const response = await fetch("/products");
  if (!response.ok) throw new Error(await response.text());
  const products = await response.json();
  const id = Number(new URLSearchParams(location.search).get("id") ?? products[0]?.id ?? 0);
  for (const product of products) {
    $("nav").append(element("a", { href: `?id=${product.id}`, ariaCurrent: product.id === id ? "page" : null }, product.name));
  }
  await receive(await fetch(`/products/${id}`));
  fill(stored);
  $("fieldset").disabled = false;
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  save();
});
for (const field of fields) {
  $(`#${field}`).addEventListener("input", () => $(`#row-${field}`)?.replaceWith(conflictRow(field)));
}
addEventListener("beforeunload", (event) => {
  if (base && fields.some(edited)) event.preventDefault();
});
start().catch((error) => ($("#status").textContent = error.message));
