// Every ten seconds, changes only the nodes that differ, so scroll, focus and selection stay put.
const pause = document.getElementById("pause");

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh.cloneNode(true));
  if (!old.attributes) return void (old.nodeValue = fresh.nodeValue);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  while (old.childNodes.length > fresh.childNodes.length) old.lastChild.remove();
  fresh.childNodes.forEach((child, place) => {
    if (old.childNodes[place]) patch(old.childNodes[place], child);
    else old.append(child.cloneNode(true));
  });
}

const isReading = () => pause.checked || !getSelection().isCollapsed;

async function refresh() {
  if (isReading() || document.hidden) return;
  let fresh = null;
  try {
    // An address that has a password in it cannot be fetched.
    const response = await fetch(location.origin + location.pathname + location.search);
    fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  } catch {}
  document.body.classList.toggle("gone", !fresh);
  if (fresh && !isReading()) patch(document.querySelector("main"), fresh);
}

setInterval(refresh, 10_000);
document.addEventListener("visibilitychange", refresh);
