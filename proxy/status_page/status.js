// Every ten seconds, changes only the nodes that differ, so scroll, focus and selection stay put.
const pause = document.getElementById("pause");

// A row is known by its key and not by its place, so a link keeps leading where it did.
const keyOf = (node) => node.dataset?.key ?? (node.id || null);

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.attributes) return void (old.nodeValue = fresh.nodeValue);
  if (old.nodeName === "DETAILS") fresh.open = old.open; // which is the reader's choice
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);

  const unused = [...old.childNodes];
  [...fresh.childNodes].forEach((child, place) => {
    const isTwin = (each) => each.nodeName === child.nodeName && keyOf(each) === keyOf(child);
    const found = unused.findIndex(isTwin);
    const node = found < 0 ? child.cloneNode(true) : unused.splice(found, 1)[0];
    if (found >= 0) patch(node, child);
    if (old.childNodes[place] !== node) old.insertBefore(node, old.childNodes[place] ?? null);
  });
  for (const node of unused) node.remove();
}

const hasSelection = () => !getSelection().isCollapsed;
const isReading = () => pause.checked || hasSelection();

async function refresh() {
  if (isReading() || document.hidden) return;
  let fresh = null;
  let isLockedOut = false;
  try {
    // An address that has a password in it cannot be fetched.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { headers: { "x-zdrgate-refresh": "1" }, signal: AbortSignal.timeout(8000) });
    isLockedOut = response.status === 403;
    fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  } catch {}
  document.body.classList.toggle("gone", !fresh);
  document.body.classList.toggle("locked-out", isLockedOut);
  if (!fresh || isReading()) return;
  const focused = document.activeElement;
  patch(document.querySelector("main"), fresh);
  if (focused.isConnected) focused.focus({ preventScroll: true }); // a row that has moved loses it
}

setInterval(refresh, 10_000);
document.addEventListener("visibilitychange", refresh);
document.addEventListener("selectionchange", () => document.body.classList.toggle("held", hasSelection()));
