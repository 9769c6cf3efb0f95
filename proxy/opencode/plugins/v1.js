// OpenCode 1 calls this once for each folder that it opens.
import { checkFolder } from "./folder.js";
import { showToasts } from "./toasts.js";

// The TUI loses a toast that comes while it starts, and does not say when it has started.
// So the first one waits, and is then sent again for as long as it would be on the screen.
const USUAL_START_MS = 2500;
const AGAIN_MS = 1000;
let shown = 0;

function show(client, toast) {
  shown += 1;
  if (shown === 1) repeat(client, toast);
  return client.tui.showToast({ body: toast });
}

function repeat(client, toast) {
  for (let ms = AGAIN_MS; ms < toast.duration; ms += AGAIN_MS) {
    const body = { ...toast, duration: toast.duration - ms };
    setTimeout(() => shown === 1 && client.tui.showToast({ body }).catch(() => {}), ms).unref();
  }
}

export default async ({ directory, client }, options) => {
  const start = () => showToasts(options, (toast) => show(client, toast)).catch(() => {});
  setTimeout(start, USUAL_START_MS).unref();
  return {
    "chat.params": () => checkFolder(options, directory),
    // A config or another plugin can override the headers in which OpenCode names the session.
    "chat.headers": async ({ sessionID }, { headers }) => {
      const { data } = await client.session.get({ path: { id: sessionID } });
      headers[options.sessionHeader] = `${sessionID} ${data?.parentID ?? ""}`.trim();
    },
  };
};
