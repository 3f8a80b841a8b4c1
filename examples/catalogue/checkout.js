// Checks the product out and in. The token is kept for this tab, so that it outlives a reload.
const $ = (selector) => document.querySelector(selector);

export const lockHeader = (address) => {
  const token = sessionStorage.getItem(address);
  return token ? { "Lock-Token": token } : {};
};

export async function showLock(address, request) {
  const reply = await request(`${address}/lock`);
  if (reply?.status !== 200) return;
  const holder = JSON.parse(reply.text);
  if (!holder) sessionStorage.removeItem(address);
  const isMine = Boolean(sessionStorage.getItem(address));
  const until = holder && new Date(holder.until * 1000).toLocaleTimeString();
  $("#holder").textContent = holder ? `Checked out by ${holder.owner} until ${until}.` : "Not checked out.";
  const shown = { take: !holder, "take-over": holder && !isMine, renew: isMine, release: isMine };
  for (const [id, isShown] of Object.entries(shown)) $(`#${id}`).hidden = !isShown;
  $("#checkout").hidden = false;
}

export function offerLock(address, request, say) {
  const methods = { take: "POST", "take-over": "POST", renew: "PUT", release: "DELETE" };
  for (const [id, method] of Object.entries(methods)) {
    $(`#${id}`).addEventListener("click", async () => {
      const reply = await request(`${address}/lock`, {
        method,
        headers: { "Content-Type": "application/json", ...lockHeader(address) },
        body: JSON.stringify({ owner: $("#owner").value, take_over: id === "take-over" }),
      });
      if (reply?.status === 200) sessionStorage.setItem(address, JSON.parse(reply.text).token);
      if (reply?.status === 423) sessionStorage.removeItem(address);
      say(reply?.status < 300 ? "" : (reply?.text ?? "No reply came."));
      await showLock(address, request);
    });
  }
  return showLock(address, request);
}
